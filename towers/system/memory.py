"""The host's memory: how much there is, and how freed memory is kept or given back."""

import ctypes
import os


def physical_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def pool_tensors() -> None:
    """Reuse freed tensors, as oneDNN does. With malloc, large ones page-fault at each step."""
    os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
    # The pool's own limit is 64 GB, whatever the machine has.
    os.environ.setdefault("TF_CPU_BFC_MEM_LIMIT_IN_MB", str(max(physical_bytes() >> 20, 2**16)))


def give_back_freed() -> None:
    """A Session's first run frees many copies of the graph, which glibc would keep for good."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
