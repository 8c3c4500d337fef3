"""Whether a run reproduced the published figures, within its recipe's tolerance."""

from collections.abc import Mapping, Sequence

from towers.reproduce.baseline import Baseline
from towers.task import Json

REPRODUCED, NOT_REPRODUCED, NOT_COMPARABLE = "reproduced", "not reproduced", "not comparable"
EXIT_STATUS = {REPRODUCED: 0, NOT_REPRODUCED: 3, NOT_COMPARABLE: 4}


def judge(baseline: Baseline, scores: Mapping[str, float], causes: Sequence[str]) -> Json:
    """Return the `verdict`, its `reason` and the `figures`.

    `causes` name what makes the run not comparable. Its figures are set against the tolerance
    all the same.
    """
    figures = {
        name: _compare(scores.get(name), published, baseline.tolerance)
        for name, published in baseline.figures.items()
    }
    judged = {name: figure for name, figure in figures.items() if figure["published"] is not None}
    if not judged:
        causes = [*causes, "the lack of a published figure for its scores"]
    reasons = [f"The run is not comparable because of {' and '.join(causes)}."] if causes else []
    reasons += [_describe(name, figure) for name, figure in judged.items()]
    if causes:
        verdict = NOT_COMPARABLE
    elif all(figure["within_tolerance"] for figure in judged.values()):
        verdict = REPRODUCED
    else:
        verdict = NOT_REPRODUCED
    return {"verdict": verdict, "reason": " ".join(reasons), "figures": figures}


def _compare(measured: float | None, published: float | None, tolerance: float) -> Json:
    figure: Json = {"measured": measured, "published": published}
    figure |= dict.fromkeys(("difference", "tolerance", "within_tolerance"))
    if published is not None:
        figure |= {"tolerance": tolerance, "within_tolerance": False}
        if measured is not None:
            # Rounding keeps a score that is exactly on the limit within it, even in float32.
            difference = round(measured - published, 6)
            figure |= {"difference": difference, "within_tolerance": abs(difference) <= tolerance}
    return figure


def _describe(name: str, figure: Json) -> str:
    if (difference := figure["difference"]) is None:
        return f"Its {name} could not be measured."
    return (
        f"Its {name} is {100 * abs(difference):.2f} points "
        f"{'below' if difference < 0 else 'above'} the published figure, "
        f"{'within' if figure['within_tolerance'] else 'outside'} the tolerance of "
        f"{100 * figure['tolerance']:g}."
    )
