"""Which GPUs the installed TensorFlow and cuDNN can drive, and how cuDNN should run on them."""

import ctypes
import importlib.metadata
import os
import re
import shutil
import subprocess
from typing import Any

from towers.compat import tf
from towers.errors import InputError, count_of

# TensorFlow 2.22's wheel holds machine code for compute capabilities 6.0 to 9.0. For 9.0, though,
# its small kernels are there only as PTX of ISA 8.5, which the driver must compile.
_OLDEST, _OLDEST_WITH_PTX, _OLDEST_WITH_ONLY_PTX = (6, 0), (9, 0), (10, 0)
_OLDEST_DRIVER_FOR_PTX = 12050
# cuDNN 9.11 dropped Pascal and Volta, which are the GPUs below compute capability 7.5.
_NEW_CUDNN, _OLDEST_FOR_NEW_CUDNN = (9, 11), (7, 5)

_LIBRARIES = (
    *("libcudart.so.12", "libcublas.so.12", "libcublasLt.so.12", "libcufft.so.11"),
    *("libcusolver.so.11", "libcusparse.so.12", "libcudnn.so.9"),
)
REINSTALL = (
    "Install CUDA's libraries with: pip install 'tensorflow[and-cuda]' 'nvidia-cudnn-cu12<9.11'"
)
_UPDATE_DRIVER = "a driver for CUDA 12.5 or later (version 555). Update NVIDIA's driver."


def count_driver_gpus() -> int:
    """Ask NVIDIA's driver, which also sees the GPUs that TensorFlow cannot use."""
    return _ask_driver("cuDeviceGetCount")


def refuse_unusable_gpus() -> None:
    """Without this, a machine that lacks one library would train on its CPU."""
    if not tf.config.list_physical_devices("GPU") and (count := count_driver_gpus()):
        raise InputError(
            f"This machine has {count_of(count, 'GPU')}, which TensorFlow cannot use. "
            f"{why_no_gpu()}\nTo run on the CPU instead, add --device_type=cpu."
        )


def why_no_gpu() -> str:
    """Name the first link that is missing between TensorFlow and a GPU, and what to do."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None and (not visible.strip() or visible.startswith("-")):
        return f"CUDA_VISIBLE_DEVICES={visible!r} hides every GPU. Unset it, or ask for a GPU."
    if not tf.test.is_built_with_cuda():
        return "This TensorFlow was built without CUDA. On Linux, install tensorflow[and-cuda]."
    if not _loads("libcuda.so.1"):
        return (
            "NVIDIA's driver (libcuda.so.1) is not there. Install it if this machine has a GPU; "
            "in Docker, add --gpus all."
        )
    if not count_driver_gpus():
        listing = ""
        if smi := shutil.which("nvidia-smi"):
            done = subprocess.run([smi, "-L"], capture_output=True, text=True, check=False)
            listing = f" (nvidia-smi says: {(done.stdout + done.stderr).strip()})"
        among = f" with CUDA_VISIBLE_DEVICES={visible}" if visible else ""
        return f"The driver finds no working GPU{among}{listing}. After a driver update, reboot."
    # TensorFlow has tried them all by now, so those that pip installed are found by name too.
    if missing := [library for library in _LIBRARIES if not _loads(library)]:
        return f"The driver is there, but {', '.join(missing)} cannot be loaded. {REINSTALL}"
    if not _loads("libnvidia-ml.so.1"):
        return (
            "libnvidia-ml.so.1, a part of NVIDIA's driver, cannot be loaded. Install the whole "
            "driver; in Docker, add `utility` to NVIDIA_DRIVER_CAPABILITIES."
        )
    return (
        "The driver and CUDA's libraries are there, but TensorFlow cannot use them. Run "
        "`TF_CPP_MIN_LOG_LEVEL=0 TF_CPP_VMODULE=dso_loader=2 towers doctor` to see why; a driver "
        "older than the libraries is the usual cause."
    )


def driver_problem(message: str) -> str | None:
    """Explain TensorFlow's error, if it comes from a small kernel that the driver did not load."""
    if re.search(r"cuLaunchKernel.*INVALID_HANDLE|UNSUPPORTED_PTX|cuModuleLoadData", message):
        return f"The driver cannot load TensorFlow's GPU kernels, which need {_UPDATE_DRIVER}"
    return None


def is_too_old(gpu: Any) -> bool:
    """Say whether TensorFlow's wheel has no code at all for a physical device."""
    return (_capability(gpu) or _OLDEST) < _OLDEST


def support_problem(gpu: Any) -> str | None:
    """Say what stands in the way of using a physical device, if anything does."""
    capability = _capability(gpu)
    if capability is None:
        return None
    described = "Its compute capability is {}.{}".format(*capability)
    if capability < _OLDEST:
        return f"{described}, and TensorFlow needs at least 6.0."
    if capability < _OLDEST_FOR_NEW_CUDNN and _cudnn_version() >= _NEW_CUDNN:
        return (
            f"{described}, which cuDNN has not supported since 9.11. Install an older one with: "
            "pip install 'nvidia-cudnn-cu12<9.11'"
        )
    if (
        capability >= _OLDEST_WITH_PTX
        and _ask_driver("cuDriverGetVersion") < _OLDEST_DRIVER_FOR_PTX
    ):
        return f"{described}, for which TensorFlow needs {_UPDATE_DRIVER}"
    if capability >= _OLDEST_WITH_ONLY_PTX:
        return (
            f"{described}, so the driver must first compile TensorFlow's kernels from PTX, which "
            "can take 30 minutes. Set CUDA_CACHE_MAXSIZE=4294967296 so that it keeps them."
        )
    return None


def choose_autotuning(graph: Any) -> None:
    """Turn cuDNN's autotuning off if image sizes vary, unless the environment has decided.

    cuDNN times its algorithms again for every convolution at every new size, after every restart.
    """
    convolutions = (op for op in graph.get_operations() if op.type == "Conv2D")
    on_gpu = (op for op in convolutions if "GPU" in op.device)
    if any(not op.inputs[0].shape[1:].is_fully_defined() for op in on_gpu):
        os.environ.setdefault("TF_CUDNN_USE_AUTOTUNE", "0")


def _capability(gpu: Any) -> tuple[int, int] | None:
    return tf.config.experimental.get_device_details(gpu).get("compute_capability")


def _ask_driver(function: str) -> int:
    """Return the number that a function of the driver gives, or 0 without a working driver."""
    if not _loads("libcuda.so.1"):
        return 0
    driver, answer = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    has_failed = driver.cuInit(0) or getattr(driver, function)(ctypes.byref(answer))
    return 0 if has_failed else answer.value


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def _cudnn_version() -> tuple[int, ...]:
    """Return the version of pip's cuDNN, or nothing if cuDNN comes from elsewhere."""
    try:
        return tuple(map(int, importlib.metadata.version("nvidia-cudnn-cu12").split(".")[:2]))
    except importlib.metadata.PackageNotFoundError:
        return ()
