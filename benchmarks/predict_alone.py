"""towers' side of compare.py's prediction contest: python predict_alone.py RUN VOC_ROOT STEPS"""

import sys
from pathlib import Path

import towers


def main(run, root, steps):
    paths = sorted(Path(root, "JPEGImages").iterdir())
    with towers.load(run) as model:
        for number in range(int(steps)):
            model.predict(paths[2 * number : 2 * number + 2])
            print(f"step {number + 1}/", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
