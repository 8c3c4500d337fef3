"""The ops that write a checkpoint, inside `train_op` or on request."""

import json
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from towers.compat import tf
from towers.compat.old_idioms import control_flow_v1
from towers.compat.partitions import slice_info
from towers.config.settings import Settings
from towers.engine.devices import HOST
from towers.engine.failures import NOT_FINITE, explained
from towers.errors import InputError
from towers.runs.checkpoints.committing import Checkpoints
from towers.runs.checkpoints.names import DESCRIPTION, INDEX, SERIES, name_at
from towers.runs.record import as_stored
from towers.task import Arrays, Json, Tensor


class CheckpointWriter:
    """Writes all global variables into `checkpoints` every `interval` steps. 0 means never.

    Each checkpoint also holds the arrays of `description`.
    """

    def __init__(
        self, checkpoints: Checkpoints | None, global_step: Any, interval: int, description: Arrays
    ) -> None:
        self._checkpoints, self._global_step, self._description = (
            checkpoints,
            global_step,
            description,
        )
        self.has_directory, self.saved_at = checkpoints is not None, time.monotonic()
        self._interval = interval if checkpoints else 0
        self.saved_step: int | None = None
        # A bare `session.run(train_op)` feeds nothing, and writes straight into the directory.
        with tf.device(HOST):
            directory = str(checkpoints.directory) if checkpoints else ""
            self._folder = tf.placeholder_with_default(directory, [])

    def write_if_due(self, step: Tensor) -> Tensor:
        """Return `step`, once its checkpoint is written. Call this after making all variables."""
        with tf.device(HOST):
            step = tf.identity(step)
            # `save` feeds this, which cuts the write off from the step before it.
            self._is_due = tf.equal(step % (self._interval or 1), 0)
            # TensorFlow 2's conditional takes three times as long to build.
            with tf.control_dependencies(None), control_flow_v1():
                self._written_step = tf.cond(
                    self._is_due, self._write, lambda: tf.constant(0, tf.int64)
                )
            with tf.control_dependencies([self._written_step] if self._interval else []):
                return tf.identity(step)

    def staging_feed(self) -> dict[Any, str]:
        """Return the feed that sends a checkpoint to where `commit_if_due` expects it."""
        return {self._folder: str(self._checkpoints.staging)} if self._checkpoints else {}

    def commit_if_due(self, step: int) -> None:
        if self._checkpoints and self._interval and step % self._interval == 0:
            self._checkpoints.commit(step)
            self.saved_step, self.saved_at = step, time.monotonic()

    def save(self, session: Any, elsewhere: Checkpoints | None = None) -> Path:
        """Write and commit a checkpoint now, and return its prefix."""
        if not (checkpoints := elsewhere or self._checkpoints):
            raise InputError("There is nowhere to save: checkpoint_path is not set.")
        feed = {self._folder: str(checkpoints.staging), self._is_due: True}
        with explained():
            step = int(session.run(self._written_step, feed))
        prefix = checkpoints.commit(step)
        if checkpoints is self._checkpoints:
            self.saved_step, self.saved_at = step, time.monotonic()
        return prefix

    def _write(self) -> Tensor:
        step = tf.cast(self._global_step.read_value(), tf.int64)
        prefix = tf.strings.join([self._folder, f"/{SERIES}-", tf.as_string(step)])
        with tf.control_dependencies([write(tf.global_variables(), self._description, prefix)]):
            return tf.identity(step)


def write(variables: Sequence[Any], constants: Arrays, prefix: Tensor) -> Any:
    """Return an op that writes a Saver checkpoint, unless a value is not finite.

    The variables are read under the current control dependencies. A Saver's own op cannot be
    ordered that way, and writes torn checkpoints when it runs beside an update.
    """
    names = [variable.op.name for variable in variables]
    values = [variable.read_value() for variable in variables]
    with tf.device(None), tf.device(HOST):
        checked = [
            tf.debugging.check_numerics(value, f"{NOT_FINITE} variable {name};")
            if value.dtype.is_floating
            else value
            for name, value in zip(names, values, strict=True)
        ]
        with tf.control_dependencies(checked):
            parts = [slice_info(variable) for variable in variables]
            names = [p.full_name if p else name for p, name in zip(parts, names, strict=True)]
            slices = [p.spec if p else "" for p in parts] + [""] * len(constants)
            return _save_op(prefix, [*names, *constants], slices, [*checked, *constants.values()])


def describe_weights(settings: Settings, metadata: Json) -> Arrays:
    """Return the entry that lets a checkpoint be used rightly without its run directory."""
    if not (conventions := settings.conventions()):
        return {}
    text = json.dumps({"conventions": conventions, "metadata": as_stored(metadata)})
    return {DESCRIPTION: np.frombuffer(text.encode(), np.uint8)}


def save_arrays(checkpoints: Checkpoints, values: Mapping[str, np.ndarray]) -> None:
    """Write arrays by variable name as the checkpoint of step 0."""
    arrays = {**values, "global_step": np.zeros((), np.int64)}
    with (
        tf.Graph().as_default(),
        tf.Session(config=tf.ConfigProto(device_count={"GPU": 0})) as session,
    ):
        inputs = [tf.placeholder(array.dtype) for array in arrays.values()]
        save = _save_op(
            str(checkpoints.staging / name_at(0)), list(arrays), [""] * len(arrays), inputs
        )
        with explained():
            session.run(save, dict(zip(inputs, arrays.values(), strict=True)))
    checkpoints.commit(0)
    checkpoints.discard_staged()


def _save_op(prefix: Tensor, names: list[str], slices: list[str], values: Sequence[Tensor]) -> Any:
    # SaveV2 makes only the last folder of its path. WriteFile makes them all.
    with tf.control_dependencies([tf.write_file(prefix + INDEX, "")]):
        return tf.raw_ops.SaveV2(
            prefix=prefix, tensor_names=names, shape_and_slices=slices, tensors=values
        )
