"""Run towers and each peer in turn, repeatedly, and print towers' ratio to each with its spread.

usage: python benchmarks/compare.py --bccd=VOC_ROOT --cifar=PATH --detectron2=PYTHON
           [--repeats=3] [--only=NAME,...]

Every contender prints a line a step, and is timed from outside by when the lines arrive. They
take turns of a few steps, while the others are stopped, so that all meet the same machine.

Speed is taken over the second half of each run. The ResNet-20 peers reuse one batch in memory,
while towers reads and augments 2,000 images, which it has decoded once by then. The time to AP50
counts from the start of the process and leaves out the evaluations, which come every 25 steps. Peak
memory is the largest single process's. One round of the speed contests takes a quarter of an hour.
"""

import argparse
import contextlib
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).absolute().parent
PEERS = HERE / "peers"
DETECTRON2 = "benchmarks.peers.r50_detectron2"
TARGET_AP50 = 0.85
STEPS_A_TURN = {"resnet20": 5, "faster_rcnn": 2, "time_to_ap50": 5}
STEPS_A_TURN |= {"r50_training": 1, "r50_prediction": 2}
# The peer's convolutions and matrix products, by torch.utils.flop_counter.
GFLOP_A_STEP = {"resnet20": 15.5, "faster_rcnn": 147, "r50_training": 1864, "r50_prediction": 692}
# The better of TensorFlow's and NumPy's. It runs in a process of its own,
# since Linux counts this one's memory in the contenders' peaks.
MATRIX_RATE = """
import timeit, numpy, tensorflow as tf
a = numpy.ones((2048, 2048), "float32")
times = [timeit.repeat(lambda: b @ b, number=1, repeat=20) for b in (tf.constant(a), a)]
print(2 * 2048**3 / numpy.min(times) / 1e9)
"""


@dataclass
class Contender:
    command: list[object]
    environment: dict[str, str] = field(default_factory=dict)


def contests(options: argparse.Namespace) -> dict[str, dict[str, Contender]]:
    """towers comes first in each."""
    python, torch = sys.executable, options.peers
    train = [python, "-m", "towers", "train", "--checkpoint_path=run", "--log_steps=1"]
    splits = options.bccd / "ImageSets" / "Main"
    detector = ["--recipe=faster_rcnn_benchmark", f"--train_data={splits / 'train.txt'}"]
    torchvision = [torch, PEERS / "faster_rcnn_torchvision.py", options.bccd]
    # The peers reuse one batch in memory. towers augments the 2,000 test images, which it has all
    # decoded by the half of the run that is timed.
    resnet = ["--recipe=classifier_cpu", "--backbone=resnet20", "--max_steps=160"]
    resnet += [f"--train_data={options.cifar / 'test'}"]
    onednn = {"TF_ENABLE_ONEDNN_OPTS": "1"}
    r50 = ["--recipe=faster_rcnn_r50_fpn_coco", f"--pretrained_model_path={options.r50}"]
    r50 += ["--batch_size_per_gpu=1", "--global_batch_size=2", "--min_input_scale=1"]
    r50 += [detector[1], "--max_steps=6", "--warmup_steps=1000"]

    def detectron2(work: str, steps: int) -> Contender:
        command = [options.detectron2, "-m", DETECTRON2, work, options.r50.with_suffix(".pkl")]
        return Contender([*command, options.bccd, steps], {"PYTHONPATH": str(HERE.parent)})

    return {
        "r50_training": {
            "towers": Contender([*train, *r50]),
            "towers, bfloat16": Contender([*train, *r50, "--precision=bfloat16"]),
            "detectron2": detectron2("train", 6),
        },
        "r50_prediction": {
            "towers": Contender([python, HERE / "predict_alone.py", options.r50, options.bccd, 8]),
            "detectron2": detectron2("predict", 8),
        },
        "resnet20": {
            "towers": Contender([*train, *resnet]),
            "towers, bfloat16": Contender([*train, *resnet, "--precision=bfloat16"]),
            "tower loop": Contender([python, PEERS / "resnet20_loop.py", 160]),
            "tower loop, tuned": Contender([python, PEERS / "resnet20_loop.py", 160, 1], onednn),
            "Keras, tuned": Contender([python, PEERS / "resnet20_keras.py", 160], onednn),
            "PyTorch": Contender([torch, PEERS / "resnet20_torch.py", 160, "channels_first"]),
            "PyTorch, NHWC": Contender([torch, PEERS / "resnet20_torch.py", 160, "channels_last"]),
        },
        "faster_rcnn": {
            "towers": Contender([*train, *detector, "--max_steps=16"]),
            "torchvision": Contender([*torchvision, 16, 0]),
        },
        "time_to_ap50": {
            "towers": Contender([*train, *detector, f"--eval_data={splits / 'val.txt'}"]),
            "torchvision": Contender([*torchvision, 600, 25]),
        },
    }


