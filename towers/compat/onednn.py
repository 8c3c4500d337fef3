"""Whether TensorFlow uses its oneDNN kernels, and workarounds for their faults."""

from typing import Any

import tensorflow.compat.v1 as tf
from tensorflow.python.util import _pywrap_util_port


def is_on() -> bool:
    """Say what TensorFlow chose when it was loaded. Its default depends on the processor."""
    return bool(_pywrap_util_port.IsMklEnabled())


def prevent_tanh_fusion(graph: Any) -> None:
    """Keep inference-mode batch norm and tanh apart: oneDNN fuses them into a missing kernel."""
    for op in graph.get_operations():
        source = op.inputs[0].op if op.type == "Tanh" else None
        while source is not None and source.type == "Identity":
            source = source.inputs[0].op
        if source is None or not source.type.startswith("FusedBatchNorm"):
            continue
        if not source.get_attr("is_training"):
            with tf.device(op.device):
                op._update_input(0, tf.ensure_shape(op.inputs[0], op.inputs[0].shape))


def speed_up_lone_images(graph: Any) -> None:
    """With oneDNN on, turn the float32 convolutions that may get one image into 3-D ones.

    For a batch of one, TensorFlow asks oneDNN for a layout of 2-D kernels that only its AVX-512
    code has. Other processors fall back on reference code, which is a thousand times slower. Call
    this last, so that the gradients stay those of the 2-D convolution.
    """
    for op in graph.get_operations() if is_on() else ():
        if op.type == "Conv2D" and _may_be_slow(op):
            outer = graph._get_control_flow_context()
            graph._set_control_flow_context(op._get_control_flow_context())
            with (
                graph.as_default(),
                tf.device(op.device),
                tf.control_dependencies(op.control_inputs),
            ):
                output = _convolve_in_3d(op)
            graph._set_control_flow_context(outer)
            for consumer in op.outputs[0].consumers():
                for index, tensor in enumerate(consumer.inputs):
                    if tensor is op.outputs[0]:
                        consumer._update_input(index, output)


def _may_be_slow(op: Any) -> bool:
    images, kernel = (tensor.shape.with_rank(4) for tensor in op.inputs)
    is_plain = op.get_attr("data_format") == b"NHWC" and images[3] == kernel[2]
    return is_plain and op.get_attr("T") == tf.float32 and images[0] in (1, None)


def _convolve_in_3d(op: Any) -> Any:
    (images, kernel), padding = op.inputs, op.get_attr("padding").decode()
    if padding == "EXPLICIT":
        images = tf.pad(images, tf.reshape(op.get_attr("explicit_paddings"), [4, 2]))
    output = tf.raw_ops.Conv3D(
        input=tf.expand_dims(images, 1),
        filter=tf.expand_dims(kernel, 0),
        strides=[1, *op.get_attr("strides")],
        dilations=[1, *op.get_attr("dilations")],
        padding="VALID" if padding == "EXPLICIT" else padding,
    )
    return tf.squeeze(output, 1)
