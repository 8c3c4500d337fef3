"""Gathering a command's words from where they come: the run, a recipe, files and the user."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from towers import run_directory
from towers.errors import InputError
from towers.flagfiles import find_recipe, read_flagfile

_READ_EARLY = (
    *("flagfile", "recipe", "config", "model", "checkpoint_path"),
    *("train_gpu_list", "onednn", "batch_size_per_gpu"),
)
_DEEPEST_FLAGFILE = 16


@dataclass(frozen=True)
class Words:
    """`given` are the recipe's flags, then the user's. The run's `stored` ones come first."""

    given: list[str]
    stored: list[str]

    def value_of(self, name: str) -> str | None:
        return value_of(name, [*self.stored, *self.given])

    def stored_among(self, names: Collection[str]) -> list[str]:
        spellings = {*names, *(f"no{name}" for name in names)}
        return [word for word in self.stored if name_of(word) in spellings]


def name_of(word: str) -> str:
    return word.lstrip("-").partition("=")[0]


def value_of(name: str, words: Sequence[str]) -> str | None:
    """Return a flag's last value, for the few that decide which other flags exist."""
    found = [word.partition("=")[2] for word in words if word.startswith(f"--{name}=")]
    return found[-1] if found else None


def expand(words: Sequence[str], depth: int = 0) -> list[str]:
    """Replace each --flagfile by its contents, and join the flags read early to their values."""
    if depth > _DEEPEST_FLAGFILE:
        raise InputError("The flagfiles include each other in a circle.")
    expanded, remaining = [], iter(words)
    for word in remaining:
        name = name_of(word) if word.startswith("-") else ""
        if name in _READ_EARLY:
            value = word.partition("=")[2] if "=" in word else next(remaining, None)
            if value is None or ("=" not in word and value.startswith("--")):
                raise InputError(f"--{name} needs a value.")
            if name == "flagfile":
                expanded += expand(read_flagfile(Path(value).expanduser()), depth + 1)
                continue
            word = f"--{name}={value}"
        expanded.append(word)
    return expanded


def for_training(words: list[str]) -> tuple[Words, list[str]]:
    """Put the recipe's and the YAML file's flags before the user's. Also return notes to log."""
    notes: list[str] = []
    if path := value_of("config", words):
        from towers.models.ssd.yaml_config import translate

        cards = (value_of("train_gpu_list", words) or "").split(",")
        has_weights = any(name_of(word) == "pretrained_model_path" for word in words)
        translated, notes = translate(Path(path).expanduser(), len(cards), has_weights)
        words = [*translated, *words]
    if name := value_of("recipe", words):
        words = [*read_flagfile(find_recipe(name).path), *words]
    stored: list[str] = []
    if (path := value_of("checkpoint_path", words)) and not _switch("set_aside_old_run", words):
        directory = run_directory.local_path(path, "checkpoint_path")
        if run_directory.holds_checkpoints(directory):
            stored = _stored(directory)
    model, earlier = value_of("model", words), value_of("model", stored)
    # A user's own module may have been renamed.
    if model and earlier and model != earlier and not (":" in model and ":" in earlier):
        raise InputError(f"The run in {path} cannot go on with --model={model}: it is {earlier}.")
    return Words(words, stored), notes


def for_trained(words: list[str]) -> Words:
    """Add the flags of the run that --checkpoint_path names."""
    path = value_of("checkpoint_path", words)
    return Words(words, _stored(run_directory.containing(path)) if path else [])


def _stored(directory: Path) -> list[str]:
    path = directory / run_directory.FLAGS_FILE
    return read_flagfile(path) if path.is_file() else []


def _switch(name: str, words: Sequence[str]) -> bool:
    settings = [word for word in words if name_of(word) in (name, f"no{name}")]
    is_on = bool(settings) and name_of(settings[-1]) == name
    return is_on and settings[-1].partition("=")[2].lower() not in ("false", "f", "0")
