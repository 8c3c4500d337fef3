"""Two workers, each a real process, in a network of their own."""

import functools
import os
import signal
import time

import pytest

from tests.support import network, reading, runs
from tests.support.toy import write_points
from towers.config.options import as_flag
from towers.engine import fit
from towers.network import descriptors

ENDLESS = ["--max_steps=1000000", "--test_steps=0", "--log_steps=1"]


def has_taken_steps(log, count=3):
    return log.read_text().count("  lr ") >= count


@pytest.fixture(scope="module")
def join():
    with network.private_network() as join:
        yield join or (lambda: None)


@pytest.fixture
def start_workers(join):
    started = []

    def start(words, folder, only_worker_1=(), environment=None, prepare=(join, join)):
        addresses = network.free_addresses(2)
        for index in (0, 1):
            (log := folder / f"log{index}").write_text("")
            # Worker 1 has a directory of its own, which shows that it needs no file of worker 0's.
            own = [*words, f"--checkpoint_path={folder / f'run{index}'}", *only_worker_1 * index]
            variables = network.tf_config(addresses, index) | (environment or {})
            started.append(runs.start(own, log, variables, prepare[index]))
        return started[-2:]

    yield start
    for process in started:
        process.kill()


def test_two_workers_of_two_towers_match_one_of_four(toy, tmp_path, start_workers):
    words = ["train", *toy, "--max_steps=1", "--global_batch_size=32", "--worker_timeout=120"]
    statuses = [runs.finish(worker) for worker in start_workers(words, tmp_path)]
    assert statuses == [0, 0], (tmp_path / "log0").read_text()
    runs.run(*words, "--train_gpu_list=0,1,2,3", f"--checkpoint_path={tmp_path / 'alone'}")
    runs.assert_same_weights(tmp_path / "run0", tmp_path / "alone", 1e-5)
    assert not (tmp_path / "run1").exists()


@pytest.mark.slow
def test_a_dead_worker_ends_the_other_and_a_restart_resumes_exactly(toy, tmp_path, start_workers):
    calm, killed = tmp_path / "calm", tmp_path / "killed"
    words = ["train", *toy, "--max_steps=100", "--save_checkpoint_steps=4", "--log_steps=1"]
    words += ["--worker_timeout=30"]
    for folder in (calm, killed):
        folder.mkdir()
    assert [runs.finish(worker) for worker in start_workers(words, calm)] == [0, 0]

    chief, other = start_workers(words, killed)
    assert runs.wait_until(lambda: has_taken_steps(killed / "log0", 10), chief)
    other.kill()
    began = time.monotonic()
    assert runs.finish(chief) == 1
    assert time.monotonic() - began < 30 + 10
    assert "Another worker has stopped" in (killed / "log0").read_text()

    assert [runs.finish(worker) for worker in start_workers(words, killed)] == [0, 0]
    assert "Resuming from" in (killed / "log0").read_text()
    runs.assert_same_weights(calm / "run0", killed / "run0")


@pytest.mark.slow
def test_worker_0_saves_and_ends_within_the_timeout_if_another_hangs(toy, tmp_path, start_workers):
    chief, other = start_workers(["train", *toy, *ENDLESS, "--worker_timeout=20"], tmp_path)
    assert runs.wait_until(lambda: has_taken_steps(tmp_path / "log0"), chief)
    os.kill(other.pid, signal.SIGSTOP)
    assert runs.finish(chief, 20) == 1
    assert "Worker 1 no longer answers" in (tmp_path / "log0").read_text()
    assert runs.weights(tmp_path / "run0")["global_step"] >= 3


def test_sparse_gradients_cross_workers_as_the_rows_in_use(tmp_path, start_workers):
    reading.write_gems(tmp_path / "train.json", 16)
    words = ["train", "--model=bidaf", *(as_flag(*pair) for pair in reading.TINY.items())]
    words += [f"--train_data={tmp_path / 'train.json'}", "--global_batch_size=4", "--max_steps=4"]
    words += ["--train_gpu_list=", "--optimizer=momentum", "--learning_rate=0.5"]
    statuses = [runs.finish(worker) for worker in start_workers(words, tmp_path)]
    assert statuses == [0, 0], (tmp_path / "log0").read_text()
    runs.run(*words, f"--checkpoint_path={tmp_path / 'alone'}")
    runs.assert_same_weights(tmp_path / "run0", tmp_path / "alone", 1e-5)


def test_workers_resume_with_the_flags_that_only_worker_0_has(toy, tmp_path, start_workers):
    words = ["train", *toy, "--global_batch_size=16", "--learning_rate=0.3", "--hidden=5"]
    runs.run(*words, "--max_steps=2", f"--checkpoint_path={tmp_path / 'run0'}")
    workers = start_workers(
        ["train", "--restore", "--max_steps=4", "--worker_timeout=60"], tmp_path
    )
    assert [runs.finish(worker) for worker in workers] == [0, 0], (tmp_path / "log1").read_text()
    runs.run(*words, "--max_steps=4", f"--checkpoint_path={tmp_path / 'alone'}")
    runs.assert_same_weights(tmp_path / "run0", tmp_path / "alone", 1e-5)


@pytest.mark.parametrize(
    ("what", "flag"),
    [
        ("--momentum", "--momentum=0.5"),
        ("choice of GPU kernels", "--notf32"),
        ("training data", ""),
    ],
)
def test_workers_that_differ_are_refused_by_name(what, flag, toy, tmp_path, start_workers):
    own = [flag or f"--train_data={write_points(tmp_path / 'other.json', seed=9)}"]
    workers = start_workers(["train", *toy, "--max_steps=1", "--worker_timeout=60"], tmp_path, own)
    assert [runs.finish(worker) for worker in workers] == [2, 2]
    assert f"differ in their {what}" in (tmp_path / "log0").read_text()


