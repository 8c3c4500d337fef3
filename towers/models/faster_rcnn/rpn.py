"""The region proposal network.

The pyramid is P2 to P6. An anchor is positive from IoU 0.7, as are each object's best, and negative
below 0.3. Up to half of an image's sampled anchors are positive.
"""

from towers.compat import tf
from towers.models.faster_rcnn.config import FasterRCNNConfig
from towers.nets.fpn import convolver_for
from towers.nets.layers import layer_variables
from towers.ops import boxes as box_ops
from towers.ops.accelerators import sum_along, top_k
from towers.ops.boxes import grid_anchors
from towers.ops.matching import Objects, match, sample, take
from towers.ops.roi import Pyramid
from towers.ops.suppression import suppress
from towers.task import Tensor, Tensors

_POSITIVE_IOU, _NEGATIVE_IOU, _NMS_IOU = 0.7, 0.3, 0.7


class RPN:
    """A 3 x 3 convolution, and a 1 x 1 that gives each anchor a score and four deltas.

    Proposals need the whole pyramid but no gradient. The loss needs a gradient at a few hundred
    anchors only, so it applies the same weights again just there, which saves the backward pass of
    the model's largest convolution.
    """

    def __init__(self, pyramid: Pyramid, config: FasterRCNNConfig) -> None:
        self._pyramid, self._config = pyramid, config
        self._per_cell = len(config.anchor_ratios)
        self._anchors = []
        ratios, offset = config.anchor_ratios, config.anchor_offset
        for level, stride in zip(pyramid.maps, pyramid.strides, strict=True):
            shape, size = tf.shape(level), config.anchor_size * stride / pyramid.strides[0]
            self._anchors.append(grid_anchors(shape[1], shape[2], stride, size, ratios, offset))
        channels, normal = pyramid.channels, tf.random_normal_initializer(stddev=0.01)
        with tf.variable_scope("rpn"):
            self._hidden = layer_variables("conv", [3, 3, channels, channels], normal)
            self._output = layer_variables("output", [1, 1, channels, 5 * self._per_cell], normal)

    def propose(
        self, sizes: Tensor, per_level: int, limit: int, training: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Return boxes [B, limit, 4], and which of them are not padding."""
        dtype, channels = self._pyramid.maps[0].dtype, self._pyramid.channels
        hidden = tf.cast(self._hidden[0], dtype), tf.cast(self._hidden[1], dtype)
        output = tf.cast(self._output[0], dtype), tf.cast(self._output[1], dtype)

        def after_convolution(net: Tensor) -> Tensor:
            net = tf.nn.relu(tf.nn.bias_add(net, hidden[1]))
            return tf.nn.bias_add(tf.nn.conv2d(net, output[0], 1, "SAME"), output[1])

        boxes, scores, levels = [], list[Tensor](), []
        for level, features in enumerate(self._pyramid.maps):
            anchors = self._anchors[level]
            convolver = convolver_for(level, channels, training, self._config.input_size)
            with tf.control_dependencies(scores[-1:]):  # One level at a time, to save memory.
                outputs = convolver.then(features, hidden[0], after_convolution)
            outputs = tf.reshape(outputs, [tf.shape(features)[0], -1, 5])
            outputs = tf.cast(outputs, tf.float32)
            top, positions = top_k(outputs[..., 0], tf.minimum(per_level, tf.shape(anchors)[0]))
            deltas = take(outputs, positions)[..., 1:]
            boxes.append(box_ops.decode(deltas, tf.gather(anchors, positions)))
            scores.append(top)
            levels.append(tf.fill(tf.shape(top), level))
        candidates = box_ops.clip(tf.concat(boxes, 1), sizes)
        candidates.set_shape([sizes.shape[0], None, 4])
        positions, kept = suppress(
            candidates, tf.concat(scores, 1), tf.concat(levels, 1), _NMS_IOU, limit, -1e30
        )
        return tf.stop_gradient(take(candidates, positions)), kept

    def losses(self, objects: Objects, seed: Tensor) -> Tensors:
        anchors = tf.concat(self._anchors, 0)
        stable = self._config.anchor_matching == "stable"
        matched = match(
            anchors, objects, _POSITIVE_IOU, _NEGATIVE_IOU, keep_best=True, stable=stable
        )
        chosen = sample(matched, self._config.rpn_samples, 0.5, seed)
        outputs = self.outputs_at(chosen.positions)
        truth = take(objects.boxes, take(matched.index, chosen.positions))
        targets = tf.stop_gradient(box_ops.encode(truth, tf.gather(anchors, chosen.positions)))
        positive, used = tf.cast(chosen.positive, tf.float32), tf.cast(chosen.used, tf.float32)
        logits = outputs[..., 0]
        class_loss = tf.nn.sigmoid_cross_entropy_with_logits(labels=positive, logits=logits)
        box_loss = box_ops.smooth_l1(outputs[..., 1:] - targets, self._config.rpn_box_beta)
        count = tf.maximum(tf.reduce_sum(used), 1)
        return {
            "rpn_cls": tf.reduce_sum(class_loss * used) / count,
            "rpn_box": tf.reduce_sum(box_loss * positive) / count,
        }

    def outputs_at(self, anchors: Tensor) -> Tensor:
        """Return the score and deltas [B, S, 5] of the anchors at positions [B, S]."""
        anchors = tf.cast(anchors, tf.int64)
        patches = self._pyramid.neighbourhoods(anchors // self._per_cell)
        outputs = _multiply(tf.nn.relu(_multiply(patches, *self._hidden)), *self._output)
        outputs = tf.reshape(outputs, [*tf.unstack(tf.shape(anchors)), self._per_cell, 5])
        is_own = tf.one_hot(anchors % self._per_cell, self._per_cell)
        return sum_along(outputs * is_own[..., None], 2)


def _multiply(inputs: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    return tf.nn.bias_add(tf.matmul(inputs, tf.reshape(kernel, [-1, kernel.shape[-1]])), bias)
