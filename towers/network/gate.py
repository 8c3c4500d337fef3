"""Keeps everyone but the run's workers away from TensorFlow's server.

That server runs any op for any client, and listens on every interface. So its TCP socket is
replaced by a Unix socket without a name, and a connection between two workers is made like this:

    TensorFlow -> a loopback port that admits only this process -> the other worker's address,
    which asks for the secret -> that worker's Unix socket -> its TensorFlow

Each TensorFlow is then handed its end of the middle connection, so no data passes through Python.
"""

import contextlib
import ipaddress
import itertools
import os
import socket
import tempfile
import time
from pathlib import Path
from typing import Any

from towers.errors import RunError
from towers.network import descriptors
from towers.network.peers import Peers, serving

_LOOPBACK, _PURPOSE = "127.0.0.1", "tensorflow"
_TIME_WAIT = "06"
# gRPC closes a socket that is unanswered after 20 s. A handover must not come near that moment,
# when the descriptor could go to another file.
_HANDOVER_SECONDS = 15
# A Session finds its server by host and port, and takes the first that this process ever had there.
# A closed port's number can come again, so each server is named by a loopback address of its own.
_server_hosts = map(ipaddress.IPv4Address, itertools.count(int(ipaddress.IPv4Address(_LOOPBACK))))


class Gate(contextlib.ExitStack):
    """Give TensorFlow's server `addresses`, and call `guard` before starting it."""

    def __init__(self, peers: Peers, timeout: float) -> None:
        super().__init__()
        self._peers, self._timeout = peers, timeout
        self._handed_over: list[Any] = []
        self._is_cut = False
        self.addresses = [
            f"{next(_server_hosts)}:0" if index == peers.index else self._open_port_to(index)
            for index in range(len(peers.addresses))
        ]

    def guard(self, port: int) -> None:
        """Close the port that the server has chosen, and admit the other workers to it."""
        try:
            handle = _replace_listeners(port)
            self.callback(os.close, handle)
            if _is_in_use(port):
                raise ConnectionError("something connected to it first")
        except OSError as error:
            raise RunError(
                f"TensorFlow's port cannot be closed to strangers ({error}), so this worker has "
                "not started. Several machines need Linux, with /proc."
            ) from None

        def admit(link: socket.socket) -> None:
            with socket.socket(socket.AF_UNIX) as local:
                local.bind("")  # A unique name, by which the server's end is found.
                local.connect(f"/proc/self/fd/{handle}")
                self._hand_over(local, link, time.monotonic())

        self.enter_context(self._peers.listening(_PURPOSE, admit))

    def cut(self) -> None:
        """End the connections to the other workers, so that whatever waits for them fails."""
        self._is_cut = True
        for descriptor in descriptors.find(lambda own: _ends(own) in self._handed_over):
            with contextlib.suppress(OSError), socket.socket(fileno=os.dup(descriptor)) as link:
                link.shutdown(socket.SHUT_RDWR)

    def _open_port_to(self, index: int) -> str:
        def forward(local: socket.socket) -> None:
            began = time.monotonic()
            if _other_end(local):
                with self._peers.connect(index, _PURPOSE, _HANDOVER_SECONDS) as link:
                    self._hand_over(local, link, began)

        server = socket.create_server((_LOOPBACK, 0))
        self.enter_context(serving(server, forward))
        return f"{_LOOPBACK}:{server.getsockname()[1]}"

    def _hand_over(self, local: socket.socket, link: socket.socket, began: float) -> None:
        """Give gRPC `link` in place of its end of `local`, and send on what it has written."""
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        milliseconds = min(int(2000 * self._timeout), 2**31 - 1)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
        local.settimeout(_HANDOVER_SECONDS)
        local.recv(1, socket.MSG_PEEK)  # Once gRPC writes its greeting, it has set the socket up.

        def send_greeting() -> None:
            while written := local.recv(2**16):
                link.sendall(written)

        for descriptor in _other_end(local):
            if time.monotonic() < began + _HANDOVER_SECONDS and not self._is_cut:
                self._handed_over.append(_ends(link))
                descriptors.replace(descriptor, link, meanwhile=send_greeting)


def _other_end(local: socket.socket) -> list[int]:
    """Return the descriptor of a connection's other end, if that belongs to this process."""
    return descriptors.find(lambda own: _ends(own) == _ends(local)[::-1])


def _replace_listeners(port: int) -> int:
    """Put a Unix socket in the place of each listener on `port`. Return its path's descriptor."""

    def listens(own: socket.socket) -> bool:
        is_listener = own.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
        is_ip = own.family in (socket.AF_INET, socket.AF_INET6)
        return bool(is_listener) and is_ip and own.getsockname()[1] == port

    if not (listeners := descriptors.find(listens)):
        raise ConnectionError("its socket was not found")
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as private:
        # A socket's path has at most 107 bytes, and a scheduler's TMPDIR can be longer.
        short = os.open(folder, os.O_PATH)
        private.bind(f"/proc/self/fd/{short}/server")
        os.close(short)
        private.listen(socket.SOMAXCONN)
        for listener in listeners:
            descriptors.replace(listener, private)
        return os.open(f"{folder}/server", os.O_PATH)


def _is_in_use(port: int) -> bool:
    tables = Path("/proc/self/net").glob("tcp*")
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    return any(row[1].endswith(f":{port:04X}") and row[3] != _TIME_WAIT for row in rows)


def _ends(link: socket.socket) -> list[Any]:
    """Return both addresses. An IPv4 address has the same form here on an IPv6 socket."""
    return [
        (str(end[0]).removeprefix("::ffff:"), end[1]) if isinstance(end, tuple) else end
        for end in (link.getsockname(), link.getpeername())
    ]
