"""Text and JSON files, however they were saved."""

import contextlib
import json
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any

from towers.errors import InputError


def read_bytes(path: Path, limit: int = -1) -> bytes:
    """Return a file's content, or its first `limit` bytes."""
    try:
        with path.open("rb") as file:
            return file.read(limit)
    except FileNotFoundError:
        raise InputError(f"{path} does not exist.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder, but a file is needed here.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def decode_text(data: bytes, where: str) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, without the byte-order mark and with "\\n" ending lines.

    A legacy code page cannot be told from its bytes, so it is refused and not guessed at. Split
    the result at "\\n": `str.splitlines` also breaks at characters that users' text may hold.
    """
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{where}, line {line}: this is not {encoding.upper().removesuffix('-SIG')} text "
            f"(byte 0x{error.object[error.start]:02x}). Save the file as UTF-8."
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff")


def read_text(path: Path) -> str:
    """Return a file's text, as `decode_text` gives it."""
    return decode_text(read_bytes(path), str(path))


def read_json(path: Path) -> Any:
    """Parse a JSON file."""
    return parse_json(read_text(path), path)


def parse_json(text: str, path: Path, object_hook: Callable[[Any], Any] | None = None) -> Any:
    """Parse the text of `path`. `object_hook` sees each object as it is made, and can thin it."""
    if not text or text.isspace():
        raise InputError(f"{path} is empty.")
    try:
        return json.loads(text, object_hook=object_hook)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg})."
        ) from None
    except RecursionError:
        raise InputError(f"{path} nests lists or objects too deeply to be a data file.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None


def name_key(name: str) -> str:
    """Return what names are matched by: macOS and Windows do not keep case or Unicode form."""
    return unicodedata.normalize("NFC", name).casefold()


def as_whole(value: Any) -> Any:
    """Undo the 7.0 that data frames make of 7. Anything else is returned as it is."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def zip_name(name: str) -> str:
    """Mend the name of a zip's entry: macOS and Info-ZIP write UTF-8 without saying so."""
    with contextlib.suppress(UnicodeError):
        name = name.encode("cp437").decode()
    return name.replace("\\", "/")
