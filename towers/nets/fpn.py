"""The feature pyramid network."""

from collections.abc import Sequence

from towers.compat import is_op_determinism_enabled, slim, tf
from towers.nets.layers import layer_variables
from towers.ops.accelerators import is_on_gpu
from towers.ops.winograd import Convolver, is_large
from towers.task import Tensor


def fpn(
    maps: Sequence[Tensor], channels: int, training: bool = False, input_size: int = 0
) -> list[Tensor]:
    """Turn C2..C5 into P2..P6. Each map's sides are half the last one's, rounded up."""
    initializer = tf.variance_scaling_initializer(distribution="uniform")
    linear = {"activation_fn": None, "weights_initializer": initializer}
    levels: list[Tensor] = []
    above = None
    with tf.variable_scope("fpn"):
        for number, features in reversed(list(enumerate(maps, 2))):
            merged = slim.conv2d(features, channels, 1, scope=f"lateral{number}", **linear)
            if above is not None:
                merged += _doubled(above, tf.shape(merged))
            above = merged
            shape = [3, 3, channels, channels]
            kernel, bias = layer_variables(f"output{number}", shape, initializer, merged.dtype)
            convolver = convolver_for(number - 2, channels, training, input_size)
            levels.insert(0, tf.nn.bias_add(convolver(merged, kernel), bias))
    return [*levels, levels[-1][:, ::2, ::2]]


def convolver_for(level: int, channels: int, training: bool, input_size: int) -> Convolver:
    """Return the convolution for the pyramid's map number `level`, counted from the finest."""
    side = input_size / (4 << level)
    # The two finest levels hold 94% of the cells. The others gain only on large images.
    return Convolver(side, channels, is_wanted=(training and level < 2) or is_large(side, channels))


def _doubled(features: Tensor, shape: Tensor) -> Tensor:
    """Repeat each cell twice each way and crop to `shape`. Resizing to an odd side would drift."""
    size = 2 * tf.shape(features)[1:3]
    if is_on_gpu(features) and is_op_determinism_enabled():
        # The gradient of a resize has no deterministic GPU kernel.
        rows = tf.concat([features, features], 3)
        doubled = tf.reshape(tf.concat([rows, rows], 2), [-1, size[0], size[1], features.shape[3]])
    else:
        doubled = tf.image.resize_nearest_neighbor(features, size)
    return doubled[:, : shape[1], : shape[2]]
