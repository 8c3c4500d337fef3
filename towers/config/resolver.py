"""The one resolver of flags, for the command line and for Python.

Later sources win: the defaults, the stored flags of the run or of a pretrained one,
--recipe, --config, and what is given.
"""

import functools
import logging
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from absl import flags

from towers.config import parser
from towers.config.commands import ModelChoice
from towers.config.flagfiles import expand_flagfiles, find_recipe
from towers.config.model import Catalogue, Model, is_users_module
from towers.config.module_flags import ModuleFlags
from towers.config.options import (
    LAUNCH,
    TRAINING,
    Option,
    Options,
    as_flags,
    flag_values,
    options_of,
)
from towers.config.settings import RecipeSnapshot, Settings
from towers.config.training import TrainConfig
from towers.errors import InputError
from towers.system import onednn
from towers.task import Json

logger = logging.getLogger(__name__)


class StoredFlags(msgspec.Struct, frozen=True):
    """What a run directory hands to the resolver. A new run has no arguments.

    `may_import` says that this user trained the run with the module that it names. With
    `is_pretrained`, the flags are those of another run, whose weights a new run starts from.
    """

    arguments: list[str] = []
    recipe: RecipeSnapshot = RecipeSnapshot()
    may_import: bool = False
    is_pretrained: bool = False


@dataclass(frozen=True)
class Request:
    """What a caller asks for. `sections` are the dataclasses that declare the command's flags.

    `towers.fit` gives `values` instead of `arguments`, and the `task_config` of its Task.
    With `scales_schedule`, a recipe's schedule is stretched or shrunk to the run's length.
    """

    command: str
    sections: tuple[type, ...]
    catalogue: Catalogue
    arguments: Sequence[str] = ()
    values: Mapping[str, Any] = field(default_factory=dict)
    task_config: Options | None = None
    scales_schedule: bool = True

    @property
    def trains(self) -> bool:
        return TrainConfig in self.sections

    @functools.cached_property
    def given(self) -> list[str]:
        """The flags of --config, and then the caller's own."""
        given = expand_flagfiles(self.arguments)
        if not (self.trains and (path := parser.peek("config", given))):
            return given
        towers = len((parser.peek("train_gpu_list", given) or "").split(","))
        has_weights = parser.peek("pretrained_model_path", given) is not None
        from_file, notes = self.catalogue.translate_config(
            Path(path).expanduser(), towers, has_weights
        )
        for note in notes:
            logger.warning("%s", note)
        return [*from_file, *given]

    @functools.cached_property
    def recipe(self) -> RecipeSnapshot:
        """The recipe that is named, as its file is today."""
        name = parser.peek("recipe", self.given) if self.trains else None
        return RecipeSnapshot(name, find_recipe(name).arguments()) if name else RecipeSnapshot()

    def suggest(self, **changes: Any) -> str:
        """Return this request with other flags, as the caller would write it. None drops a flag."""
        if self.values:
            return same_call_with(**changes)
        kept, drops_value = [], False
        for argument in self.arguments:
            name, has_value, _ = argument.lstrip("-").partition("=")
            is_flag = argument.startswith("-")
            is_dropped = name in changes.keys() - {"flagfile"} if is_flag else drops_value
            drops_value = is_flag and is_dropped and not has_value
            kept += [] if is_dropped else [argument]
        # Later flags win, so a file of flags goes first.
        first = as_flags({"flagfile": changes.pop("flagfile", None)})
        return shlex.join(["towers", self.command, *first, *kept, *as_flags(changes)])

    def peek(self, name: str, is_switch: bool = False) -> Any:
        """Return one flag before the stored flags are known, or None if it is not given."""
        if name in self.values:
            return self.values[name]
        return parser.peek(name, [*self.recipe.arguments, *self.given], is_switch)


def same_call_with(**changes: Any) -> str:
    listed = (f"{name}={value!r}" for name, value in changes.items() if name != "flagfile")
    return f"the same call with {', '.join(listed)}"


def resolve(request: Request, stored: StoredFlags | None = None) -> Settings:
    """Return the settings, once they have been checked."""
    return parse(request, stored or StoredFlags()).replace()


def parse(request: Request, stored: StoredFlags) -> Settings:
    """Return the settings without checking them, as `--help` shows them."""
    source, stored = (stored, StoredFlags()) if stored.is_pretrained else (StoredFlags(), stored)
    model = _load_model(
        request, source if source.arguments and not request.peek("model") else stored
    )
    model_sections = (model.config_type,) if model and model.config_type else ()
    sections = (*request.sections, *model_sections)
    parsed = flags.FlagValues()
    for section in sections:
        parser.define(section, parsed)
    module_flags = ModuleFlags(parsed, enabled=model is not None and is_users_module(model.name))
    options = options_of(*sections) | module_flags.options()

    with_model = f" --model={model.name}" if model else ""
    hint = f"`towers {request.command}{with_model} --help` lists the flags."
    if request.trains:
        inherited = _inherited_arguments(request, source, model, options)
        earlier = [*module_flags.defaults(options), *inherited, *stored.arguments]
        # `towers.fit` has no --model, and so cannot know the flags of the model that a run names.
        parser.parse(earlier, parsed, hint, known_only=model is None)
    else:  # The other commands take only the model's flags from the run.
        model_flags = flags.FlagValues()
        for name in options.keys() - options_of(*request.sections).keys():
            model_flags[name] = parsed[name]
        parser.parse(stored.arguments, model_flags, known_only=True)
    for name in (name for name in options if options[name].role is LAUNCH):
        parsed[name].value = parsed[name].default  # A stored file must not steer this launch.
    stored_values = {name: parsed[name].value for name in options}
    parser.parse(_recipe_arguments(request, stored, options), parsed, hint)
    from_recipe = {name: parsed[name].value for name in options}
    times_set = {name: parsed[name].present for name in options}
    parser.parse(request.given, parsed, hint)
    given = {name for name in options if parsed[name].present > times_set[name]} | {*request.values}

    values = {name: parsed[name].value for name in options} | module_flags.publish()
    if model:
        values["model"] = model.name
    for name in request.values.keys() - options.keys():
        advice = parser.advice_for(name, [*options, "eval_data"])
        raise InputError(f"`{name}` is not an option. {advice}".rstrip())
    if request.task_config:
        values = flag_values(request.task_config) | values
        options = options_of(request.task_config) | options
        given |= options_of(request.task_config).keys() - parsed.flag_values_dict().keys()
    values |= request.values
    if request.trains and stored.arguments:
        values |= _stretched_schedule(stored_values, values, given)
    elif request.recipe.name and request.scales_schedule:
        values |= _scaled_schedule(from_recipe, given)
    elif source.arguments and not request.recipe.name:
        values |= _inherited_schedule(stored_values, values, given)
    return Settings(
        sections=sections,
        values=values,
        options=options,
        given=frozenset(given | {n for n in options if _is_set(n, request.recipe.arguments)}),
        model=model,
        recipe=stored.recipe if stored.arguments else request.recipe,
    )


