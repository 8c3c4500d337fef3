"""Flagfiles, and the recipes that ship as flagfiles."""

import re
from dataclasses import dataclass
from pathlib import Path

from towers.errors import InputError, did_you_mean


def read_flagfile(path: Path) -> list[str]:
    """Return a file's flags, one a line, each as a single word."""
    words = []
    for number, line in enumerate(_lines(path), 1):
        if not line or line.startswith(("#", "//")):
            continue
        found = re.fullmatch(r"(--?\w+)(?:(?:\s*=\s*|\s+)(?P<q>['\"]?)(?P<value>.*)(?P=q))?", line)
        if not found:
            raise InputError(f"{path}:{number}: expected --name=value, not {line!r}.")
        words.append(found[1] if found["value"] is None else f"{found[1]}={found['value']}")
    return words


@dataclass(frozen=True)
class Recipe:
    """A flagfile whose first line sums it up. Lines like `# published: 37.9` record facts."""

    path: Path

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def summary(self) -> str:
        return _lines(self.path)[0].lstrip("# ")

    def facts(self, key: str) -> list[str]:
        start = f"# {key}:"
        return [line[len(start) :].strip() for line in _lines(self.path) if line.startswith(start)]


def recipes() -> list[Recipe]:
    """A wheel holds the recipes inside the package; a checkout, beside it."""
    package = Path(__file__).parent
    for folder in (package / "_recipes", package.parent / "flags"):
        if found := sorted(folder.glob("*.flags")):
            return [Recipe(path) for path in found]
    return []


def find_recipe(name: str) -> Recipe:
    known = {recipe.name: recipe for recipe in recipes()}
    if name not in known:
        raise InputError(
            f"There is no recipe {name!r}. {did_you_mean(name, known)}"
            "`towers recipes` lists them, and --flagfile reads a file of your own."
        )
    return known[name]


def _lines(path: Path) -> list[str]:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"The flagfile {path} cannot be read: {error.strerror}.") from None
    encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    return [line.strip() for line in data.decode(encoding, "surrogateescape").split("\n")]
