"""The second stage: from RoIs to classes and refined boxes."""

from dataclasses import dataclass, replace

from towers.compat import slim, tf
from towers.models.faster_rcnn.config import FasterRCNNConfig
from towers.nets.layers import layer_variables
from towers.ops import boxes as box_ops
from towers.ops.accelerators import sum_along
from towers.ops.matching import Objects, match, sample, take
from towers.ops.products import wide_product
from towers.ops.roi import Pyramid
from towers.task import Tensor, Tensors

FOREGROUND_IOU = 0.5
_BOX_WEIGHTS = (10.0, 10.0, 5.0, 5.0)
_POOLED_SIZE = 7


@dataclass(frozen=True)
class RoIs:
    """Sampled boxes [B, R, 4]. Each foreground one should learn the object at `index`."""

    boxes: Tensor
    foreground: Tensor
    used: Tensor
    index: Tensor


def sample_rois(
    proposals: Tensor, real: Tensor, objects: Objects, config: FasterRCNNConfig, seed: Tensor
) -> RoIs:
    """Sample among the proposals and the true boxes, which give a new head something to learn."""
    boxes = tf.concat([proposals, objects.boxes], 1)
    real = tf.concat([real, objects.usable], 1)
    matched = match(boxes, objects, FOREGROUND_IOU, FOREGROUND_IOU, keep_best=False)
    matched = replace(matched, positive=matched.positive & real, negative=matched.negative & real)
    chosen = sample(matched, config.roi_samples, config.roi_positive_fraction, seed)
    picked = take(boxes, chosen.positions), take(matched.index, chosen.positions)
    return RoIs(picked[0], chosen.positive, chosen.used, picked[1])


class RoIFeatures:
    """RoIAlign and the two fully connected layers that every head shares."""

    def __init__(self, pyramid: Pyramid, config: FasterRCNNConfig) -> None:
        self._pyramid, self._config = pyramid, config

    def align(self, boxes: Tensor, size: int) -> Tensor:
        """Pool boxes [B, R, 4] to [B * R, size * size * C], in the pyramid's type."""
        pyramid, config = self._pyramid, self._config
        canonical_size = config.roi_canonical_size or 7 * config.anchor_size
        # The coarsest level is used by the RPN only.
        levels = pyramid.level_for(boxes, canonical_size / 4, len(pyramid.maps) - 1)
        images, per_image = boxes.shape.as_list()[:2]
        most = (images or 1) * (per_image or config.roi_samples)
        pooled = pyramid.align(boxes, levels, size, config.roi_sampling_ratio, most)
        return tf.cast(pooled, pyramid.maps[0].dtype)

    def __call__(self, boxes: Tensor) -> Tensor:
        """Return float32 features [B, R, width] of boxes [B, R, 4]."""
        net, width = self.align(boxes, _POOLED_SIZE), self._config.head_width
        initializer = tf.variance_scaling_initializer(distribution="uniform")
        with tf.variable_scope("box_head", reuse=tf.AUTO_REUSE):
            for name in ("fc6", "fc7"):
                shape = [net.shape[1], width]
                weights, biases = layer_variables(name, shape, initializer, net.dtype)
                net = tf.nn.relu(tf.nn.bias_add(wide_product(net, weights), biases))
        return tf.reshape(tf.cast(net, tf.float32), [*tf.unstack(tf.shape(boxes)[:2]), width])


class BoxHead:
    """`logits` [B, R, 1 + C], with the background first, and each class's own box deltas."""

    def __init__(self, features: Tensor, rois: Tensor, classes: int) -> None:
        self._rois, self._classes = rois, classes
        self.logits = linear(features, 1 + classes, 0.01, "box_head/classes")
        deltas = linear(features, 4 * classes, 0.001, "box_head/boxes")
        self._deltas = tf.reshape(deltas, [*tf.unstack(tf.shape(rois)[:2]), classes, 4])

    def scored_boxes(self, real: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
        """Return boxes [B, R, C, 4] and scores [B, R, C], which are 0 where `real` is false."""
        boxes = box_ops.decode(self._deltas, self._rois[:, :, None], _BOX_WEIGHTS)
        boxes = box_ops.clip(boxes, sizes)
        scores = tf.nn.softmax(self.logits)[..., 1:] * tf.cast(real, tf.float32)[..., None]
        return tf.stop_gradient(boxes), tf.stop_gradient(scores)

    def losses(self, rois: RoIs, objects: Objects, beta: float) -> Tensors:
        labels = take(tf.cast(objects.labels, tf.int64), rois.index)
        labels = tf.where_v2(rois.foreground, labels, tf.constant(-1, tf.int64))
        class_loss = cross_entropy(self.logits, labels + 1)
        targets = box_ops.encode(take(objects.boxes, rois.index), rois.boxes, _BOX_WEIGHTS)
        box_loss = box_ops.smooth_l1(self._deltas - tf.stop_gradient(targets[:, :, None]), beta)
        used = tf.cast(rois.used, tf.float32)
        count = tf.maximum(tf.reduce_sum(used), 1)
        return {
            "rcnn_cls": tf.reduce_sum(class_loss * used) / count,
            "rcnn_box": tf.reduce_sum(box_loss * tf.one_hot(labels, self._classes)) / count,
        }


def linear(features: Tensor, outputs: int, stddev: float, scope: str) -> Tensor:
    """An output layer on features [B, R, width]."""
    rows = tf.reshape(features, [-1, features.shape[-1]])
    initializer = tf.random_normal_initializer(stddev=stddev)
    rows = slim.fully_connected(rows, outputs, None, weights_initializer=initializer, scope=scope)
    return tf.reshape(rows, [*tf.unstack(tf.shape(features)[:2]), outputs])


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """TensorFlow's own op checks shapes on the host at every step unless they are static."""
    return -sum_along(tf.nn.log_softmax(logits) * tf.one_hot(labels, logits.shape[-1]), -1)
