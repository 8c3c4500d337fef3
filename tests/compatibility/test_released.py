"""Programs and run directories from release 0.1.0 keep working. record_release.py recorded them."""

import importlib
import json
import operator
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import towers
from tests.compatibility.record_release import flag_defaults, parameters
from tests.support import runs
from towers.cli.command_line import CommandLine
from towers.commands import train

RELEASE = Path(__file__).parents[1] / "fixtures" / "release_0.1.0"
API = json.loads((RELEASE / "api.json").read_text())
RUNS = json.loads((RELEASE / "expected.json").read_text())

# Undocumented parts of the engine that have no successor with the same signature.
RETIRED = {
    "towers.cli.words": {"Words.stored_among"},
    "towers.engine.loop": {"Loop"},
    "towers.engine.loss_scale": {
        "LossScale",
        "LossScale.copy_statistics",
        "LossScale.unless_overflow",
    },
    "towers.engine.reduction": {"reduce_towers"},
    "towers.engine.variables": {"describe_misfits"},  # Only its parameter's name has changed.
    "towers.nets.backbones": {"BackboneFlags"},  # It was a protocol, and is now a base class.
    "towers.models.detector": {"Detector.learns_actions"},
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("path", API["modules"])
def test_every_module_imports_with_its_functions_and_classes(path):
    module, broken = importlib.import_module(path), set()
    for name, before in API["modules"][path].items():
        try:
            found = operator.attrgetter(name)(module)
        except AttributeError:
            broken.add(name)
            continue
        if before is not None and not accepts_the_same_calls(before, parameters(found)):
            broken.add(name)
    assert broken == RETIRED.get(path, set())


def accepts_the_same_calls(before, now):
    positional = [parameter for parameter in before if "POSITIONAL" in parameter]
    added = set(now) - set(before)
    return (
        set(before) <= {*now, *(p.replace(" optional", " required") for p in now)}
        and [p.split()[0] for p in now[: len(positional)]] == [p.split()[0] for p in positional]
        and all(parameter.endswith("optional") for parameter in added)
    )


def test_a_moved_module_warns_at_the_importing_line():
    program = "from towers.cli.words import Words; print(Words.__module__)"
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    assert done.stdout == "towers.cli.arguments\n"
    assert "<string>:1: DeprecationWarning: towers.cli.words has moved to" in done.stderr


def test_public_names_and_flags_stay_with_their_defaults():
    assert set(API["names"]) <= set(towers.__all__)
    now = flag_defaults()
    for owner, defaults in API["flags"].items():
        assert defaults.items() <= now[owner].items(), owner


def test_free_is_another_way_to_write_not_fixed():
    fields = [towers.option(1, "", free=True), towers.option(1, "", fixed=False)]
    assert fields[0].metadata == fields[1].metadata != towers.option(1, "").metadata


@pytest.mark.parametrize("family", RUNS)
def test_a_released_run_scores_the_same_and_resumes_by_its_old_command(
    family, tmp_path, monkeypatch
):
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "release"))

    def losses_and_scores(result):
        return {name: value for name, value in result.items() if isinstance(value, float)}

    expected = RUNS[family]
    for result, recorded in (
        (runs.run("eval", f"--checkpoint_path={family}"), expected["scores"]),
        (runs.run(*expected["command"], "--max_steps=6"), expected["resumed"]),
    ):
        assert result["step"] == recorded["step"]
        assert losses_and_scores(result) == pytest.approx(losses_and_scores(recorded), 1e-3, 1e-6)


def test_a_changed_recipe_keeps_the_weights_that_a_released_run_began_with(tmp_path):
    run = shutil.copytree(RELEASE / "faster_rcnn", tmp_path / "run")
    with (run / "run.flags").open("a") as flags:
        flags.write("--pretrained_model_path=timm/resnet50.a1_in1k\n")
    command = ["--recipe=faster_rcnn_r50_fpn_coco", f"--checkpoint_path={run}"]
    resumed = CommandLine("train", train.Flags, command).flags()
    assert (resumed.pretrained_model_path, resumed.decayed_variables) == (
        "timm/resnet50.a1_in1k",
        "weights",
    )
    fresh = CommandLine("train", train.Flags, [*command, "--set_aside_old_run"]).flags()
    assert fresh.pretrained_model_path == "timm/resnet50.tv_in1k"
