"""The whole runs in benchmarks/baselines, whose figures their recipes quote."""

import json
from pathlib import Path

from tests.support import runs
from towers.config.flagfiles import read_flagfile
from towers.reproduce.baseline import Baseline
from towers.reproduce.verdict import judge

NAME = "resnet20_cifar10"
KEPT = Path(__file__).parents[2] / "benchmarks" / "baselines" / NAME


def test_the_verified_line_gives_the_figure_of_the_kept_report():
    report = json.loads((KEPT / "report.json").read_text())
    assert (report["warning"], report["step"]) == (None, 64_000)
    error = 1 - report["figures"]["accuracy"]["measured"]
    assert f"{error:.2%} test error" in Baseline.named(NAME).recipe.facts("verified")[0]
    verdict = judge(Baseline.named(NAME), report["scores"], [])["verdict"]
    assert verdict == report["verdict"] == "reproduced"


def test_the_recipe_is_still_the_one_that_was_run():
    data = ["--train_data=train", "--eval_data=test"]
    machine = ["--train_gpu_list=0,1", "--device_type=cpu", "--onednn=on", "--num_readers=1"]
    recipe, kept = (
        runs.training_launch(*words, *data, *machine).settings.to_store()
        for words in ([f"--recipe={NAME}"], read_flagfile(KEPT / "run.flags"))
    )
    assert recipe | {"scaled_lengths": [], "schedule_steps": 0} == kept  # Its length was its own.


def test_the_bidaf_recipe_quotes_its_kept_report():
    report = json.loads((KEPT.with_name("bidaf_squad") / "report.json").read_text())
    exact_match, f1 = (100 * report["scores"][name] for name in ("exact_match", "f1"))
    verified = Baseline.named("bidaf_squad").recipe.facts("verified")[0]
    assert report["step"] == 18_000
    assert f"EM {exact_match:.1f} and F1 {f1:.1f}" in verified
    assert verified.startswith("yes") == (report["verdict"] == "reproduced")


def test_the_kept_bidaf_predictions_score_as_reported(real_data):
    kept = KEPT.with_name("bidaf_squad")
    reported = json.loads((kept / "report.json").read_text())["scores"]
    scores = runs.run(
        "score",
        "--metric=squad",
        f"--predictions={kept / 'predictions.json'}",
        f"--eval_data={real_data / 'squad_full' / 'dev-v1.1.json.gz'}",
    )
    assert (scores["exact_match"], scores["f1"]) == (reported["exact_match"], reported["f1"])
