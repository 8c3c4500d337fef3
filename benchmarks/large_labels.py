"""Times the reading of a generated label file the size of COCO train2017, and of a tenth of it.

    python benchmarks/large_labels.py SCRATCH_FOLDER

Boxes carry outlines, as COCO's do, so the file is about as large as the real one. Every image is a
file of its own, whose header and ending are checked.

The images are 1 kB files in the page cache. A cold or remote disk adds its latency for each.
"""

import io
import json
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

IMAGES, BOXES, CLASSES = 118_287, 860_001, 80


def generate(folder: Path, images: int, boxes: int) -> Path:
    path = folder / "annotations" / "instances_train2017.json"
    if path.exists():
        return path
    (folder / "train2017").mkdir(parents=True, exist_ok=True)
    picture = io.BytesIO()
    Image.new("L", (640, 480)).save(picture, "JPEG", optimize=True)
    for index in range(images):
        (folder / "train2017" / f"{index:012d}.jpg").write_bytes(picture.getvalue())

    rng = np.random.default_rng(0)
    # Every box holds this outline, since the reader drops a mask that lies outside its box.
    outline = json.dumps([rng.uniform(100, 200, 54).round(2).tolist()])
    rows = zip(
        rng.integers(images, size=boxes).tolist(),
        rng.integers(CLASSES, size=boxes).tolist(),
        rng.uniform([2, 2, 200, 200], [100, 100, 300, 300], (boxes, 4)).round(2).tolist(),
        strict=True,
    )
    annotations = ",".join(
        f'{{"segmentation": {outline}, "area": {box[2] * box[3] / 2:.4f}, "iscrowd": 0, '
        f'"image_id": {image}, "bbox": {box}, "category_id": {label}, "id": {index}}}'
        for index, (image, label, box) in enumerate(rows)
    )
    entries = [
        {"id": index, "file_name": f"{index:012d}.jpg", "width": 640, "height": 480}
        for index in range(images)
    ]
    categories = [{"id": label, "name": f"class {label}"} for label in range(CLASSES)]
    path.parent.mkdir(exist_ok=True)
    path.write_text(
        f'{{"images": {json.dumps(entries)}, "categories": {json.dumps(categories)}, '
        f'"annotations": [{annotations}]}}'
    )
    return path


def measure(path: Path, with_masks: bool) -> dict[str, float]:
    from towers.data.formats import read_detection

    wall, cpu = time.perf_counter(), time.process_time()
    data = read_detection(path, with_masks=with_masks)
    data = data.with_classes(data.classes)
    return {
        "images": len(data.examples),
        "boxes": sum(data.class_counts().values()),
        "masks_kept": sum(
            mask is not None
            for scene in data.examples
            if scene.masks is not None
            for mask in scene.masks
        ),
        "file_mb": round(path.stat().st_size / 1e6),
        "seconds": round(time.perf_counter() - wall, 1),
        "cpu_seconds": round(time.process_time() - cpu, 1),
        "peak_gb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9, 2),
    }


def in_fresh_process(function, *arguments):
    """Keep one stage's peak memory out of the next one's figure."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


if __name__ == "__main__":
    for share in (10, 1):
        folder = Path(sys.argv[1]) / f"1_in_{share}"
        labels = in_fresh_process(generate, folder, IMAGES // share, BOXES // share)
        for with_masks in (False, True):
            print(json.dumps(in_fresh_process(measure, labels, with_masks)), flush=True)
