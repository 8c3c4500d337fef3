"""The workers that TF_CONFIG names."""

import json
import os
from typing import Any

from towers.errors import InputError

_JOBS = ("chief", "master", "worker")


def read_tf_config() -> tuple[list[str], int]:
    """Return the workers' addresses and this one's index. A single process has no addresses.

    A chief or master, where there is one, is worker 0.
    """
    try:
        addresses, index = _parse(json.loads(os.environ.get("TF_CONFIG", "").strip() or "{}"))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        cause = {
            ValueError: str(error),
            KeyError: f"it lacks {error}",
            json.JSONDecodeError: f"it is not JSON: {error}",
        }.get(type(error), "a value has the wrong type")
        raise InputError(
            f"TF_CONFIG cannot be used ({cause}). It should be like "
            '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", '
            '"index": 0}}.'
        ) from None
    return (addresses, index) if len(addresses) > 1 else ([], 0)


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise ValueError(f"the address {address!r} is not HOST:PORT")
    return host.strip("[]").lower(), int(port)


def _parse(settings: Any) -> tuple[list[str], int]:
    if "sparseCluster" in settings:
        raise ValueError("sparseCluster hides the other workers; turn enableDynamicWorker off")
    jobs = settings.get("cluster", {})
    for job, listed in jobs.items():
        if job not in _JOBS:
            raise ValueError(f"towers has no use for the job {job!r}")
        if not isinstance(listed, list):
            raise ValueError(f"the job {job!r} is not a list of addresses")
    addresses = [address for job in _JOBS for address in jobs.get(job, ())]
    if len(addresses) < 2 and not settings.get("task"):
        return addresses, 0
    job, index = settings["task"]["type"], int(settings["task"]["index"])
    if not addresses and job in _JOBS and index == 0:
        return [], 0
    if not 0 <= index < len(jobs.get(job, ())):
        raise ValueError(f"it has no address for {job} {index}")
    if len(addresses) > 1 and len(set(map(split_address, addresses))) < len(addresses):
        raise ValueError("two workers have the same address")
    return addresses, addresses.index(jobs[job][index])
