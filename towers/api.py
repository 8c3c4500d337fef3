"""`towers.fit`, `towers.train` and `towers.load`.

The flags decide how TensorFlow is loaded, so whatever imports it is imported only after them.
"""

import dataclasses
import logging
import os
import secrets
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from towers.config.commands import EVAL_SECTIONS, TRAIN_SECTIONS
from towers.config.options import Options, as_flags, flag_values
from towers.config.resolver import Request
from towers.config.training import DataConfig, HeldOutConfig, TrainConfig
from towers.errors import InputError
from towers.inference.loaded_model import LoadedModel
from towers.inference.model_zoo import with_named_run
from towers.inference.trained import open_run, resolve_for_run
from towers.models.catalogue import CATALOGUE
from towers.runs.launch import Launch
from towers.runs.result import Result
from towers.system.logs import log_to_stderr
from towers.system.onednn import speeds_up_training
from towers.system.startup import load_tensorflow
from towers.task import Json, Task

if TYPE_CHECKING:
    from towers.engine.jobs import Job
    from towers.engine.loop import Hook
    from towers.engine.step.minimize import Minimize

logger = logging.getLogger(__name__)


def fit(
    model: Task | Callable[..., Any],
    data: Any,
    config: TrainConfig | None = None,
    *,
    eval_data: Any = None,
    placeholders: Callable[[], Any] | None = None,
    shuffle: bool = True,
    hooks: Sequence["Hook"] = (),
    minimize: Sequence["Minimize"] = (),
    **options: Any,
) -> Result:
    """Train `model` on `data`, or resume it from `checkpoint_path`, by default a new directory.

    `model` is a `Task`, with paths as its data, or a function that builds one tower and returns
    its loss or a dict of losses. A tuple batch arrives as its arguments and any other batch as
    one argument. It is also given `mode` and `is_training` if it has parameters of those names.

    A function's `data` is one of:

    - arrays (one, a tuple or a dict), cut into shards in an order that follows from the seed, or
      in their own order with `shuffle=False`;
    - a `tf.data.Dataset`, a generator, or a function that returns either, with one shard in each
      element. These are fed to placeholders shaped like the first element, or to those that
      `placeholders()` makes for each tower;
    - the output tensors of a queue, such as `tf.train.batch`'s, or None if the model reads its own
      input. Queue runners are started and stopped.

    `minimize` lists a step's updates in order, for a model with several, such as a GAN.

    `epochs=N` stands for `max_steps="Nepochs"`, and `eval_fraction` holds out a part of the data.
    The other `options` are fields of `TrainConfig`, and replace those of `config`. `optimizer` and
    `learning_rate` may also be anything that `Minimize` takes. A resume starts from the run's
    stored options.
    """
    log_to_stderr()
    objects = _take_objects(options, minimize)
    values = (flag_values(config) if config else {}) | _with_epochs(options)
    if not values.get("checkpoint_path") and not values.get("restore"):
        values["checkpoint_path"] = (
            f"runs/fit-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        )
        logger.info("The run will be kept in %s.", values["checkpoint_path"])
    request = Request("train", (HeldOutConfig, TrainConfig), CATALOGUE, values=values)
    if isinstance(model, Task):
        paths = {"train_data": data, "eval_data": eval_data}
        task_config = getattr(model, "config", None)
        request = dataclasses.replace(
            request,
            sections=(DataConfig, TrainConfig),
            values=values | {name: str(path) for name, path in paths.items() if path},
            task_config=task_config if isinstance(task_config, Options) else None,
        )
    launch = resolve_launch(request)
    _load_tensorflow_for(launch)

    from towers.engine import fit as engine
    from towers.engine.jobs.function import function_job
    from towers.engine.jobs.task import task_job
    from towers.engine.step.minimize import with_defaults

    def read_job(launch: Launch) -> "Job":
        if isinstance(model, Task):
            job = task_job(launch, model)
        else:
            job = function_job(launch, model, data, eval_data, placeholders, shuffle)
        return dataclasses.replace(job, minimized=with_defaults(minimize, objects))

    return engine.fit(launch, read_job, hooks, can_accumulate=len(minimize) < 2)


def train(**flags: Any) -> Result:
    """Do what `towers train` does with these flags, such as `recipe`, and return its result."""
    log_to_stderr()
    arguments = as_flags(_with_epochs(flags))
    return train_model(resolve_launch(Request("train", TRAIN_SECTIONS, CATALOGUE, arguments)))


def load(checkpoint_path: str | os.PathLike[str], **flags: Any) -> LoadedModel:
    """Open a run directory. `flags` are those of `towers eval`, such as `score_threshold`."""
    arguments = as_flags({"checkpoint_path": checkpoint_path, **flags})
    return LoadedModel(
        open_run(resolve_for_run(Request("eval", EVAL_SECTIONS, CATALOGUE, arguments)))
    )


def resolve_launch(request: Request) -> Launch:
    """Resolve a request to train, whose starting weights may be a published detector's name."""
    return Launch.resolve(with_named_run(request, "pretrained_model_path"))


def train_model(
    launch: Launch,
    hooks: Sequence["Hook"] = (),
    on_begin: Callable[[int], None] = lambda step: None,
) -> Result:
    """Train the model that --model names."""
    config, paths = launch.settings.part(TrainConfig), launch.settings.part(DataConfig)
    if not config.checkpoint_path:
        raise InputError("--checkpoint_path is needed: the directory for the run.")
    if launch.earlier and "train_data" not in launch.earlier.flags and not launch.settings.model:
        raise InputError(
            f"{launch.source} was trained from a loss function. To go on, run the program that "
            "calls towers.fit again, which takes these flags as keywords."
        )
    if launch.settings.model is None:
        raise InputError(
            f"--recipe, --model or a run as --pretrained_model_path is needed. The models are "
            f"{', '.join(CATALOGUE.factories)}, and "
            "your own package.module:factory."
        )
    if not (paths.train_data or paths.generate_data):
        raise InputError("--train_data is needed: the labels to train on.")
    if config.early_stopping_patience and not (
        paths.eval_data or paths.eval_fraction or paths.generate_data
    ):
        raise InputError("--early_stopping_patience needs --eval_data or --eval_fraction.")
    _load_tensorflow_for(launch)

    from towers.engine import fit as engine
    from towers.engine.jobs.task import task_job

    return engine.fit(launch, task_job, hooks, on_begin)


def _with_epochs(options: Json) -> Json:
    others = dict(options)
    if (epochs := others.pop("epochs", None)) is None:
        return others
    if "max_steps" in others:
        raise InputError("Give epochs or max_steps, but not both.")
    return others | {"max_steps": f"{epochs}epochs"}


def _load_tensorflow_for(launch: Launch) -> None:
    config = launch.settings.part(TrainConfig)
    load_tensorflow(config.onednn, speeds_up_training(config.batch_size_per_gpu, config.precision))


def _take_objects(options: dict[str, Any], minimize: Sequence["Minimize"]) -> dict[str, Any]:
    """Take out of `options` what a flag cannot hold, and mark those flags as custom."""
    objects = {}
    if not isinstance(options.get("optimizer", ""), str):
        if "learning_rate" in options and not callable(options["optimizer"]):
            raise InputError(
                "An optimiser object has its own learning rate. Give a factory instead."
            )
        objects["optimizer"], options["optimizer"] = options["optimizer"], "custom"
    if callable(options.get("learning_rate")):
        objects["learning_rate"] = options.pop("learning_rate")
        if all(update.learning_rate is None for update in minimize):
            options["lr_schedule"] = "custom"
    return objects
