"""Variables for the layers that do their own arithmetic."""

from collections.abc import Sequence
from typing import Any

from towers.compat import slim, tf
from towers.task import Tensor


def layer_variables(
    scope: str, shape: Sequence[int], initializer: Any, dtype: Any = tf.float32
) -> tuple[Tensor, Tensor]:
    """Return weights and biases, named as slim names a convolution's or a dense layer's."""
    weights = slim.model_variable(f"{scope}/weights", shape, dtype, initializer)
    return weights, slim.model_variable(
        f"{scope}/biases", shape[-1:], dtype, tf.zeros_initializer()
    )
