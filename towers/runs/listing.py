"""The runs under some folders, one row for each. Nothing here loads TensorFlow or writes."""

import contextlib
import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from numbers import Real
from pathlib import Path

from towers.errors import InputError, did_you_mean
from towers.runs.best import Scores
from towers.runs.checkpoints.names import newest_step
from towers.runs.directory import RunDirectory
from towers.runs.record import Record, Status
from towers.system.files import local_path
from towers.task import HIGHER_IS_BETTER, Json

# The built-in models' main scores, for the runs of releases that did not store theirs.
_MAIN_SCORES = ("mask_AP", "AP", "end_to_end_hmean", "hmean", "f1", "accuracy", "validation_loss")


def list_runs(*folders: str | os.PathLike[str], sort: str = "", mode: str = "auto") -> list[Json]:
    """Return a row for each run under the folders, best first. `pandas.json_normalize` takes them.

    `sort` names the score. By default it is the one that picks most runs' best/, and a run without
    it shows its own. `mode` says whether its "max" or its "min" is best, if the runs do not.
    `flags` has only those in which the runs differ. Scores compare only between runs with the
    same number in `data`.
    """
    found = {path.resolve(): path for folder in folders or ["."] for path in _find(folder)}
    runs = [_Run(RunDirectory(path)) for path in sorted(found.values())]
    metric, maximize = _choose_score(runs, sort, mode)
    rows = [run.row(metric, maximize, or_its_own=not sort) for run in runs]

    def rank(row: Json) -> tuple[bool, bool, float]:
        is_ranked = row["best"] is not None and row["metric"] == metric
        return (
            not is_ranked,
            row["best"] is None,
            (-1 if maximize else 1) * row["best"] if is_ranked else 0,
        )

    rows.sort(key=rank)

    differing = _differing_flags(rows)
    numbers: dict[str, int] = {}
    for row, flags in zip(rows, differing, strict=True):
        row["flags"] = flags
        if row["data"] is not None:
            row["data"] = numbers.setdefault(row["data"], len(numbers) + 1)
    return rows


def _differing_flags(rows: Sequence[Json]) -> list[Json]:
    """Return each row's flags that not all runs share. Those that vary within its model lead."""
    values: defaultdict[object, set[str]] = defaultdict(set)
    for row in rows:
        for name, value in row["flags"].items():
            values[name].add(repr(value))
            values[row["flags"]["model"], name].add(repr(value))

    def differing(flags: Json) -> Json:
        names = [name for name in flags if len(values[name]) > 1]
        names.sort(key=lambda name: name != "model" and len(values[flags["model"], name]) == 1)
        return {name: flags[name] for name in names}

    return [differing(row["flags"]) for row in rows]


class _Run:
    """What one directory holds. A damaged one has a `problem`."""

    def __init__(self, run: RunDirectory) -> None:
        self._run, self._status, self._problem = run, run.read_status(), None
        self._record, self._step = Record(flags={}, metadata={}), 0
        self.last: Json = {}
        try:
            self._step = newest_step(run.path)
            self.last = [{}, *run.evaluations.rows()][-1]
            if (record := run.read_record()) is None:
                raise InputError(f"{run} has no run.json.")
            self._record = record
        except (InputError, OSError) as error:
            self._problem = str(error)
        main = next((name for name in _MAIN_SCORES if name in self.last), "")
        flags, status = self._record.flags, self._status or Status()
        self.metric = status.metric or flags.get("best_metric") or main
        self.maximize = status.maximize if status.metric else None

    def row(self, metric: str, maximize: bool, or_its_own: bool) -> Json:
        if or_its_own and metric not in self.last and self.metric in self.last:
            metric, maximize = _choose_score([self], "", "auto")
        run, record, state = self._run, self._record, self._state()
        step, best = self._step, None
        with contextlib.suppress(OSError):
            if state == "running":
                step = max(step, run.metrics.last_step())
            best = Scores(run, step, record.first_comparable_step, metric, maximize).best
        if not (best and isinstance(best.get(metric), Real)):
            best = {}
        # Run format 1 stored only the first part of a fingerprint.
        data = record.fingerprints.get("eval", str(run)).partition("-")[0]
        sizes, times = zip((0, 0.0), *_sizes_and_times(run.path), strict=True)
        return {
            "path": str(run),
            "state": state,
            "step": step,
            "metric": metric,
            "best": best.get(metric),
            "best_step": best.get("step"),
            "last": self.last.get(metric) if best else None,
            "data": data if best else None,
            "seconds": round(self._status.seconds, 1) if self._status else None,
            "updated": time.strftime("%Y-%m-%d %H:%M", time.localtime(max(times))),
            "bytes": sum(sizes),
            "flags": {"model": None, **record.flags} if record.flags else {},
            "problem": self._problem,
        }

    def _state(self) -> str:
        if self._run.is_locked():
            return "running"
        if self._problem:
            return "unreadable"
        if self._status:  # A run that was killed could not note it.
            return "stopped" if self._status.state == "running" else self._status.state
        length = self._record.flags.get("max_steps", 0)
        # A length in epochs does not tell the last step, but that step is always scored.
        is_done = (
            self._step >= length if isinstance(length, int) else self.last.get("step") == self._step
        )
        return "finished" if is_done else "stopped"


def _choose_score(runs: Sequence[_Run], name: str, mode: str) -> tuple[str, bool]:
    known = {k for run in runs for k, value in run.last.items() if isinstance(value, Real)}
    if name and name not in known:
        advice = did_you_mean(name, known) or f"They have {', '.join(sorted(known)) or 'none'}."
        raise InputError(f"No run has the score {name!r}. {advice}".rstrip())
    if mode not in ("auto", "max", "min"):
        raise InputError(f"The mode is auto, max or min, not {mode!r}.")
    counts = Counter(run.metric for run in runs if run.metric in run.last)
    metric = name or max(counts, key=counts.__getitem__, default="")
    declared = [run.maximize for run in runs if run.metric == metric and run.maximize is not None]
    if mode != "auto":
        return metric, mode == "max"
    if declared:
        return metric, declared[0]
    if metric in ("", "validation_loss") or metric.removeprefix("mask_") in HIGHER_IS_BETTER:
        return metric, metric != "validation_loss"
    if not name:
        return _choose_score(runs, "validation_loss", mode)
    raise InputError(
        f"Nothing says whether a higher or a lower {metric} is better. Give --mode=max or "
        "--mode=min."
    )


def _find(folder: str | os.PathLike[str]) -> Iterator[Path]:
    root = local_path(os.fspath(folder), "FOLDER")
    if not root.is_dir():
        raise InputError(f"{root} is not a folder.")
    seen = set()
    for name, folders, files in os.walk(root, followlinks=True):
        run, real = RunDirectory(Path(name)), os.path.realpath(name)
        folders[:] = [] if real in seen else [f for f in folders if not f.startswith(".")]
        seen.add(real)
        with contextlib.suppress(OSError):
            if files and run.has_begun():
                folders[:] = [f for f in folders if not run.is_own_folder(f)]
                yield run.path


def _sizes_and_times(folder: str | Path) -> Iterator[tuple[int, float]]:
    """A live run's files may vanish while they are listed."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with contextlib.suppress(OSError):
                if entry.is_dir(follow_symlinks=False):
                    yield from _sizes_and_times(entry.path)
                else:
                    stat = entry.stat(follow_symlinks=False)
                    yield stat.st_size, stat.st_mtime
