"""Any layout of towers, accumulation and workers takes one tower's step, or is refused."""

import functools
import itertools
import json
import os
import re
import socket
from pathlib import Path

import numpy as np
import pytest

import towers
from tests.support import runs
from tests.support.line import X, Y, batches, loss
from tests.support.network import private_network
from towers.compat import slim, tf

SHARDS = 4


def keras_norm(x):
    layers = tf.get_collection_ref("layers")
    layers[:] = layers or [tf.compat.v2.keras.layers.BatchNormalization(momentum=0.5, name="norm")]
    return layers[0](x, training=True)


def averaged_norm(x):
    """The idiom of TensorFlow's early days, which updates an average in the forward pass."""
    with tf.variable_scope("norm", reuse=tf.AUTO_REUSE):
        mean, average = tf.reduce_mean(x, 0), tf.train.ExponentialMovingAverage(0.5)
        with tf.control_dependencies([average.apply([mean])]):
            return x - tf.identity(mean)


slim_norm = functools.partial(slim.batch_norm, decay=0.5, scope="norm")
NORMS = {
    "slim": slim_norm,
    "in_place": functools.partial(slim_norm, updates_collections=None),
    "in_cond": lambda x: slim_norm(
        x, updates_collections=None, is_training=tf.placeholder_with_default(True, [])
    ),
    "layers": lambda x: tf.layers.batch_normalization(x, momentum=0.5, training=True, name="norm"),
    "keras": keras_norm,
    "averaged": averaged_norm,
}
INPUTS = {
    "arrays": lambda: (X, Y),
    "list": batches,
    "generator": lambda: (batch for batch in batches()),
    "dataset": lambda: tf.data.Dataset.from_tensor_slices((X, Y)).batch(4),
    "uneven": lambda: batches(5),  # Seven shards, of which the last has two examples.
}


def train(folder, norm, kind, tower_count, **options):
    """Return the refusal's message, if there is one."""
    options = {"data": INPUTS[kind](), "learning_rate": 0.1} | options
    try:
        towers.fit(
            lambda x, y: loss(NORMS[norm](x), y),
            **options,
            checkpoint_path=folder,
            train_gpu_list=range(tower_count),
            device_type="cpu",
            batch_size_per_gpu=4,
            global_batch_size=4 * SHARDS,
            shuffle=False,
            max_steps=2,
            optimizer="sgd",
            moving_average_decay=0,
            worker_timeout=60,
        )
    except towers.TowersError as error:
        return str(error)
    return None


def check_cell(folder, refused, norm, kind):
    """Work out both steps in NumPy. Each shard is normalised alone, and shard 0 moves the mean."""
    if norm == "in_cond":
        assert "inside tf.cond" in refused
        return
    assert refused is None
    shards, has_scale = batches(5 if kind == "uneven" else 4), norm in ("layers", "keras")
    w, beta, gamma, mean = np.zeros(2), np.zeros(2), np.ones(2), np.zeros(2)
    for step in (shards[:SHARDS], shards[SHARDS:]):
        spread = [1 if norm == "averaged" else np.sqrt(x.var(0) + 0.001) for x, _ in step]
        x = np.concatenate([(x - x.mean(0)) / s for (x, _), s in zip(step, spread, strict=True)])
        errors = 2 * ((x * gamma + beta) @ w - np.concatenate([y for _, y in step])) / len(x)
        w, beta, gamma = (
            w - 0.1 * errors @ (x * gamma + beta),
            beta - 0.1 * errors.sum() * w * (norm != "averaged"),
            gamma - 0.1 * errors @ x * w * has_scale,
        )
        mean = (mean + step[0][0].mean(0)) / 2
    saved = runs.weights(folder)
    np.testing.assert_allclose(saved["w"], w, 1e-4)
    name = min(name for name in saved if name.endswith(("moving_mean", "MovingAverage")))
    np.testing.assert_allclose(saved[name], mean, 1e-4)


def cells(*axes):
    """The whole grid is slow. Its diagonal, which has each value of each axis, is quick."""
    diagonal = list(zip(*map(itertools.cycle, axes), range(max(map(len, axes))), strict=False))
    return [
        pytest.param(*cell, marks=[] if cell in [d[:-1] for d in diagonal] else [pytest.mark.slow])
        for cell in itertools.product(*axes)
    ]


@pytest.mark.parametrize(("norm", "kind", "tower_count"), cells(NORMS, INPUTS, (1, 2, 4)))
def test_towers_and_accumulation(norm, kind, tower_count, tmp_path):
    check_cell(tmp_path, train(tmp_path, norm, kind, tower_count), norm, kind)


def repeat_ports(index):
    """Give each job the same "free" ports, as happens by chance.

    That must not lead a job to an earlier job's server. Only worker 0's server repeats its port,
    since two workers that both went back to their old servers would still find each other.
    """
    create_server, make_server = socket.create_server, tf.distribute.Server

    def create(address, **options):
        return create_server((address[0], address[1] or 2000 + index), **options)

    def make(cluster, *arguments):
        first, second = cluster["worker"]
        return make_server({"worker": [re.sub(":0$", ":3000", first), second]}, *arguments)

    socket.create_server, tf.distribute.Server = create, make


def as_worker(join, index, jobs):
    join()
    repeat_ports(index)
    refusals = []
    for addresses, arguments, options in jobs:
        config = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}}
        os.environ["TF_CONFIG"] = json.dumps(config)
        refusals.append(train(*arguments[index], **options[index]))
    return refusals


def on_two_workers(jobs):
    """Each job is the two workers' arguments of `train`, and their options."""
    addresses = [f"127.0.0.1:{4000 + n}" for n in range(2 * len(jobs))]
    jobs = [(addresses[2 * n : 2 * n + 2], *job) for n, job in enumerate(jobs)]
    with private_network() as join:
        return runs.call_in_new_processes(as_worker, [(join, index, jobs) for index in (0, 1)])


@pytest.mark.slow
@pytest.mark.parametrize("tower_count", [1, 2])
def test_two_workers(tower_count, tmp_path):
    grid = [(tmp_path / f"{n}-{k}", n, k) for n, k in itertools.product(NORMS, INPUTS)]
    refusals, _ = on_two_workers([([(*cell, tower_count)] * 2, [{}, {}]) for cell in grid])
    for (folder, norm, kind), refused in zip(grid, refusals, strict=True):
        check_cell(folder, refused, norm, kind)


def halving(step):
    return 0.1 * 0.5 ** tf.cast(step, tf.float32)


def thirding(step):
    return 0.1 * 0.3 ** tf.cast(step, tf.float32)


def own_half(index):
    yield from batches()[index::2]


@pytest.mark.slow
def test_workers_that_disagree_do_not_start(tmp_path):
    cases = {
        "number of towers": ([1, 2], [{}, {}]),
        "learning rate": ([1, 1], [{"learning_rate": halving}, {"learning_rate": thirding}]),
        "do not shard it": ([1, 1], [{"data": functools.partial(own_half, i)} for i in (0, 1)]),
    }
    jobs = [
        ([(tmp_path / "run", "slim", "arrays", count) for count in counts], options)
        for counts, options in cases.values()
    ]
    for refusals in on_two_workers(jobs):
        assert [said in refused for said, refused in zip(cases, refusals, strict=True)] == [
            True
        ] * 3
    assert not Path(tmp_path / "run").exists()