class Run:
    """A contender's process. Its clock stands while it is stopped, and while it evaluates."""

    def __init__(self, contender: Contender, folder: str) -> None:
        self.figures: dict[str, float] = {}
        self._steps: list[float] = []
        self._said: list[str] = []
        self._clock = 0.0
        self._process = subprocess.Popen(
            list(map(str, contender.command)),
            cwd=folder,
            env=os.environ | contender.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        self.send(signal.SIGSTOP)

    def send(self, number: int) -> None:
        """Signal the process and its data workers, unless it has ended."""
        if self._process.returncode is None:
            os.killpg(self._process.pid, number)

    def take_turn(self, steps: int) -> None:
        """Go on for some steps. The run ends with its output, or when it reaches the target."""
        until, began = len(self._steps) + steps, time.perf_counter() - self._clock
        self.send(signal.SIGCONT)
        for line in self._process.stdout:
            self._said.append(line)
            self._clock = time.perf_counter() - began
            if re.match(r"step \d+/", line):
                self._steps.append(self._clock)
                if len(self._steps) == until:
                    self.send(signal.SIGSTOP)
                    return
            elif score := re.match(r"step \d+  eval .*AP50 (\S+)", line):
                began += self._clock - self._steps[-1]
                print(f"    {line.strip()}", file=sys.stderr)
                if float(score[1]) >= TARGET_AP50:
                    self.figures[f"seconds to AP50 {TARGET_AP50}"] = self._steps[-1]
                    self.figures[f"steps to AP50 {TARGET_AP50}"] = len(self._steps)
                    self.send(signal.SIGKILL)
                    break
        self._finish()

    def _finish(self) -> None:
        _, self._process.returncode, usage = os.wait4(self._process.pid, 0)
        if self._process.returncode and not self.figures:
            raise SystemExit("".join(self._said[-20:]))
        timed = self._steps[len(self._steps) // 2 - 1 :]
        self.figures |= {
            "steps a second": (len(timed) - 1) / (timed[-1] - timed[0]),
            "seconds to the first step": self._steps[0],
            "peak MB": usage.ru_maxrss / 1024,
        }


def measure(contenders: dict[str, Contender], steps_a_turn: int) -> dict[str, dict[str, float]]:
    with contextlib.ExitStack() as stack:
        runs = {}
        for name, contender in contenders.items():
            runs[name] = Run(contender, stack.enter_context(tempfile.TemporaryDirectory()))
            stack.callback(runs[name].send, signal.SIGKILL)
        while unfinished := [run for run in runs.values() if not run.figures]:
            for run in unfinished:
                run.take_turn(steps_a_turn)
    return {name: run.figures for name, run in runs.items()}


def report(name: str, rounds: list[dict[str, dict[str, float]]]) -> None:
    print(f"\n{name}: medians of {len(rounds)}, and towers / peer (lowest to highest)")
    for figure in dict.fromkeys(key for runs in rounds for run in runs.values() for key in run):
        print(f"  {figure}")
        for contender in rounds[0]:
            values = [runs[contender].get(figure, float("inf")) for runs in rounds]
            ours = [runs["towers"].get(figure, float("inf")) for runs in rounds]
            ratios = [mine / theirs for mine, theirs in zip(ours, values, strict=True)]
            spread = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
            shown = "" if contender == "towers" else spread
            print(f"    {contender:<20}{statistics.median(values):>9.2f}   {shown}", flush=True)
    if name in GFLOP_A_STEP:
        rate = float(
            subprocess.check_output([sys.executable, "-c", MATRIX_RATE], stderr=subprocess.DEVNULL)
        )
        print(f"  share of the float32 matrix rate, {rate:.0f} GFLOP/s")
        for contender in rounds[0]:
            speed = statistics.median(runs[contender]["steps a second"] for runs in rounds)
            print(f"    {contender:<20}{speed * GFLOP_A_STEP[name] / rate:>9.0%}", flush=True)


def peers_python() -> Path:
    folder = HERE.parent / ".venv-peers"
    if not (folder / "installed").exists():
        venv.create(folder, with_pip=True)
        subprocess.run(
            [folder / "bin/pip", "install", "-r", PEERS / "requirements.txt"], check=True
        )
        (folder / "installed").touch()
    return folder / "bin" / "python"


def import_r50(python: str, run: Path) -> None:
    """Write seeded R50-FPN weights for detectron2, and import them as the run directory `run`."""
    weights = run.with_suffix(".pkl")
    subprocess.run([python, "-m", DETECTRON2, "weights", weights], cwd=HERE.parent, check=True)
    flags = [f"--weights={weights}", "--class_names=Platelets,RBC,WBC", f"--output={run}"]
    subprocess.run([sys.executable, "-m", "towers", "import", *flags], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("--bccd", "--cifar"):
        parser.add_argument(name, type=lambda text: Path(text).absolute(), required=True)
    parser.add_argument("--peers", help="a Python with peers/requirements.txt; made if not given")
    parser.add_argument("--detectron2", help="a Python with detectron2 0.6, for the R50 contests")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default=",".join(STEPS_A_TURN))
    options = parser.parse_args()
    if "r50" in options.only and not options.detectron2:
        parser.error("The R50 contests need --detectron2. --only picks the others.")
    options.peers = options.peers or peers_python()
    with tempfile.TemporaryDirectory() as scratch:
        options.r50 = Path(scratch, "r50")
        if "r50" in options.only:
            import_r50(options.detectron2, options.r50)
        for name in options.only.split(","):
            contenders = contests(options)[name]
            rounds = [measure(contenders, STEPS_A_TURN[name]) for _ in range(options.repeats)]
            report(name, rounds)


if __name__ == "__main__":
    main()
