"""The errors that towers explains. Anything else that escapes is a bug, and keeps its traceback."""

import difflib
import importlib
import signal
from collections.abc import Iterable, Sequence
from typing import Any


class TowersError(Exception):
    """An error whose message says all that the user needs. The command exits with `exit_status`."""

    exit_status = 1


class InputError(TowersError, ValueError):
    """A flag, a file or a model that cannot be used as it is."""

    exit_status = 2


class UnreadableExample(InputError):
    """One example that cannot be loaded. `towers predict` reports it and goes on."""


class RunError(TowersError, RuntimeError):
    """A run that started and could not go on."""


class Interrupted(TowersError):
    """A signal ended the run, after the step in progress was finished and saved."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.exit_status = 128 + signal_number


def raise_interrupted(number: int, frame: object) -> None:
    """A signal handler for when there is nothing to save."""
    raise Interrupted(f"Stopped by {signal.Signals(number).name}.", number)


def import_extra(module: str, extra: str) -> Any:
    """Import a library that only one of towers' extras installs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs {error.name}. In a clone of towers, run: pip install '.[{extra}]'"
        ) from None


def did_you_mean(word: str, known: Iterable[str], prefix: str = "") -> str:
    """Return "Did you mean ...? " for the nearest known word, or "" if none is near."""
    close = difflib.get_close_matches(word, list(known), 1)
    return f"Did you mean {prefix}{close[0]}? " if close else ""


def some_of(names: Sequence[str], limit: int = 8) -> str:
    """List the first few names, and count the rest."""
    rest = len(names) - limit
    return ", ".join(names[:limit]) + (f" and {rest} more" if rest > 0 else "")


def unwritable(what: str, reason: str | None) -> RunError:
    return RunError(
        f"{what} could not be written: {reason}. Earlier checkpoints are intact; fix the cause "
        "and run the same command again."
    )


def another_worker_stopped(detail: str = "") -> RunError:
    return RunError(
        "Another worker has stopped, or did not answer within --worker_timeout. Start them all "
        f"again to resume. {detail}".rstrip()
    )


def count_of(count: int, noun: str) -> str:
    """Return "1 shard" or "2 shards"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
