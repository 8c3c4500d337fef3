"""Worker 0's connection to each other worker, from the start of a launch to its end.

It first carries the record and the flags that worker 0 found in its run directory. Those decide
the model and how TensorFlow is loaded, so they cannot travel through TensorFlow. After that it
tells each side whether the other is ready, still there, or done.
"""

import contextlib
import json
import logging
import queue
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeVar

import msgspec

from towers.config.cluster import read_tf_config
from towers.config.training import RunConfig
from towers.errors import InputError, RunError, another_worker_stopped
from towers.network.peers import MISMATCH, Peers, WrongSecret, receive

logger = logging.getLogger(__name__)

T = TypeVar("T")

_PURPOSE = "flags"
_READY, _ALIVE, _DONE = b"R", b".", b"D"
_RETRY_SECONDS, _CONNECT_SECONDS, _HEARTBEAT_SECONDS = 0.1, 5, 0.1
_GRACE_SECONDS = 3  # A worker may end a moment before the others have finished their last op.
_EXIT_SECONDS = 5
# TensorFlow can crash when a collective times out, so a silent worker is given up before that.
_SILENT_SHARE = 2 / 3


def patience_for(timeout: float) -> float:
    """Return how long to wait for another worker, so as to have exited within `timeout`."""
    return max(timeout - _EXIT_SECONDS, timeout / 2)


@dataclass
class _Link:
    """A connection to another worker, and what has been heard on it."""

    socket: socket.socket
    is_ready: bool = False
    is_done: bool = False
    is_closed: bool = False
    silent_seconds: float = 0

    def exchange_heartbeats(self, seconds_passed: float) -> None:
        self.send(_ALIVE)
        self.silent_seconds += seconds_passed
        if self.is_closed:
            return
        try:
            heard = self.socket.recv(2**16)
        except BlockingIOError:
            return
        except OSError:
            heard = b""
        self.is_ready |= _READY in heard
        self.is_done |= _DONE in heard or not heard
        self.is_closed, self.silent_seconds = not heard, 0

    def is_lost(self, patience: float) -> bool:
        limit = _SILENT_SHARE * patience
        return self.silent_seconds > (min(_GRACE_SECONDS, limit) if self.is_closed else limit)

    def send(self, signal: bytes) -> None:
        with contextlib.suppress(OSError):  # The next read finds out.
            self.socket.send(signal)