def _inherited_arguments(
    request: Request, source: StoredFlags, model: Model | None, options: Mapping[str, Option]
) -> list[str]:
    """Return the flags that a new run takes from a pretrained run of the same model."""
    theirs = parser.peek("model", source.arguments)
    if not source.arguments or (
        ModelChoice in request.sections and theirs != (model and model.name)
    ):
        return []
    has_recipe = request.recipe.name or request.peek("config")
    kinds = (True,) if has_recipe else (True, "without_recipe")
    names = {name for name, declared in options.items() if declared.inherited in kinds}
    if request.peek("batch_size_per_gpu") is not None:
        names.discard("global_batch_size")
    # An optimiser or a schedule that was given in Python is not in the run.
    arguments = [
        a
        for a in source.arguments
        if any(_is_set(name, [a]) for name in names) and not a.endswith("=custom")
    ]
    if arguments:
        logger.info("Flags that you leave unset are taken from the pretrained run.")
    return arguments


def _inherited_schedule(source: Json, values: Json, given: set[str]) -> Json:
    """A pretrained run's schedule scales with the new run's length, as a recipe's does."""
    if source["scaled_lengths"]:
        return _stretched_schedule(source, values, given)
    return _scaled_schedule(source, given)


def _scaled_schedule(recipe: Json, given: set[str]) -> Json:
    """Let the lengths of a recipe's schedule scale with the run, unless they are given."""
    lengths = [name for name in TrainConfig.length_names() if name not in given and recipe[name]]
    scaled = [name for name in lengths if name not in ("max_steps", "schedule_steps")]
    chosen = {"scaled_lengths": scaled, "schedule_steps": recipe["max_steps"]} if scaled else {}
    return {name: value for name, value in chosen.items() if name not in given}


def _stretched_schedule(stored: Json, values: Json, given: set[str]) -> Json:
    """On a resume, a length that is given stops scaling, and a cosine goes on spanning the run."""
    changes: Json = {}
    if "scaled_lengths" not in given:
        changes["scaled_lengths"] = [n for n in stored["scaled_lengths"] if n not in given]
    is_own_length = "decay_steps" not in (*given, *stored["scaled_lengths"])
    spans_run = values["lr_schedule"] == "cosine" and values["decay_steps"] == stored["max_steps"]
    if is_own_length and spans_run and values["max_steps"] != stored["max_steps"]:
        changes["decay_steps"] = 0
    return changes


def _is_set(name: str, arguments: Sequence[str]) -> bool:
    return any(argument.partition("=")[0] in (f"--{name}", f"--no{name}") for argument in arguments)


def _recipe_arguments(
    request: Request, stored: StoredFlags, options: Mapping[str, Option]
) -> list[str]:
    """A run's own recipe means what it meant when the run began, whatever its file says today."""
    named, own = request.recipe, stored.recipe
    if named.name and named.name == own.name:
        return own.arguments
    if named.name and own.name is None:
        # Nothing says what the recipe was, so the run keeps its training settings.
        kept = [name for name, declared in options.items() if declared.role is TRAINING]
        others = [a for a in named.arguments if not any(_is_set(name, [a]) for name in kept)]
        return [*others, *own.arguments]
    return named.arguments


def _load_model(request: Request, stored: StoredFlags) -> Model | None:
    if ModelChoice not in request.sections:
        return None
    earlier = parser.peek("model", stored.arguments)
    name = request.peek("model") or earlier
    if not name:
        return None
    is_renamed_module = is_users_module(name) and is_users_module(earlier or "")
    if request.trains and earlier and name != earlier and not is_renamed_module:
        raise InputError(
            f"The run in {request.peek('checkpoint_path')} was trained with --model={earlier}, "
            f"and cannot resume with --model={name}."
        )
    if is_users_module(name) and not (request.peek("model") or stored.may_import):
        raise InputError(
            f"The run names the module {name}, and importing a module runs its code. If you trust "
            f"it, name it yourself: {request.suggest(model=name)}"
        )
    if is_users_module(name):  # Its import loads TensorFlow, before the flags can be parsed.
        before = stored.arguments if request.trains else []
        arguments = [*before, *request.recipe.arguments, *request.given]
        size, precision = (parser.peek(n, arguments) for n in ("batch_size_per_gpu", "precision"))
        gains = request.trains and onednn.speeds_up_training(size, precision)
        onednn.choose(parser.peek("onednn", arguments) or "auto", gains)
    return request.catalogue.load(name)
