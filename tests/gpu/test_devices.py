"""Choosing GPUs, and saying why one cannot be used, on stand-in GPUs."""

import contextlib
import importlib.metadata
import io
import os
import subprocess
import sys

import pytest

import towers
from tests.gpu import stand_in
from tests.support import runs
from towers.compat import tf
from towers.engine.gpu_support import support_problem

pytestmark = pytest.mark.slow


def place_and_start(options):
    placement = towers.place(towers.TrainConfig(**options))
    tf.data.Dataset.range(1)  # This starts the eager context, which must agree with the Session.
    with tf.Session(config=placement.session_config()) as session:
        count = sum(device.device_type == "GPU" for device in session.list_devices())
    return placement, count, stand_in.opened_gpus()


@pytest.mark.parametrize("listed", [(7, 2, 5), (3,), ()])
def test_only_the_listed_gpus_are_opened(listed, on_gpus):
    placement, count, opened = on_gpus(place_and_start, {"train_gpu_list": listed}, gpus=8)
    assert (count, opened) == (len(listed), sorted(listed))
    if listed:
        assert tuple(placement.gpus[int(tower[-1])] for tower in placement.towers) == listed


def test_the_host_can_still_hold_the_variables(on_gpus):
    placement, _, _ = on_gpus(place_and_start, {"controller": "/cpu:0"})
    assert (placement.towers, placement.variable_devices) == (("/gpu:0", "/gpu:1"), ("/cpu:0",))


def place_after_start(listed):
    tf.data.Dataset.range(1)
    return towers.place(towers.TrainConfig(train_gpu_list=listed))


def test_a_context_that_has_started_is_refused_only_if_it_numbers_the_gpus_differently(on_gpus):
    assert on_gpus(place_after_start, (1, 0), gpus=4).towers == ("/gpu:1", "/gpu:0")
    with pytest.raises(towers.InputError, match="already claimed"):
        on_gpus(place_after_start, (2, 3), gpus=4)


def run_commands(*commands):
    with contextlib.redirect_stderr(io.StringIO()) as log:
        statuses = [runs.main(list(map(str, words))) for words in commands]
    uses_tf32 = tf.config.experimental.tensor_float_32_execution_enabled()
    return statuses, log.getvalue(), stand_in.opened_gpus(), uses_tf32


def test_a_cpu_run_opens_no_gpu_and_only_training_uses_tf32(toy, on_gpus, tmp_path):
    run = f"--checkpoint_path={tmp_path / 'run'}"
    train = ["train", *toy, run, "--max_steps=1", "--notf32"]
    export = ["export", run, toy[0], f"--output={tmp_path / 'export'}"]
    statuses, _, opened, _ = on_gpus(run_commands, train, export)
    assert (statuses, opened) == ([0, 0], [])
    assert "--notf32" in (tmp_path / "run" / "run.flags").read_text()
    statuses, _, opened, uses_tf32 = on_gpus(run_commands, ["eval", run, toy[0]])
    assert (statuses, opened, uses_tf32) == ([0], [0, 1], False)
    assert on_gpus(tf32_of_training) == [False, True]


def tf32_of_training():
    found = []
    for config in (towers.TrainConfig(tf32=False), towers.TrainConfig()):
        towers.place(config)
        found.append(tf.config.experimental.tensor_float_32_execution_enabled())
    return found


def problem_with(cudnn):
    importlib.metadata.version = lambda name: cudnn
    return support_problem(tf.config.list_physical_devices("GPU")[0])


@pytest.mark.parametrize(
    ("capability", "cudnn", "driver", "expected"),
    [
        (52, "9.10.2.21", 12090, "needs at least 6.0"),
        (61, "9.10.2.21", 12020, None),
        (70, "9.11.0.98", 12090, "nvidia-cudnn-cu12<9.11"),
        (90, "9.29.0.40", 12050, None),
        (90, "9.10.2.21", 12040, "CUDA 12.5"),
        (120, "9.10.2.21", 12090, "30 minutes"),
    ],
)
def test_each_gpu_is_compared_with_the_libraries(capability, cudnn, driver, expected, on_gpus):
    problem = on_gpus(problem_with, cudnn, capability=capability, driver=driver)
    assert expected in problem if expected else problem is None


def test_doctor_and_train_both_name_a_driver_that_is_too_old(toy, on_gpus, tmp_path):
    old = {"capability": 90, "driver": 12020}
    report = on_gpus(runs.run, "doctor", **old)
    diagnosis = report["devices"]["/gpu:0"]["check"].removeprefix("failed: ")
    assert "CUDA 12.5" in diagnosis
    words = ["train", *toy, "--device_type=gpu", f"--checkpoint_path={tmp_path / 'run'}"]
    statuses, log, _, _ = on_gpus(run_commands, words, **old)
    assert statuses == [2] and diagnosis in log


def test_a_gpu_that_is_too_old_is_refused_and_doctor_says_why(toy, on_gpus, tmp_path):
    train = ["train", *toy, "--device_type=gpu", f"--checkpoint_path={tmp_path / 'run'}"]
    statuses, log, _, _ = on_gpus(run_commands, train, ["doctor"], capability=52)
    assert statuses == [2, 0] and "GPU 0 cannot be used. Its compute capability is 5.2" in log


WITHOUT_LIBRARIES = """
import sys
from towers.cli.main import main
train = ["train", *sys.argv[1:], "--max_steps=1"]
print([main(train), main(["doctor", "--json"]), main([*train, "--device_type=cpu"])])
"""


@pytest.mark.parametrize("missing", ["libcudnn.so.9", "libnvidia-ml.so.1"])
def test_gpus_without_a_library_are_an_error(missing, libraries, toy, tmp_path):
    if tf.config.list_physical_devices("GPU"):
        pytest.skip("the real library would be found")
    for path in libraries.glob("lib*"):
        if path.name != missing:
            (tmp_path / path.name).symlink_to(path)
    command = [sys.executable, "-c", WITHOUT_LIBRARIES, *toy[:2], f"--checkpoint_path={tmp_path}/a"]
    variables = os.environ | stand_in.environment(tmp_path) | {"CUDA_VISIBLE_DEVICES": "0,1"}
    done = subprocess.run(
        command, env=variables, capture_output=True, text=True, timeout=stand_in.TIMEOUT
    )
    assert done.stdout.endswith("[2, 0, 0]\n"), done.stderr
    assert missing in done.stdout and missing in done.stderr
    (script := tmp_path / "old.py").write_text(
        "import tensorflow as tf\ntf.Session().run(tf.ones(1))"
    )
    command = [sys.executable, "-m", "towers", "run", script]
    done = subprocess.run(command, env=variables, capture_output=True, timeout=stand_in.TIMEOUT)
    assert done.returncode == 2 and missing.encode() in done.stderr
