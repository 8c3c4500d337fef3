"""The finalised graph of a training job."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Sequence
from typing import Any

from towers.compat import tf
from towers.compat.onednn import speed_up_lone_images
from towers.compat.shared_constants import GraphWithSharedConstants
from towers.config.training import TrainConfig
from towers.engine.cluster import Cluster
from towers.engine.devices import HOST, Placement
from towers.engine.failures import explained
from towers.engine.gpu_support import choose_autotuning
from towers.engine.inputs.indexed import PlannedInputs
from towers.engine.inputs.sampler import Layout
from towers.engine.inputs.staged import StagedInputs
from towers.engine.inputs.state import ShardState
from towers.engine.jobs import Job
from towers.engine.replicate import Tower, replicate
from towers.engine.sharing.graph_collections import ancestors
from towers.engine.sharing.random_ops import stateful_random_ops
from towers.engine.sharing.variable_placer import VariablePlacer
from towers.engine.step.graph_fingerprint import fingerprint_graph
from towers.engine.step.minimize import Minimize, check_losses, make_update
from towers.engine.step.precision import refuse_unused_precision
from towers.engine.step.reduction import Update
from towers.engine.trainer import Trainer
from towers.errors import InputError
from towers.system import onednn
from towers.system.startup import collector_paused
from towers.task import Arrays, Mode, Tensor

logger = logging.getLogger(__name__)

_SEED_STRIDE = 1_000_003


class TrainingGraph:
    """Inputs, towers and their `Trainer`, in a graph of their own."""

    def __init__(
        self,
        job: Job,
        config: TrainConfig,
        placement: Placement,
        layout: Layout,
        cluster: Cluster,
        first_step: int = 0,
        description: Arrays | None = None,
    ) -> None:
        self._placement, self._cluster, self._xla = placement, cluster, config.xla
        self._tower, self._config, self._layout = job.tower, config, layout
        self._description = description
        self._batches: list[tuple[Any, Tensor, ShardState]] = []
        first, *later = job.minimized or [Minimize()]
        if later and (layout.rounds > 1 or config.precision == "float16"):
            raise InputError(
                "Several updates in a step work neither with float16 nor with accumulation. Use "
                "float32 or bfloat16, and make the global batch one shard per tower."
            )
        self._placer = VariablePlacer(placement.variable_devices, share_plain=True, cache=not later)

        is_plain = job.is_users_model or placement.gpus or config.xla
        self.graph = tf.Graph() if is_plain else GraphWithSharedConstants()
        with collector_paused(), self.graph.as_default():
            # An initialiser is seeded by this and by the number of random ops made before it, so
            # the initial weights do not depend on the batch layout.
            # A stateful op must not repeat the draws of another worker or of an earlier launch.
            tf.set_random_seed(
                config.seed + _SEED_STRIDE * (first_step * cluster.size + cluster.index)
            )
            with tf.device(HOST):
                tf.train.create_global_step()
            self.inputs = job.inputs(layout)
            if isinstance(self.inputs, PlannedInputs):
                self.inputs = StagedInputs(self.inputs, layout)
            with tf.device(HOST):
                self.round_index = tf.placeholder_with_default(layout.rounds - 1, [])
            towers = self._replicate()
            if job.is_users_model and first_step == 0:  # A run under way cannot change it.
                refuse_unused_precision(self.graph, config.precision)
            self.loss_names = list(towers[0].losses)
            check_losses([first, *later], self.loss_names)
            self.summaries, self.has_outputs = towers[0].summaries, towers[0].has_outputs
            if cluster.size > 1:
                # The first collective, so that its key matches even where the models differ.
                with tf.device(HOST):
                    self._number = tf.placeholder(tf.int32, [1])
                    self._largest = cluster.maximum(self._number)
            self.trainer = self._build_trainer(towers, first, later)
            if cluster.size > 1:
                self._broadcast = cluster.broadcast(tf.global_variables())
        self.fingerprints = {}
        if job.is_users_model:
            rates = [m.learning_rate for m in (first, *later) if not callable(m.learning_rate)]
            context = layout.shard_size, bool(placement.gpus), config.xla
            self.fingerprints = fingerprint_graph(
                self.trainer.updates, context, (job.extras, rates)
            )
        if not (placement.gpus or config.xla):
            speed_up_lone_images(self.graph, may_be_lone=layout.shard_size == 1)
        self.graph.finalize()
        if random_ops := stateful_random_ops(ancestors(towers[0].losses.values())):
            logger.warning(
                "The model uses stateful random ops (%s), so a resume will not be exact. "
                "towers.dropout and stateless ops seeded by mode.next_seed() are.",
                ", ".join(random_ops[:3]),
            )

    def _replicate(self) -> list[Tower]:
        towers = replicate(self._build_tower, self._placement.towers, self._placer)
        for index, weight in enumerate(self.inputs.weights):
            tower = towers[index]
            with tf.device(tower.device):
                losses = {name: weight * value for name, value in tower.losses.items()}
                metrics = {name: weight * value for name, value in tower.metrics.items()}
            towers[index] = dataclasses.replace(tower, losses=losses, metrics=metrics)
        return towers

    def _build_tower(self, index: int) -> Any:
        is_first_pass = index == len(self._batches)
        if is_first_pass:
            state = ShardState(self._layout, self.round_index, index)
            self._batches.append((*self.inputs.read(), state))
        batch, seed, state = self._batches[index]
        with tf.xla.experimental.jit_scope() if self._xla else contextlib.nullcontext():
            returned = self._tower(batch, Mode(True, seed, self._config.precision, state))
        if not (is_first_pass and state.writes):
            return returned
        with tf.control_dependencies(state.writes):  # Every round runs the losses.
            return tf.nest.map_structure(
                lambda v: tf.identity(v) if tf.is_tensor(v) else v, returned
            )

    def _build_trainer(
        self, towers: Sequence[Tower], first: Minimize, later: Sequence[Minimize]
    ) -> Trainer:
        config, regularizers = self._config, towers[0].regularizers

        def run_towers_again(minimize: Minimize) -> Update:
            with tf.variable_scope(tf.get_variable_scope(), reuse=True, auxiliary_name_scope=False):
                again = self._replicate()
            only_losses = [Tower(t.device, t.losses, totals=t.totals) for t in again]
            return make_update(minimize, only_losses, regularizers, config)

        with tf.device(HOST):
            update = make_update(first, towers, regularizers, config)
        return Trainer(
            update.towers,
            config,
            rounds=self._layout.rounds,
            variables=update.variables,
            learning_rate=update.learning_rate,
            optimizer=update.optimizer,
            cluster=self._cluster,
            later_updates=[functools.partial(run_towers_again, minimize) for minimize in later],
            description=self._description,
        )

    def open_session(self) -> Any:
        choose_autotuning(self.graph)
        config = self._placement.session_config()
        rewrites = config.graph_options.rewrite_options
        if self._xla:
            # XLA cannot compile the fused convolutions that this pass of Grappler makes.
            rewrites.remapping = rewrites.OFF
        elif not self._placement.gpus:
            # On a CPU, Grappler takes seconds and speeds up the step only by oneDNN's fusions.
            rewrites.disable_meta_optimizer = not onednn.may_be_on()
            rewrites.meta_optimizer_iterations = rewrites.ONE
            config.graph_options.optimizer_options.opt_level = tf.OptimizerOptions.L0
        return self._cluster.session(self.graph, config)

    def all_reduce_max(self, session: Any, number: int) -> int:
        """Return the largest of the numbers that the workers pass."""
        if self._cluster.size == 1:
            return number
        with explained():
            return int(session.run(self._largest, {self._number: [number]})[0])

    def take_chief_weights(self, session: Any) -> int:
        """Give every worker all of worker 0's variables, and return the step."""
        with explained():
            session.run(self._broadcast)
        return int(session.run(self.trainer.global_step))