def test_a_signal_to_worker_1_saves_without_an_extra_evaluation(toy, tmp_path, start_workers):
    words = ["train", *toy, "--max_steps=1000000", "--test_steps=1000000", "--log_steps=1"]
    chief, other = start_workers([*words, "--worker_timeout=60"], tmp_path)
    assert runs.wait_until(lambda: has_taken_steps(tmp_path / "log1"), other)
    os.kill(other.pid, signal.SIGTERM)
    assert [runs.finish(chief), runs.finish(other)] == [128 + signal.SIGTERM] * 2
    assert runs.weights(tmp_path / "run0")["global_step"] >= 3
    assert not (tmp_path / "run0" / "best").exists()


def strangers_see(join, pid):
    join()
    return {port: network.as_stranger(*port) for port in network.listening_ports(pid)}


@pytest.mark.slow
def test_no_port_serves_a_stranger_and_the_secret_is_kept(toy, tmp_path, start_workers, join):
    """The proxy is a closed port, so this also shows that the workers do not use it."""
    home = {"TOWERS_SECRET": "", "HOME": str(tmp_path), "http_proxy": "http://127.0.0.1:9"}
    home |= {"no_proxy": "", "NO_PROXY": ""}
    words = ["train", *toy, *ENDLESS, "--worker_timeout=60"]
    workers = start_workers(words, tmp_path, environment=home)
    assert runs.wait_until(lambda: has_taken_steps(tmp_path / "log0"), workers[0])
    for worker in workers:
        seen = runs.call_in_new_process(strangers_see, join, worker.pid)
        assert {host for host, _ in seen} == {"127.0.0.1"}
        assert set(seen.values()) == {"nothing"}
    for worker in workers:
        worker.terminate()
    assert [runs.finish(worker) for worker in workers] == [128 + signal.SIGTERM] * 2
    assert "and saved" in (tmp_path / "log0").read_text()
    secret = (tmp_path / ".towers-secret").read_bytes()
    files = [path for path in tmp_path.rglob("*") if path.is_file() and secret in path.read_bytes()]
    assert files == [tmp_path / ".towers-secret"]


def with_another_secret(join):
    join()
    os.environ["TOWERS_SECRET"] = "another"


@pytest.mark.slow
def test_a_worker_with_another_secret_is_refused(toy, tmp_path, start_workers, join):
    prepare = join, functools.partial(with_another_secret, join)
    workers = start_workers(["train", *toy, "--worker_timeout=8"], tmp_path, prepare=prepare)
    assert [runs.finish(worker) for worker in workers] == [1, 2]
    for log in ("log0", "log1"):
        assert "the same TOWERS_SECRET" in (tmp_path / log).read_text()


def with_a_port_that_stays_open(join):
    join()
    descriptors.find = lambda matches: []


@pytest.mark.slow
def test_nobody_trains_if_a_port_cannot_be_closed(toy, tmp_path, start_workers, join):
    prepare = join, functools.partial(with_a_port_that_stays_open, join)
    workers = start_workers(["train", *toy], tmp_path, prepare=prepare)
    assert [runs.finish(worker, 120) for worker in workers] == [1, 1]
    assert "cannot be closed" in (tmp_path / "log1").read_text()
    assert not (tmp_path / "run0").exists()


@pytest.mark.slow
def test_worker_1_ends_at_once_if_worker_0_fails_at_its_start(toy, tmp_path, start_workers):
    words = ["train", *toy, "--device_type=gpu", "--train_gpu_list=63"]
    workers = start_workers(words, tmp_path, only_worker_1=["--device_type=cpu"])
    assert [runs.finish(worker, 120) for worker in workers] == [2, 1]
    assert "Worker 0 stopped at its start" in (tmp_path / "log1").read_text()


def stopping_before_the_first_collective(join, marker):
    def stop(*arguments):
        marker.touch()
        os.kill(os.getpid(), signal.SIGSTOP)

    join()
    fit.check_workers_agree = stop


@pytest.mark.slow
@pytest.mark.parametrize("is_signalled", [False, True])
def test_the_wait_for_a_stopped_worker_0_ends(is_signalled, toy, tmp_path, start_workers, join):
    marker = tmp_path / "stopped"
    prepare = functools.partial(stopping_before_the_first_collective, join, marker), join
    words = ["train", *toy, f"--worker_timeout={600 if is_signalled else 15}"]
    chief, other = start_workers(words, tmp_path, prepare=prepare)
    assert runs.wait_until(marker.exists, chief)
    if is_signalled:
        time.sleep(1)
        other.terminate()
    assert runs.finish(other, 60) == (128 + signal.SIGTERM if is_signalled else 1)
    assert "Traceback" not in (tmp_path / "log1").read_text()


def finishing_late(join, marker):
    finish = fit._finish

    def late(*arguments):
        time.sleep(1)
        marker.touch()
        return finish(*arguments)

    join()
    fit._finish = late


@pytest.mark.slow
@pytest.mark.parametrize("late", [0, 1])
def test_no_worker_leaves_before_the_other_is_done(late, toy, tmp_path, start_workers, join):
    """Its last message may not have been sent yet."""
    prepare = [join, join]
    prepare[late] = functools.partial(finishing_late, join, tmp_path / "done")
    workers = start_workers(["train", *toy, "--max_steps=1"], tmp_path, prepare=prepare)
    assert runs.finish(workers[1 - late]) == 0
    assert (tmp_path / "done").exists()
    assert runs.finish(workers[late]) == 0
