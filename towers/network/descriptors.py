"""Replacing the sockets that gRPC uses in this process. TensorFlow has no way to give it any."""

import contextlib
import ctypes
import functools
import os
import platform
import re
import socket
import struct
import threading
from collections.abc import Callable
from pathlib import Path

_EPOLL_CTL_ADD = 1
_EPOLL_EVENT = struct.Struct("=IQ" if platform.machine() == "x86_64" else "IQ")
_searching = threading.Lock()  # A search makes copies, which another search would also find.


def find(matches: Callable[[socket.socket], bool]) -> list[int]:
    """Return the descriptors of this process's sockets that match."""
    found = []
    with _searching:
        for path in Path("/proc/self/fd").iterdir():
            with contextlib.suppress(OSError):
                # Closing a copy of a file's descriptor would drop the process's locks on that file.
                if str(path.readlink()).startswith("socket:"):
                    with socket.socket(fileno=os.dup(int(path.name))) as own:
                        if matches(own):
                            found.append(int(path.name))
    return found


def replace(
    descriptor: int, new: socket.socket, meanwhile: Callable[[], None] = lambda: None
) -> None:
    """Make one of gRPC's descriptors stand for `new`.

    `meanwhile` is called between the two sockets, while gRPC can neither read nor write.
    """
    watches = _epoll_watches(descriptor)
    blocked, other_end = socket.socketpair()
    with blocked, other_end:
        blocked.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            while True:
                blocked.send(bytes(2**16))
        os.dup2(blocked.fileno(), descriptor, inheritable=False)
        try:
            meanwhile()
        finally:
            new.setblocking(False)
            os.dup2(new.fileno(), descriptor, inheritable=False)
            # epoll forgets a descriptor when its socket is closed.
            if any(watch() for watch in watches):
                raise ConnectionError("epoll refused the new socket")


def _epoll_watches(descriptor: int) -> list[Callable[[], int]]:
    """Return the calls that register `descriptor` again, wherever it is watched now."""
    pattern = re.compile(rf"tfd: +{descriptor} events: +(\w+) data: +(\w+)")
    watches: list[Callable[[], int]] = []
    for path in Path("/proc/self/fdinfo").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if row := pattern.search(path.read_text()):
                event = _EPOLL_EVENT.pack(int(row[1], 16), int(row[2], 16))
                arguments = int(path.name), _EPOLL_CTL_ADD, descriptor, event
                watches.append(functools.partial(ctypes.CDLL(None).epoll_ctl, *arguments))
    if not watches:
        raise ConnectionError("gRPC does not watch its socket with epoll")
    return watches
