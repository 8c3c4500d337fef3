"""What every model family must do. A family gets these tests from its row in FAMILIES."""

import multiprocessing
import os
import shutil
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from tests.support import runs
from tests.support.families import FAMILIES
from towers.cli.main import main
from towers.compat import onednn

# Only the toy is quick. The real families take seconds to build, and most of a minute to learn.
ROWS = [pytest.param(name, marks=[] if name == "toy" else pytest.mark.slow) for name in FAMILIES]
each_family = pytest.mark.parametrize("family", ROWS, indirect=True)


@pytest.fixture
def family(request, family_runs):
    return family_runs(request.param)


@pytest.fixture(scope="module")
def fresh_interpreter():
    """A process in which, as for users, the first command decides whether oneDNN is on."""
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as process:
        with pytest.MonkeyPatch.context() as patch:
            patch.delenv("TF_ENABLE_ONEDNN_OPTS")
            process.submit(os.getpid)  # This starts the process.
        yield lambda function, *arguments: process.submit(function, *arguments).result()


def copy_as_at_step_3(run, copy):
    shutil.copytree(run, copy, ignore=shutil.ignore_patterns("model.ckpt-[4-8].*", "checkpoint"))
    return ["train", f"--checkpoint_path={copy}", "--restore"]


@each_family
def test_a_resume_is_exact(family, tmp_path):
    assert runs.run(*copy_as_at_step_3(family.short, tmp_path / "resumed"))["step"] == 8
    runs.assert_same_weights(family.short, tmp_path / "resumed")


@each_family
def test_a_resume_is_exact_and_evaluates_with_onednn(family, fresh_interpreter, tmp_path):
    """Most other tests run with oneDNN off."""
    straight, resumed = tmp_path / "straight", tmp_path / "resumed"
    flags = [f"--eval_data={family.held_out}", "--global_batch_size=2", "--onednn=on"]
    assert fresh_interpreter(main, family.short_command(straight, *flags)) == 0
    assert fresh_interpreter(main, [*copy_as_at_step_3(straight, resumed), "--test_steps=8"]) == 0
    assert fresh_interpreter(onednn.is_on) is True
    assert "--onednn=on" in (resumed / "run.flags").read_text()
    assert np.isfinite(runs.rows(resumed / "evaluations.jsonl")[0]["validation_loss"])
    runs.assert_same_weights(straight, resumed)


@each_family
def test_one_tower_takes_the_same_step_as_two(family, tmp_path):
    runs.run(*family.short_command(tmp_path, "--train_gpu_list=0"))
    runs.assert_same_weights(family.short / "model.ckpt-1", tmp_path / "model.ckpt-1", 1e-5)


@each_family
def test_it_learns(family):
    for name, least in family.family.least_scores.items():
        assert family.scores[name] >= least, name


@each_family
def test_training_eval_and_the_score_of_predictions_agree(family):
    paths = [f"--checkpoint_path={family.learnt}", f"--eval_data={family.held_out}"]
    evaluated = runs.run("eval", *paths)
    scored = family.family.score(family.predictions, family.held_out)
    names = [name for name, value in scored.items() if isinstance(value, float)]
    assert names
    for name in names:
        assert evaluated[name] == pytest.approx(family.scores[name], abs=1e-3), name
        assert scored[name] == pytest.approx(family.scores[name], abs=1e-3), name


@each_family
def test_an_export_returns_what_predict_does(family):
    family.family.compare_export(family.export, family.predictions, family.held_out)
