"""Finds the file that a label refers to, whatever machine the label was written on."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import unquote

from towers.data.image_formats import UNREAD_SUFFIXES
from towers.data.images import IMAGE_SUFFIXES, ImageSource
from towers.errors import InputError
from towers.system.files import name_key

IMAGE_FOLDERS = ("images", "JPEGImages", "imgs", "img", "image")
LABEL_FOLDERS = ("labels", "Annotations", "labelTxt", "label", "annotation", "anns", "txt")
_ROLE_FOLDERS = {name.lower() for name in (*IMAGE_FOLDERS, *LABEL_FOLDERS)}
_PAIRED_SUFFIXES = (*IMAGE_SUFFIXES, ".txt", ".xml", ".json")


class Finder:
    """Looks names up in a few folders, the first of which wins.

    A name may have backslashes, leading folders that do not exist here, another case or Unicode
    form, or a missing or different suffix. The closest match is taken.
    """

    def __init__(self, folders: Iterable[Path], suffixes: Sequence[str] = IMAGE_SUFFIXES) -> None:
        self.folders = [folder for folder in dict.fromkeys(folders) if folder.is_dir()]
        self._suffixes = tuple(suffixes)
        self._listings: dict[str, dict[str, str]] = {}

    def locate(self, *names: str) -> ImageSource | None:
        """Return the image that the first findable of these names stands for."""
        return next((ImageSource(path) for path in map(self.find, names) if path), None)

    def find(self, name: str) -> Path | None:
        """Return the file that `name` stands for, if there is one."""
        # Label Studio writes addresses, such as /data/local-files/?d=set/a%20b.png.
        unquoted = unquote(name.rpartition("?d=")[2].partition("?")[0])
        found = self._find(name) or (self._find(unquoted) if unquoted != name else None)
        if found and found.suffix.lower() in UNREAD_SUFFIXES:  # It may have been converted since.
            return Path(self._close_match(str(found.parent), [found.stem]) or found)
        return found

    def _find(self, name: str) -> Path | None:
        name = name.strip().replace("\\", "/")
        parts = [part for part in name.split("/") if part not in ("", ".")]
        if not parts or "\0" in name:
            return None
        for start in range(len(parts)):
            tail = "/".join(parts[start:])
            for folder in self.folders:
                if self._is_wanted(exact := f"{folder}/{tail}"):
                    return Path(exact)
            if start == 0 and name[0] == "/" and self._is_wanted(name):
                return Path(name)
            for folder in self.folders:
                if close := self._close_match(str(folder), parts[start:]):
                    return Path(close)
        return None

    def _is_wanted(self, path: str) -> bool:
        # Images are recognised by their content, so their suffix does not matter.
        named_well = self._suffixes == IMAGE_SUFFIXES or path.lower().endswith(self._suffixes)
        return named_well and os.path.isfile(path)  # noqa: PTH113 (never raises, and is faster)

    def _close_match(self, folder: str, parts: Sequence[str]) -> str | None:
        for part in parts[:-1]:
            if (entry := self._listing(folder).get(name_key(part))) is None:
                return None
            folder = f"{folder}/{entry}"
        listing, name = self._listing(folder), name_key(parts[-1])
        stem, dot, suffix = name.rpartition(".")
        stems = [name, stem] if dot + suffix in (*IMAGE_SUFFIXES, *self._suffixes) else [name]
        for guess in (name, *(stem + suffix for stem in stems for suffix in self._suffixes)):
            if guess in listing and self._is_wanted(found := f"{folder}/{listing[guess]}"):
                return found
        return None

    def _listing(self, folder: str) -> dict[str, str]:
        if folder not in self._listings:
            try:
                names = sorted(os.listdir(folder))  # noqa: PTH208
            except OSError:
                names = []
            self._listings[folder] = {name_key(name): name for name in names}
        return self._listings[folder]


def given_folders(given: Path, labels: Path, *names: str) -> list[Path]:
    """Return where in --images the images of the label folder `labels` may be, best first.

    The images of labels/train/ may be in train/ or train/images/. `names` are more such folders.
    """
    if not given.is_dir():
        raise InputError(f"{given} was given as the folder of the images, but is not a folder.")
    roots = [given, *children(given, *IMAGE_FOLDERS)]
    parts = _telling_parts(labels.resolve().parts[1:])[-3:]
    tails = [*(parts[start:] for start in range(len(parts))), *([name] for name in names if name)]
    folders = []
    for tail in tails:
        found = roots
        for part in tail:
            found = [child for folder in found for child in children(folder, part)]
        folders += [inner for f in found for inner in (f, *children(f, *IMAGE_FOLDERS))]
    # The user named another folder than the labels' own, so that one comes last.
    return sorted([*folders, *roots], key=lambda folder: folder.resolve() == labels.resolve())


def pair_by_path(left: Sequence[str], right: Sequence[str]) -> dict[int, int]:
    """Pair the paths that name one example, and return the index in `right` by that in `left`.

    Two paths are a pair if they end alike, and no other path on either side ends that way.
    Suffixes, case, and folders such as images/ and labels/ do not count.
    """
    sides = [list(map(_path_key, paths)) for paths in (left, right)]
    pairs: dict[int, int] = {}
    for depth in range(1, max(map(len, sides[0] + sides[1]), default=0) + 1):
        ours, theirs = ([key[-depth:] for key in keys] for keys in sides)
        counts = Counter(ours), Counter(theirs)
        positions = {ending: index for index, ending in enumerate(theirs)}
        for index, ending in enumerate(ours):
            if counts[0][ending] == counts[1][ending] == 1:
                pairs[index] = positions[ending]
        if len(pairs) == min(len(left), len(right)):
            break
    return pairs


def _path_key(path: str) -> tuple[str, ...]:
    *folders, name = name_key(path).replace("\\", "/").split("/")
    while name.endswith(_PAIRED_SUFFIXES):  # Some tools name a label file a.jpg.txt.
        name = name.rpartition(".")[0]
    return *_telling_parts(folders), name


def _telling_parts(folders: Iterable[str]) -> list[str]:
    """Leave out the folders whose name says only whether they hold images or labels."""
    return [name for name in folders if name.strip(".") and name.lower() not in _ROLE_FOLDERS]


def above(path: Path, levels: int = 1) -> Path:
    """Return a parent folder. Unlike `Path.parent`, this can rise above a relative path's start."""
    return Path(os.path.normpath(path.joinpath(*[".."] * levels)))


def children(folder: Path, *names: str) -> list[Path]:
    """Return the folders in `folder` that have one of these names in any case, or else all."""
    try:
        found = sorted(Path(entry.path) for entry in os.scandir(folder) if entry.is_dir())
    except OSError:
        return []
    if not names:
        return [child for child in found if not child.name.startswith(".")]
    return [child for name in names for child in found if name_key(child.name) == name_key(name)]
