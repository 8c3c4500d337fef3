import numpy as np
import pytest

from tests.support.references import resnet
from towers.compat import tf
from towers.nets.fpn import fpn
from towers.ops import winograd


def kinds(graph):
    return {op.type for op in graph.get_operations()}


def per_cell(maps):
    return tf.nn.relu(maps[..., :5] + 1)


def assert_close(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5 * abs(theirs).max())


@pytest.mark.parametrize(("channels", "outputs", "side"), [(64, 72, 0), (40, 32, 280)])
def test_values_and_gradients_are_the_plain_convolutions_at_any_size(
    graph, channels, outputs, side
):
    """A usual side of 280 cuts the maps into three parts."""
    rng = np.random.default_rng(0)
    with tf.device("/cpu:0"):
        maps = tf.placeholder(tf.float32, [None, None, None, channels])
        upstream = tf.placeholder(tf.float32, [None, None, None, outputs])
        kernel = tf.constant(rng.standard_normal((3, 3, channels, outputs), np.float32))
        convolver = winograd.Convolver(side, channels)
        ours, fused = convolver(maps, kernel), convolver.then(maps, kernel, per_cell)
        ours = [ours, fused, *tf.gradients(ours, [maps, kernel], upstream)]
        assert not {"Conv2D", "Conv2DBackpropFilter"} & kinds(graph)
        theirs = tf.nn.conv2d(maps, kernel, 1, "SAME")
        theirs = [theirs, per_cell(theirs), *tf.gradients(theirs, [maps, kernel], upstream)]
    with tf.Session() as session:
        for shape in [(1, 1, 1), (1, 4, 4), (2, 8, 4), (3, 7, 9), (1, 2, 13), (2, 17, 6)]:
            feed = {x: rng.standard_normal((*shape, x.shape[3])) for x in (maps, upstream)}
            assert_close(*session.run([ours, theirs], feed))


@pytest.mark.parametrize(
    ("device", "dtype", "size", "channels"),
    [
        ("/gpu:0", tf.float32, 3, 64),
        ("", tf.float32, 3, 64),
        ("/cpu:1", tf.float16, 3, 64),
        ("/cpu:1", tf.float32, 1, 64),
        ("/cpu:1", tf.float32, 3, 16),
    ],
)
def test_tensorflows_kernel_stays_where_it_is_no_slower(graph, device, dtype, size, channels):
    with tf.device(device):
        maps = tf.placeholder(dtype, [2, 8, 8, channels])
        found = winograd.Convolver()(maps, tf.ones([size, size, channels, channels], dtype))
    assert found.op.type == "Conv2D"


@pytest.mark.parametrize("reason", [{"training": True}, {"input_size": 800}])
def test_a_pyramid_is_the_same_on_the_fast_path_of_training_and_of_large_images(graph, reason):
    def build(**reason):
        with tf.variable_scope("model", reuse=tf.AUTO_REUSE, use_resource=True):
            options = {"style": "timm", "train_batch_norm": False, "stages": 2}
            return fpn(resnet(images, "resnet18", **options, **reason), 64, **reason)

    with tf.device("/cpu:0"):
        images = tf.constant(np.random.default_rng(0).standard_normal((2, 44, 36, 3), np.float32))
        plain = build()
        assert "ExtractImagePatches" not in kinds(graph)
        fast = build(**reason)
        assert "ExtractImagePatches" in kinds(graph)
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        assert_close(*session.run([fast, plain]))


def test_xla_compiles_it(graph):
    rng = np.random.default_rng(0)
    with tf.device("/cpu:0"):
        maps = tf.placeholder(tf.float32, [2, 6, 7, 64])
        kernel = tf.constant(rng.standard_normal((3, 3, 64, 64), np.float32))
        with tf.xla.experimental.jit_scope():
            ours = winograd.Convolver()(maps, kernel)
        both = [ours, tf.nn.conv2d(maps, kernel, 1, "SAME")]
        both = [[found, *tf.gradients(found, [maps, kernel], maps)] for found in both]
    with tf.Session() as session:
        assert_close(*session.run(both, {maps: rng.standard_normal(maps.shape)}))
