"""What a tensor is computed from."""

from collections.abc import Container, Iterable
from typing import Any


def ancestors(nodes: Iterable[Any], known: Container[Any] = (), control: bool = False) -> set[Any]:
    """Return the ops of `nodes` and all that feed them, without looking into or past the `known`.

    With `control`, an op that merely has to run first counts too.
    """
    found, pending = set(), [getattr(node, "op", node) for node in nodes]
    while pending:
        op = pending.pop()
        if op not in found and op not in known:
            found.add(op)
            pending += [tensor.op for tensor in op.inputs]
            pending += op.control_inputs if control else []
    return found
