"""Refuses a precision that the model ignores."""

from typing import Any

from towers.compat import tf
from towers.errors import InputError


def refuse_unused_precision(graph: Any, precision: str) -> None:
    """Look inside loops and conditionals too, whose ops are in the graph's library."""
    if precision == "float32":
        return
    definition, wanted = graph.as_graph_def(), tf.as_dtype(precision).as_datatype_enum
    nodes = [*definition.node, *(node for f in definition.library.function for node in f.node_def)]
    if not any(value.type == wanted for node in nodes for value in node.attr.values()):
        raise InputError(
            f"precision={precision} would change nothing, because the model never computes in "
            f"{precision}. Give its function a `mode` parameter, and cast its inputs to mode.dtype."
        )
