"""The table of label formats, and reading a path in whichever of them it holds."""

import contextlib
import itertools
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, cast

from towers.data.classification import dataset as classes
from towers.data.detection.cleaning import clean
from towers.data.detection.dataset import DetectionSet, unlabelled
from towers.data.detection.labels import LabelFile, to_name
from towers.data.detection.readers import (
    box_csv,
    coco,
    cvat,
    frames,
    labelme,
    png_masks,
    tfrecord,
    voc,
    yolo,
)
from towers.data.finder import children
from towers.data.images import IMAGE_SUFFIXES, list_images, only_images, walk_files
from towers.data.ocr import icdar
from towers.data.qa import squad
from towers.data.sources import Source, head, matching_files
from towers.data.split_names import (
    as_splits,
    in_part,
    is_name_list,
    root_of_list,
    select_listed,
    separate_part,
)
from towers.data.splits import held_out_split
from towers.errors import InputError
from towers.system.files import read_lines
from towers.system.startup import collector_paused
from towers.task import Dataset


class _NoLabelsError(InputError):
    """A path in which no format was recognised."""


class Format(NamedTuple):
    """`recognise` returns the label sets that it finds, each as its files; `read` takes one set.

    When a path holds several formats, the lowest `priority` wins. Several sets of that priority
    are an error that asks the user to name one. `model` is empty for formats that hold boxes.
    `key` is what --label_format takes.
    """

    key: str
    name: str
    recognise: Callable[[Source], list[list[Path]]]
    read: Callable[[Source, list[Path]], LabelFile | Dataset]
    priority: int
    model: str = ""


FORMATS = (
    # Sets of many files. A folder of these often has a converted copy or an index beside them.
    Format("voc", "Pascal VOC", voc.recognise_xml, voc.read_xml, 0),
    Format("icdar", "ICDAR text labels", icdar.recognise, icdar.read, 1, "fots"),
    Format("tfrecord", "TFRecords", tfrecord.recognise, tfrecord.read, 2),
    # One file for the whole set.
    Format("coco", "COCO JSON", coco.recognise, coco.read, 3),
    Format("csv", "a box CSV", box_csv.recognise, box_csv.read, 3),
    Format("squad", "SQuAD questions", squad.recognise, squad.read, 3, "bidaf"),
    # Plain lists of names, which have no signature of their own.
    Format("voc", "a Pascal VOC split list", voc.recognise_lists, voc.read_lists, 4),
    Format("npz", "a list of frames with .npz files", frames.recognise, frames.read, 5),
    # Labelling tools' own files, which often lie beside what was converted from them.
    Format("cvat", "CVAT XML", cvat.recognise, cvat.read, 6),
    Format("labelme", "labelme JSON", labelme.recognise, labelme.read, 7),
    Format("yolo", "YOLO text labels", yolo.recognise, yolo.read, 8),
    Format("masks", "PNG instance masks", png_masks.recognise, png_masks.read, 9),
    # Any folder of image folders looks like this, so it comes last.
    Format(
        "classes", "images with one class each", classes.recognise, classes.read, 10, "classifier"
    ),
)
_BOX_FORMATS = ", ".join(row.name for row in FORMATS if not row.model)


@collector_paused()
def read_any(path: Path, images: Path | None = None, label_format: str = "") -> Dataset:
    """Read data in any format that towers knows. Box labels that state no object are refused."""
    found = _read(*_find_labels(path, images, label_format, with_masks=True))
    if not isinstance(found, LabelFile):
        return found
    data = clean(found)
    if not any(record.labels for record in found.images):
        data.require_objects()
    return data


@collector_paused()
def read_detection(
    path: Path,
    images: Path | None = None,
    *,
    need_images: bool = True,
    with_masks: bool = False,
    label_format: str = "",
) -> DetectionSet:
    """Read labelled boxes in any format. A set in doubt, or without a single box, is refused.

    Scoring a file of results needs no pixels, and turns `need_images` off.
    """
    stated = _read_boxes(path, images, label_format, with_masks)
    if label_format != stated.format and (doubts := stated.doubts()):
        raise InputError(
            f"{doubts[0]}. Correct the labels. If `towers check --output` draws them right, give "
            f"--label_format={stated.format} to use them as they are."
        )
    data = clean(stated, need_images, with_masks)
    if not any(len(scene.boxes) for scene in data.examples):
        data.require_objects()
    return data


def read_detection_inputs(path: Path) -> DetectionSet:
    """Read what a detector is to run on: an image, a folder or glob of them, or a label file."""
    files = walk_files(path) if path.is_dir() else matching_files(separate_part(path)[0])
    if any(file.suffix.lower() in IMAGE_SUFFIXES for file in files):
        return unlabelled(list_images(path))
    held_out = held_out_split(path, "input")
    return clean(_read_boxes(held_out, None, "", with_masks=False), with_masks=False)


def _read_boxes(path: Path, images: Path | None, label_format: str, with_masks: bool) -> LabelFile:
    source, row, files = _find_labels(path, images, label_format, with_masks)
    if row.model:
        metric = f" and --metric={row.key} scores" if row.key in ("icdar", "squad") else ""
        raise InputError(
            f"{path} holds {row.name}, which --model={row.model} reads{metric}. A detector reads: "
            f"{_BOX_FORMATS}."
        )
    return cast(LabelFile, _read(source, row, files))


