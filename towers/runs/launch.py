"""One launch of a run: what it finds, whether it may go on, and its first writes."""

import contextlib
import itertools
import logging
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec

from towers.config.model import is_users_module
from towers.config.options import as_flags
from towers.config.resolver import Request, StoredFlags, resolve
from towers.config.settings import Settings
from towers.errors import InputError
from towers.network.workers import Workers
from towers.runs import trust
from towers.runs.changes import Changes, refuse_fixed_changes, refuse_other_metadata, schedule_in
from towers.runs.checkpoints.names import is_checkpoint_name, newest_step
from towers.runs.directory import RunDirectory, State
from towers.runs.holding import Hold
from towers.runs.record import DataDescription, Record, changed_flags
from towers.system.logs import open_run_log

if TYPE_CHECKING:
    from towers.runs.checkpoints.reading import Checkpoint

logger = logging.getLogger(__name__)

_SPLITS = {"train": "training", "eval": "evaluation"}

Suggest = Callable[..., str]
"""Takes flags as keywords, and returns the caller's command with them."""


class Found(msgspec.Struct, frozen=True):
    """What a launch starts from. Worker 0 reads it, and sends it to the other workers."""

    state: State = State.NEW
    record: Record | None = None
    flags: StoredFlags = StoredFlags()
    newest_step: int = 0
    branch_from: str = ""

    @classmethod
    def in_directory(
        cls, run: RunDirectory | None, set_aside_old_run: bool, branch_from: str, suggest: Suggest
    ) -> Self:
        """Decide whether this is a new run, a resume or a branch. Nothing else decides that."""
        if run is None:
            return cls()
        if run.is_best() or is_checkpoint_name(run.path):
            new = f"{run.path.absolute().parent}-branch"
            raise InputError(
                f"{run} is one checkpoint of a run, and is never trained in. To go on from it in "
                f"a new directory, use: {_branch(suggest, run, new)}"
            )
        if run.state() is not State.NEW and not set_aside_old_run:
            found = cls._reading(run)
            began_from = found.record.branched_from if found.record else ""
            if branch_from and began_from != _absolute(branch_from):
                raise InputError(
                    f"{run} already holds a run, which was not branched from {branch_from}. For a "
                    f"new branch, use: {suggest(checkpoint_path=_unused_name(run.path))}"
                )
            return found
        if run.state() is State.NEW and run.best.state() is not State.NEW:
            raise InputError(
                f"{run} has lost its checkpoints, but best/ has one. To go on from it, use: "
                + _branch(suggest, run.best, f"{run}-branch")
            )
        if not branch_from:
            return cls()
        source = RunDirectory.containing(branch_from, "branch_from")
        if source.state() is State.NEW:
            raise InputError(f"--branch_from: there is no checkpoint in {source}.")
        if set_aside_old_run and source.path.resolve().is_relative_to(run.path.resolve()):
            raise InputError("A branch needs another directory than its source's.")
        return cls._reading(source, str(branch_from))

    @classmethod
    def _reading(cls, run: RunDirectory, branch_from: str = "") -> Self:
        step = newest_step(run.path)
        return cls(run.state(), run.read_record(), run.stored_flags(), step, branch_from)


def _flags_of_pretrained_run(path: object) -> StoredFlags:
    with contextlib.suppress(InputError, OSError):  # Reading the weights reports a bad path.
        named = Path(str(path or "")).expanduser()
        run = RunDirectory(named.parent if is_checkpoint_name(named) else named)
        if path and run.state() is State.RESUME:
            return msgspec.structs.replace(run.stored_flags(), is_pretrained=True)
    return StoredFlags()


def _absolute(path: object) -> str:
    return str(Path(str(path)).expanduser().resolve())


def _unused_name(path: Path) -> str:
    names = (f"{path}-{number}" for number in itertools.count(2))
    return next(name for name in names if not Path(name).exists())


def _branch(suggest: Suggest, source: RunDirectory, path: str) -> str:
    return suggest(branch_from=str(source), checkpoint_path=path, restore=None)


