"""The training loop."""

import contextlib
import enum
import functools
import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from towers.compat import tf
from towers.config.training import TrainConfig
from towers.engine.checks.agreement import Drifted, check_workers_in_step
from towers.engine.evaluation.evaluator import Evaluator
from towers.engine.failures import NotFinite, cause_of, explained
from towers.engine.graph import TrainingGraph
from towers.engine.inputs.queues import ModelInputs
from towers.engine.inputs.sampler import Layout
from towers.engine.reporting.reports import Reports
from towers.engine.trainer import Trainer
from towers.errors import Interrupted, RunError, raise_interrupted, some_of
from towers.system.memory import give_back_freed

logger = logging.getLogger(__name__)


class StopReason(enum.IntEnum):
    """Why training ends. When workers differ, the largest reason wins."""

    MAX_STEPS = 1
    END_OF_DATA = 2
    REQUESTED = 3
    """By a hook, or by early stopping."""
    SIGNAL = 4


@dataclass(frozen=True)
class Step:
    """What a hook receives: the step that just finished, its values, and the Session."""

    number: int
    values: dict[str, float]
    session: Any
    trainer: Trainer
    seconds: float
    """How long the step took, without the evaluation that may have followed it."""


Hook = Callable[[Step], bool | None]
"""Called after every step. Returning True ends the run, with a save."""


class _SignalArrived(Exception):
    """Abandons an evaluation, which the resumed run will redo."""


