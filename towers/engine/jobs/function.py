"""A bare loss function and its data, as a job for the engine."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from towers.compat import tf
from towers.engine.evaluation import stored_graph
from towers.engine.evaluation.scoring import LossScorer
from towers.engine.inputs.streamed import placeholders_like
from towers.engine.jobs import Job
from towers.engine.jobs.function_data import FunctionData
from towers.runs.launch import Launch
from towers.task import Mode, Tensors


def function_job(
    launch: Launch,
    loss_fn: Callable[..., Any],
    data: Any,
    eval_data: Any,
    placeholders: Callable[[], Any] | None,
    shuffle: bool,
) -> Job:
    parameters = inspect.signature(loss_fn).parameters
    positional = [p for p in parameters.values() if p.name not in ("mode", "is_training")]
    arity = sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in positional)
    given = FunctionData(launch, data, eval_data, arity)

    def call(batch: Any, mode: Mode) -> Any:
        extras = {"mode": mode, "is_training": mode.training}
        arguments = batch if isinstance(batch, tuple | list) else (batch,)
        return loss_fn(*arguments, **{k: v for k, v in extras.items() if k in parameters})

    def named_batch() -> tuple[Any, Tensors]:
        batch = placeholders() if placeholders else placeholders_like(given.first_batch)
        batch = tf.nest.map_structure(_of_any_length, batch)
        arguments = batch if isinstance(batch, tuple | list) else (batch,)
        names = [parameter.name for parameter in positional]
        return batch, _by_name(dict(zip(names, arguments, strict=False)))

    scorer = None
    if given.eval_batches:
        make = placeholders or functools.partial(placeholders_like, given.first_eval_batch)
        scorer = functools.partial(LossScorer, call, make, given.eval_batches, given.trained_on)
    return Job(
        tower=lambda batch, mode: call(given.as_given(batch), mode),
        inputs=functools.partial(given.inputs, placeholders, shuffle),
        data=given.description,
        extras=shuffle,
        scorer=scorer,
        inference_graph=functools.partial(stored_graph.serialize, call, named_batch),
    )


def _of_any_length(leaf: Any) -> Any:
    """The caller's own placeholders may have a fixed length, or be read from a queue."""
    if not (isinstance(leaf, tf.Tensor) and leaf.shape.rank):
        return leaf
    return tf.placeholder(leaf.dtype, [None, *leaf.shape[1:]])


def _by_name(arguments: Mapping[str, Any]) -> Tensors:
    """An array takes its parameter's name, or its key. The items of a tuple are numbered."""
    named: Tensors = {}
    for name, value in arguments.items():
        if isinstance(value, Mapping):
            prefix = f"{name}_" if len(arguments) > 1 else ""
            named |= _by_name({f"{prefix}{key}": item for key, item in value.items()})
        elif isinstance(value, tuple | list):
            named |= _by_name({f"{name}_{index}": item for index, item in enumerate(value)})
        elif isinstance(value, tf.Tensor) and value.shape.rank:
            named[name] = value
    return named
