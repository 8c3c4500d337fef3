"""A network of the tests' own, workers in it, and a stranger who tries their ports."""

import contextlib
import functools
import itertools
import json
import os
import shutil
import socket
import struct
import subprocess
import sys
from ctypes import CDLL
from pathlib import Path

import grpc

_CLONE_NEWNET = 0x40000000
_ports = itertools.count(10_000 + os.getpid() % 200 * 100)  # Tests run in several processes.
# Brings the loopback device up (SIOCSIFFLAGS), and holds the namespace until stdin closes.
_HOLDER = """
import fcntl, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 0x41))
print("up", flush=True)
sys.stdin.read()
"""


@contextlib.contextmanager
def private_network():
    """Yield a function that moves its process into the namespace, or None if none can be made."""
    if not shutil.which("unshare"):
        yield None
        return
    command = ["unshare", "--net", sys.executable, "-c", _HOLDER]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **pipes) as holder:
        yield (
            functools.partial(join, f"/proc/{holder.pid}/ns/net")
            if holder.stdout.readline()
            else None
        )


def join(namespace):
    assert CDLL(None).setns(os.open(namespace, os.O_RDONLY), _CLONE_NEWNET) == 0


def free_addresses(count):
    """The ports lie below those that Linux hands out, so no socket takes one by chance."""
    addresses = []
    while len(addresses) < count:
        port = next(_ports)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            addresses.append(f"127.0.0.1:{port}")
    return addresses


def tf_config(addresses, index):
    config = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}}
    return {"TF_CONFIG": json.dumps(config)}


def listening_ports(pid):
    """Return the (host, port) of each TCP socket on which a process listens."""
    own = {os.path.realpath(path).rpartition("/")[2] for path in Path(f"/proc/{pid}/fd").iterdir()}
    found = []
    for table in Path(f"/proc/{pid}/net").glob("tcp*"):
        for row in map(str.split, table.read_text().splitlines()[1:]):
            if row[3] == "0A" and f"socket:[{row[9]}]" in own:
                host, port = row[1].split(":")
                packed = struct.pack("=I", int(host[-8:], 16))
                found.append((socket.inet_ntoa(packed), int(port, 16)))
    return found


def as_stranger(host, port):
    """Ask a port for TensorFlow's devices and for the run's flags. Say what it gave."""
    host = "127.0.0.1" if host == "0.0.0.0" else host
    with (
        contextlib.suppress(grpc.RpcError),
        grpc.insecure_channel(f"{host}:{port}", [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        channel.unary_unary("/tensorflow.WorkerService/GetStatus")(b"", timeout=5)
        return "TensorFlow's server"
    # The request of release 0.2.0, and today's with a made-up proof.
    for request in (b"towers: flags for worker 1\n", b"towers flags".ljust(32) + bytes(68)):
        with contextlib.suppress(OSError), socket.create_connection((host, port), 5) as link:
            link.sendall(request)
            link.shutdown(socket.SHUT_WR)
            if b"record" in link.makefile("rb").read():
                return "flags"
    return "nothing"
