"""COCO's results JSON: written for any label format, and read back against any."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from towers.data.detection.dataset import DetectionSet
from towers.data.detection.labels import id_key, to_name, to_number
from towers.data.detection.masks import RunLengths, corners_around, run_lengths
from towers.data.detection.readers.coco import corners_of, read_with_masks, read_without_masks
from towers.data.detection.scenes import Detections, Scene
from towers.data.detection.summary import count_masks
from towers.data.identity import file_names
from towers.errors import InputError
from towers.task import Json


def results(data: DetectionSet, detections: Sequence[Detections]) -> list[Json]:
    """Return COCO results with the user's own ids, and with the names that the ids stand for."""
    rows = []
    names = file_names([scene.image for scene in data.examples])
    for scene, name, found in zip(data.examples, names, detections, strict=True):
        for index, (x1, y1, x2, y2) in enumerate(found.boxes.tolist()):
            label = found.labels[index]
            row = {
                "image_id": scene.id,
                "category_id": data.category_ids[label],
                "bbox": [round(value, 3) for value in (x1, y1, x2 - x1, y2 - y1)],
                "score": _shortest(found.scores[index]),
                "file_name": name,
                "category_name": data.classes[label],
            }
            if found.action_scores is not None and data.actions:
                scores = map(_shortest, found.action_scores[index])
                row["actions"] = dict(zip(data.actions, scores, strict=True))
            if found.masks is not None:
                row["segmentation"] = found.masks[index].as_coco()
            rows.append(row)
    return rows


def read_results(path: Path, data: DetectionSet) -> tuple[list[Detections], Json]:
    """Return each scene's detections, and counts of the images and results that found no match.

    A result's names take precedence over its ids.
    """
    with_masks = count_masks(data.examples) > 0
    rows = read_with_masks(path) if with_masks else read_without_masks(path)
    if isinstance(rows, dict):
        rows = rows.get("annotations")
    if not isinstance(rows, list):
        raise InputError(
            f"{path} is not COCO results: a list of objects with image_id, category_id, bbox "
            "and score."
        )
    scenes = _SceneIndex(data)
    by_name = {name: label for label, name in enumerate(data.classes)}
    by_id = by_name | {id_key(value): label for label, value in enumerate(data.category_ids)}
    kept: list[list[tuple[Any, ...]]] = [[] for _ in data.examples]
    for number, row in enumerate(rows, 1):
        where = f"{path}, result {number}"
        box, score = _box_and_score(row, where)
        scene = scenes.find(row, where)
        if "category_name" in row:
            label = by_name.get(to_name(row["category_name"]))
        else:
            label = by_id.get(id_key(row.get("category_id")))
        if scene is not None and label is not None:
            mask = _mask(row, data.examples[scene], where) if with_masks else None
            kept[scene].append((box, score, label, row.get("actions"), mask))
    ignored = len(rows) - sum(map(len, kept))
    if rows and ignored == len(rows):
        keys = ("image_id", "file_name", "category_id", "category_name")
        first = ", ".join(f"{key} {rows[0][key]!r}" for key in keys if key in rows[0])
        raise InputError(
            f"None of the {len(rows)} results in {path} is for an image and a class of "
            f"{data.source}. The first has {first}."
        )
    has_actions = any(isinstance(row.get("actions"), dict) for row in rows)
    actions = data.actions if has_actions else ()
    counts = {"ignored_results": ignored, "images_without_results": kept.count([])}
    detections = [_detections(found, actions, with_masks) for found in kept]
    return detections, {name: count for name, count in counts.items() if count}


def _mask(row: Json, scene: Scene, where: str) -> RunLengths:
    mask, size = row.get("segmentation"), (scene.height, scene.width)
    if isinstance(mask, str):
        raise InputError(f"{where}: its segmentation cannot be read: {mask}.")
    if isinstance(mask, RunLengths) and mask[:2] != size:
        raise InputError(
            f"{where}: its mask's size is {list(mask[:2])}, and its image's {list(size)}."
        )
    return RunLengths.of(np.zeros(size)) if mask is None else run_lengths(mask, *size)


class _SceneIndex:
    def __init__(self, data: DetectionSet) -> None:
        self._data = data
        self._by_id = {id_key(scene.id): index for index, scene in enumerate(data.examples)}
        self._by_stem = defaultdict(list)
        for index, scene in enumerate(data.examples):
            self._by_stem[_stem(scene.image.name)].append(index)

    def find(self, row: Json, where: str) -> int | None:
        """Return None for a named image that the set lacks: its whole folder was predicted."""
        key = id_key(row.get("image_id"))
        index = self._by_id.get(key)
        if index is not None and "file_name" not in row:
            return index
        same_name = self._by_stem.get(_stem(str(row.get("file_name", key))), [])
        if index in same_name:
            return index
        if len(same_name) > 1:
            paths = {i: f"/{self._data.examples[i].image.path.as_posix()}" for i in same_name}
            same_name = [
                i for i in same_name if paths[i].endswith((f"/{key}", f"/{row.get('file_name')}"))
            ] or same_name
        if len(same_name) > 1:
            raise InputError(
                f"{where}: {len(same_name)} images of {self._data.source} could be image {key}. "
                "Predict on that label file, so that results carry its ids."
            )
        if not same_name and "file_name" not in row:
            raise InputError(f"{where}: {self._data.source} has no image with the id {key}.")
        return same_name[0] if same_name else None


def _stem(name: str) -> str:
    name = name.replace("\\", "/").rpartition("/")[2]
    stem, _, suffix = name.rpartition(".")
    return stem if stem and suffix.isalpha() else name


def _box_and_score(row: Any, where: str) -> tuple[list[float], float]:
    if not isinstance(row, dict):
        raise InputError(f"{where} is not a JSON object.")
    box = [to_number(value) for value in corners_of(row.get("bbox"))]
    if not box and isinstance(mask := row.get("segmentation"), RunLengths | np.ndarray):
        box = list(corners_around(mask))
    if len(box) != 4 or not math.isfinite(sum(box)):
        raise InputError(f"{where}: bbox must be [x, y, width, height], not {row.get('bbox')!r}.")
    if not math.isfinite(score := to_number(row.get("score"))):
        raise InputError(f"{where}: score must be a number, not {row.get('score')!r}.")
    return box, score


def _detections(
    found: Iterable[tuple[Any, ...]], actions: Sequence[str], with_masks: bool
) -> Detections:
    rows = sorted(found, key=lambda row: -row[1])
    action_scores = [
        to_number(row[3].get(action, 0)) if isinstance(row[3], dict) else 0
        for row in rows
        for action in actions
    ]
    return Detections(
        np.array([row[0] for row in rows], np.float32).reshape(-1, 4),
        np.array([row[1] for row in rows]),  # float32 could tie scores that the file tells apart.
        np.array([row[2] for row in rows], np.int32),
        np.array(action_scores, np.float32).reshape(len(rows), len(actions)) if actions else None,
        [row[4] for row in rows] if with_masks else None,
    )


def _shortest(value: float) -> float:
    """Return the fewest digits that keep a float32 score, and so its rank."""
    return float(str(np.float32(value)))
