from types import SimpleNamespace

import pytest

from towers.config.training import TrainConfig
from towers.reproduce import estimate
from towers.reproduce.baseline import Baseline
from towers.reproduce.verdict import judge


@pytest.mark.parametrize(
    ("scores", "verdict"),
    [
        ({"exact_match": 0.662, "f1": 0.788}, "reproduced"),
        ({"exact_match": 0.6619, "f1": 0.773}, "not reproduced"),
        ({"exact_match": 0.677, "f1": 0.7881}, "not reproduced"),
        ({"exact_match": 0.677}, "not reproduced"),
    ],
)
def test_every_figure_must_be_within_the_tolerance_on_either_side(scores, verdict):
    assert judge(Baseline.named("bidaf_squad"), scores, [])["verdict"] == verdict


def test_a_run_that_is_not_comparable_still_shows_its_figures_against_the_tolerance():
    scores = {"exact_match": 0.67, "f1": 0.75}
    result = judge(Baseline.named("bidaf_squad"), scores, ["partial data"])
    assert (result["verdict"], result["reason"]) == (
        "not comparable",
        "It cannot be compared because of partial data. "
        "exact_match is 0.70 points below the published figure, within the tolerance of 1.5. "
        "f1 is 2.30 points below the published figure, outside the tolerance of 1.5.",
    )


def test_only_scores_with_a_published_figure_are_judged():
    fots = judge(Baseline.named("fots_r50_icdar2015"), {"end_to_end_hmean": 0.6, "hmean": 0}, [])
    assert (fots["verdict"], fots["figures"]["hmean"]["within_tolerance"]) == ("reproduced", None)
    video = judge(Baseline.named("faster_rcnn_surveillance"), {"AP50": 0.742}, [])
    assert video["verdict"] == "not comparable"


@pytest.mark.parametrize(("keep", "disk"), [(5, "28.0MB"), (0, "372MB")])
def test_the_estimate_is_of_the_whole_recipe_and_ignores_a_pause(keep, disk, tmp_path, monkeypatch):
    said = []
    monkeypatch.setattr(estimate.logger, "info", lambda text, *values: said.append(text % values))
    clock = iter([0, 50, *(50 + n / 2 for n in range(1, 99))])
    monkeypatch.setattr(estimate, "time", SimpleNamespace(monotonic=clock.__next__))
    weights = SimpleNamespace(
        shape=SimpleNamespace(num_elements=lambda: 10**6), dtype=SimpleNamespace(size=4)
    )
    session = SimpleNamespace(graph=SimpleNamespace(get_collection=lambda _: [weights]))
    config = TrainConfig(max_steps=50_000, keep_checkpoints=keep, save_checkpoint_secs=0)
    hook = estimate.Estimate(lambda: (config, 90_000), tmp_path)
    for number in range(45_001, 45_050):
        hook(SimpleNamespace(number=number, session=session))
    assert said == [
        "At 0.5 seconds a step, the recipe's 90,000 steps take about 12.5 hours without "
        f"evaluations, of which 6.2 hours are left. Its checkpoints take up to {disk}."
    ]


def test_the_estimate_of_a_short_trial_leaves_out_its_evaluation(tmp_path, monkeypatch):
    paces, clock = [], iter([0, 2, 100])
    monkeypatch.setattr(estimate, "time", SimpleNamespace(monotonic=clock.__next__))
    hook = estimate.Estimate(lambda: (TrainConfig(max_steps=3), 90_000), tmp_path)
    monkeypatch.setattr(hook, "_log", lambda step, pace, size: paces.append(pace))
    session = SimpleNamespace(graph=SimpleNamespace(get_collection=lambda _: []))
    for number in (1, 2, 3):
        hook(SimpleNamespace(number=number, session=session))
    assert paces == [2]
