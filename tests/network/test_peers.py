import json
import os
import queue
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import network
from towers import InputError
from towers.config.cluster import read_tf_config
from towers.network.peers import Peers, WrongSecret, receive
from towers.network.secret import read_secret
from towers.network.workers import Workers


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.delenv("TOWERS_SECRET")
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


def test_workers_that_start_together_make_one_private_secret(home):
    with ThreadPoolExecutor(8) as pool:
        (secret,) = set(pool.map(lambda _: read_secret(), range(8)))
    (path,) = home.iterdir()
    assert (len(secret), path.read_bytes(), path.stat().st_mode & 0o777) == (64, secret, 0o600)


@pytest.mark.parametrize(
    ("text", "mode", "cause"), [("a", 0o640, "open to"), ("\n", 0o600, "empty")]
)
def test_a_file_that_is_no_secret_is_refused(home, text, mode, cause):
    (home / ".towers-secret").write_text(text)
    (home / ".towers-secret").chmod(mode)
    with pytest.raises(InputError, match=cause):
        read_secret()


def test_only_a_worker_of_this_run_is_admitted_even_beside_a_silent_client(monkeypatch):
    addresses, admitted = network.free_addresses(2), queue.SimpleQueue()
    worker, of_another_run = Peers(addresses, 1), Peers([addresses[0], "127.0.0.1:1"], 1)
    chief = Peers(addresses, 0)
    monkeypatch.setenv("TOWERS_SECRET", "another")
    port = int(addresses[0].rpartition(":")[2])
    with (
        chief.listening("flags", lambda link: admitted.put(receive(link, 2))),
        socket.create_connection(("127.0.0.1", port)),
    ):
        for stranger in (Peers(addresses, 1), of_another_run):
            with pytest.raises(WrongSecret):
                stranger.connect(0, "flags", 5)
        with worker.connect(0, "flags", 5) as link:
            link.sendall(b"hi")
        assert admitted.get(timeout=5) == b"hi"
        assert ("127.0.0.1", port) in network.listening_ports(os.getpid())
    assert admitted.empty()


def test_a_stranger_gets_no_flags_and_does_not_count_as_a_worker():
    addresses = network.free_addresses(2)
    chief, other = (Workers(Peers(addresses, index), 30) for index in (0, 1))
    port = "127.0.0.1", int(addresses[0].rpartition(":")[2])
    with ThreadPoolExecutor(1) as pool:
        served = pool.submit(chief.share_from_chief, {"record": 1})
        while port not in network.listening_ports(os.getpid()):
            assert not served.done()
        assert network.as_stranger(*port) == "nothing"
        assert other.share_from_chief({}) == served.result() == {"record": 1}
    for workers in (chief, other):
        workers.close()


def test_a_second_copy_of_a_worker_is_refused_at_once():
    addresses = network.free_addresses(2)
    with Peers(addresses, 1).bind(), pytest.raises(InputError, match="already running"):
        Workers(Peers(addresses, 1), 600).share_from_chief({})


def task(index, job="worker"):
    return {"task": {"type": job, "index": index}}


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"environment": "cloud"}, ([], 0)),
        ({"cluster": {"worker": ["a:1"]}, **task(0)}, ([], 0)),
        ({"cluster": {"worker": ["b:1"], "chief": ["a:1"]}, **task(0)}, (["a:1", "b:1"], 1)),
        ({"sparseCluster": {"worker": {"1": "b:1"}}, **task(1)}, "enableDynamicWorker"),
        ({"cluster": {"worker": {"1": "b:1"}}, **task(1)}, "not a list"),
        ({"cluster": {"worker": ["a:1"]}, **task(1)}, "no address for worker 1"),
        ({"cluster": {"worker": ["a:1", "b:1"]}, **task(-2)}, "no address for worker -2"),
        ({"cluster": {"worker": ["a:1", "b:1"]}}, "it lacks 'task'"),
        (task(3), "no address for worker 3"),
        ({"cluster": {"worker": ["a:1", "A:1"]}, **task(1)}, "the same address"),
        ({"cluster": {"worker": ["a:1", "b"]}, **task(0)}, "'b' is not HOST:PORT"),
    ],
)
def test_tf_config_never_makes_a_lone_worker_by_mistake(config, expected, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", json.dumps(config))
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            read_tf_config()
    else:
        assert read_tf_config() == expected
