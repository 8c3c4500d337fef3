"""What GPUs get by default, run on CPU towers: spread variables, and XLA."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import reading, runs
from towers.config.options import as_flag

OPTIONS = ["--batch_size_per_gpu=2", "--global_batch_size=12", "--device_type=cpu"]
OPTIONS += ["--test_steps=0", "--weight_decay=0.01", "--moving_average_decay=0.9"]
SPREAD = ["--train_gpu_list=0,1", "--controller=spread"]
TINY_BIDAF = [as_flag(*pair) for pair in reading.TINY.items()]


@pytest.mark.parametrize("model", ["toy", "float16", pytest.param("bidaf", marks=pytest.mark.slow)])
def test_spread_variables_take_the_same_step_and_resume_exactly(model, toy, families, tmp_path):
    words = [*families["bidaf"], *TINY_BIDAF] if model == "bidaf" else toy
    words = ["train", *words, *OPTIONS, *["--precision=float16"] * (model == "float16")]

    def train(name, steps, *more):
        runs.run(*words, *more, f"--max_steps={steps}", f"--checkpoint_path={tmp_path / name}")

    train("resumed", 1, *SPREAD)
    train("host", 1, "--train_gpu_list=0")
    runs.assert_same_weights(tmp_path / "resumed", tmp_path / "host", 1e-5)
    if model != "bidaf":
        train("resumed", 5, *SPREAD)
        train("straight", 5, *SPREAD)
        runs.assert_same_weights(tmp_path / "resumed", tmp_path / "straight")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ssd", "classifier"])
def test_xla_runs_the_convolutions_compiled_from_the_third_step(name, families, tmp_path):
    words = [*families[name], "--batch_size_per_gpu=2", "--global_batch_size=2", "--test_steps=0"]
    words += ["--train_gpu_list=", "--xla", "--max_steps=8", "--profile_steps=3,4,5,6,7,8"]
    runs.run("train", *words, f"--checkpoint_path={tmp_path}")
    traces = sorted((tmp_path / "profile").glob("*.json"))
    assert len(traces) == 6
    for trace in traces:
        events = json.loads(trace.read_text())["traceEvents"]
        kinds = {event["name"] for event in events if event.get("cat") == "Op"}
        assert "_XlaRun" in kinds
        assert not [kind for kind in kinds if "Conv2D" in kind]


@pytest.mark.slow
def test_the_gpu_check_writes_its_report(shapes, tmp_path):
    command = [sys.executable, "-m", "benchmarks.gpu_check", "--device_type=cpu", "--towers=1"]
    command += ["--steps=4", "--tests=reordered", f"--report={tmp_path / 'report.md'}"]
    command += [*runs.TINY_DETECTOR, f"--train_data={shapes}"]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    report = (tmp_path / "report.md").read_text()
    assert "1 passed" in report
    towers, synthetic, real = report.splitlines()[-1].strip("|").split("|")
    assert int(towers) == 1 and float(synthetic) > 0 and float(real) > 0


def test_a_shard_size_of_zero_cuts_the_batch_into_one_shard_per_tower(toy, tmp_path):
    for size in (0, 6):
        words = [f"--batch_size_per_gpu={size}", f"--checkpoint_path={tmp_path / str(size)}"]
        runs.run("train", *toy, *words, "--global_batch_size=12", "--max_steps=2")
    runs.assert_same_weights(tmp_path / "0", tmp_path / "6")
