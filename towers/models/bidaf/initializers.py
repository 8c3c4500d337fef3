"""The initial values of BiDAF's weights, by `--initializer`."""

from typing import Any

from towers.compat import tf
from towers.models.bidaf.config import BidafConfig


def initializer(config: BidafConfig, fan_in: int = 0) -> Any:
    """`fan_in` counts the inputs of a layer whose matrix is stored in several variables."""
    if config.initializer == "glorot":
        return tf.glorot_uniform_initializer()
    if not fan_in:
        return tf.variance_scaling_initializer(mode="fan_in", distribution="uniform")
    limit = (3 / fan_in) ** 0.5
    return tf.random_uniform_initializer(-limit, limit)
