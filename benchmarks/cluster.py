"""Four workers, each in a network namespace with an address of its own. This needs root.

usage: python -m benchmarks.cluster EXPERIMENT ...

The experiments are weights, strangers, speed=OTHER_CHECKOUT, and failures, which may name its
cases, as in failures=0-killed-start,2-cut-later.
"""

import contextlib
import functools
import itertools
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from tabulate import tabulate

from tests.support import network, runs, toy
from towers.engine import fit

WORKERS, TIMEOUT, STEPS = 4, 20, 40
ADDRESSES = [f"10.0.0.{index + 1}:2222" for index in range(WORKERS)]
HUB = os.environ.setdefault("TOWERS_BENCHMARK_HUB", f"towers-{os.getpid()}")  # Workers inherit it.
TURNS, STEPS_A_TURN = 16, 4
# 40 MB of gradients and almost no arithmetic. Worker 0 waits for a line before each step.
TIMED = """
import sys, numpy, towers
def model(x):
    from towers.compat import tf
    weights = [tf.get_variable(f"w{n}", [10**6]) for n in range(10)]
    return tf.add_n([tf.nn.l2_loss(w) for w in weights]) * tf.reduce_mean(x)
def wait(step):
    print(flush=True)
    sys.stdin.readline()
towers.fit(model, numpy.ones(64, "float32"), hooks=[wait] if sys.argv[2] == "0" else [],
           max_steps=1000, optimizer="sgd", moving_average_decay=0, train_gpu_list=(),
           checkpoint_path=sys.argv[1])
"""


def ip(arguments: str) -> None:
    subprocess.run(["ip", *arguments.split()], check=True)


@contextlib.contextmanager
def machines() -> Iterator[None]:
    """Make a namespace for each worker and one for a stranger, on a bridge that leads nowhere."""
    with contextlib.ExitStack() as stack:
        for name in (HUB, *(f"{HUB}-{index}" for index in range(WORKERS + 1))):
            ip(f"netns add {name}")
            stack.callback(ip, f"netns delete {name}")
        ip(f"-n {HUB} link add name switch up type bridge")
        for index in range(WORKERS + 1):
            ip(f"-n {HUB} link add port{index} type veth peer name eth0 netns {HUB}-{index}")
            ip(f"-n {HUB} link set port{index} master switch up")
            ip(f"-n {HUB}-{index} address add 10.0.0.{index + 1}/24 dev eth0")
            for device in ("lo", "eth0"):
                ip(f"-n {HUB}-{index} link set {device} up")
        yield


def enter(index: int, pause_at: str = "", marker: Path = Path()) -> None:
    """Move to a machine. With `pause_at`, wait before that function of `fit`, to be struck."""
    network.join(f"/run/netns/{HUB}-{index}")
    if pause_at:
        original = getattr(fit, pause_at)

        def paused(*arguments: object) -> object:
            marker.touch()
            time.sleep(2)
            return original(*arguments)

        setattr(fit, pause_at, paused)


def command(folder: Path, name: str, steps: int = STEPS) -> list[str]:
    words = ["train", toy.MODEL, f"--train_data={folder / 'points.json'}", "--train_gpu_list="]
    words += ["--global_batch_size=16", "--learning_rate=0.1", f"--max_steps={steps}"]
    words += [f"--worker_timeout={TIMEOUT}", "--save_checkpoint_steps=5", "--keep_checkpoints=0"]
    return [*words, f"--checkpoint_path={folder / name}"]


def start(
    folder: Path, name: str, steps: int = STEPS, victim: int = -1, pause_at: str = ""
) -> list:
    workers = []
    for index in range(WORKERS):
        pause = pause_at if index == victim else ""
        prepare = functools.partial(enter, index, pause, folder / f"{name}.paused")
        log, variables = folder / f"{name}.{index}.log", network.tf_config(ADDRESSES, index)
        workers.append(runs.start(command(folder, name, steps), log, variables, prepare))
    return workers


@functools.cache
def train(folder: Path, name: str) -> None:
    statuses = [runs.finish(worker) for worker in start(folder, name)]
    assert statuses == [0] * WORKERS, (statuses, (folder / f"{name}.0.log").read_text())


def distance(first: Path, second: Path) -> float:
    ours, theirs = runs.weights(first), runs.weights(second)
    return max(float(np.abs(ours[name] - theirs[name]).max()) for name in ours)


def weights(folder: Path) -> None:
    train(folder, "calm")
    runs.run(*command(folder, "one"))
    runs.run(*command(folder, "towers"), "--train_gpu_list=0,1,2,3", "--device_type=cpu")
    rows = []
    for name in (f"model.ckpt-{step}" for step in (5, 20, STEPS)):
        others = folder / "calm" / name, folder / "towers" / name
        rows.append([name, *(distance(other, folder / "one" / name) for other in others)])
    print("The largest difference from the weights of one tower. Training amplifies rounding.")
    print(tabulate(rows, ["checkpoint", "four workers", "four towers of one machine"], "github"))


def try_port(machine: int, host: str, port: int) -> str:
    enter(machine)
    return network.as_stranger(host, port)


