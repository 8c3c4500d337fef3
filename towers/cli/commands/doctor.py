"""Report versions and devices, and run a forward and backward pass on each."""

import platform

from towers._version import __version__
from towers.config.resolver import Request, resolve
from towers.config.training import DeviceConfig
from towers.system.broken_install import installed_version
from towers.system.startup import load_tensorflow
from towers.task import Json

_PACKAGES = ("tensorflow", "tf-slim", "tf-keras", "numpy", "pillow", "nvidia-cudnn-cu12")
_EXTRAS = {
    "gpu": ("nvidia-cudnn-cu12",),
    "onnx": ("tf2onnx", "onnxruntime"),
    "tflite": ("ai-edge-litert",),
    "video": ("av",),
    "tensorboard": ("tensorboard",),
}

SECTIONS = ()


def run(request: Request) -> Json:
    resolve(request)
    load_tensorflow()
    from towers.compat import tf
    from towers.engine.devices import HOST, place
    from towers.engine.diagnosis import exercise
    from towers.engine.gpu_support import is_too_old, support_problem, why_no_gpu

    gpus = tf.config.list_physical_devices("GPU")
    usable = tuple(index for index, gpu in enumerate(gpus) if not is_too_old(gpu))
    config = place(DeviceConfig(train_gpu_list=usable)).session_config()
    config.allow_soft_placement = False
    devices: Json = {HOST: {"name": platform.machine(), "check": exercise(HOST, config)}}
    for index, gpu in enumerate(gpus):
        details = tf.config.experimental.get_device_details(gpu)
        check = exercise(f"/gpu:{usable.index(index)}", config) if index in usable else "not tried"
        devices[f"/gpu:{index}"] = {
            "name": details.get("device_name", "unknown"),
            "support": support_problem(gpu) or "ok",
            "check": check,
        }
    report: Json = {
        "versions": {
            "towers": __version__,
            "python": platform.python_version(),
            **{name: installed_version(name) for name in _PACKAGES},
        },
        "extras": {
            name: "installed"
            if all(map(installed_version, packages))
            else f"missing: pip install '.[{name}]'"
            for name, packages in _EXTRAS.items()
        },
        "devices": devices,
    }
    if not gpus:
        report["no_gpu_because"] = why_no_gpu()
    return report
