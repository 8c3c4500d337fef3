"""Pascal VOC's mean average precision."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from towers.data.detection.dataset import DetectionSet
from towers.data.detection.scenes import Detections
from towers.data.formats import read_detection
from towers.metrics.precision import ClassDetections, average_precision
from towers.metrics.results import read_results
from towers.task import Json


def score(data: DetectionSet, detections: Sequence[Detections]) -> Json:
    """Return `mAP` as VOC has had it since 2010, and `mAP_11_point` as VOC2007 had it.

    Difficult objects are ignored, and so is a class that has no others.
    """
    by_class = group_by_class(data, detections)
    per_class = {
        name: {"AP": ap.all_point, "AP_11_point": ap.eleven_point, "objects": ap.objects}
        for label, name in enumerate(data.classes)
        if (ap := average_precision(by_class[label], pixel=1)).objects
    }
    return {
        "mAP": fmean([row["AP"] for row in per_class.values()] or [0]),
        "mAP_11_point": fmean([row["AP_11_point"] for row in per_class.values()] or [0]),
        "per_class": per_class,
    }


def group_by_class(
    data: DetectionSet, detections: Sequence[Detections]
) -> Mapping[int, list[ClassDetections]]:
    by_class = defaultdict(list)
    for scene, found in zip(data.examples, detections, strict=True):
        for label in np.union1d(scene.labels, found.labels).tolist():
            detected, true = found.labels == label, scene.labels == label
            truth = scene.boxes[true], scene.difficult[true], scene.crowd[true]
            boxes, scores = found.boxes[detected], found.scores[detected]
            by_class[label].append(ClassDetections(boxes, scores, *truth))
    return by_class


def score_files(
    predictions: Path, truth: Path, images: Path | None = None, label_format: str = ""
) -> Json:
    """Score COCO-style results against labels in any format. The images need not be at hand."""
    data = read_detection(truth, images, need_images=False, label_format=label_format)
    detections, unmatched = read_results(predictions, data)
    return score(data, detections) | data.coverage() | unmatched
