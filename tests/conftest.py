import fcntl
import functools
import gc
import os
import secrets
import shutil
import sys
from pathlib import Path

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ.setdefault("TF_OVERRIDE_GLOBAL_THREADPOOL", "true")
os.environ["PIP_NO_INDEX"] = "1"  # `towers run` would fetch a wheel that is not in its cache.
os.environ["TOWERS_SECRET"] = secrets.token_hex()  # Or workers would make a file in the home.
pytest.register_assert_rewrite("tests.support.exports")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Make graphs quicker to build: they are millions of objects, and very little is garbage."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(50_000)
        gc.enable()
        if tensorflow := sys.modules.get("tensorflow"):
            tensorflow.debugging.disable_traceback_filtering()


@pytest.fixture(scope="session", autouse=True)
def own_notes_of_trust(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.getbasetemp().parent / "state")


@pytest.fixture(scope="session")
def made_once(tmp_path_factory, worker_id):
    """Return the folder of this name, which `fill(folder)` fills once for all xdist workers."""
    root = tmp_path_factory.getbasetemp()
    if worker_id != "master":
        root = root.parent

    def made_once(name, fill):
        folder, done = root / name, root / f"{name}.done"
        with (root / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)  # An earlier attempt may have failed.
                folder.mkdir()
                fill(folder)
                done.touch()
        return folder

    return made_once


@pytest.fixture(scope="session")
def family_runs(made_once):
    """Return the `FamilyRuns` of the family of this name."""
    from tests.support.family_runs import FamilyRuns

    return functools.cache(lambda name: FamilyRuns(name, made_once))


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data that TOWERS_TEST_DATA names."""
    folder = os.environ.get("TOWERS_TEST_DATA")
    if not folder:
        pytest.skip("TOWERS_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def graph():
    """A fresh default graph, whose random weights are the same at every run."""
    from towers.compat import tf

    with tf.Graph().as_default() as fresh:
        tf.set_random_seed(0)
        yield fresh


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """The flags that train the toy task, but for its directory and its length."""
    from tests.support.toy import MODEL, write_points

    folder = tmp_path_factory.mktemp("points")
    return [
        MODEL,
        f"--train_data={write_points(folder / 'train.json')}",
        f"--eval_data={write_points(folder / 'held_out.json', seed=1)}",
        "--batch_size_per_gpu=4",
        "--learning_rate=0.1",
        "--train_gpu_list=0,1",
        "--device_type=cpu",
    ]


@pytest.fixture(scope="session")
def shapes(made_once):
    """The label file of twelve generated images."""
    from towers.data.detection.shapes import generate

    return made_once("shapes", lambda folder: generate(folder, 12, seed=3)) / "labels.json"


@pytest.fixture(scope="session")
def detector_run(shapes, made_once):
    """A tiny Faster R-CNN after a few steps. Tests must not change it."""
    from tests.support import runs

    def train(folder):
        words = [f"--train_data={shapes}", f"--eval_data={shapes}", f"--checkpoint_path={folder}"]
        runs.run("train", *runs.TINY_DETECTOR, *words, "--max_steps=12", "--summary_histograms")

    return made_once("detector", train)


@pytest.fixture
def server(monkeypatch):
    from tests.support.server import Server

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Server() as serving:
        yield serving
        serving.shutdown()
