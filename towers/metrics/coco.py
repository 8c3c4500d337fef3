"""COCO's box and mask metrics, through hotcoco, whose results equal pycocotools'."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from hotcoco import COCO, COCOeval

from towers.data.detection.dataset import DetectionSet
from towers.data.detection.masks import run_lengths
from towers.data.detection.scenes import Detections, Scene
from towers.data.detection.summary import count_masks
from towers.data.formats import read_detection
from towers.metrics import actions
from towers.metrics.results import read_results
from towers.system.files import read_text
from towers.system.startup import collector_paused
from towers.task import Json

_SIZES = ("small", "medium", "large")
_IOU_50, _IOU_75 = 0, 5
_USUAL_LIMIT = 100


def score(data: DetectionSet, detections: Sequence[Detections]) -> Json:
    """Score one `Detections` per scene. A size or a class without objects gets no entry.

    COCO counts the best 100 detections of a class in an image. If some image has more objects of
    a class than that, all detections count, so that a perfect detector still scores 1.
    """
    evaluation = _evaluate(data, detections, "bbox")
    # Axes: IoU threshold, (recall,) class, size, detection limit. -1 marks "no objects".
    precision, recall = evaluation["precision"][..., -1], evaluation["recall"]
    scores: Json = {
        "AP": _mean(precision[..., 0]),
        "AP50": _mean(precision[_IOU_50, ..., 0]),
        "AP75": _mean(precision[_IOU_75, ..., 0]),
    }
    sizes = {name: i for i, name in enumerate(_SIZES, 1) if (precision[..., i] >= 0).any()}
    scores |= {f"AP_{name}": _mean(precision[..., index]) for name, index in sizes.items()}
    scores |= {name: _mean(recall[..., 0, i]) for i, name in enumerate(("AR1", "AR10", "AR"))}
    scores |= {f"AR_{name}": _mean(recall[..., index, -1]) for name, index in sizes.items()}
    counts = np.bincount(np.concatenate(list(map(_counted, data.examples))))
    per_class = {
        label: {
            "AP": _mean(precision[:, :, label, 0]),
            "AP50": _mean(precision[_IOU_50, :, label, 0]),
            "objects": int(counts[label]),
        }
        for label in np.flatnonzero(counts).tolist()
    }
    if count_masks(data.examples) and any(found.masks is not None for found in detections):
        precision = _evaluate(data, detections, "segm")["precision"][..., 0, -1]
        scores["mask_AP"] = _mean(precision)
        scores["mask_AP50"] = _mean(precision[_IOU_50])
        scores["mask_AP75"] = _mean(precision[_IOU_75])
        for label, row in per_class.items():
            row["mask_AP"] = _mean(precision[..., label])
    return scores | {"per_class": {data.classes[label]: row for label, row in per_class.items()}}


def score_files(
    predictions: Path, truth: Path, images: Path | None = None, label_format: str = ""
) -> Json:
    """Score a results file against labels in any format. The images need not be at hand."""
    with_masks = '"segmentation"' in read_text(predictions)
    data = read_detection(
        truth, images, need_images=False, with_masks=with_masks, label_format=label_format
    )
    detections, unmatched = read_results(predictions, data)
    return score(data, detections) | actions.score(data, detections) | data.coverage() | unmatched


def _counted(scene: Scene) -> np.ndarray:
    return scene.labels[~(scene.crowd | scene.difficult)]


@collector_paused()
def _evaluate(data: DetectionSet, detections: Sequence[Detections], kind: str) -> Json:
    """Evaluate under fresh ids: id 0, repeated ids, huge ones and strings would be misread."""
    pairs = list(zip(data.examples, detections, strict=True))
    # Equal scores rank in the order of the image ids, as they do under the user's own.
    pairs.sort(key=lambda pair: (isinstance(pair[0].id, str), pair[0].id))
    truth: list[Json] = []
    found: list[Json] = []
    for image, (scene, detected) in enumerate(pairs, 1):
        objects = _annotations(image, scene.boxes, scene.labels)
        predicted = _annotations(image, detected.boxes, detected.labels)
        for index, entry in enumerate(objects):
            entry["iscrowd"] = int(scene.crowd[index])
            if scene.difficult[index]:
                entry["area"] = -1  # Outside every size range: ignored, but not as a crowd.
            elif scene.areas is not None:
                entry["area"] = float(scene.areas[index])
        for entry, confidence in zip(predicted, detected.scores.tolist(), strict=True):
            entry["score"] = confidence
        if kind == "segm":
            _add_masks(scene, objects, detected, predicted)
        truth += objects
        found += predicted

    most_objects = max(np.bincount(_counted(scene)).max(initial=0) for scene, _ in pairs)
    most_found = max(len(detected.scores) for detected in detections)
    limit = max(most_found, _USUAL_LIMIT) if most_objects > _USUAL_LIMIT else _USUAL_LIMIT
    sizes = [{"id": n, "width": s.width, "height": s.height} for n, (s, _) in enumerate(pairs, 1)]
    classes = [{"id": n, "name": str(n)} for n in range(1, len(data.classes) + 1)]
    for entries in (truth, found):
        for number, entry in enumerate(entries, 1):
            entry["id"] = number
    header = {"images": sizes, "categories": classes}
    true_set, found_set = (COCO(header | {"annotations": rows}) for rows in (truth, found))
    evaluator: Any = COCOeval(true_set, found_set, kind)
    evaluator.params.maxDets = [1, 10, limit]
    evaluator.evaluate()
    evaluator.accumulate()
    evaluation = evaluator.eval
    return {name: np.asarray(evaluation[name]) for name in ("precision", "recall")}


def _annotations(image: int, boxes: np.ndarray, labels: np.ndarray) -> list[Json]:
    return [
        {
            "image_id": image,
            "category_id": label + 1,
            "bbox": [x1, y1, x2 - x1, y2 - y1],
            "area": (x2 - x1) * (y2 - y1),
        }
        for (x1, y1, x2, y2), label in zip(boxes.tolist(), labels.tolist(), strict=True)
    ]


def _add_masks(scene: Scene, objects: list[Json], found: Detections, predicted: list[Json]) -> None:
    for index, entry in enumerate(objects):
        if (mask := None if scene.masks is None else scene.masks[index]) is None:
            # An object without a mask counts neither way, as a crowd that fills its box.
            corners = scene.boxes[index][[[0, 1], [2, 1], [2, 3], [0, 3]]]
            mask, entry["iscrowd"] = np.vstack([corners, [np.nan] * 2]), 1
        entry["segmentation"] = run_lengths(mask, scene.height, scene.width).as_coco()
    for entry, detected in zip(predicted, found.masks or (), strict=True):
        entry["segmentation"] = detected.as_coco()


def _mean(values: np.ndarray) -> float:
    """Rounded past the epsilon that the evaluator adds, so that a perfect score is exactly 1."""
    present = values[values >= 0]
    return round(float(present.mean()), 12) if present.size else 0.0
