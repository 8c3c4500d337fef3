"""ResNet-18 to 152 under slim's variable names, in the conventions of each family of weights."""

from typing import Any

import numpy as np

from towers.compat import onednn, slim, tf
from towers.nets.backbones import (
    BATCH_NORM_EPSILON,
    BOTTLENECKS,
    PIXELS,
    STRIDE_IN_1X1,
    UNITS,
    BackboneFlags,
    resnet_scope,
    unit_scope,
)
from towers.ops import winograd
from towers.ops.accelerators import is_on_gpu
from towers.task import Mode, Tensor

_DEEPEST_LARGE_MAP = 128  # On small images, deeper stages have too few cells for Winograd.


def normalize(images: Tensor, style: str, dtype: str = "float32") -> Tensor:
    """Turn RGB images of 0..255, channels last, into what weights of this style expect."""
    pixels = PIXELS[style]
    images = tf.cast(images, tf.float32) - np.array(pixels.mean, np.float32)
    images *= 1 / np.array(pixels.std, np.float32)
    return tf.cast(tf.reverse(images, [-1]) if pixels.bgr else images, dtype)


def resnet(
    inputs: Tensor, flags: BackboneFlags, mode: Mode, stages: int = 4, input_size: int = 0
) -> list[Tensor]:
    """Return the first `stages` of C2..C5 for normalised `inputs` [batch, height, width, 3].

    The maps have strides 4, 8, 16 and 32, and sides of ceil(side / stride), in every style.
    Variable names depend on neither the style nor what is frozen. Training allows faster kernels
    that round differently. So does `input_size`, the usual short edge of the images, in the stages
    where it gives large maps.
    """
    style, bottleneck = flags.backbone_style, flags.backbone in BOTTLENECKS
    maps = []
    with tf.variable_scope(resnet_scope(flags.backbone)):
        stem = ConvNorm(flags, mode, block=0)
        net = _pool(tf.nn.relu(stem(inputs, flags.width, 7, 2, "conv1")), style)
        for block, units in enumerate(UNITS[flags.backbone][:stages], 1):
            depth = flags.width << (block - 1)
            conv = ConvNorm(flags, mode, block, side=input_size / (2 << block))
            for unit in range(1, units + 1):
                stride = 2 if block > 1 and unit == 1 else 1
                if style == "slim" and stride == 2:
                    # slim strides the previous block's last unit. Computing that unit densely and
                    # keeping every other pixel is the same, and gives a map at the usual stride.
                    net, stride = net[:, ::2, ::2], 1
                with tf.variable_scope(unit_scope(block, unit, bottleneck)):
                    net = _unit(conv, net, depth, stride, bottleneck, style in STRIDE_IN_1X1)
            maps.append(net)
    return maps


