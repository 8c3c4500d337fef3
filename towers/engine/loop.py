"""The training loop."""

import contextlib
import logging
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from towers.compat import tf
from towers.config import TrainConfig
from towers.engine.failures import NotFinite, explained
from towers.engine.inputs import Inputs
from towers.engine.plan import Layout
from towers.engine.reports import Reports
from towers.engine.selection import Selection
from towers.engine.signals import deferred_signals
from towers.engine.trainer import Trainer
from towers.errors import Interrupted, RunError, some_of

logger = logging.getLogger(__name__)

_STOP = 1000  # Workers agree on the largest reason to stop, and signals are numbered below this.


@dataclass(frozen=True)
class Step:
    """What a hook is told: the step just finished, its numbers, and the Session that holds it."""

    number: int
    values: dict[str, float]
    session: Any
    trainer: Trainer


Hook = Callable[[Step], bool | None]
"""Called after every step. Returning True ends the run, with a save."""


class _SignalArrived(Exception):
    """Abandons an evaluation, which the resumed run will redo."""


@dataclass(kw_only=True)
class Loop:
    """Takes a started Session from its step to `config.max_steps`.

    `agree` returns the largest of the numbers that the workers give it.
    """

    config: TrainConfig
    layout: Layout
    session: Any
    trainer: Trainer
    inputs: Inputs
    reports: Reports
    selection: Selection | None
    hooks: Sequence[Hook]
    agree: Callable[[int], int]

    def run(self, step: int) -> tuple[int, dict[str, float]]:
        """Return the last step and its values. After a signal, save and raise `Interrupted`."""
        values: dict[str, float] = {}
        max_steps = int(self.config.max_steps)
        with deferred_signals() as signals:
            stop = self._evaluate(step, signals)
            while not (reason := self.agree(_STOP * stop or max(signals, default=0))):
                if step >= max_steps:
                    break
                try:
                    values = self._take_step(step)
                except StopIteration:
                    logger.warning("The data ended at step %d of %d.", step, max_steps)
                    break
                step += 1
                self.trainer.commit(step)
                with self._saving_on_error(step):
                    stop = self._evaluate(step, signals)
                    finished = Step(step, values, self.session, self.trainer)
                    stop |= True in [hook(finished) for hook in self.hooks]
            self._save(step)
            if not signals:
                self._evaluate(step, signals, last=True)
        if number := max(signals, default=reason % _STOP):
            saved = "and saved" if self.config.checkpoint_path else "with nowhere to save"
            raise Interrupted(
                f"Stopped by {signal.Signals(number).name} at step {step}, {saved}.", number
            )
        return step, values

    def _take_step(self, step: int) -> dict[str, float]:
        trace = {}
        if step + 1 in self.config.profile_steps:
            options = tf.RunOptions(trace_level=tf.RunOptions.FULL_TRACE)
            trace = {"options": options, "run_metadata": tf.RunMetadata()}
        began, wait = time.perf_counter(), 0.0
        for round_index in range(self.layout.rounds):
            asked = time.perf_counter()
            with self._saving_on_error(step):
                feed = self.inputs.feed(step, round_index)
            wait += time.perf_counter() - asked
            with self._blaming(step, round_index):
                if round_index < self.layout.rounds - 1:
                    self.session.run(self.trainer.accumulate_op, feed)
                else:
                    fetches = self.reports.summaries_for(step + 1)
                    values, summaries = self.trainer.run(self.session, feed, fetches, **trace)
        seconds = time.perf_counter() - began
        self.reports.add(self.session, values, seconds=seconds, wait=wait, summaries=summaries)
        if trace:
            self.reports.add_trace(step + 1, trace["run_metadata"])
        return values

    def _evaluate(self, step: int, signals: list[int], last: bool = False) -> bool:
        """Score the model if that is due, and say whether to stop early."""
        if not self.selection:
            return False

        def poll() -> None:
            if signals:
                raise _SignalArrived

        if self.selection.is_due(step, last or step == self.config.max_steps):
            # A directory with a best/ always has a checkpoint to resume from, too.
            if not self.selection.history or step == self.config.max_steps:
                self._save(step)
            try:
                self.selection.evaluate(self.session, step, self.reports.events, poll)
            except _SignalArrived:
                return False
        if self.selection.out_of_patience and not last:
            logger.info(
                "Stopping early: %s has not improved in %d evaluations.",
                self.selection.metric,
                self.config.early_stopping_patience,
            )
        return self.selection.out_of_patience

    def _save(self, step: int) -> None:
        if self.trainer.checkpoints and self.trainer.saved_step != step:
            self.trainer.save(self.session)

    @contextlib.contextmanager
    def _saving_on_error(self, step: int) -> Iterator[None]:
        """Between runs of `train_op` the weights are whole, so a failure need cost no step."""
        try:
            yield
        except Exception as error:
            if step and not isinstance(error, StopIteration):
                with contextlib.suppress(RunError, OSError):
                    self._save(step)
            raise

    @contextlib.contextmanager
    def _blaming(self, step: int, round_index: int) -> Iterator[None]:
        """Explain a failed run of the towers by the step and the examples that it had."""
        try:
            with explained():
                yield
        except tf.errors.OpError:
            self.inputs.raise_failure()
            raise
        except NotFinite as error:
            shards: Sequence[int] = range(self.layout.shards)
            if error.tower is not None:
                shards = [self.layout.shard(round_index, error.tower)]
            names = list(dict.fromkeys(n for s in shards for n in self.inputs.names(step, s)))
            raise RunError(
                f"Step {step + 1} met NaN or infinity in {error.what}, and was not saved. Its "
                f"inputs: {some_of(names, 64)}. If they are sound, "
                "lower --learning_rate, lengthen --warmup_steps or set --clip_by_global_norm."
            ) from None
