"""`Trainer`: a training step and its checkpoints, for a Session that the caller owns."""

import contextlib
import dataclasses
import logging
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from towers.compat import tf
from towers.config.options import flag_values, options_of
from towers.config.resolver import same_call_with
from towers.config.settings import Settings
from towers.config.training import TrainConfig
from towers.engine.cluster import Cluster
from towers.engine.devices import HOST, SPREAD
from towers.engine.failures import explained
from towers.engine.replicate import Tower
from towers.engine.sharing.statistics import without_frozen
from towers.engine.step import schedules
from towers.engine.step.graph_fingerprint import fingerprint_graph
from towers.engine.step.optimizers import create_optimizer
from towers.engine.step.reduction import Update
from towers.engine.step.restoring import Restorer
from towers.engine.step.saving import CheckpointWriter
from towers.engine.train_op import build_train_op
from towers.errors import InputError, RunError, some_of
from towers.runs import starting_weights
from towers.runs.checkpoints import matching
from towers.runs.checkpoints.committing import Checkpoints
from towers.runs.checkpoints.names import newest_step
from towers.runs.checkpoints.variables import unfrozen
from towers.runs.directory import RunDirectory
from towers.runs.launch import Found, Launch
from towers.runs.record import DataDescription
from towers.task import Arrays, Tensor, Tensors, Weights

logger = logging.getLogger(__name__)


