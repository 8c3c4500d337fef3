"""What a launch without device flags makes of the machine."""

import json
from pathlib import Path

import numpy as np
import pytest

import towers
from tests.support import runs
from towers.api import train_model
from towers.compat import tf
from towers.engine import devices
from towers.engine.evaluation.inference import Inference
from towers.system import onednn


@pytest.fixture
def train(toy, tmp_path, monkeypatch):
    """Train the toy on a pretended machine, and return the number of towers and their threads."""

    def train(name, *flags, cores, gigabytes=64):
        monkeypatch.setattr(devices, "_cores", lambda: cores)
        monkeypatch.setattr(devices, "usable_bytes", lambda: gigabytes << 30)
        words = [word for word in toy if not word.startswith("--train_gpu_list")]
        runs.run("train", *words, "--max_steps=2", f"--checkpoint_path={tmp_path / name}", *flags)
        found = json.loads((tmp_path / name / "run.json").read_text())["devices"]
        return len(found["towers"]), found["intra_op_threads"]

    return train


@pytest.mark.parametrize(
    ("flag", "machine", "expected"),
    [
        ("--global_batch_size=24", {"cores": 4}, (3, 2)),
        ("--global_batch_size=8", {"cores": 16}, (2, 8)),
        ("--global_batch_size=16", {"cores": 16, "gigabytes": 7}, (2, 8)),
        ("--global_batch_size=0", {"cores": 4}, (1, 4)),  # More towers would mean a larger batch.
    ],
)
def test_the_towers_follow_the_shards_and_the_machine(flag, machine, expected, train):
    assert train("run", flag, **machine) == expected


@pytest.mark.parametrize(("shard_size", "towers_after"), [(4, 1), (0, 4)])
def test_a_resume_on_another_machine_takes_the_same_steps(
    shard_size, towers_after, train, tmp_path
):
    flags = ["--global_batch_size=16", f"--batch_size_per_gpu={shard_size}"]
    train("straight", *flags, "--max_steps=4", cores=4)
    assert train("moved", *flags, cores=4) == (4, 1)
    assert train("moved", *flags, "--max_steps=4", cores=1) == (towers_after, 1)
    runs.assert_same_weights(tmp_path / "straight", tmp_path / "moved", 1e-5)


def test_several_updates_get_a_tower_for_each_shard_even_on_one_core(tmp_path, monkeypatch):
    def model(x):
        return {name: tf.reduce_mean(x) * tf.get_variable(name, initializer=0.0) for name in "ab"}

    monkeypatch.setattr(devices, "_cores", lambda: 1)
    options = {"batch_size_per_gpu": 2, "global_batch_size": 6, "max_steps": 1}
    options |= {"optimizer": "sgd", "learning_rate": 1, "checkpoint_path": tmp_path / "run"}
    minimize = [towers.Minimize(name, scopes=name) for name in "ab"]
    towers.fit(model, np.arange(6, dtype=np.float32), minimize=minimize, **options)
    assert runs.weights(tmp_path / "run")["b"] == pytest.approx(-2.5)


def test_lone_batches_and_batches_side_by_side_get_the_newest_weights():
    def build():
        x = tf.placeholder(tf.float32, [])
        return x, x * tf.get_variable("w", [])

    inference = Inference(build, devices.Placement(("/cpu:0", "/cpu:1"), follows_cores=True))
    for weight in (2, 3):
        inference.load({"w": np.float32(weight)}, "the test")
        assert inference.run(5) == 5 * weight
        found = list(inference.map(inference.run, iter([1, 2, 3])))
        assert found == [weight * n for n in (1, 2, 3)]
    configs = [session._config for session in inference._sessions.values()]
    assert [config.intra_op_parallelism_threads for config in configs] == [2, 1]
    inference.close()


def count_threads(words):
    counts = []
    hooks = [lambda step: counts.append(len([*Path("/proc/self/task").iterdir()]))]
    train_model(runs.training_launch(*words), hooks)
    return counts[0]


def test_each_tower_gets_the_threads_that_are_asked_for(toy, tmp_path):
    words = [*toy, "--max_steps=1", "--test_steps=0"]
    few, many = runs.call_in_new_processes(
        count_threads,
        [
            ([*words, f"--intra_op_threads={n}", f"--checkpoint_path={tmp_path / str(n)}"],)
            for n in (1, 21)
        ],
    )
    assert many - few == pytest.approx(2 * 20, abs=5)


@pytest.mark.parametrize(
    ("features", "setting", "cause"),
    [
        ({"avx2", "avx512f"}, "1", "no instructions"),
        ({"avx512_bf16"}, "0", "oneDNN is turned off"),
        ({"amx_bf16"}, "1", None),
    ],
)
def test_a_run_says_if_bfloat16_cannot_be_faster(
    features, setting, cause, train, monkeypatch, capsys
):
    monkeypatch.setattr(onednn, "_processor_features", lambda: features)
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", setting)
    train("run", "--precision=bfloat16", "--test_steps=0", cores=1)
    log = capsys.readouterr().err
    assert cause in log if cause else "slower than float32" not in log


@pytest.mark.parametrize("variable, expected", [("1", True), ("0", False)])
def test_eval_asks_for_the_kernels_that_the_run_trained_with(
    variable, expected, toy, tmp_path, monkeypatch
):
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", variable)
    runs.run("train", *toy, f"--checkpoint_path={tmp_path}", "--max_steps=1")
    asked = []
    monkeypatch.setattr(onednn, "choose", lambda setting, gains: asked.append(gains))
    runs.run("eval", f"--checkpoint_path={tmp_path}")
    assert asked[-1] is expected
