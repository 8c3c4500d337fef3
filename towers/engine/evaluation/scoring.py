"""Predictions, scores and validation loss of a `Task` or of a bare loss function."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from PIL.Image import Image
from tqdm import tqdm

from towers.compat import tf
from towers.engine.devices import HOST, Placement
from towers.engine.evaluation.inference import Inference
from towers.engine.inputs.indexed import load_batch
from towers.engine.replicate import split_losses
from towers.engine.sharing.graph_collections import ancestors, separate_regularizers
from towers.engine.sharing.random_ops import refuse_random_ops
from towers.errors import UnreadableExample
from towers.task import Dataset, Json, Mode, Task, Tensor, Tensors, is_built_in

VALIDATION_LOSS = "validation_loss"
SKIPPED = object()
Poll = Callable[[], None]
"""Called between batches. It raises to abandon the work."""


@dataclass(frozen=True)
class Evaluation:
    scores: Json
    pictures: list[Image] = field(default_factory=list)
    predictions: Sequence[Any] = ()


class Scorer(Protocol):
    inference: Inference
    main_score: str
    direction: Callable[[str], str | None]
    """Gives "min" or "max" if the model says at which of the two a score is best."""

    def evaluate(self, pictures: int, poll: Poll) -> Evaluation:
        """Score the weights that `inference` has loaded, counting each example once."""


class TaskRunner:
    """Runs a task's inference towers over examples, for predictions and, if asked, losses."""

    def __init__(self, task: Task, placement: Placement, with_losses: bool) -> None:
        self._task, self._with_losses = task, with_losses
        self._predicts = task.can("predict") or not with_losses
        self.inference = Inference(self._build, placement, is_built_in(task))
        if with_losses:
            outputs, losses = self.inference.last_tower[1]
            self._averager = _Averager(self.inference, losses, outputs.values())

    def run(
        self,
        examples: Sequence[Any],
        poll: Poll = lambda: None,
        on_unreadable: Callable[[UnreadableExample], None] | None = None,
    ) -> tuple[list[Any], Json]:
        """Return a prediction for each example, in order, and the mean losses.

        With `on_unreadable`, an example that cannot be loaded is `SKIPPED` instead of an error.
        """

        def run_batch(chosen: list[Any]) -> tuple[list[Any], Json]:
            try:
                return self._run_batch(chosen)
            except UnreadableExample as error:
                if on_unreadable is None:
                    raise
                if len(chosen) > 1:
                    return [run_batch([example])[0][0] for example in chosen], {}
                on_unreadable(error)
                return [SKIPPED], {}

        self.inference.reset()
        task, size = self._task, self._task.eval_batch_size
        sizes = task.sizes(examples) if size > 1 else None
        order = np.arange(len(examples)) if sizes is None else np.argsort(sizes, kind="stable")
        batches = [order[start : start + size] for start in range(0, len(order), size)]
        results = self.inference.map(lambda b: run_batch([examples[i] for i in b]), batches)
        predictions: list[Any] = [None] * len(examples)
        losses = []
        shown = tqdm(results, "predicting", len(batches), leave=False, unit="batch", disable=None)
        for indices, (found, values) in zip(batches, shown, strict=True):
            poll()
            losses.append((len(indices), values))
            for index, prediction in zip(indices, found, strict=True):
                predictions[index] = prediction
        return predictions, self._averager.combine(losses) if self._with_losses else {}

    def _build(self) -> tuple[Tensors, Any]:
        with tf.device(None), tf.device(HOST):
            batch = {
                name: tf.placeholder(spec.dtype, (None, *spec.shape), name)
                for name, spec in self._task.fields().items()
            }
        # Unnamed scopes are numbered in order of use. Re-entering the scope resets the count.
        with tf.variable_scope(tf.get_variable_scope(), auxiliary_name_scope=False):
            outputs = self._task.predict(batch) if self._predicts else {}
        # TensorFlow merges the ops that predictions and losses share, such as a backbone.
        losses = _validation(self._task.losses, batch) if self._with_losses else {}
        return batch, (outputs, losses)

    def _run_batch(self, examples: list[Any]) -> tuple[list[Any], Json]:
        outputs, losses = self.inference.run(load_batch(self._task, examples, None))
        return [
            self._task.decode(example, {name: array[row] for name, array in outputs.items()})
            for row, example in enumerate(examples)
        ], losses