class Trainer:
    """Adds `train_op` to built towers. train_op.py shows what one run of it does.

    With `rounds` above 1, run `accumulate_op` on `rounds - 1` batches before each `train_op`.
    `optimizer` and `learning_rate` replace those that `config` describes, and `variables` replaces
    the trainable variables. Each of `later_updates` builds an update that follows the first.
    `cluster` is given by `towers.fit`, whose loop honours the options that a Trainer alone cannot.
    Each checkpoint also holds the arrays of `description`.
    """

    def __init__(
        self,
        towers: Sequence[Tower],
        config: TrainConfig | None = None,
        *,
        rounds: int = 1,
        variables: Sequence[Any] | None = None,
        global_step: Any = None,
        learning_rate: Tensor = None,
        optimizer: Any = None,
        cluster: Cluster | None = None,
        later_updates: Sequence[Callable[[], Update]] = (),
        description: Arrays | None = None,
    ) -> None:
        self.config = config = config or TrainConfig()
        if cluster is None:
            _check_options_without_fit(config)
            cluster = Cluster()
        candidates = tf.trainable_variables() if variables is None else variables
        self.variables = unfrozen(candidates, config.frozen_scopes)
        if not self.variables:
            raise InputError("The model has no trainable variables, and so no gradients.")
        if rounds > 1 or len(towers) > 1:
            _refuse_updates_in_conditionals(towers[0])
        updated = without_frozen(towers[0].updates, config.frozen_scopes)
        towers = [dataclasses.replace(towers[0], updates=updated), *towers[1:]]
        self._has_scheduled_rate = learning_rate is None and optimizer is None
        self._holding = contextlib.ExitStack()
        saves = config.checkpoint_path and cluster.is_chief
        self._run = RunDirectory.at(config.checkpoint_path) if saves else None
        self.checkpoints = self._run.checkpoints(config.keep_checkpoints) if self._run else None

        controller = HOST if config.controller == SPREAD else config.controller
        with tf.device(controller or self.variables[0].device):
            self.global_step = _find_global_step() if global_step is None else global_step
            self.model_variables = [v for v in tf.global_variables() if v is not self.global_step]
            if learning_rate is None:
                learning_rate = schedules.learning_rate(config, self.global_step.read_value())
            self.learning_rate = tf.identity(learning_rate)
            self.optimizer = optimizer or create_optimizer(config, self.learning_rate)
            self._writer = CheckpointWriter(
                self.checkpoints, self.global_step, config.save_checkpoint_steps, description or {}
            )
            update = Update(towers, self.variables, self.optimizer, self.learning_rate)
            updates = [lambda: update, *later_updates]
            built = build_train_op(updates, self.global_step, config, self._writer, cluster, rounds)
        self.train_op = tf.group(built.new_step, name="train_op")
        self.accumulate_op, self.updates = built.accumulate_op, built.updates
        self._rollback = built.rollback
        self.values: Tensors = built.values
        self.loss, self.loss_names = self.values["loss"], ("loss", *towers[0].losses)
        # One tensor is fetched faster than many scalars.
        packed = tf.stack([tf.cast(value, tf.float32) for value in self.values.values()])
        self._fetches = packed, built.new_step
        self._restorer = Restorer(self.global_step, self.model_variables)
        self.loader = self._restorer.loader

    @property
    def saved_step(self) -> int | None:
        """The step of the checkpoint that was last saved or restored."""
        return self._writer.saved_step

    @property
    def save_is_overdue(self) -> bool:
        """Whether `save_checkpoint_secs` have passed since the last checkpoint."""
        waited = time.monotonic() - self._writer.saved_at
        return self.checkpoints is not None and 0 < self.config.save_checkpoint_secs <= waited

    def initialize(self, session: Any) -> int:
        """Resume from the newest good checkpoint, or else start a new run. Return the step.

        This follows the same rules as `fit`. It holds the run's lock until `session` is closed,
        and then saves the last good step.
        """
        self._holding.close()
        config, suggest = self.config, same_call_with
        found = Found.in_directory(self._run, config.set_aside_old_run, config.branch_from, suggest)
        options = {k: v for k, v in options_of(config).items() if v.without_fit == "honoured"}
        values = {name: value for name, value in flag_values(config).items() if name in options}
        settings = Settings(sections=(), values=values, options=options, given=frozenset(values))
        launch = Launch(settings, self._run, found, suggest)
        with contextlib.ExitStack() as holding:
            holding.enter_context(launch.holding_run())
            launch.check_flags()
            launch.check_data(DataDescription(metadata={}))
            fingerprints = fingerprint_graph(self.updates, context="Trainer")
            launch.check_graph(self.loss_names[1:], fingerprints)
            step = self.restore(session, launch, starting_weights.for_launch(launch))
            self.begin(session, launch, step)
            launch.write_record(step)
            self._holding = holding.pop_all()
        _when_closed(session, self.save_last_good_step, self._holding.close)
        return step

    def restore(
        self,
        session: Any,
        launch: Launch,
        weights: Weights | None,
        initial_values: Callable[[], Mapping[str, np.ndarray]] = dict,
        named_rows: matching.NamedRows = lambda metadata: {},
    ) -> int:
        """Set every variable from the run's checkpoint, or as a new run starts. Return the step."""
        with explained():
            if checkpoint := launch.read_checkpoint():
                self._writer.saved_step = self._restorer.restore(session, checkpoint)
                return self._writer.saved_step
            values = dict(initial_values() if launch.is_new else {})

            def read_fresh(variable: Any) -> np.ndarray:
                if variable.op.name in values:
                    return values[variable.op.name]
                session.run(variable.initializer)
                return session.run(variable)

            if weights:
                variables, metadata = self.model_variables, launch.record.metadata
                moved = matching.with_rows_by_name(
                    weights, variables, self.config, named_rows, metadata, read_fresh
                )
                weights = dataclasses.replace(weights, values=moved)
                values |= matching.match(weights, variables, self.config)
            self._restorer.initialize(session, values)
        self._writer.saved_step = None
        return 0

    def begin(self, session: Any, launch: Launch, step: int) -> None:
        """Make the launch's first writes. A branch gets a checkpoint of its own at once."""
        launch.begin(step)
        self._writer.saved_at = time.monotonic()
        if launch.found.branch_from and self.checkpoints:
            self.save(session)

    def load(self, session: Any, values: Mapping[str, np.ndarray]) -> None:
        """Warm-start the model's variables from the arrays that fit them by name and shape.

        The step and the optimiser's slots stay as they are, and the EMA starts at the new values.
        """
        matched = matching.match(
            Weights("the given values", values), self.model_variables, self.config
        )
        self._restorer.load(session, matched)

    def step(self, session: Any, feed_dict: Mapping[Any, Any] | None = None) -> dict[str, float]:
        """Run `train_op` and commit any checkpoint that is due. Return `values` and `step`.

        If the step fails, the step before it is saved.
        """
        try:
            values, _ = self.run(session, feed_dict)
        except (RunError, tf.errors.OpError) as error:
            if not isinstance(error, tf.errors.OutOfRangeError):  # That only ends an epoch.
                self.save_last_good_step(session)
            raise
        self.commit(int(values["step"]))
        if self.save_is_overdue:
            self.save(session)
        end = self.config.decay_steps or self.config.max_steps
        is_spent = (
            self._has_scheduled_rate and self.config.learning_rate > values["learning_rate"] == 0
        )
        if is_spent and values["step"] > int(self.config.in_steps(None).warmup_steps) + 1:
            self.save_last_good_step(session)
            raise InputError(
                f"The learning rate has decayed to 0 at step {values['step']}, so training would "
                f"change nothing. Raise max_steps or decay_steps from {end}."
            )
        return values

    def run(
        self, session: Any, feed_dict: Mapping[Any, Any] | None, fetches: Any = (), **options: Any
    ) -> tuple[dict[str, float], Any]:
        """Do the first half of `step`, and also return `fetches`. `commit` is the other half."""
        feed = {**(feed_dict or {}), **self._writer.staging_feed()}
        with explained():
            (values, step), fetched = session.run([self._fetches, fetches], feed, **options)
        return {"step": int(step), **dict(zip(self.values, values.tolist(), strict=True))}, fetched

    def commit(self, step: int) -> None:
        """Make the checkpoint of `step` durable and current, if `run` wrote one."""
        self._writer.commit_if_due(step)

    def save(self, session: Any, checkpoints: Checkpoints | None = None) -> Path:
        """Write and commit a checkpoint without taking a step. Return its prefix."""
        return self._writer.save(session, checkpoints)

    def save_last_good_step(self, session: Any) -> None:
        """After a failure, undo what an unfinished step wrote, and save. This never raises."""
        with contextlib.suppress(RunError, OSError, tf.errors.OpError):
            if self._rollback and self._rollback.undo_failed_step(session):
                step = int(session.run(self.global_step))
                # A bare run of train_op writes checkpoints that `saved_step` does not know of.
                if self._run and step not in (0, self.saved_step, newest_step(self._run.path)):
                    logger.info("The last good step is saved as %s.", self.save(session))


