"""Real processes that are killed, signalled and doubled."""

import os
import random
import signal

import pytest

from tests.support import runs
from tests.support.kills import kill_and_compare

GRACEFUL = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1]


def has_taken_steps(log, count=3):
    return log.exists() and log.read_text().count("  lr ") >= count


@pytest.mark.slow
@pytest.mark.parametrize("onednn", ["off", "on"])
def test_random_kills_and_signals_end_bit_for_bit(onednn, toy, tmp_path):
    """The toy model has dropout, and batch norm before tanh, which oneDNN would fuse."""
    words = [*toy, "--max_steps=300", "--save_checkpoint_steps=3", "--test_steps=10"]
    graceful = random.Random(onednn).sample(GRACEFUL, 2)
    prepare = runs.with_default_kernels if onednn == "on" else None
    signals = [signal.SIGKILL, graceful[0], graceful[1], signal.SIGKILL]
    assert kill_and_compare(words, tmp_path, 4, len(onednn), signals, prepare)["too late"] == 0
    assert f"--onednn={onednn}" in (tmp_path / "killed" / "run.flags").read_text()


def ignore_sighup():
    signal.signal(signal.SIGHUP, signal.SIG_IGN)


@pytest.mark.slow
def test_nohup_is_respected(toy, tmp_path):
    log = tmp_path / "log"
    words = ["train", *toy, f"--checkpoint_path={tmp_path / 'run'}", "--log_steps=1"]
    process = runs.start([*words, "--max_steps=300"], log, prepare=ignore_sighup)
    assert runs.wait_until(lambda: has_taken_steps(log), process)
    os.kill(process.pid, signal.SIGHUP)
    assert runs.finish(process) == 0


@pytest.mark.slow
def test_killed_faster_rcnn_runs_end_bit_for_bit(shapes, tmp_path):
    words = [
        *runs.TINY_DETECTOR,
        *runs.TINY_MASK_HEAD,
        *runs.TWO_TOWERS,
        f"--train_data={shapes}",
        f"--eval_data={shapes}",
    ]
    words += ["--max_steps=30", "--save_checkpoint_steps=3", "--test_steps=15"]
    assert kill_and_compare(words, tmp_path, kills=2, seed=0)["too late"] == 0


@pytest.mark.parametrize("number", GRACEFUL)
def test_a_signal_saves_and_a_second_trainer_is_refused(toy, tmp_path, number, capsys):
    run, log = tmp_path / "run", tmp_path / "log"
    words = ["train", *toy, f"--checkpoint_path={run}", "--test_steps=0", "--log_steps=1"]
    process = runs.start([*words, "--max_steps=10000000", "--save_checkpoint_steps=0"], log)
    assert runs.wait_until(lambda: has_taken_steps(log), process)
    assert runs.main(words) == 2
    assert "Another trainer is running" in capsys.readouterr().err
    os.kill(process.pid, number)
    assert runs.finish(process) == 128 + number
    step = runs.rows(run / "metrics.jsonl")[-1]["step"]
    assert f"Stopped by {number.name} at step {step}, and saved" in log.read_text()
    assert runs.weights(run)["global_step"] == step
    assert runs.run(*words, f"--max_steps={step + 1}")["step"] == step + 1


def test_training_goes_on_when_the_environment_asks_for_determinism(toy, tmp_path):
    words = ["train", *toy, f"--checkpoint_path={tmp_path / 'run'}", "--max_steps=12"]
    process = runs.start(words, tmp_path / "log", {"TF_DETERMINISTIC_OPS": "1"})
    assert runs.finish(process, 60) == 0
    assert runs.weights(tmp_path / "run")["global_step"] == 12
