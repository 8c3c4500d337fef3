"""Initialising a training graph's variables, afresh or from a checkpoint."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from towers.compat import tf
from towers.errors import InputError
from towers.runs.checkpoints.reading import Checkpoint
from towers.runs.checkpoints.variables import (
    EMA_SUFFIX,
    Loader,
    describe_mismatches,
    unused_weights,
)

logger = logging.getLogger(__name__)


class Restorer:
    """Create this after all variables. `model_variables` excludes optimiser slots and the EMA."""

    def __init__(self, global_step: Any, model_variables: Sequence[Any]) -> None:
        self._step_name = global_step.op.name
        self._model_names = {variable.op.name for variable in model_variables}
        self.loader = Loader(tf.global_variables())
        self._other_initializers = [tf.local_variables_initializer(), tf.tables_initializer()]

    def restore(self, session: Any, checkpoint: Checkpoint) -> int:
        """Set every variable, from the checkpoint where it has one, and return its step."""
        values = {self._step_name: np.array(checkpoint.step), **checkpoint.values}
        mismatches = self.loader.mismatches(values)
        fatal = {k: v for k, v in mismatches.items() if k in self._model_names or k in values}
        unused = unused_weights(values, self.loader.variables.values())
        if fatal := fatal | dict.fromkeys(unused, "is not in the model"):
            raise InputError(
                f"{checkpoint.prefix} does not fit this model: {describe_mismatches(fatal)}. "
                "To start a new run from what does fit, give it as --pretrained_model_path."
            )
        if mismatches:
            logger.warning(
                "%s lacks optimiser or EMA state, which starts anew: %s.",
                checkpoint.prefix,
                describe_mismatches(mismatches),
            )
        self.initialize(session, values)
        return int(values[self._step_name])

    def initialize(self, session: Any, values: Mapping[str, np.ndarray]) -> None:
        """Load `values`, and run the initialisers of only the variables that they leave out."""
        loaded, variables = self.load(session, values), self.loader.variables
        fresh = [variable.initializer for name, variable in variables.items() if name not in loaded]
        session.run([fresh, self._other_initializers])

    def load(self, session: Any, values: Mapping[str, np.ndarray]) -> set[str]:
        averages = {name + EMA_SUFFIX: value for name, value in values.items()}
        return self.loader.load(session, averages | dict(values))
