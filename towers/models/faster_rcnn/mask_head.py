"""Mask R-CNN's head: a square of logits per class for each RoI.

RoIs are pooled to 14 x 14, and pass through four 3 x 3 convolutions and a transposed one. Readers
draw each mask at 112 x 112 within its own box, and the graph samples the targets from that, so
their cost does not grow with the image. A run without this head does not keep the masks.
"""

import numpy as np

from towers.compat import tf
from towers.data.detection.masks import within_box
from towers.data.detection.scenes import Scene
from towers.models.faster_rcnn.box_head import RoIFeatures, RoIs
from towers.models.faster_rcnn.config import FasterRCNNConfig
from towers.nets.layers import layer_variables
from towers.ops import winograd
from towers.ops.accelerators import sum_along
from towers.ops.matching import Objects, take
from towers.task import Arrays, Field, Tensor, Tensors

_POOLED_SIZE, MASK_SIZE = 14, 28
# Readers draw each mask within its own box, which no resizing of the image changes.
_STORED_SIZE = 4 * MASK_SIZE
FIELDS = {
    "masks": Field("uint8", (None, _STORED_SIZE, _STORED_SIZE)),
    "has_mask": Field("bool", (None,)),
}


def mask_arrays(scene: Scene, mirror: bool, upside_down: bool) -> Arrays:
    """Return the `FIELDS` of a scene whose image is flipped like this."""
    count = max(len(scene.boxes), 1)
    squares = np.zeros((count, _STORED_SIZE, _STORED_SIZE), np.uint8)
    has_mask = np.zeros(count, bool)
    for index, mask in enumerate(() if scene.masks is None else scene.masks):
        if mask is not None and not scene.crowd[index]:
            size = scene.width, scene.height
            squares[index] = within_box(mask, scene.boxes[index], size, _STORED_SIZE)
            has_mask[index] = True
    squares = squares[:, ::-1] if upside_down else squares
    return {"masks": squares[:, :, ::-1] if mirror else squares, "has_mask": has_mask}


def mask_logits(
    pool: RoIFeatures, boxes: Tensor, labels: Tensor, classes: int, config: FasterRCNNConfig
) -> Tensor:
    """Return float32 [B, R, 28, 28] for boxes [B, R, 4], each of its own class in `labels`."""
    net = pool.align(boxes, _POOLED_SIZE)
    net = tf.reshape(net, [-1, _POOLED_SIZE, _POOLED_SIZE, config.fpn_channels])
    width, he = config.mask_head_width, tf.variance_scaling_initializer(2.0, "fan_out")
    convolve = winograd.Convolver()
    with tf.variable_scope("mask_head"):
        for number in range(1, 5):
            shape = [3, 3, net.shape[-1], width]
            kernel, bias = layer_variables(f"conv{number}", shape, he, net.dtype)
            net = tf.nn.relu(tf.nn.bias_add(convolve(net, kernel), bias))
        # A 2 x 2 transposed convolution of stride 2 gives each cell four independent outputs.
        normal = tf.random_normal_initializer(stddev=(0.5 / width) ** 0.5)
        kernel, bias = layer_variables("upsample", [width, 2, 2, width], normal, net.dtype)
        net = tf.reshape(net, [-1, width]) @ tf.reshape(kernel, [width, -1])
        net = tf.nn.relu(tf.nn.bias_add(tf.reshape(net, [-1, width]), bias))
        normal = tf.random_normal_initializer(stddev=0.001)
        weights, biases = layer_variables("logits", [width, classes], normal)
    # Only each RoI's own class is computed.
    chosen = tf.one_hot(tf.reshape(labels, [-1]), classes)
    rows = tf.reshape(tf.cast(net, tf.float32), [-1, MASK_SIZE**2, width])
    kernels = tf.reshape(tf.matmul(chosen, weights, transpose_b=True), [-1, width, 1])
    logits = tf.reshape(rows @ kernels, [-1, MASK_SIZE**2]) + chosen @ tf.reshape(biases, [-1, 1])
    logits = tf.reshape(logits, [-1, _POOLED_SIZE, _POOLED_SIZE, 2, 2])
    logits = tf.transpose(logits, [0, 1, 3, 2, 4])
    return tf.reshape(logits, [*tf.unstack(tf.shape(labels), 2), MASK_SIZE, MASK_SIZE])


def detected_masks(
    pool: RoIFeatures, found: Tensors, classes: int, config: FasterRCNNConfig
) -> Tensor:
    """Return probabilities [B, D, 28, 28] within the detections' boxes, and zeros for padding."""
    is_real = tf.cast(found["scores"] > 0, tf.float32)
    count = tf.maximum(tf.cast(tf.reduce_max(tf.reduce_sum(is_real, 1)), tf.int32), 1)
    boxes, labels = found["boxes"][:, :count], tf.maximum(found["labels"][:, :count], 0)
    masks = tf.sigmoid(mask_logits(pool, boxes, labels, classes, config))
    masks = tf.pad(masks, [[0, 0], [0, config.max_detections - count], [0, 0], [0, 0]])
    shape = [None, config.max_detections, MASK_SIZE, MASK_SIZE]
    return tf.ensure_shape(masks * is_real[:, :, None, None], shape)


def mask_loss(
    pool: RoIFeatures, rois: RoIs, batch: Tensors, classes: int, config: FasterRCNNConfig
) -> Tensor:
    """Return the mean sigmoid loss over the pixels of the foreground RoIs that have a mask."""
    most = max(int(config.roi_samples * config.roi_positive_fraction), 1)  # They come first.
    boxes, index, objects = rois.boxes[:, :most], rois.index[:, :most], Objects.of(batch)
    has_mask = take(tf.cast(batch["has_mask"], tf.float32), index)
    counted = tf.cast(rois.foreground[:, :most], tf.float32) * has_mask
    labels = take(tf.cast(objects.labels, tf.int64), index)
    logits = mask_logits(pool, boxes, labels, classes, config)
    targets = mask_targets(batch["masks"], take(objects.boxes, index), boxes, index)
    losses = tf.nn.softplus(logits) - targets * logits
    total = tf.reduce_sum(sum_along(sum_along(losses, 3), 2) * counted)
    return total / (tf.maximum(tf.reduce_sum(counted), 1) * MASK_SIZE**2)


def mask_targets(masks: Tensor, owners: Tensor, rois: Tensor, index: Tensor) -> Tensor:
    """Sample, at the centres of each RoI's 28 x 28 cells, the mask of the box that owns it."""
    centres = (np.arange(MASK_SIZE, dtype=np.float32) + 0.5) / MASK_SIZE

    def spread(axis: int) -> Tensor:
        """Return the bilinear weights [B, R, 28, 112] along one axis."""
        low, high, start, end = (b[..., i, None] for b in (rois, owners) for i in (axis, axis + 2))
        places = (low + (high - low) * centres - start) / tf.maximum(end - start, 1e-3)
        gaps = places[..., None] * _STORED_SIZE - 0.5 - np.arange(_STORED_SIZE, dtype=np.float32)
        return tf.nn.relu(1 - tf.abs(gaps))

    squares = take(tf.cast(masks, tf.float32), index)
    sampled = tf.matmul(spread(1) @ squares, spread(0), transpose_b=True)
    return tf.stop_gradient(tf.cast(sampled >= 127.5, tf.float32))
