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
        "The run is not comparable because of partial data. "
        "Its exact_match is 0.70 points below the published figure, within the tolerance of 1.5. "
        "Its f1 is 2.30 points below the published figure, outside the tolerance of 1.5.",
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
    seconds = iter([9, 50, *[0.5] * 99])
    weights = SimpleNamespace(
        shape=SimpleNamespace(num_elements=lambda: 10**6), dtype=SimpleNamespace(size=4)
    )
    session = SimpleNamespace(graph=SimpleNamespace(get_collection=lambda _: [weights]))
    config = TrainConfig(max_steps=50_000, keep_checkpoints=keep, save_checkpoint_secs=0)
    hook = estimate.Estimate(lambda: (config, 90_000), tmp_path)
    for number in range(45_001, 45_050):
        hook(SimpleNamespace(number=number, session=session, seconds=next(seconds)))
    assert said == [
        "At 0.5 seconds a step, the recipe's 90,000 steps take about 12.5 hours without "
        f"evaluations, of which 6.2 hours are left. Its checkpoints take up to {disk}."
    ]
