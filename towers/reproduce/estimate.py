"""Says after a launch's first steps what the whole recipe will take, in time and disk."""

import contextlib
import logging
import math
import shutil
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from towers.config.training import TrainConfig
from towers.system.downloads import as_size

if TYPE_CHECKING:
    from towers.engine.loop import Step

logger = logging.getLogger(__name__)

_TIMED_STEPS = 20


class Estimate:
    """A hook. `lengths` gives the launch's settings in steps, and the recipe's last step."""

    def __init__(self, lengths: Callable[[], tuple[TrainConfig, int]], folder: Path) -> None:
        self._lengths, self._folder = lengths, folder
        self._times: list[float] = []

    def __call__(self, step: "Step") -> None:
        if len(self._times) == _TIMED_STEPS:
            return
        self._times.append(step.seconds)
        config, recipe_steps = self._lengths()
        is_due = len(self._times) == _TIMED_STEPS or step.number == config.max_steps
        if is_due and len(self._times) > 1 and step.number < recipe_steps:
            # The first step compiles the graph. The median leaves out those that tuned or saved.
            pace = statistics.median(self._times[1:])
            variables = step.session.graph.get_collection("variables")
            self._log(
                step.number,
                pace,
                sum((v.shape.num_elements() or 0) * v.dtype.size for v in variables),
            )

    def _log(self, step: int, pace: float, checkpoint_bytes: int) -> None:
        config, steps = self._lengths()
        saves = 1 + (steps // config.save_checkpoint_steps if config.save_checkpoint_steps else 0)
        if config.save_checkpoint_secs:
            saves += math.floor(steps * pace / config.save_checkpoint_secs)
        # Besides those that are kept, one is in best/ and one is being written.
        disk = (min(config.keep_checkpoints or saves, saves) + 2) * checkpoint_bytes
        logger.info(
            "At %.3g seconds a step, the recipe's %s steps take about %s without evaluations, of "
            "which %s are left. Its checkpoints take up to %s.",
            *(pace, f"{steps:,}", _as_duration(steps * pace)),
            *(_as_duration((steps - step) * pace), as_size(disk)),
        )
        used = sum(map(_size_of, self._folder.glob("**/model.ckpt-*")))
        if disk - used > (free := shutil.disk_usage(self._folder).free):
            logger.warning(
                "%s has only %s free. Make room, or lower --keep_checkpoints.",
                *(self._folder, as_size(free)),
            )


def _size_of(path: Path) -> int:
    """An estimate must never end a run, even if a checkpoint is deleted while it is counted."""
    with contextlib.suppress(OSError):
        return path.stat().st_size
    return 0


def _as_duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3_600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.1f} seconds"