def _find_labels(
    path: Path, images: Path | None, label_format: str, with_masks: bool
) -> tuple[Source, Format, list[Path]]:
    path, part = separate_part(path)
    files = in_part(_list_files(path), path, part) if path.is_dir() else _list_files(path)
    class_name = ""
    if label_format.startswith("masks:"):
        label_format, class_name = "masks", to_name(label_format.removeprefix("masks:"))
    source = Source(path, files, images, part, bool(label_format), with_masks, None, class_name)
    if _is_list_of_other_labels(source):
        root = root_of_list(path)
        whole = replace(source, path=root, files=_list_files(root), listing=path)
        with contextlib.suppress(_NoLabelsError):
            row, files = _recognise(whole, label_format)
            if not (row.key == "classes" and images):
                return whole, row, files
    return source, *_recognise(source, label_format)


def _is_list_of_other_labels(source: Source) -> bool:
    """VOC, npz and YOLO sets have lists of their own. Any other list chooses among its folder."""
    if not (source.named_file and source.lists() and is_name_list(head(source.named_file))):
        return False
    if box_csv.recognise(source) or voc.recognise_lists(source) or frames.recognise(source):
        return False
    return not yolo.layout.lists_labelled_images(source.named_file, source)


def _read(source: Source, row: Format, files: list[Path]) -> LabelFile | Dataset:
    found = row.read(source, files)
    if not isinstance(found, LabelFile):
        return found
    splits = as_splits(found.stated_splits)
    if splits and not source.part:
        raise InputError(
            f"{found.path} holds the splits {', '.join(sorted(splits))}. Name one, as in "
            f"{found.path}#{min(splits)}."
        )
    if source.part and row.key != "yolo" and not source.path.is_dir():
        names = sorted(filter(None, found.stated_splits))
        if not (found.images and names):
            raise InputError(
                f"{found.path} has no split {source.part}. It has: {', '.join(names) or 'none'}."
            )
    if source.listing:
        paths = [
            str(r.image.path if r.image and not r.image.member else r.name) for r in found.images
        ]
        found.images = [found.images[i] for i in select_listed(source.listing, paths, found)]
    elif source.path.is_dir():
        _report_unread_files(source, row, files, found)
    return found


def _report_unread_files(source: Source, read: Format, files: list[Path], found: LabelFile) -> None:
    """Count the folder's label files of other formats, and its images that have no labels."""
    taken = {*files, *(record.file for record in found.images)}
    others = replace(source, files=[file for file in source.files if file not in taken])
    for row in FORMATS:
        if row.key != read.key and not row.model:
            for file in itertools.chain.from_iterable(row.recognise(others)):
                if file not in taken:
                    reason = f"{row.name} beside {read.name}; --label_format={row.key} reads it"
                    found.tally(file, "", "unused file", "file", reason)
    # YOLO's images need no label file, and records hold their own images.
    if read.key not in ("yolo", "tfrecord") and not (source.images or source.part):
        labelled = {os.path.abspath(record.image.path) for record in found.images if record.image}  # noqa: PTH100
        reported = {Path(problem.where).with_suffix("") for problem in found.bad_records}
        for image in only_images(others.files):
            if os.path.abspath(image) not in labelled and image.with_suffix("") not in reported:  # noqa: PTH100
                found.tally(image, "", "image without labels", "image", "left out")


def _list_files(path: Path) -> list[Path]:
    if not path.is_dir():
        # The classifier's reader lists the files of an archive itself.
        return [] if classes.looks_like_classes(path) else matching_files(path)
    # In a VOC root, skip the tens of thousands of images.
    annotations = children(path, "Annotations") if children(path, "JPEGImages") else []
    return [file for folder in annotations for file in walk_files(folder)] or walk_files(path)


def _recognise(source: Source, label_format: str) -> tuple[Format, list[Path]]:
    if not (formats := [row for row in FORMATS if label_format in ("", row.key)]):
        keys = ", ".join(sorted({row.key for row in FORMATS}))
        raise InputError(f"--label_format must be one of {keys}, not {label_format!r}.")
    for priority in sorted({row.priority for row in formats}):
        rows = [row for row in formats if row.priority == priority]
        found = [(row, files) for row in rows for files in row.recognise(source)]
        if len(found) > 1:
            raise InputError(
                f"{source.path} holds {len(found)} label files. Name the one to read: "
                f"{', '.join(str(files[0]) for _, files in found[:6])}."
            )
        if found:
            return found[0]
    if label_format and source.named_file:
        return formats[0], [source.named_file]
    if label_format:
        raise _NoLabelsError(f"{source.path} holds nothing that looks like {formats[0].name}.")
    raise _NoLabelsError(_describe_unrecognised(source))


def _describe_unrecognised(source: Source) -> str:
    if not (file := source.named_file):
        counts = Counter(file.suffix.lower() or "without a suffix" for file in source.files)
        held = ", ".join(f"{count} {suffix}" for suffix, count in counts.most_common(5)) or "no"
        return f"{source.path} has no labels that towers reads: it holds {held} files."
    if source.lists():
        if not (names := list(read_lines(file).values())):
            return f"{file} is empty."
        return (
            f"{file} lists {len(names)} names, such as {names[0][:80]!r}, but no .xml or .npz "
            "labels were found for them. XML belongs in Annotations/, beside ImageSets/; .npz "
            "files belong in the list's folder, or in a folder in or beside it."
        )
    is_image = source.ending(*IMAGE_SUFFIXES)
    what = "an image, not labels" if is_image else "in no format that towers reads"
    return f"{file} is {what}. Boxes can be given as: {_BOX_FORMATS}."