@dataclass(kw_only=True)
class Loop:
    """Takes a started Session from its step to `config.max_steps`."""

    config: TrainConfig
    layout: Layout
    session: Any
    graph: TrainingGraph
    reports: Reports
    evaluator: Evaluator | None
    hooks: Sequence[Hook]
    after_first_step: Callable[[], None]

    def __post_init__(self) -> None:
        self.trainer, self.inputs = self.graph.trainer, self.graph.inputs
        self.all_reduce_max = functools.partial(self.graph.all_reduce_max, self.session)

    def run(self, step: int) -> tuple[int, dict[str, float]]:
        """Return the last step and its values. After a signal, save and raise `Interrupted`."""
        values: dict[str, float] = {}
        first_step = step
        with deferred_signals() as signals, self._saving_on_error(signals):
            # Redo an evaluation that the last launch did not finish.
            stop_requested = self._evaluate(step, signals)
            reason = self._reason_to_stop(step, stop_requested, signals)
            while reason is None:
                began = time.perf_counter()
                try:
                    values = self._take_step(step, is_first=step == first_step)
                except (StopIteration, tf.errors.OutOfRangeError) as error:
                    reads_own_input = isinstance(self.inputs, ModelInputs)
                    if isinstance(error, tf.errors.OutOfRangeError) and not reads_own_input:
                        raise
                    logger.info("The data ended at step %d of %d.", step, self.config.max_steps)
                    self.trainer.save_last_good_step(self.session)
                    reason = StopReason.END_OF_DATA
                    break
                step, seconds = step + 1, time.perf_counter() - began
                self._commit(step, values)
                stop_requested = self._evaluate(step, signals)
                finished = Step(step, values, self.session, self.trainer, seconds)
                stop_requested |= True in [hook(finished) for hook in self.hooks]
                reason = self._reason_to_stop(step, stop_requested, signals)
            self._check_workers(values)
            self._save(step)
            if reason is not StopReason.SIGNAL:
                self._evaluate(step, signals, last=True)
        if number := self.all_reduce_max(max(signals, default=0)):
            name = signal.Signals(number).name
            raise Interrupted(f"Stopped by {name} at step {step}, and saved.", number)
        return step, values

    def _reason_to_stop(self, step: int, requested: bool, signals: list[int]) -> StopReason | None:
        """Return the same answer on every worker, so that they all stop at the same step."""
        applies = {
            StopReason.MAX_STEPS: step >= int(self.config.max_steps),
            StopReason.REQUESTED: requested,
            StopReason.SIGNAL: bool(signals),
        }
        reason = self.all_reduce_max(max(filter(applies.get, applies), default=0))
        return StopReason(reason) if reason else None

    def _take_step(self, step: int, is_first: bool) -> dict[str, float]:
        trace = {}
        if step + 1 in self.config.profile_steps:
            options = tf.RunOptions(trace_level=tf.RunOptions.FULL_TRACE)
            trace = {"options": options, "run_metadata": tf.RunMetadata()}
        began, wait = time.perf_counter(), 0.0
        for round_index in range(self.layout.rounds):
            asked = time.perf_counter()
            feed = self.inputs.feed(step, round_index)
            wait += time.perf_counter() - asked
            prefetch = self.inputs.prefetch_ops()
            with self._naming_inputs_on_error(step, round_index):
                if round_index < self.layout.rounds - 1:
                    feed |= {self.graph.round_index: round_index}
                    self.session.run([self.trainer.accumulate_op, prefetch], feed)
                else:
                    fetches = self.reports.summaries_for(step + 1), prefetch
                    values, (summaries, _) = self.trainer.run(self.session, feed, fetches, **trace)
        seconds = time.perf_counter() - began
        if is_first:
            self.after_first_step()
            give_back_freed()
        self.reports.add(self.session, values, seconds=seconds, wait=wait, summaries=summaries)
        if trace:
            self.reports.add_trace(step + 1, trace["run_metadata"])
        return values

    def _commit(self, step: int, values: dict[str, float]) -> None:
        """Make the step's checkpoint durable, or write one if the last is too long ago."""
        every, is_overdue = self.config.save_checkpoint_steps, self.trainer.save_is_overdue
        is_due = self.trainer.checkpoints is not None and every > 0 and step % every == 0
        if self.all_reduce_max(int(is_due or is_overdue)):
            self._check_workers(values)
            self.trainer.commit(step)
            self._save(step)

    def _check_workers(self, values: dict[str, float]) -> None:
        if self.layout.workers > 1:
            check_workers_in_step(self.trainer, self.session, values, self.all_reduce_max)

    def _evaluate(self, step: int, signals: list[int], last: bool = False) -> bool:
        """Score the model if that is due, and say whether to stop early."""
        if not self.evaluator:
            return False

        def poll() -> None:
            if signals:
                raise _SignalArrived

        if self.evaluator.is_due(step, last or step == self.config.max_steps):
            # A directory with a best/ always has a checkpoint to resume from, too.
            if not self.evaluator.scores.history or step == self.config.max_steps:
                self._save(step)
            try:
                self.evaluator.evaluate(self.session, step, self.reports.events, poll)
            except _SignalArrived:
                return False
        if self.evaluator.out_of_patience and not last:
            logger.info(
                "Stopping early: %s has not improved in %d evaluations.",
                self.evaluator.scores.metric,
                self.config.early_stopping_patience,
            )
        return self.evaluator.out_of_patience

    def _save(self, step: int) -> None:
        if self.trainer.checkpoints and self.trainer.saved_step != step:
            self.trainer.save(self.session)

    @contextlib.contextmanager
    def _saving_on_error(self, signals: list[int]) -> Iterator[None]:
        """Save the last good step however the loop ends, even by `sys.exit` in a hook."""
        try:
            yield
        except BaseException as error:
            if not (isinstance(error, Drifted) or _has_given_up(signals)):
                self.trainer.save_last_good_step(self.session)
            raise

    @contextlib.contextmanager
    def _naming_inputs_on_error(self, step: int, round_index: int) -> Iterator[None]:
        """Add the step and its examples to the error of a failed run of the towers."""
        try:
            with explained():
                yield
        except tf.errors.OpError as error:
            self.inputs.raise_failure()
            if self.config.xla and "XLA" in error.message:
                raise RunError(f"--xla cannot compile this model: {cause_of(error)}") from None
            raise
        except NotFinite as error:
            shards: Sequence[int] = range(self.layout.shards)
            if error.tower is not None:
                shards = [self.layout.shard(round_index, error.tower)]
            names = list(dict.fromkeys(n for s in shards for n in self.inputs.names(step, s)))
            raise RunError(
                f"Step {step + 1} met NaN or infinity in {error.what}, and was not applied. Its "
                f"inputs: {some_of(names, 64)}. If they are valid, "
                "lower --learning_rate, lengthen --warmup_steps or set --clip_by_global_norm."
            ) from None


def _has_given_up(signals: list[int]) -> bool:
    return signals.count(signal.SIGINT) >= 3


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yield a list of the signals that have arrived. A third Ctrl-C gives up without saving."""
    received: list[int] = []

    def record(number: int, frame: object) -> None:
        received.append(number)
        if _has_given_up(received):
            raise KeyboardInterrupt

    previous = {}
    if threading.current_thread() is threading.main_thread():
        # nohup ignores SIGHUP, and a program may have a use of its own for either of these.
        optional = (signal.SIGHUP, signal.SIGUSR1)
        unclaimed = [
            n for n in optional if signal.getsignal(n) in (signal.SIG_DFL, raise_interrupted)
        ]
        for number in (signal.SIGINT, signal.SIGTERM, *unclaimed):
            previous[number] = signal.signal(number, record)
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