class Launch:
    """The settings of one launch, and the run that it begins or resumes.

    `run` is None on every worker but the first. Within `holding_run`, the `check` methods come
    first and `begin` last, so a launch that is refused leaves the directory as it was.
    """

    def __init__(
        self,
        settings: Settings,
        run: RunDirectory | None,
        found: Found,
        suggest: Suggest,
        workers: Workers | None = None,
    ) -> None:
        self.workers = workers
        self.settings, self.run, self.found, self.suggest = settings, run, found, suggest
        self.is_new, self.earlier = found.state is State.NEW, found.record
        self.source = run
        """The directory that holds the checkpoint to go on from."""
        if run and found.branch_from:
            self.source = RunDirectory.containing(found.branch_from, "branch_from")
        self.trained_on = self.source.read_trained_on() if self.source and self.earlier else None
        self.changes = Changes()
        self.record: Record
        self.inference_graph: bytes | None = None
        self._hold = Hold(run, self.is_new or bool(found.branch_from)) if run else None
        self._cleanup = contextlib.ExitStack()
        self._resumed_from: tuple[Path, tuple[Path, ...]] | None = None

        restore, path = settings.values["restore"], settings.values["checkpoint_path"]
        if restore and self.is_new:
            raise InputError(f"--restore: there is no checkpoint in {path or 'any directory'}.")
        if restore is False and not (self.is_new or found.branch_from):
            raise InputError(
                f"--norestore: {path} already holds a run. Use another --checkpoint_path, or "
                "--set_aside_old_run to rename it."
            )

    @classmethod
    def resolve(cls, request: Request) -> Self:
        """Look into the run directory, and resolve the request against what it holds."""
        workers = Workers.from_environment(request.peek("worker_timeout"))
        path, is_chief = request.peek("checkpoint_path"), not workers or workers.peers.index == 0
        run = RunDirectory.at(path) if path and is_chief else None
        set_aside = request.peek("set_aside_old_run", is_switch=True)
        found = Found.in_directory(run, set_aside, request.peek("branch_from"), request.suggest)
        if found.state is State.NEW and run:
            found = Found(flags=_flags_of_pretrained_run(request.peek("pretrained_model_path")))
        if workers:
            found = workers.share_from_chief(found)
        return cls(resolve(request, found.flags), run, found, request.suggest, workers)

    @contextlib.contextmanager
    def holding_run(self) -> Iterator[None]:
        with self._cleanup:
            if self.workers:
                self._cleanup.callback(self.workers.close)
            if self._hold:
                self._cleanup.callback(self._hold.release)
                self._hold.acquire()
            yield

    def folder_for_generated_data(self) -> Path:
        if self._hold:
            return self._hold.folder_for_generated_data()
        return Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="towers-")))

    def add_training_examples(self, digests: Iterable[int]) -> frozenset[int]:
        """Note examples that the weights are trained on, and return all that are known."""
        self.trained_on = (self.trained_on or frozenset()).union(digests)
        return self.trained_on

    def check_flags(self) -> None:
        """Refuse a change that no run can take. This is quick, so it comes before the data."""
        if self.earlier:
            refuse_fixed_changes(self._name, self.earlier, self.settings)

    def check_data(self, data: DataDescription, **facts: Any) -> None:
        """Make this launch's record, and compare its flags and its data with the stored ones."""
        self.record = Record.describe(self.settings, data, self.earlier, **facts)
        if self.found.branch_from:
            self.record.branched_from = _absolute(self.found.branch_from)
        if self.earlier:
            refuse_other_metadata(self._name, self.earlier, data.metadata)
            self.changes.add_flags_and_data(self.earlier, self.record, self.settings)
            self._refuse_unasked_changes()

    def check_graph(self, loss_names: Iterable[str], fingerprints: dict[str, str]) -> None:
        self.record.losses, self.record.graph = list(loss_names), fingerprints
        if self.earlier:
            self.changes.add_graph(self.earlier, self.record)
            self._refuse_unasked_changes()

    def check_finished_run(self, reason: str, remedy: str) -> None:
        """A run that takes no step must not give its old result as that of other settings."""
        if self.changes.data_is_unknown and not self.settings.values["restore"]:
            raise InputError(
                f"The run in {self._name} has {reason}, and data in a random order cannot be "
                f"compared with what it trained on. For a new run, use: {self.suggest_new_run()}. "
                f"To get this run's result, use: {self.suggest(restore=True)}"
            )
        if changed := list(dict.fromkeys([*self.changes.training, *self.changes.scoring])):
            raise InputError(
                f"The run in {self._name} has {reason}, so it would take no step with "
                f"{', '.join(changed)}. To go on, {remedy}. To score it in another way, use "
                f"`towers eval`. For a new run, use: {self.suggest_new_run()}"
            )

    def suggest_new_run(self) -> str:
        """A launch with --restore may rely on the stored flags, so the new run is given those."""
        changes: dict[str, Any] = {"checkpoint_path": _unused_name(Path(self._name))}
        if self.settings.values["restore"] and self.source:
            changes |= {"restore": None, "flagfile": str(self.source.flags_file)}
        return self.suggest(**changes)

    def read_checkpoint(self) -> "Checkpoint | None":
        """Return the checkpoint to go on from, or None if there is nothing to resume."""
        if self.source is None or self.is_new:
            return None
        if self.found.branch_from:
            checkpoint = self.source.read_checkpoint(Path(self.found.branch_from).expanduser())
        else:
            self.source.checkpoints().finish_interrupted_commit()
            checkpoint = self.source.read_checkpoint()
        if checkpoint is None:
            raise InputError(
                f"{self.source} has a `checkpoint` file, but no checkpoint. Put them back, or "
                "remove that file to start a new run."
            )
        self._resumed_from = checkpoint.prefix, checkpoint.damaged
        logger.info("Resuming from %s, at step %d.", checkpoint.prefix, checkpoint.step)
        return checkpoint

    def compare_scores_after(self, step: int) -> None:
        """Note from which step on the scores compare with this launch's."""
        first = step + 1 if self.changes.scoring else self.record.first_comparable_step
        self.record.first_comparable_step = 0 if self.found.branch_from else min(first, step + 1)

    def begin(self, step: int) -> None:
        """Make the first writes. A resumed run keeps its record until it has trained a step."""
        if self.earlier and (changed := changed_flags(self.earlier.flags, self.record.flags)):
            logger.info("Changed since the last start: %s", " ".join(as_flags(changed)))
        for split in self.changes.data:
            logger.info("The %s data has changed since the last start.", _SPLITS[split])
        if self.run is None or self._hold is None:
            return
        self._hold.keep()
        if self.earlier is None or self.found.branch_from:
            self.write_record(step)
        if self.inference_graph or self.is_new:
            self.run.write_inference_graph(self.inference_graph)
        if self._resumed_from and not self.found.branch_from:
            self.run.checkpoints().go_on_from(*self._resumed_from)
        open_run_log(self.run.log)

    def write_record(self, step: int) -> None:
        """Write run.json, adding the flags that changed at this launch to `history`."""
        if self.run is None:
            return
        self.run.write_record(
            self.record.with_history_from(step, self.changes.data), self.trained_on
        )
        if self.settings.model and is_users_module(self.settings.model.name):
            trust.remember(self.record.run_id, self.settings.model.name)

    @property
    def _name(self) -> str:
        return self.found.branch_from or self.settings.values["checkpoint_path"]

    def _refuse_unasked_changes(self) -> None:
        if self.changes.training and not (
            self.settings.values["restore"] or self.found.branch_from
        ):
            flags, changed = self.record.flags, ", ".join(self.changes.training)
            length = schedule_in(flags, self.record.steps_per_epoch).max_steps
            longer = (
                {"max_steps": 2 * int(length)} if int(length) == self.found.newest_step > 0 else {}
            )
            raise InputError(
                f"{self._name} holds a run, and you now give {changed}. "
                f"For a new run, use: {self.suggest_new_run()}. To go on with that change, use: "
                f"{self.suggest(restore=True, **longer)}"
            )
