"""Recognises a format from a path, and hands the path to its reader."""

import glob
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from towers.data import box_csv, coco, frames, protos, tfrecord, voc
from towers.data.classes import looks_like_classes, read_classes
from towers.data.cleaning import clean
from towers.data.detection import DetectionSet, unlabelled
from towers.data.finder import children
from towers.data.images import IMAGE_SUFFIXES, list_images, walk_files
from towers.data.labels import LabelFile, is_yolo
from towers.data.text import read_bytes, read_text
from towers.errors import InputError
from towers.startup import collector_paused
from towers.task import Dataset

_Found = LabelFile | Literal["icdar", "squad", "classes"]

_OTHER_DATA = {
    "icdar": "ICDAR text labels, which --model=fots reads",
    "squad": "SQuAD questions, which --model=bidaf reads",
    "classes": "images without boxes, a class each, which --model=classifier reads",
}
_READABLE = "COCO JSON, Pascal VOC, a box CSV, TFRecords or a list of frames with .npz files"
_RECORDS = re.compile(r"\.(tf)?rec(ord)?s?\b", re.IGNORECASE)
_NUMBER = r'[ "]*[-+]?[\d.]+(e[-+]?\d+)?[ "]*'
_QUAD_LINE = re.compile(rf"^({_NUMBER}[,;\t]){{7}}{_NUMBER}([,;\t\r]|$)", re.MULTILINE)


@collector_paused()
def read_any(path: Path, images: Path | None = None) -> Dataset:
    """Read data in any format that towers knows."""
    found = _recognise(path, images)
    if isinstance(found, LabelFile):
        return clean(found)
    if found == "icdar":
        from towers.data.icdar import read_icdar

        return read_icdar(path, images)
    if found == "squad":
        from towers.data.squad import read_squad

        return read_squad(path)
    return read_classes(path)


@collector_paused()
def read_detection(
    path: Path, images: Path | None = None, *, need_images: bool = True
) -> DetectionSet:
    """Read labelled boxes in any format. A set without a single box is refused.

    Scoring a file of results needs no pixels, and turns `need_images` off.
    """
    data = clean(_boxes_at(path, images), need_images)
    if not any(len(scene.boxes) for scene in data.examples):
        cause = (
            f" Of {len(data.problems)} problems, the first is {data.problems[0]}."
            if data.problems
            else ""
        )
        raise InputError(f"{path} has {len(data.examples)} images, but not one usable box.{cause}")
    return data


def read_detection_inputs(path: Path, images: Path | None = None) -> DetectionSet:
    """Read what a detector is to run on: an image, a folder or glob of them, or a label file."""
    files = walk_files(path) if path.is_dir() else _matches(path)
    if any(file.suffix.lower() in IMAGE_SUFFIXES for file in files):
        return unlabelled(list_images(path))
    return clean(_boxes_at(path, images))


def _boxes_at(path: Path, images: Path | None) -> LabelFile:
    found = _recognise(path, images)
    if not isinstance(found, LabelFile):
        raise InputError(f"{path} holds {_OTHER_DATA[found]}. A detector reads {_READABLE}.")
    return found


def _recognise(path: Path, images: Path | None) -> _Found:
    if path.is_dir():
        annotations = children(path, "Annotations") if children(path, "JPEGImages") else []
        files = [file for folder in annotations for file in walk_files(folder)]
        return _recognise_many(path, files or walk_files(path), images)
    if looks_like_classes(path):
        return "classes"
    files = _matches(path)
    if len(files) == 1:
        return _recognise_file(files[0], images)
    if all(file.suffix == ".txt" and "ImageSets" in file.parts for file in files):
        return voc.read_voc_splits(path, files, images)
    if any(protos.starts_as_records(read_bytes(file, 12)) for file in files[:8]):
        return tfrecord.read_tfrecords(path, [file for file in files if file.suffix != ".pbtxt"])
    return _recognise_many(path, files, images)


def _matches(path: Path) -> list[Path]:
    if path.exists():
        return [path]
    # The Object Detection API writes a set of ten shards as NAME@10.
    pattern = re.sub(r"@(\d+)$", lambda shards: f"-*-of-{shards[1].zfill(5)}", str(path))
    found = sorted(map(Path, glob.glob(pattern, recursive=True)))  # noqa: PTH207
    if not (files := [file for file in found if file.is_file()]):
        raise InputError(f"{path} {'matches no file' if '*' in pattern else 'does not exist'}.")
    return files


