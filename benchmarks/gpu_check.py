"""Test and time towers on this machine's GPUs, and write one report to send in.

Flags that are not listed here go to each timed `towers train`. The real input is generated shapes,
unless --train_data names other labels.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tabulate import tabulate

from towers.data.detection.shapes import generate

TOWERS = [sys.executable, "-m", "towers"]
# The same command, but every shard is the first one, already decoded and augmented.
SYNTHETIC = """
import sys
from towers.cli.main import main
from towers.system.startup import load_tensorflow
load_tensorflow(onednn_gains=True)
from towers.engine.jobs import task as task_job
load, loaded = task_job.load_batch, {}
task_job.load_batch = lambda *given: loaded.get(0) or loaded.setdefault(0, load(*given))
sys.exit(main(sys.argv[1:]))
"""


def capture(command: list[str], **environment: str) -> tuple[bool, str]:
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | environment, check=False
    )
    return not done.returncode, done.stdout + (done.stderr[-3000:] if done.returncode else "")


def speed(command: list[str], flags: list[str], towers: int, steps: int) -> float | str:
    """Return the median examples per second over the run's second half, or why it failed."""
    with tempfile.TemporaryDirectory() as run:
        words = ["train", "--recipe=faster_rcnn_r50_fpn_coco", "--pretrained_model_path="]
        # Random weights would diverge at the recipe's learning rate.
        words += ["--learning_rate=1e-9", "--clip_by_global_norm=1", "--test_steps=0"]
        words += [f"--train_gpu_list={','.join(map(str, range(towers)))}", "--log_steps=1"]
        words += ["--batch_size_per_gpu=2", f"--global_batch_size={2 * towers}"]
        words += [f"--max_steps={steps}", f"--checkpoint_path={run}", *flags]
        passed, output = capture([*command, *words])
        if not passed:
            return "failed: " + " ".join(output.split())[-300:]
        rows = Path(run, "metrics.jsonl").read_text().splitlines()[steps // 2 :]
        return statistics.median(json.loads(row)["examples_per_second"] for row in rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--device_type", choices=["gpu", "cpu"], default="gpu")
    parser.add_argument("--towers", type=int, help="the most towers to time; by default all GPUs")
    parser.add_argument("--steps", type=int, default=100, help="steps in each timed run")
    parser.add_argument("--tests", default="", help="choose tests, as pytest's -k does")
    parser.add_argument("--report", type=Path, default=Path("runs/gpu-report.md"))
    options, flags = parser.parse_known_args()
    if options.report.exists():
        sys.exit(f"{options.report} exists. Move it, or name another --report.")

    started, doctor = capture([*TOWERS, "doctor", "--json"])
    if not started:
        sys.exit(doctor)
    gpus = len(json.loads(doctor)["devices"]) - 1
    if options.device_type == "gpu" and not gpus:
        sys.exit(f"{json.loads(doctor)['no_gpu_because']} --device_type=cpu checks CPU towers.")
    pytest = [sys.executable, "-m", "pytest", "tests/gpu", "-q", "-m", "gpu", "-k", options.tests]
    passed, tests = capture(pytest, TOWERS_CHECK_DEVICE=options.device_type)

    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        if not any(flag.startswith("--train_data") for flag in flags):
            flags.append(f"--train_data={generate(Path(scratch), 200, seed=0)}")
        flags.append(f"--device_type={options.device_type}")
        for towers in range(1, (options.towers or gpus or 2) + 1):
            commands = [sys.executable, "-c", SYNTHETIC], TOWERS
            rows.append([towers, *(speed(c, flags, towers, options.steps) for c in commands)])

    headers = [f"{options.device_type.upper()} towers", "synthetic input", "real input"]
    options.report.parent.mkdir(parents=True, exist_ok=True)
    options.report.write_text(
        f"# GPU check\n\n## Machine\n\n```\n{doctor}```\n\n## Tests\n\n```\n{tests}```\n\n"
        f"## Images per second\n\nfaster_rcnn_r50_fpn_coco, with `{' '.join(flags)}`\n\n"
        f"{tabulate(rows, headers, 'github', floatfmt='.2f')}\n"
    )
    print(f"The report is in {options.report}.")
    return int(not passed or any(isinstance(cell, str) for row in rows for cell in row))


if __name__ == "__main__":
    sys.exit(main())