def _when_closed(session: Any, before: Callable[[Any], None], after: Callable[[], None]) -> None:
    """A Session has no hook for this. The weak reference lets it be collected as before."""
    reference, close = weakref.ref(session), type(session).close
    actions = [*getattr(session.close, "actions", ()), (before, after)]

    def close_and_act() -> None:
        with contextlib.ExitStack() as stack:
            alive = reference()
            while actions:
                first, last = actions.pop()
                stack.callback(last)
                if alive is not None:
                    first(alive)
            if alive is not None:
                close(alive)

    close_and_act.actions = actions  # type: ignore[attr-defined]
    session.close = close_and_act


def _refuse_updates_in_conditionals(tower: Tower) -> None:
    if names := tower.updated_in_conditionals:
        raise InputError(
            f"The forward pass updates {some_of(names)} inside tf.cond, so they would move once "
            "for each shard. Drop updates_collections=None, or make is_training a Python bool."
        )


def _check_options_without_fit(config: TrainConfig) -> None:
    given, defaults = flag_values(config), flag_values(TrainConfig())
    changed = {k: v for k, v in options_of(TrainConfig).items() if given[k] != defaults[k]}
    if refused := [name for name, option in changed.items() if option.without_fit == "refused"]:
        raise InputError(f"Trainer cannot honour {', '.join(refused)}. Use towers.fit for that.")
    if ignored := [name for name, option in changed.items() if option.without_fit == "ignored"]:
        logger.warning("Trainer leaves %s to your own graph and loop.", ", ".join(ignored))


def _find_global_step() -> Any:
    """Old models often make a float32 step of their own, which TensorFlow's getter refuses."""
    for variable in tf.global_variables():
        if variable.op.name == "global_step":
            return variable
    return tf.train.get_or_create_global_step()
