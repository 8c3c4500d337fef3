"""Compare towers with the answers that record_answers.py wrote.

usage: python -m benchmarks.detectron2_parity.compare ANSWERS IMAGE_FOLDER
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.support.detectron2_parity import Parity


def main(recorded, images):
    with tempfile.TemporaryDirectory() as scratch:
        parity = Parity(recorded, images, Path(scratch))
        pixels, scores = parity.detections().T
        same = (pixels <= 0.5) & (scores <= 0.005)
        print(f"{same.sum()} of {len(same)} detections agree within 0.5 px and 0.005 in score,")
        print(f"and those within {pixels[same].max():.2g} px and {scores[same].max():.2g}.")
        if parity.has_masks:
            errors, ious = parity.mask_errors(), parity.mask_ious()
            print(f"{len(ious)} masks: probabilities within {errors.max():.2g}, and pasted masks")
            print(f"at a mean IoU of {ious.mean():.5f}; {(ious < 0.99).sum()} are below 0.99.")
        losses, changes, positives = parity.training()
    print("The positive anchors agree:", (positives == parity.answers["positive_anchors"]).all())
    print("Largest loss error by step:", abs(losses - parity.answers["losses"]).max(1))
    expected = parity.expected_changes()
    error = max(abs(np.where(v, changes[name] - v, 0)).max() for name, v in expected.items())
    largest = max(abs(change).max() for change in expected.values())
    print(f"Largest weight error: {error:.2g}. Largest change of a weight: {largest:.2g}.")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
