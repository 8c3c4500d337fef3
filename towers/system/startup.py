"""What has to be decided before TensorFlow loads."""

import contextlib
import gc
import os
import re
import sys
import tempfile
from collections.abc import Iterator

from towers.system import memory, onednn

_KERAS_PRELOAD = "keras.src.optimizers"  # TensorFlow goes on without it if this import fails.
_NOISE = re.compile(
    r"[IWE]\d{4} \d\d:|\d{4}-\d\d-\d\d \S+ [IWE] |WARNING: All log messages|To enable the"
)
# Abseil ends the heading with a space in some processes, and not in others.
_NO_DRIVER = re.compile(r"=== Source Location Trace: === ?\n.*cuda_status\.cc:\d+\n\n")


def load_tensorflow(onednn_setting: str = "auto", onednn_gains: bool = False) -> None:
    """Import TensorFlow quietly, after choosing oneDNN. It opens no GPU until `place` asks."""
    onednn.choose(onednn_setting, onednn_gains)
    if not onednn.may_be_on():
        memory.pool_tensors()
    # Otherwise whichever device is made first, such as tf.data's, fixes the threads of all others.
    os.environ.setdefault("TF_OVERRIDE_GLOBAL_THREADPOOL", "true")
    is_first_import = "tensorflow" not in sys.modules
    with quiet_tensorflow(), collector_paused(), _keras_deferred():
        from towers.compat import tf

        if is_first_import:
            gc.freeze()  # Or each full collection would walk TensorFlow's modules again.
        with contextlib.suppress(RuntimeError):  # The caller has started TensorFlow already.
            tf.config.set_visible_devices([], "GPU")


@contextlib.contextmanager
def _keras_deferred() -> Iterator[None]:
    """Keep TensorFlow from importing Keras, a third of its import time. `tf.keras` still works."""
    modules: dict[str, object] = sys.modules  # type: ignore[assignment]
    modules.setdefault(_KERAS_PRELOAD, None)
    try:
        yield
    finally:
        if modules[_KERAS_PRELOAD] is None:
            del modules[_KERAS_PRELOAD]


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Pause garbage collection, which slows down work that makes millions of live objects."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextlib.contextmanager
def quiet_tensorflow() -> Iterator[None]:
    """Hide the lines that TensorFlow prints as it loads, unless TF_CPP_MIN_LOG_LEVEL is set.

    The first of them ignore every logging setting, so file descriptor 2 is filtered.
    """
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")  # As nvidia-smi numbers GPUs.
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "3":
        yield
        return
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as capture:
        os.dup2(capture.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)
            capture.seek(0)
            text = _NO_DRIVER.sub("", capture.read().decode(errors="replace"))
            lines = text.splitlines(keepends=True)
            sys.stderr.writelines(line for line in lines if not _NOISE.match(line))