class TaskScorer:
    """Scores a task on one held-out set. `coverage` is added to the scores."""

    def __init__(
        self,
        task: Task,
        data: Dataset,
        examples: Sequence[Any],
        coverage: Json,
        placement: Placement,
    ) -> None:
        self._task, self._data, self._examples = task, data, examples
        self._coverage = coverage
        self.direction: Callable[[str], str | None] = task.score_direction
        self._runner = TaskRunner(task, placement, with_losses=True)
        self.inference, self.main_score = self._runner.inference, task.main_score

    def evaluate(self, pictures: int, poll: Poll) -> Evaluation:
        predictions, losses = self._runner.run(self._examples, poll)
        if not self._task.can("predict"):
            return Evaluation(losses | self._coverage)
        scores = self._task.score(self._data, self._examples, predictions)
        count = min(pictures, len(predictions))
        spread = np.linspace(0, len(predictions), count, endpoint=False, dtype=int)
        drawn = [self._task.compare(self._examples[i], predictions[i]) for i in spread]
        return Evaluation(
            {**scores, **losses, **self._coverage},
            [picture for picture in drawn if picture],
            predictions,
        )


class LossScorer:
    """Averages a tower function's losses and metrics over batches.

    `trained_on` counts the examples that were also trained on, if that is known.
    """

    main_score = VALIDATION_LOSS

    def __init__(
        self,
        tower: Callable[[Any, Mode], Any],
        placeholders: Callable[[], Any],
        batches: Callable[[], Iterable[Any]],
        trained_on: int | None,
        placement: Placement,
    ) -> None:
        def build() -> tuple[Any, Any]:
            batch = placeholders()
            return batch, (_length(batch), _validation(tower, batch))

        self._batches, self._trained_on = batches, trained_on
        self.inference = Inference(build, placement)
        self._averager = _Averager(self.inference, self.inference.last_tower[1][1], ())
        self.direction: Callable[[str], str | None] = lambda score: None

    def evaluate(self, pictures: int, poll: Poll) -> Evaluation:
        self.inference.reset()
        results = []
        for result in self.inference.map(self.inference.run, self._batches()):
            poll()
            results.append(result)
        examples = int(sum(length for length, _ in results))
        coverage = {"examples": examples, "unusable": 0, "trained_on": self._trained_on}
        return Evaluation(self._averager.combine(results) | coverage)


def _validation(tower: Callable[[Any, Mode], Any], batch: Any) -> Tensors:
    losses, metrics = split_losses(tower(batch, Mode(False, tf.zeros([2], tf.int64))))
    losses, _ = separate_regularizers(losses)
    values = {"loss": tf.add_n(list(losses.values())), **losses, **metrics}
    return {f"validation_{name}": value for name, value in values.items()}


def _length(batch: Any) -> Tensor:
    leaves = [leaf for leaf in tf.nest.flatten(batch) if leaf.shape.rank != 0]
    return tf.shape(leaves[0])[0] if leaves else tf.constant(1)


class _Averager:
    """Combines the batches' values, after checking that they and `outputs` are repeatable."""

    def __init__(self, inference: Inference, values: Tensors, outputs: Iterable[Tensor]) -> None:
        self._running = {name for name in values if inference.is_running_value(values[name])}
        refuse_random_ops(ancestors([*values.values(), *outputs]))

    def combine(self, batches: Sequence[tuple[int, Json]]) -> Json:
        weights = [length for length, _ in batches]
        return {
            name: float(last)
            if name in self._running
            else float(np.average([values[name] for _, values in batches], weights=weights))
            for name, last in (batches[-1][1].items() if batches else ())
        }
