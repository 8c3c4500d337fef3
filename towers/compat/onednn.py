"""Whether TensorFlow uses its oneDNN kernels, and workarounds for their faults."""

from typing import Any

import tensorflow.compat.v1 as tf
from tensorflow.python.ops import control_flow_util_v2
from tensorflow.python.util import _pywrap_util_port

# The attributes that name the functions of tf.cond, tf.while_loop and tf.function.
_FUNCTIONS = {
    "If": ("then_branch", "else_branch"),
    "While": ("body",),
    "PartitionedCall": ("f",),
    "StatefulPartitionedCall": ("f",),
}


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


def speed_up_lone_images(graph: Any, may_be_lone: bool = True) -> None:
    """With oneDNN on, turn the float32 convolutions that may get one image into 3-D ones.

    For a batch of one, TensorFlow asks oneDNN for a layout of 2-D kernels that only its AVX-512
    code has. Other processors fall back on reference code, which is a thousand times slower. Call
    this last, so that the gradients stay those of the 2-D convolution. `may_be_lone` says whether a
    batch of unknown size counts.
    """
    if is_on():
        _speed_up(graph, graph, may_be_lone)


def _speed_up(graph: Any, root: Any, may_be_lone: bool) -> bool:
    """`graph` is `root`, or one of its functions. Say whether it has changed."""
    has_changed = False
    for op in graph.get_operations():
        if op.type == "Conv2D" and _may_be_slow(op, may_be_lone):
            _replace_convolution(op)
            has_changed = True
        for attribute in _functions_of(op.type):
            if _convolves(root, name := op.get_attr(attribute).name):
                # A function cannot be edited, so the op gets an edited copy.
                body = control_flow_util_v2.get_func_graph(op, _argument_shapes(op), name)
                if _speed_up(body, root, may_be_lone):
                    body.name = control_flow_util_v2.unique_fn_name("", name)
                    op._set_func_attr(attribute, control_flow_util_v2.create_new_tf_function(body))
                    has_changed = True
    return has_changed


def _functions_of(op_type: str) -> tuple[str, ...]:
    return _FUNCTIONS.get(op_type.removeprefix("Stateless"), ())


def _convolves(root: Any, function: str) -> bool:
    return any(
        node.op == "Conv2D"
        or any(_convolves(root, node.attr[name].func.name) for name in _functions_of(node.op))
        for node in root._get_function(function).cached_definition.node_def
    )


def _argument_shapes(op: Any) -> list[Any]:
    """A loop's outputs have the shapes that hold in every iteration. `If` keeps its first input."""
    if op.type.endswith("While"):
        return [tensor.shape for tensor in op.outputs]
    return [tensor.shape for tensor in op.inputs[1 if op.type.endswith("If") else 0 :]]


def _may_be_slow(op: Any, may_be_lone: bool) -> bool:
    images, kernel = (tensor.shape.with_rank(4).as_list() for tensor in op.inputs)
    is_ungrouped = images[3] is not None and images[3] == kernel[2]
    is_plain = is_ungrouped and op.get_attr("data_format") == b"NHWC"
    is_lone = may_be_lone if images[0] is None else images[0] == 1
    return is_plain and is_lone and op.get_attr("T") == tf.float32


def _replace_convolution(op: Any) -> None:
    graph, outer = op.graph, op.graph._get_control_flow_context()
    graph._set_control_flow_context(op._get_control_flow_context())
    with graph.as_default(), tf.device(op.device), tf.control_dependencies(op.control_inputs):
        output = _convolve_in_3d(op)
    graph._set_control_flow_context(outer)
    for consumer in op.outputs[0].consumers():
        for index, tensor in enumerate(consumer.inputs):
            if tensor is op.outputs[0]:
                consumer._update_input(index, output)
    if graph.building_function:
        graph.outputs = [output if tensor is op.outputs[0] else tensor for tensor in graph.outputs]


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
