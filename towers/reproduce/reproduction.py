"""`towers reproduce`: check the data, train the recipe, and give a verdict."""

import dataclasses
import logging
from pathlib import Path

from towers import api
from towers.config.commands import EvalConfig
from towers.config.resolver import Request, resolve
from towers.config.settings import Settings
from towers.config.training import TrainConfig
from towers.inference.trained import open_run
from towers.reproduce import departures, published
from towers.reproduce.baseline import Baseline
from towers.reproduce.data_check import check_data
from towers.reproduce.estimate import Estimate
from towers.reproduce.report import Outcome, write_report
from towers.runs.launch import Launch
from towers.task import Json

logger = logging.getLogger(__name__)

_ONLY_AT_THE_END = 10**9


def reproduce(request: Request) -> Json:
    request = dataclasses.replace(request, scales_schedule=False)  # A trial is a run's beginning.
    launch = api.resolve_launch(request)
    baseline = Baseline.named(launch.settings.values["recipe"])
    paper = resolve(dataclasses.replace(request, arguments=[f"--recipe={baseline.recipe.name}"]))

    altered = {k: v for k, v in launch.settings.values.items() if v != paper.values.get(k)}
    data = check_data(baseline, altered, launch.settings.given)
    test_steps = launch.settings.values["test_steps"]  # The last step must be scored.
    launch.settings = launch.settings.replace(
        **data.flags, test_steps=test_steps if test_steps > 0 else _ONLY_AT_THE_END
    )
    if launch.settings.values["partial_data"]:  # The report says what is missing.
        launch.settings = launch.settings.replace(max_unusable_fraction=1.0)
    changes = departures.changed_flags(launch.settings, _with_source_files(paper, baseline, launch))
    for need in baseline.needs:  # One that a flag names has not been checked with the data.
        if need.flag not in data.flags:
            path = Path(launch.settings.values[need.flag]).expanduser()
            changes += filter(None, [published.mismatch(path, need.file)])
    for departure in (*data.gaps, *changes):
        logger.warning("%s", departure)

    def record_departures(step: int) -> None:
        if launch.run:
            changes.extend(departures.record_start(launch.run, step, [*data.gaps, *changes]))

    hooks = [Estimate(lambda: _lengths(launch, paper), launch.run.path)] if launch.run else []
    scores = dict(api.train_model(launch, hooks, on_begin=record_departures))
    if launch.run is None:  # Only worker 0 reports.
        return scores
    if "loss" not in scores and scores["step"] > 0:
        # No step was taken, and the stored scores may be of other data or flags.
        scores = _evaluate(launch.settings)

    _, recipe_steps = _lengths(launch, paper)
    outcome = Outcome(
        step=scores["step"],
        recipe_steps=recipe_steps,
        scores={name: value for name, value in scores.items() if name not in ("loss", "best_step")},
        data=data,
        changes=changes,
    )
    report = write_report(launch.run, baseline, outcome)
    shown = ("verdict", "reason", "warning", "recipe", "step", "figures", "departures")
    return {key: report[key] for key in shown} | {"report": launch.run.report_page}


def _lengths(launch: Launch, paper: Settings) -> tuple[TrainConfig, int]:
    """Return the launch's settings in steps, and the recipe's last step, once the data is read.

    An epoch counts the examples that are trained on, which may leave out images without objects.
    """
    config, recipe = launch.settings.part(TrainConfig), paper.part(TrainConfig)
    epoch = launch.record.steps_per_epoch or 0
    recipe_epoch = epoch * (config.global_batch_size / recipe.global_batch_size)
    return config.in_steps(epoch), int(recipe.in_steps(recipe_epoch).max_steps)


def _with_source_files(paper: Settings, baseline: Baseline, launch: Launch) -> Json:
    """Return the recipe's values. Using one of the source's own files is no departure."""
    used = launch.settings.values
    own = [
        flag
        for flag, name in baseline.source_files.items()
        if published.is_source_file(Path(used[flag]).expanduser(), name)
    ]
    return paper.values | {flag: used[flag] for flag in own}


def _evaluate(settings: Settings) -> Json:
    from towers.inference.evaluation import evaluate

    names = ("eval_data", "eval_images", "label_format", "max_unusable_fraction")
    config = EvalConfig(**{name: settings.values[name] for name in names})
    return evaluate(open_run(settings, with_training_kernels=True), config, None)
