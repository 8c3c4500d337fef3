"""Each family built for GPUs, rewritten by Grappler, and audited without a GPU."""

import itertools
import os

import pytest

from tests.support import gpu_audit
from towers.compat import tf
from towers.engine.gpu_support import choose_autotuning

MEANT_FOR_THE_HOST = {"Assert": "fails with a message that only the host can make"}
SCALARS = 512  # Bytes of losses, norms and learning rates.


def size_of(variables):
    return sum(variable.shape.num_elements() * variable.dtype.size for variable in variables)


def check_kernels_and_host(target):
    strays = gpu_audit.strays(target)
    assert {kind: name for kind, name in strays.items() if kind not in MEANT_FOR_THE_HOST} == {}
    traffic = gpu_audit.traffic(target)
    assert max([size for pair, size in traffic.items() if "CPU:0" in pair] or [0]) <= SCALARS
    return traffic


@pytest.mark.parametrize("precision", ["float32", pytest.param("float16", marks=pytest.mark.slow)])
def test_training_stays_on_the_gpus_and_each_weight_and_gradient_crosses_once(family, precision):
    trainer = gpu_audit.training_graph([*family, f"--precision={precision}"], gpus=2).trainer
    traffic = check_kernels_and_host(gpu_audit.after_grappler(trainer.train_op, gpus=2))
    crossing = traffic["GPU:0", "GPU:1"] + traffic["GPU:1", "GPU:0"]
    trained, everything = size_of(trainer.variables), size_of(trainer.model_variables)
    assert trained < crossing <= trained + everything + SCALARS


@pytest.mark.parametrize("gpus", [2, pytest.param(8, marks=pytest.mark.slow)])
def test_evaluation_stays_on_the_gpus(family, gpus):
    check_kernels_and_host(gpu_audit.after_grappler(gpu_audit.predictions(family, gpus), gpus))


@pytest.mark.slow
def test_eight_gpus_share_the_variables_and_earlier_rounds_send_no_gradient(family):
    trainer = gpu_audit.training_graph(family, gpus=8, rounds=3).trainer
    variables = trainer.model_variables
    held = [size_of(v for v in variables if v.device.endswith(f":{n}")) for n in range(8)]
    assert min(held) > 0
    assert max(held) - min(held) <= max(size_of([v]) for v in variables)
    early, last = (
        sum(check_kernels_and_host(gpu_audit.after_grappler(op, gpus=8)).values())
        for op in (trainer.accumulate_op, trainer.train_op)
    )
    assert early <= 7 * (size_of(variables) + SCALARS)
    assert early < last <= 7 * (size_of(variables) + size_of(trainer.variables) + 8 * SCALARS)


def test_the_next_images_are_staged_on_each_towers_gpu(families):
    puts = gpu_audit.training_graph(families["classifier"], gpus=2).inputs.prefetch_ops()
    images = [op for op in puts if any(tensor.shape.rank == 4 for tensor in op.inputs)]
    assert [gpu_audit.device_of(op) for op in images] == ["GPU:0", "GPU:1"]
    assert all(gpu_audit.has_gpu_kernel(op.node_def) for op in images)


@pytest.mark.slow
def test_faster_rcnn_makes_at_most_ten_copies_to_the_host_per_tower(families):
    words = [*families["faster_rcnn_coco"], "--backbone_stages=4"]
    target = gpu_audit.after_grappler(gpu_audit.training_graph(words, 2).trainer.train_op, gpus=2)
    assert all(0 < len(gpu_audit.copies_to_host(target, gpu)) <= 10 for gpu in ("GPU:0", "GPU:1"))


def test_machines_exchange_buckets_in_order_through_nccl(families, monkeypatch):
    monkeypatch.setattr("towers.engine.cluster.BUCKET_BYTES", 2**18)
    trainer = gpu_audit.training_graph(families["classifier"], gpus=2, workers=2).trainer
    ops = gpu_audit.needed_by(trainer.train_op)
    buckets = [op for op in ops if op.type == "CollectiveReduce"]
    buckets.sort(key=lambda op: op.get_attr("instance_key"))
    assert {(gpu_audit.device_of(op), op.get_attr("communication_hint")) for op in buckets} == {
        ("GPU:0", b"nccl")
    }
    assert len(buckets) > 2
    assert all(a in gpu_audit.needed_by(b) for a, b in itertools.pairwise(buckets))
    # The first bucket leaves before the backward pass has reached the first layers.
    gradients = {op for op in ops if op.type == "Conv2DBackpropFilter"}
    assert len(gradients & gpu_audit.needed_by(buckets[0])) < len(gradients) / 2
    assert (
        max(size for pair, size in gpu_audit.traffic(trainer.train_op).items() if "CPU:0" in pair)
        <= SCALARS
    )


@pytest.mark.parametrize(("side", "setting"), [(32, None), (None, "0")])
def test_cudnn_autotunes_only_for_a_fixed_image_size(side, setting, graph, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    with tf.device("/gpu:0"):
        images = tf.placeholder(tf.float32, [None, side, side, 3])
        tf.nn.conv2d(images, tf.ones([3, 3, 3, 4]), 1, "SAME")
    choose_autotuning(graph)
    assert os.environ.get("TF_CUDNN_USE_AUTOTUNE") == setting


def test_the_audit_finds_a_host_op_a_weight_sent_twice_and_int32_arithmetic(graph):
    with tf.device("/cpu:0"):
        weight = tf.get_variable("w", [100])
    with tf.device("/gpu:0"):
        target = tf.group(tf.random.shuffle(weight * 2) + weight)
        best = tf.argmax(tf.placeholder(tf.float32, [4, 4]), output_type=tf.int32, name="best")
        doubled = best + best
    assert list(gpu_audit.strays(target)) == ["RandomShuffle"]
    assert gpu_audit.traffic(target) == {("CPU:0", "GPU:0"): 800}
    assert gpu_audit.copies_to_host(doubled.op, "GPU:0") == ["best:0"]
