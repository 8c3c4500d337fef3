import os
import subprocess
import sys

import numpy as np
import pytest

from towers.compat import onednn, tf


def test_is_on_reports_what_tensorflow_chose():
    """It is off in the tests. test_families.py asks again in a process where it is on."""
    assert onednn.is_on() is (os.environ["TF_ENABLE_ONEDNN_OPTS"] == "1")


@pytest.mark.parametrize(
    ("size", "stride", "padding"),
    [(3, 1, "SAME"), (3, 2, "SAME"), (1, 2, "VALID"), (7, 2, [[0, 0], [2, 4], [3, 3], [0, 0]])],
)
def test_a_convolution_in_3d_gives_the_same(size, stride, padding, graph, monkeypatch):
    monkeypatch.setattr(onednn, "is_on", lambda: True)
    rng = np.random.default_rng(0)
    images = tf.placeholder(tf.float32, [None, None, None, 3])
    kernel = rng.standard_normal((size, size, 3, 5), np.float32)
    plain = tf.nn.conv2d(images, kernel, stride, padding)
    used = tf.identity(plain)
    onednn.speed_up_lone_images(graph)
    assert used.op.inputs[0].op.inputs[0].op.type == "Conv3D"
    with tf.Session() as session:
        for shape in [(1, 9, 8, 3), (2, 6, 11, 3)]:
            found = session.run([used, plain], {images: rng.standard_normal(shape)})
            np.testing.assert_allclose(*found, atol=1e-5)


@pytest.mark.parametrize("kind", ["cond", "loop", "function"])
def test_a_convolution_in_a_function_is_replaced_too(kind, graph, monkeypatch):
    monkeypatch.setattr(onednn, "is_on", lambda: True)
    rng = np.random.default_rng(0)
    images, pixels = tf.placeholder(tf.float32, [1, 7, 6, 3]), rng.standard_normal((1, 7, 6, 3))
    kernel = tf.constant(rng.standard_normal((3, 3, 3, 3), np.float32))

    def convolve(inputs):
        return tf.nn.conv2d(inputs, kernel, 1, "SAME")

    @tf.function(autograph=False)
    def nested():
        if kind == "cond":
            return tf.cond(tf.reduce_max(images) > 0, lambda: convolve(images), lambda: images)
        if kind == "loop":
            return tf.map_fn(lambda image: convolve(image[None])[0], images)
        return convolve(images)

    def run():
        trace, options = tf.RunMetadata(), tf.RunOptions(trace_level=tf.RunOptions.FULL_TRACE)
        with tf.Session() as session:
            found = session.run(outputs, {images: pixels}, options, trace)
        return found, " ".join(
            n.timeline_label for d in trace.step_stats.dev_stats for n in d.node_stats
        )

    outputs = [nested(), *tf.gradients(nested(), kernel)]
    before, kernels_before = run()
    onednn.speed_up_lone_images(graph)
    after, kernels_after = run()
    assert "Conv3D" in kernels_after and "Conv3D" not in kernels_before
    for pair in zip(before, after, strict=True):
        np.testing.assert_allclose(*pair, atol=1e-4)


LONE_IMAGES = """
import sys
import numpy as np
import towers
from towers.compat import slim, tf

def model(images):
    net = slim.conv2d(slim.conv2d(images, 16, 3, 2), 16, 3, rate=2)
    return {"loss": tf.reduce_mean(net), "means": towers.Output(tf.reduce_mean(net, [1, 2]))}

images = np.ones([2, 16, 16, 3], np.float32)
towers.fit(model, images, batch_size_per_gpu=1, max_steps=1, checkpoint_path=sys.argv[1])
print("predicting", flush=True)
towers.load(sys.argv[1]).predict(images[:1])
"""


@pytest.mark.slow
def test_fit_and_load_keep_a_lone_image_off_the_reference_kernel(tmp_path):
    variables = {"TF_ENABLE_ONEDNN_OPTS": "1", "ONEDNN_MAX_CPU_ISA": "AVX2", "ONEDNN_VERBOSE": "1"}
    command = [sys.executable, "-c", LONE_IMAGES, tmp_path / "run"]
    log = subprocess.check_output(command, env=os.environ | variables, text=True, timeout=300)
    for part in log.split("predicting"):
        assert ",convolution," in part and ",convolution,ref" not in part
