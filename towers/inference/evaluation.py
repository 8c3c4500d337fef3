"""Scoring a trained model, and writing the report of its errors."""

import contextlib
from pathlib import Path

from towers.config.commands import EvalConfig
from towers.config.training import DeviceConfig
from towers.engine.devices import most_cpu_towers, place
from towers.engine.evaluation.scoring import TaskScorer
from towers.engine.inputs import task_data
from towers.errors import InputError
from towers.inference.trained import Trained
from towers.reports.evaluation import render_report
from towers.task import Json


def evaluate(trained: Trained, config: EvalConfig, output: Path | None) -> Json:
    if trained.settings.model is None:
        raise InputError(
            f"{trained.run} stores its outputs but not its loss, so it cannot be scored here. Give "
            "`eval_data` to towers.fit, or compare its predictions yourself."
        )
    task, placement = trained.task, place(trained.settings.part(DeviceConfig), most_cpu_towers())
    if name := config.eval_data:
        data = task_data.read(task, "eval_data", name, config.eval_images, config.label_format)
    else:
        data, name = trained.read_own_eval_data(config.label_format)
    examples = task_data.prepare(task, data, name, training=False)
    task_data.check_usable(task, data.split(False), name, config.max_unusable_fraction)
    coverage = task_data.coverage(data.split(False), trained.weights.trained_on)
    scorer = TaskScorer(task, data, examples, coverage, placement)
    with contextlib.closing(scorer.inference):
        scorer.inference.load(trained.weights.values, trained.weights.source)
        evaluation = scorer.evaluate(0, lambda: None)
    if output is None:
        return {"step": trained.step, **evaluation.scores}
    page = render_report(
        trained.run,
        {"step": trained.step, "data": name, "examples": len(data.split(False).examples)},
        evaluation.scores,
        task.analyse(data, examples, evaluation.predictions),
        lambda index: task.compare(examples[index], evaluation.predictions[index]),
    )
    (output / "report.html").write_text(page, encoding="utf-8", errors="backslashreplace")
    return {"step": trained.step, **evaluation.scores, "report": str(output / "report.html")}