def strangers(folder: Path) -> None:
    workers, rows = start(folder, "run", steps=10**6), []
    try:
        assert runs.wait_until((folder / "run" / "checkpoint").exists, workers[0])
        for index, worker in enumerate(workers):
            for host, port in network.listening_ports(worker.pid):
                places = (index, host), (WORKERS, f"10.0.0.{index + 1}")
                given = [runs.call_in_new_process(try_port, *place, port) for place in places]
                rows.append([index, f"{host}:{port}", *given])
        assert all(worker.is_alive() for worker in workers)
    finally:
        for worker in workers:
            worker.kill()
    print(tabulate(rows, ["worker", "port", "gives its own machine", "gives another"], "github"))


def fail_once(folder: Path, victim: int, fault: str, moment: str) -> list[object]:
    name = f"{victim}-{fault}-{moment}"
    pause_at = {"start": "resolve_layout", "ready": "check_workers_agree", "later": ""}[moment]
    workers = start(folder, name, STEPS if pause_at else 10**6, victim, pause_at)
    struck = workers.pop(victim)
    try:
        marker = folder / (f"{name}.paused" if pause_at else f"{name}/checkpoint")
        assert runs.wait_until(marker.exists, struck)
        if fault == "cut":
            ip(f"-n {HUB} link set port{victim} nomaster")
        else:
            os.kill(struck.pid, signal.SIGKILL if fault == "killed" else signal.SIGSTOP)
        began = time.monotonic()
        statuses = [runs.finish(worker, 3 * TIMEOUT) for worker in workers]
        seconds = time.monotonic() - began
    finally:
        for worker in (struck, *workers):
            worker.kill()
            worker.join()
        ip(f"-n {HUB} link set port{victim} master switch")
    if statuses != [1] * len(workers):
        for log in sorted(folder.glob(f"{name}.*.log")):
            print(log.name, log.read_text()[-1500:], sep="\n")
    train(folder, name)
    return [victim, fault, moment, statuses, seconds, distance(folder / name, folder / "calm")]


def failures(folder: Path, *chosen: str) -> None:
    train(folder, "calm")
    print(f"With --worker_timeout={TIMEOUT}: worker, fault, moment, the others' statuses, their")
    print("seconds to end, and the resumed weights' distance from an undisturbed run's.")
    faults, moments = ("killed", "stopped", "cut"), ("start", "ready", "later")
    for case in itertools.product((0, 2), faults, moments):
        if not chosen or "-".join(map(str, case)) in chosen:
            print(*fail_once(folder, *case), flush=True)


@contextlib.contextmanager
def timed_cluster(checkout: Path, run: Path, port: int) -> Iterator[Callable[[], float]]:
    """Start the workers, and yield a function that takes a step and returns its milliseconds."""
    addresses, workers = [address.replace("2222", str(port)) for address in ADDRESSES], []

    def step() -> float:
        began = time.perf_counter()
        workers[0].stdin.write(b"\n")
        assert workers[0].stdout.readline()
        return 1000 * (time.perf_counter() - began)

    with contextlib.ExitStack() as stack:
        for index in range(WORKERS):
            words = ["ip", "netns", "exec", f"{HUB}-{index}", sys.executable, "-c", TIMED]
            variables = network.tf_config(addresses, index) | {"PYTHONPATH": str(checkout)}
            workers.append(
                subprocess.Popen(
                    [*words, run, str(index)],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    cwd=run.parent,
                    env=os.environ | variables,
                )
            )
            stack.callback(workers[-1].kill)
        assert workers[0].stdout.readline()
        yield step


def speed(folder: Path, *others: str) -> None:
    """The checkouts take turns of a few steps, so that all meet the same machine."""
    checkouts = [Path(__file__).parents[1], *(Path(other).resolve() for other in others)]
    with contextlib.ExitStack() as stack:
        steps = [
            stack.enter_context(timed_cluster(checkout, folder / str(number), 2222 + number))
            for number, checkout in enumerate(checkouts)
        ]
        times = [[[step() for _ in range(STEPS_A_TURN)] for step in steps] for _ in range(TURNS)]
    # The first turn warms up, and the first step of each turn had begun on the other workers.
    means = np.array(times)[1:, :, 1:].mean(axis=2)
    quartiles = np.percentile(means[:, :1] / means, [25, 50, 75], axis=0).T.round(2).tolist()
    rows = zip(checkouts, np.median(means, axis=0), quartiles, strict=True)
    print(tabulate(rows, ["checkout", "ms a step", "this one over it: quartiles"], "github"))


if __name__ == "__main__":
    os.environ["TOWERS_SECRET"] = secrets.token_hex()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    experiments = {f.__name__: f for f in (weights, strangers, failures, speed)}
    with machines(), tempfile.TemporaryDirectory() as scratch:
        toy.write_points(Path(scratch, "points.json"))
        for name, _, arguments in (argument.partition("=") for argument in sys.argv[1:]):
            experiments[name](Path(scratch), *filter(None, arguments.split(",")))