def _recognise_file(path: Path, images: Path | None) -> _Found:
    suffix, head = path.suffix.lower(), _head(path)
    if protos.starts_as_records(read_bytes(path, 12)):
        return tfrecord.read_tfrecords(path, [path])
    if suffix == ".zip":
        return "icdar"
    if suffix == ".json" or head.startswith(("{", "[")):
        return _recognise_json(path, images)
    if suffix == ".xml":
        return voc.read_voc_files(path, [path], images)
    if _is_icdar(head):
        return "icdar"
    if suffix in (".csv", ".tsv") or box_csv.has_box_header(head):
        return box_csv.read_box_csv(path, images)
    if is_yolo(head) or (suffix in (".yaml", ".yml") and "names" in head):
        raise _unsupported(path, "YOLO text labels")
    if _RECORDS.search(path.name):
        return tfrecord.read_tfrecords(path, [path])
    if suffix in (".txt", ".lst", ".list", ""):
        return _recognise_list(path, images)
    what = "an image, not labels" if suffix in IMAGE_SUFFIXES else "in no format that towers reads"
    raise InputError(f"{path} is {what}. Boxes can be given as {_READABLE}.")


def _recognise_json(path: Path, images: Path | None) -> _Found:
    document = coco.read_without_masks(path)
    if isinstance(document, dict):
        if "images" in document:
            return coco.parse_coco(document, path, images)
        if "data" in document:
            return "squad"
        if "shapes" in document:
            raise _unsupported(path, "labelme's JSON")
        found = f"its keys are {', '.join(list(document)[:8]) or 'none'}"
    else:
        found = "it is a list, as results are" if isinstance(document, list) else "it is one value"
    raise InputError(
        f'{path} is neither COCO labels ("images", "annotations", "categories") nor SQuAD '
        f'("data"): {found}.'
    )


def _recognise_list(path: Path, images: Path | None) -> _Found:
    names = [name for line in read_text(path).split("\n") if (name := line.strip())]
    if not names:
        raise InputError(f"{path} is empty.")
    sample = names[:: max(1, len(names) // 20)]
    if "ImageSets" in path.absolute().parts or any(map(voc.annotation_finder(path).find, sample)):
        return voc.read_voc_splits(path, [path], images)
    if (annotations := frames.npz_finder(path, sample)).folders:
        return frames.read_frames(path, annotations, images)
    beside = [file for folder in children(path.parent, "labels") for file in walk_files(folder)]
    if any(is_yolo(_head(file)) for file in beside[:20]):
        raise _unsupported(path, "YOLO text labels")
    raise InputError(
        f"{path} lists {len(names)} names, such as {names[0][:80]!r}, but no .xml or .npz labels "
        "were found for them. XML belongs in Annotations/, beside ImageSets/; .npz files belong "
        "in the list's folder, or in a folder in or beside it."
    )


def _recognise_many(path: Path, files: Sequence[Path], images: Path | None) -> _Found:
    def ending(*suffixes: str) -> list[Path]:
        return [file for file in files if file.name.lower().endswith(suffixes)]

    if any(
        "<annotation>" in (head := _head(f).lower()) or "<annotation " in head
        for f in ending(".xml")[:20]
    ):
        return voc.read_voc_files(path, ending(".xml"), images)
    texts = ending(".txt", ".icdar", ".csv")
    heads = [_head(file) for file in texts[:: max(1, len(texts) // 50)]]
    if any(map(_is_icdar, heads)) or any(f.name.startswith("gt_") for f in ending(".txt")):
        return "icdar"
    if any(map(is_yolo, heads)):
        raise _unsupported(path, "YOLO text labels")
    if any('"shapes"' in _head(file) for file in ending(".json")[:5]):
        raise _unsupported(path, "labelme's JSON")
    records = [file for file in files if _RECORDS.search(file.name)]
    if len({re.sub(r"\d+", "", str(file)) for file in records}) == 1:
        return tfrecord.read_tfrecords(path, records)
    choices = [
        *records,
        *(file for file in ending(".json")[:50] if _is_label_json(_head(file))),
        *(file for file in ending(".csv", ".tsv")[:50] if box_csv.has_box_header(_head(file))),
        *(ending(".lst", ".list", ".txt") if ending(".npz") else []),
    ]
    if len(choices) == 1:
        return _recognise_file(choices[0], images)
    if choices:
        raise InputError(
            f"{path} holds {len(choices)} label files. Name the one to read: "
            f"{', '.join(map(str, choices[:6]))}."
        )
    if looks_like_classes(path):
        return "classes"
    counts = Counter(file.suffix.lower() or "without a suffix" for file in files).most_common(5)
    held = ", ".join(f"{count} {suffix}" for suffix, count in counts) or "no"
    raise InputError(f"{path} has no labels that towers reads: it holds {held} files.")


def _head(path: Path) -> str:
    """Return the ASCII of a file's start, which is enough to tell formats apart in any encoding."""
    return read_bytes(path, 8192).replace(b"\0", b"").decode("ascii", "ignore").lstrip()


def _is_icdar(head: str) -> bool:
    return bool(_QUAD_LINE.search(head)) and not box_csv.has_box_header(head)


def _is_label_json(head: str) -> bool:
    keys = ("images", "annotations", "categories", "licenses", "paragraphs")
    return any(f'"{key}"' in head for key in keys)


def _unsupported(path: Path, what: str) -> InputError:
    return InputError(
        f"{path} holds {what}, which towers does not read. Convert the labels to COCO JSON or "
        "Pascal VOC."
    )
