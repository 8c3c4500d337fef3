"""`towers runs`, and the page of curves that each run keeps."""

import base64
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import towers
from tests.support import runs
from tests.support.line import X, Y, fit, refusal, snapshot
from towers.cli.main import main

pytestmark = pytest.mark.usefixtures("in_empty_folder")
MARKUP = "<img src=x onerror=alert(1)>\x1b[2J"


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    root = tmp_path_factory.mktemp("sweep")
    ends = {"stopped": lambda: os.kill(os.getpid(), signal.SIGTERM), "failed": lambda: 1 / 0}
    for name, rate in (("slow", 0.01), (MARKUP, 0.1), ("stopped", 0.03), ("failed", 0.02)):
        hook = ends.get(name, bool)
        options = {"learning_rate": rate, "test_steps": 2, "log_steps": 1}
        options["eval_data"] = (X, Y) if name != "failed" else (X[:8], Y[:8] * 9)
        try:
            hooks = [lambda step, hook=hook: step.number == 3 and hook()]
            fit(4, checkpoint_path=root / "a" / name, hooks=hooks, **options)
        except (towers.Interrupted, ZeroDivisionError):
            assert name in ends
    shutil.copytree(root / "a/slow", root / "damaged")
    (root / "damaged/run.json").write_text("{")
    (root / "other").mkdir()
    (root / "other/run.json").write_text("{}")
    return root


def test_rows_are_sorted_and_show_only_what_differs(sweep):
    before = snapshot(sweep)
    rows = runs.run("runs", sweep, sweep / "a")["runs"]
    assert rows == towers.list_runs(sweep) and snapshot(sweep) == before
    found = {Path(row["path"]).name: row for row in rows}
    assert [name for name in found if name != "damaged"] == [MARKUP, "stopped", "slow", "failed"]
    states = {name: (row["state"], row["step"]) for name, row in found.items()}
    assert states["slow"] == ("finished", 4) and states["damaged"] == ("unreadable", 4)
    assert states["stopped"] == ("stopped", 3) and states["failed"] == ("failed", 3)
    assert found["slow"]["flags"] == {"learning_rate": 0.01}
    assert found["slow"]["data"] == found["stopped"]["data"] != found["failed"]["data"]
    assert (
        found["slow"]["best"]
        == runs.rows(sweep / "a/slow/evaluations.jsonl")[-1]["validation_loss"]
    )
    sizes = [path.stat().st_size for path in (sweep / "a/slow").rglob("*") if path.is_file()]
    assert found["slow"]["bytes"] == sum(sizes) and found["slow"]["seconds"] >= 0


def test_flags_that_vary_within_a_model_come_first(sweep):
    for name, model, width, seed in (("a", "ssd", 1, 0), ("b", "ssd", 1, 1), ("c", "fots", 2, 0)):
        record = shutil.copytree(sweep / "a/slow", Path(name)) / "run.json"
        flags = {"model": model, "backbone_width": width, "seed": seed}
        record.write_text(json.dumps(json.loads(record.read_text()) | {"flags": flags}))
    assert list(towers.list_runs()[0]["flags"]) == ["model", "seed", "backbone_width"]


def test_a_live_run_is_running_and_its_curves_are_there_already():
    seen = []

    def look(step):
        seen.append((towers.list_runs()[0], Path("run/curves.html").read_text()))

    fit(2, hooks=[look], log_steps=1)
    assert [(row["state"], row["step"]) for row, _ in seen] == [("running", 1), ("running", 2)]
    assert "Running" in seen[0][1] and "Finished" in Path("run/curves.html").read_text()


def test_a_page_of_the_users_own_is_kept():
    Path("run").mkdir()
    Path("run/curves.html").write_text("mine")
    fit(1)
    assert Path("run/curves.html.old-1").read_text() == "mine"


def test_names_stay_text_in_the_table_and_the_page(sweep, capsys):
    assert main(["runs", str(sweep), "--output", "page.html"]) == 0
    shown, page = capsys.readouterr().out, Path("page.html").read_text()
    assert "\x1b" not in shown + page and "different data" in shown
    assert "<img src=x" not in page and "&lt;img src=x" in page
    charts = [base64.b64decode(text) for text in re.findall(r"base64,([^\"]+)", page)]
    for chart in map(ElementTree.fromstring, charts):
        assert len(chart.findall("{*}polyline")) == 4 and not chart.findall(".//{*}img")
    assert len(charts) == 3


def test_an_unknown_score_or_folder_is_refused(sweep, capsys):
    assert "validation_loss?" in refusal(capsys, "runs", sweep, "--sort=validation_los")
    assert "--mode=max" in refusal(capsys, "runs", sweep, "--sort=examples")
    assert "not a folder" in refusal(capsys, "runs", "absent")


def test_runs_of_earlier_releases_are_listed_without_tensorflow():
    program = "import sys; from towers.cli.main import main; main(sys.argv[1:]); "
    program += "assert 'tensorflow' not in sys.modules"
    root = Path(__file__).parents[2]
    command = [sys.executable, "-c", program, "runs", "--json", "tests/fixtures"]
    done = subprocess.run(command, cwd=root, capture_output=True, check=True)
    rows = json.loads(done.stdout)["runs"]
    assert not any(row["problem"] for row in rows)
    assert {row["metric"] for row in rows if row["best"] is not None} >= {"AP", "f1", "accuracy"}
