"""TensorFlow's errors, turned into messages that name the cause."""

import contextlib
import errno
import re
from collections.abc import Iterator
from typing import Any

from towers.compat import tf
from towers.config.cluster import read_tf_config
from towers.engine.gpu_support import driver_problem
from towers.errors import InputError, RunError, another_worker_stopped, unwritable
from towers.runs.checkpoints.names import SERIES

NOT_FINITE = "towers: not finite:"
"""Starts the message of every check in the graph, so that `explained` can recognise it."""

_CONNECTION_ERRORS = (
    *(tf.errors.UnavailableError, tf.errors.DeadlineExceededError),
    *(tf.errors.AbortedError, tf.errors.CancelledError),
)
_OUT_OF_MEMORY = (
    "Out of memory. Lower --batch_size_per_gpu (gradients then accumulate up to "
    "--global_batch_size), or --input_size where the model has one, or use --precision=float16."
)


class NotFinite(RunError):
    """A loss, gradient or weight is NaN or infinite. `tower` is the one at fault, if known."""

    def __init__(self, what: str) -> None:
        what, _, tower = what.partition(" of tower ")
        self.what, self.tower = what, int(tower) if tower else None
        super().__init__(f"NaN or infinity in {what}. The step was not applied.")


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Raise a `RunError` for a failure of `Session.run` that has a known cause."""
    try:
        yield
    except MemoryError:
        raise RunError(_OUT_OF_MEMORY) from None
    except tf.errors.OpError as error:
        message = cause_of(error)
        if found := re.search(rf"{NOT_FINITE} ((?:the|variable) [^;{{]+);", message):
            raise NotFinite(found[1]) from None
        if found := re.search(rf"{SERIES}-\d+\S*; ([^\n]+)", error.message):
            raise unwritable("The checkpoint", found[1].strip()) from None
        if isinstance(error, tf.errors.ResourceExhaustedError):
            raise RunError(f"{_OUT_OF_MEMORY} TensorFlow says: {message}") from None
        if problem := driver_problem(message):
            raise InputError(problem) from None
        if isinstance(error, tf.errors.UnimplementedError) and "determinis" in message.lower():
            raise InputError(
                "The model has an op without a deterministic kernel. Replace it, or give "
                f"--nodeterministic. TensorFlow says: {message}"
            ) from None
        in_collective = error.node_def is not None and error.node_def.op.startswith("Collective")
        if read_tf_config()[0] and isinstance(error, _CONNECTION_ERRORS):
            raise another_worker_stopped() from None
        if read_tf_config()[0] and in_collective:  # The cause may also be NCCL's own.
            raise another_worker_stopped(f"TensorFlow says: {message}") from None
        raise


def cause_of(error: Any) -> str:
    """Return the message of TensorFlow's error on one line, without its stack traces."""
    message = error.message.partition("Original stack trace")[0]
    lines = [line for line in message.splitlines() if not line.lstrip().startswith('File "')]
    return " ".join(" ".join(lines).split())[:1000]


@contextlib.contextmanager
def explaining_disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EROFS):
            raise
        raise unwritable("The run directory", error.strerror) from None
