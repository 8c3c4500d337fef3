"""The host's memory: how much there is, and how freed memory is kept or given back."""

import contextlib
import ctypes
import os
from pathlib import Path

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By the controller's name in `_MEMBERSHIP`, which is empty in version 2 of cgroups.
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def usable_bytes() -> int:
    """Return the machine's memory, or the lower limit that a container or a scheduler has set."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controller, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents) if controller in _LIMIT_FILES else ():
            with contextlib.suppress(
                OSError, ValueError
            ):  # Without a limit, it is absent or "max".
                file = _CGROUPS / controller / folder / _LIMIT_FILES[controller]
                limits.append(int(file.read_text()))
    return min(limits)


def pool_tensors() -> None:
    """Reuse freed tensors, as oneDNN does. With malloc, large ones page-fault at each step."""
    os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
    # The pool's own limit is 64 GB, whatever the machine has.
    os.environ.setdefault("TF_CPU_BFC_MEM_LIMIT_IN_MB", str(max(usable_bytes() >> 20, 2**16)))


def give_back_freed() -> None:
    """A Session's first run frees many copies of the graph, which glibc would keep for good."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