class ConvNorm:
    """A convolution and its batch norm in one block of a ResNet. The stem is block 0.

    The output has sides of ceil(side / stride). Batch norm that is not trained is a fixed scale
    and shift. `side` is the usual short side of the block's maps, if that is known.
    """

    def __init__(self, flags: BackboneFlags, mode: Mode, block: int, side: float = 0) -> None:
        self.trainable = block >= flags.frozen_stages
        self._is_trained = self.trainable and mode.training
        self.train_batch_norm = self._is_trained and flags.train_batch_norm
        self.decay = flags.batch_norm_decay
        depth = flags.width << max(block - 1, 0)
        is_large = winograd.is_large(side, depth)
        gains = is_large or (mode.training and depth <= _DEEPEST_LARGE_MAP)
        self._convolver = winograd.Convolver(side, depth, is_wanted=gains)
        # Where the kernels are larger than the maps, scaling the outputs is less work.
        self._scales_outputs = mode.training and block > 2 and not is_large
        # "tensorpack_same" pads as TensorFlow's SAME does on even sides: less before than after.
        self.shifted = flags.backbone_style == "tensorpack_same" and flags.backbone in UNITS

    def __call__(
        self, inputs: Tensor, depth: int, size: int, stride: int, scope: str, gamma: float = 1.0
    ) -> Tensor:
        """Apply a `size` x `size` kernel. `gamma` is where a trained batch norm's scale starts."""
        with tf.variable_scope(scope):
            # Fixed batch norm is folded into the kernel in float32, before any rounding.
            kernel = slim.model_variable(
                "weights",
                [size, size, inputs.shape.as_list()[-1], depth],
                inputs.dtype if self.train_batch_norm else tf.float32,
                tf.variance_scaling_initializer(2.0 if self.train_batch_norm else 1.0),
                trainable=self.trainable,
            )
            if self.train_batch_norm:
                return slim.batch_norm(
                    self._convolve(inputs, kernel, stride),
                    decay=self.decay,
                    scale=True,
                    epsilon=BATCH_NORM_EPSILON,
                    param_initializers={"gamma": tf.constant_initializer(gamma)},
                    is_training=True,
                    scope="BatchNorm",
                )
            scale, shift = _fixed_batch_norm(depth)
            if self._scales_outputs and inputs.dtype == tf.float32:
                outputs = self._convolve(inputs, kernel, stride) * scale
            else:
                with tf.control_dependencies([inputs]):  # Or all kernels are copied at the start.
                    kernel = tf.cast(kernel * scale, inputs.dtype)
                outputs = self._convolve(inputs, kernel, stride)
            return tf.nn.bias_add(outputs, tf.cast(shift, inputs.dtype))

    def _convolve(self, inputs: Tensor, kernel: Tensor, stride: int) -> Tensor:
        if stride == 1:
            return self._convolver(inputs, kernel)
        size = kernel.shape.as_list()[0]
        before = size // 2 - self.shifted
        pads = [before, size - 1 - before]
        padding: Any = "SAME" if size == 1 else [[0, 0], pads, pads, [0, 0]]
        if size > 1 and self._is_trained and onednn.is_on() and not is_on_gpu(inputs):
            # With explicit padding, the gradients would fall back on far slower kernels.
            inputs, padding = tf.pad(inputs, padding), "VALID"
        return tf.nn.conv2d(inputs, kernel, stride, padding)


def _fixed_batch_norm(depth: int) -> tuple[Tensor, Tensor]:
    def fixed(name: str, start: float) -> Tensor:
        initializer = tf.constant_initializer(start)
        return slim.model_variable(name, [depth], tf.float32, initializer, trainable=False)

    gamma, beta = fixed("BatchNorm/gamma", 1.0), fixed("BatchNorm/beta", 0.0)
    mean, variance = fixed("BatchNorm/moving_mean", 0.0), fixed("BatchNorm/moving_variance", 1.0)
    scale = gamma * tf.rsqrt(variance + BATCH_NORM_EPSILON)
    return scale, beta - mean * scale


def _pool(net: Tensor, style: str) -> Tensor:
    if style == "slim":
        return tf.nn.max_pool2d(net, 3, 2, "SAME")
    # The input comes from a ReLU, so padding with zeros is the same as padding with -inf.
    pads = [0, 2] if style == "tensorpack_same" else [1, 1]
    return tf.nn.max_pool2d(tf.pad(net, [[0, 0], pads, pads, [0, 0]]), 3, 2, "VALID")


def _unit(
    conv: ConvNorm, inputs: Tensor, depth: int, stride: int, bottleneck: bool, stride_first: bool
) -> Tensor:
    # A last gamma of 0 makes each new unit start as the identity, which steadies early training.
    if bottleneck:
        first, second = (stride, 1) if stride_first else (1, stride)
        net = tf.nn.relu(conv(inputs, depth, 1, first, "conv1"))
        net = tf.nn.relu(conv(net, depth, 3, second, "conv2"))
        depth *= 4
        net = conv(net, depth, 1, 1, "conv3", gamma=0.0)
    else:
        net = tf.nn.relu(conv(inputs, depth, 3, stride, "conv1"))
        net = conv(net, depth, 3, 1, "conv2", gamma=0.0)
    if stride > 1 or inputs.shape.as_list()[-1] != depth:
        inputs = conv(inputs, depth, 1, stride, "shortcut")
    return tf.nn.relu(inputs + net)
