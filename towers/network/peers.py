"""Listening and connecting, where each side first proves that it has the secret."""

import contextlib
import errno
import hmac
import ipaddress
import logging
import os
import secrets
import socket
import threading
from collections.abc import Callable, Iterator, Sequence

from towers.config.cluster import split_address
from towers.errors import InputError
from towers.network.secret import read_secret

logger = logging.getLogger(__name__)

_HANDSHAKE_SECONDS = 10
_BYTES = 32  # Of a greeting, of a nonce and of a proof.
MISMATCH = (
    "has another secret, or other addresses in TF_CONFIG. Give every worker the same list of "
    "addresses and, unless they share a home directory, the same TOWERS_SECRET."
)

Handler = Callable[[socket.socket], None]


class WrongSecret(ConnectionError):
    """The other side has another secret, or another list of workers."""


class Peers:
    """Makes the connections of worker `index`. Both sides must name the same `purpose`.

    The secret itself is never sent. A proof covers both sides' nonces, so it cannot be replayed,
    and the listener's place in the run, so it cannot be passed on to another worker.
    """

    def __init__(self, addresses: Sequence[str], index: int) -> None:
        self.addresses, self.index = list(addresses), index
        self.has_refused = False
        """Whether a client knew the protocol, but not the secret."""
        self._secret = read_secret()

    def connect(self, index: int, purpose: str, timeout: float) -> socket.socket:
        address = split_address(self.addresses[index])
        with contextlib.ExitStack() as on_error:
            link = on_error.enter_context(socket.create_connection(address, timeout))
            if (greeting := receive(link, _BYTES)) != _greeting(purpose):
                is_worker = greeting.startswith(b"towers ")
                who = "a worker of an earlier launch" if is_worker else "another program"
                raise ConnectionError(f"{who} listens there")
            mine = secrets.token_bytes(_BYTES)
            nonces = receive(link, _BYTES) + mine
            link.sendall(_greeting(purpose) + mine + self._proof("client", index, purpose, nonces))
            expected = self._proof("server", index, purpose, nonces)
            if not hmac.compare_digest(receive(link, _BYTES), expected):
                raise WrongSecret
            on_error.pop_all()
        return link

    def listening(self, purpose: str, handle: Handler) -> contextlib.AbstractContextManager[None]:
        """Listen on this worker's address, and hand `handle` each client that has the secret."""

        def admit(link: socket.socket) -> None:
            link.settimeout(_HANDSHAKE_SECONDS)
            mine = secrets.token_bytes(_BYTES)
            link.sendall(_greeting(purpose) + mine)
            if receive(link, _BYTES) != _greeting(purpose):
                return
            nonces = mine + receive(link, _BYTES)
            expected = self._proof("client", self.index, purpose, nonces)
            if hmac.compare_digest(receive(link, _BYTES), expected):
                link.sendall(self._proof("server", self.index, purpose, nonces))
                handle(link)
            else:
                if not self.has_refused:
                    logger.warning("A refused client at %s %s", link.getpeername()[0], MISMATCH)
                self.has_refused = True
                link.sendall(bytes(_BYTES))

        return serving(self.bind(), admit)

    def bind(self) -> socket.socket:
        address = self.addresses[self.index]
        try:
            return _bind(*split_address(address))
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            if error.errno == errno.EADDRINUSE:
                cause = "either it is already running, or another program has that port"
            raise InputError(f"Worker {self.index} cannot listen at {address}: {cause}.") from None

    def _proof(self, role: str, listener: int, purpose: str, nonces: bytes) -> bytes:
        context = ascii((role, listener, purpose, self.addresses)).encode()
        return hmac.digest(self._secret, nonces + context, "sha256")


@contextlib.contextmanager
def serving(server: socket.socket, handle: Handler) -> Iterator[None]:
    """Handle each connection on a thread of its own, so that a silent client holds up nobody."""
    stopped = threading.Event()

    def serve(link: socket.socket) -> None:
        with link, contextlib.suppress(OSError):
            handle(link)

    def accept() -> None:
        while not stopped.is_set():
            try:
                threading.Thread(target=serve, args=[server.accept()[0]], daemon=True).start()
            except (OSError, RuntimeError):  # Closed, or out of files or threads for now.
                stopped.wait(0.1)

    thread = threading.Thread(target=accept, daemon=True)
    thread.start()
    with server:
        try:
            yield
        finally:
            stopped.set()
            server.shutdown(socket.SHUT_RDWR)  # Unlike `close`, this wakes `accept`.
            thread.join()


def receive(link: socket.socket, count: int) -> bytes:
    """Read exactly `count` bytes."""
    data = bytearray()
    while len(data) < count:
        if not (more := link.recv(count - len(data))):
            raise ConnectionError("the connection was closed")
        data += more
    return bytes(data)


def _greeting(purpose: str) -> bytes:
    return f"towers {purpose}".encode().ljust(_BYTES)


def _bind(host: str, port: int) -> socket.socket:
    """Listen on an IP address of this machine's alone, and otherwise on every interface.

    A machine's own name may resolve to loopback there, and to its real address elsewhere.
    """
    try:
        own = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host)
        family = socket.AF_INET6 if own.version == 6 else socket.AF_INET
        return socket.create_server((str(own), port), family=family)
    except (ValueError, OSError) as error:
        if isinstance(error, OSError) and error.errno != errno.EADDRNOTAVAIL:
            raise
    if socket.has_dualstack_ipv6():
        return socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)
    return socket.create_server(("", port))
