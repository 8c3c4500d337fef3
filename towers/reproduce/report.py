"""The report of a reproduction: report.json, and the same as one self-contained page."""

import datetime
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass

from towers.config.options import as_flags
from towers.reports.charts import chart
from towers.reports.pages import render, run_curves
from towers.reproduce.baseline import Baseline
from towers.reproduce.data_check import CheckedData
from towers.reproduce.verdict import judge
from towers.runs.directory import RunDirectory
from towers.runs.record import Record
from towers.system.files import replace_text
from towers.task import Json


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """`changes` are the departures from the recipe, other than in length and data."""

    step: int
    recipe_steps: int
    scores: Json
    data: CheckedData
    changes: Sequence[str]


def write_report(run: RunDirectory, baseline: Baseline, outcome: Outcome) -> Json:
    """Write both files into the run directory, and return the report."""
    report = _gather(run, baseline, outcome)
    replace_text(run.report_data, json.dumps(report, indent=1) + "\n")
    replace_text(run.report_page, _render(report))
    return report


def _gather(run: RunDirectory, baseline: Baseline, outcome: Outcome) -> Json:
    recipe, record = baseline.recipe, run.read_record()
    assert record is not None
    scores = {
        name: value
        for name, value in outcome.scores.items()
        if name != "step" and isinstance(value, int | float) and math.isfinite(value)
    }
    causes = _causes(outcome)
    warning = f"This is not a reproduction of the published figure: {', '.join(causes)}."
    return {
        **judge(baseline, scores, causes),
        "warning": warning if causes else None,
        "departures": [
            *_length(outcome),
            *outcome.data.gaps,
            *_stand_ins(baseline, record),
            *outcome.changes,
        ],
        "recipe": recipe.name,
        "summary": recipe.summary,
        "written": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "step": outcome.step,
        "recipe_steps": outcome.recipe_steps,
        "protocol": baseline.layout.protocol,
        **{fact: " ".join(recipe.facts(fact)) for fact in ("published", "source", "weights")},
        "differences": recipe.facts("differences"),
        "data_set": baseline.layout.title,
        "data": {
            split.official.name: {
                "labels": split.labels,
                "examples": split.examples,
                "official_examples": split.official.examples,
            }
            for split in (outcome.data.training, outcome.data.held_out)
        },
        "scores": scores,
        "curves": run_curves(run, list(baseline.figures)),
        "flags": record.flags,
        "versions": record.versions,
        "devices": record.devices,
    }


def _causes(outcome: Outcome) -> list[str]:
    """Name the kinds of departure that the run has."""
    causes = {
        "a shortened run": outcome.step < outcome.recipe_steps,
        "a lengthened run": outcome.step > outcome.recipe_steps,
        "partial data": outcome.data.gaps,
        "departures from the recipe": outcome.changes,
    }
    return [cause for cause, holds in causes.items() if holds]


def _length(outcome: Outcome) -> list[str]:
    if outcome.step == outcome.recipe_steps:
        return []
    return [f"The run ended at step {outcome.step:,}; the recipe ends at {outcome.recipe_steps:,}."]


def _stand_ins(baseline: Baseline, record: Record) -> list[str]:
    """Name each file that the model found by itself, and so recorded as FLAG_path."""
    return [
        f"The run used {used} instead of {need.file}."
        for need in baseline.needs
        if record.flags.get(need.flag) == "auto"
        and (used := record.metadata.get(f"{need.flag}_path"))
    ]


def _render(report: Json) -> str:
    published = {name: figure["published"] for name, figure in report["figures"].items()}
    charts = {
        title: chart(curves, published) for title, curves in report["curves"].items() if curves
    }
    flags = as_flags(report["flags"])
    return render("reproduction.html", {**report, "charts": charts, "flags": flags})
