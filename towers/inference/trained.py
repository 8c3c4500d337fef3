"""Opening a run's model, for the commands that use one."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from towers.config.commands import CheckpointChoice
from towers.config.model import is_users_module
from towers.config.options import options_of
from towers.config.parser import advice_for
from towers.config.resolver import Request, StoredFlags, resolve
from towers.config.settings import Settings
from towers.config.training import DataConfig
from towers.engine.inputs.task_data import RunData
from towers.errors import InputError
from towers.inference import model_zoo
from towers.runs.changes import refuse_fixed_changes
from towers.runs.directory import RunDirectory, State
from towers.runs.record import Record
from towers.system.startup import load_tensorflow
from towers.task import Dataset, Task, Weights


@dataclass(frozen=True)
class Trained:
    settings: Settings
    run: RunDirectory
    record: Record | None
    task: Task
    weights: Weights
    step: int

    def with_flags(self, **flags: Any) -> "Trained":
        """Return the same weights with other values of the model's flags, such as thresholds."""
        model = self.settings.model
        declared = options_of(model.config_type) if model and model.config_type else {}
        own = [name for name, option in declared.items() if not option.fixed]
        for name in flags.keys() - own:
            raise InputError(
                f"`{name}` is not a flag that can change here. {advice_for(name, own)}".rstrip()
            )
        settings = self.settings.replace(**flags)
        task = settings.create_task()
        task.metadata = self.task.metadata
        return dataclasses.replace(self, settings=settings, task=task)

    def read_own_eval_data(self, label_format: str = "") -> tuple[Dataset, str]:
        """Read the data that the run was scored on, and name it."""
        flags = self.record.flags if self.record else {}
        names = [field.name for field in dataclasses.fields(DataConfig) if field.name in flags]
        config = DataConfig(**{name: flags[name] for name in names})
        config = dataclasses.replace(config, label_format=label_format or config.label_format)
        is_generated = not config.train_data and self.run.generated_data.is_dir()
        if not (config.eval_data or config.eval_fraction or is_generated):
            raise InputError("--eval_data is needed: the labels to score on.")
        held_out = self.record.held_out if self.record else []
        source = RunData(self.task, config, held_out, lambda: self.run.generated_data)
        return source.read_evaluation(), source.eval_name


class _Metadata(dict[str, Any]):
    def __missing__(self, key: str) -> Any:
        raise _MissingMetadata(
            f"The run's run.json lacks the model's {key}. Put back a copy (best/ has one)."
        )


class _MissingMetadata(InputError, KeyError):
    __str__ = InputError.__str__


def stored_flags_for(request: Request) -> StoredFlags:
    """Return the flags of the run, or of the one checkpoint, that --checkpoint_path names."""
    path = request.peek("checkpoint_path")
    if not path or model_zoo.is_name(path):  # --help must not start a download.
        return StoredFlags()
    return RunDirectory.containing(path).stored_flags()


def resolve_for_run(request: Request) -> Settings:
    request = model_zoo.with_named_run(request, "checkpoint_path")
    return resolve(request, stored_flags_for(request))


def open_run(settings: Settings, with_training_kernels: bool = False) -> Trained:
    """Rebuild a run's task and read its weights. Nothing in the directory is changed.

    `with_training_kernels` turns oneDNN on if the run was trained with it. That suits batches,
    but not single images.
    """
    choice = settings.part(CheckpointChoice)
    if not choice.checkpoint_path:
        raise InputError("--checkpoint_path is needed: the run directory.")
    run = RunDirectory.containing(choice.checkpoint_path)
    if run.state() is State.NEW:
        raise InputError(f"There is no checkpoint in {run}.")
    record = run.read_record()
    if settings.model is None and not run.inference_graph.is_file():
        raise InputError(_no_model(run, record))
    if record:
        refuse_fixed_changes(run, record, settings)
    elif settings.model and not is_users_module(settings.model.name):
        raise InputError(f"{run} has no run.json, which holds the model's classes.")
    used_onednn = record is not None and record.flags.get("onednn") == "on"
    load_tensorflow(settings.values.get("onednn", "auto"), with_training_kernels and used_onednn)

    from towers.engine.evaluation.stored_graph import StoredGraph
    from towers.inference.array_task import ArrayTask
    from towers.runs.starting_weights import read_trained

    found = read_trained(Path(choice.checkpoint_path).expanduser(), settings.if_given("use_ema"))
    if found is None:
        raise InputError(f"{choice.checkpoint_path} is not a checkpoint.")
    if settings.model:
        task = settings.create_task()
    else:
        task = ArrayTask(StoredGraph(run.inference_graph.read_bytes(), run.inference_graph))
    task.metadata = _Metadata(record.metadata if record else {})
    return Trained(settings, run, record, task, *found)


def _no_model(run: RunDirectory, record: Record | None) -> str:
    if record is None or "train_data" in record.flags:
        return f"{run} does not say which Task it holds. Give --model=package.module:factory."
    return (
        f"{run} does not say what the model predicts. Let the loss function also return "
        'towers.Output(tensor) under a name, as in {"loss": loss, "logits": towers.Output(logits)}'
        ", and call towers.fit again. A finished run then stores it without taking a step."
    )