class Workers:
    """The processes of one launch, as one of them sees them."""

    def __init__(self, peers: Peers, timeout: float) -> None:
        self.peers, self._patience = peers, patience_for(timeout)
        self._links: dict[int, _Link] = {}
        self._closed = threading.Event()
        self.lost: int | None = None
        """The worker that has ended or fallen silent. Worker 0 leaves when it loses any other."""
        self.on_loss: Callable[[], None] = lambda: None

    @classmethod
    def from_environment(cls, worker_timeout: object) -> Self | None:
        """`worker_timeout` is the flag as it was given, if it was. The resolver checks it later."""
        addresses, index = read_tf_config()
        if not addresses:
            return None
        try:
            timeout = max(1.0, float(str(worker_timeout)))
        except ValueError:
            timeout = RunConfig.worker_timeout
        return cls(Peers(addresses, index), timeout)

    def share_from_chief(self, own: T) -> T:
        """Connect the workers, and return worker 0's value."""
        index, addresses = self.peers.index, self.peers.addresses
        self.peers.bind().close()  # Fail at once if the port is taken.
        logger.info(
            "This is worker %d of %d. Waiting up to %.0f s for %s.",
            *(index, len(addresses), self._patience),
            f"worker 0 at {addresses[0]}" if index else "the others",
        )
        threading.Thread(target=self._keep_in_touch, daemon=True).start()
        if index:
            return msgspec.convert(json.loads(self._fetch()), type(own))
        self._serve(json.dumps(msgspec.to_builtins(own)).encode())
        return own

    def wait_until_ready(self, timeout: float) -> None:
        """Return once every worker has called this. `timeout` holds from here on."""
        self._patience = patience_for(timeout)
        deadline = time.monotonic() + self._patience
        if self.peers.index:
            self._links[0].send(_READY)
        while late := [index for index, link in self._links.items() if not link.is_ready]:
            if ended := [index for index, link in self._links.items() if link.is_closed]:
                raise RunError(f"Worker {ended[0]} stopped at its start. See its log.")
            self.raise_if_lost()
            if time.monotonic() > deadline:
                raise RunError(f"Worker {min(late)} was not ready within --worker_timeout.")
            time.sleep(_HEARTBEAT_SECONDS / 10)
        self.raise_if_lost()
        if not self.peers.index:
            for link in self._links.values():
                link.send(_READY)

    def wait_until_done(self) -> None:
        """Give the others a moment to finish their last op. Worker 0 then leaves first.

        An op can end here before its last message has been sent, which leaving would lose.
        """
        deadline = time.monotonic() + _GRACE_SECONDS
        if self.peers.index:
            self._links[0].send(_DONE)
        while self.lost is None and time.monotonic() < deadline:
            if all(link.is_done for link in self._links.values()):
                return
            time.sleep(_HEARTBEAT_SECONDS / 10)

    def raise_if_lost(self) -> None:
        if self.lost is not None:
            raise another_worker_stopped(f"Worker {self.lost} no longer answers.") from None

    def close(self) -> None:
        self._closed.set()
        for link in list(self._links.values()):
            link.socket.close()

    def _serve(self, message: bytes) -> None:
        arrived: queue.SimpleQueue[tuple[int, socket.socket]] = queue.SimpleQueue()

        def welcome(link: socket.socket) -> None:
            index = int.from_bytes(receive(link, 4))
            link.sendall(len(message).to_bytes(8) + message)
            arrived.put((index, link.dup()))

        deadline = time.monotonic() + self._patience
        with self.peers.listening(_PURPOSE, welcome):
            while missing := set(range(1, len(self.peers.addresses))) - self._links.keys():
                self.raise_if_lost()
                if time.monotonic() > deadline:
                    raise RunError(
                        f"Worker {min(missing)}, at {self.peers.addresses[min(missing)]}, did not "
                        "connect within --worker_timeout."
                        + (f" A refused client {MISMATCH}" if self.peers.has_refused else "")
                    )
                with contextlib.suppress(queue.Empty):
                    self._keep(*arrived.get(timeout=_RETRY_SECONDS))

    def _fetch(self) -> bytes:
        deadline, cause = time.monotonic() + self._patience, ""
        while (left := deadline - time.monotonic()) > 0:
            try:
                with self.peers.connect(0, _PURPOSE, min(left, _CONNECT_SECONDS)) as link:
                    link.sendall(self.peers.index.to_bytes(4))
                    message = receive(link, int.from_bytes(receive(link, 8)))
                    self._keep(0, link.dup())
                    return message
            except WrongSecret:
                raise InputError(f"Worker 0 {MISMATCH}") from None
            except OSError as error:
                cause = error.strerror or str(error)
            time.sleep(_RETRY_SECONDS)
        address = self.peers.addresses[0]
        raise RunError(f"Worker 0 was not reached within --worker_timeout ({address}: {cause}).")

    def _keep(self, index: int, link: socket.socket) -> None:
        link.setblocking(False)
        self._links[index] = _Link(link)

    def _keep_in_touch(self) -> None:
        last = time.monotonic()
        while not self._closed.wait(_HEARTBEAT_SECONDS):
            # The others are not to blame for the time in which this process was suspended.
            now = time.monotonic()
            passed, last = min(now - last, 1), now
            for index, link in list(self._links.items()):
                link.exchange_heartbeats(passed)
                if link.is_lost(self._patience):
                    self.lost = index
                    self.close()
                    self.on_loss()
                    return
