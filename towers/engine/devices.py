"""From `--train_gpu_list` to devices that exist, and a Session that has them."""

import contextlib
import logging
import math
import os
import re
from dataclasses import dataclass
from typing import Any

from towers.compat import tf
from towers.config.training import DeviceConfig, TrainConfig
from towers.engine.gpu_support import (
    is_too_old,
    refuse_unusable_gpus,
    support_problem,
)
from towers.errors import InputError
from towers.system.memory import usable_bytes

logger = logging.getLogger(__name__)

HOST = "/cpu:0"
SPREAD = "spread"
_MOST_CPU_TOWERS, _BYTES_PER_CPU_TOWER = 8, 3 * 2**30


@dataclass(frozen=True)
class Placement:
    """The towers' devices, the variables' device, and the GPU numbers behind /gpu:0, ...

    With `spread`, the weights live on the towers, and `controller` is the host. `follows_cores`
    says that no flag named these CPU towers.
    """

    towers: tuple[str, ...]
    controller: str = HOST
    gpus: tuple[int, ...] = ()
    intra_op_threads: int = 1
    spread: bool = False
    follows_cores: bool = False

    @property
    def variable_devices(self) -> tuple[str, ...]:
        return self.towers if self.spread else (self.controller,)

    def __str__(self) -> str:
        count = len(self.towers)
        kind = "GPU" if self.gpus else "CPU"
        gpus = f" (GPUs {','.join(map(str, self.gpus))})" if self.gpus else ""
        where = "spread over them" if self.spread else f"on {self.controller}"
        return f"{count} {kind} tower{'s' * (count > 1)}{gpus}, variables {where}"

    def session_config(self) -> Any:
        """Return a `ConfigProto` under which these devices exist."""
        cpus = [name for name in (HOST, self.controller, *self.towers) if name.startswith("/cpu")]
        config = tf.ConfigProto(
            # For ops without a GPU kernel. `place` has made sure that it hides no absent device.
            allow_soft_placement=True,
            device_count={"CPU": 1 + max(map(_index, cpus)), "GPU": len(self.gpus)},
            intra_op_parallelism_threads=self.intra_op_threads,
        )
        config.gpu_options.allow_growth = True
        config.gpu_options.visible_device_list = ",".join(map(str, self.gpus))
        return config


def place(config: DeviceConfig, cpu_towers: int = 1) -> Placement:
    """Choose the devices that `config` asks for, and keep TensorFlow off all other GPUs.

    A listed GPU that is absent is an error. With neither a list nor a GPU, there are `cpu_towers`
    towers. Call this before anything runs in TensorFlow.
    """
    wanted = config.train_gpu_list
    listed = _find_gpus(wanted) if config.device_type == "gpu" else ()
    # Eager mode numbers its GPUs in ascending order, whatever order it is given.
    gpus = tuple(sorted(listed))
    _claim_gpus(gpus)
    if gpus:
        # A trained model must give what it gives on a CPU, so only training may use TF32.
        uses_tf32 = isinstance(config, TrainConfig) and config.tf32
        tf.config.experimental.enable_tensor_float_32_execution(uses_tf32)
        towers = tuple(f"/gpu:{gpus.index(gpu)}" for gpu in listed)
    else:
        count = cpu_towers if wanted is None else max(len(wanted), 1)
        towers = tuple(f"/cpu:{index}" for index in range(count))
    threads = config.intra_op_threads or (_cores() if gpus else math.ceil(_cores() / len(towers)))
    name = config.controller or (SPREAD if gpus else "")
    spread = name == SPREAD and len(towers) > 1
    controller = _controller("" if name == SPREAD else name, towers)
    return Placement(towers, controller, gpus, threads, spread, wanted is None and not gpus)


def most_cpu_towers() -> int:
    """Towers side by side use the cores better than threads within an op, but each needs memory."""
    return max(1, min(_cores(), _MOST_CPU_TOWERS, usable_bytes() // _BYTES_PER_CPU_TOWER))


def _find_gpus(wanted: tuple[int, ...] | None) -> tuple[int, ...]:
    """GPUs are numbered among those that CUDA shows, so a scheduler's choice is respected."""
    present = tf.config.list_physical_devices("GPU")
    if wanted != ():
        refuse_unusable_gpus()
    gpus = tuple(range(len(present))) if wanted is None else wanted
    if absent := [gpu for gpu in gpus if gpu >= len(present)]:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        raise InputError(
            f"--train_gpu_list asks for GPU {','.join(map(str, absent))}, but TensorFlow sees "
            f"{len(present)} GPU{'s' * (len(present) != 1)}"
            + ("" if visible is None else f" (CUDA_VISIBLE_DEVICES={visible})")
            + ". Add --device_type=cpu to run the same towers on the CPU, or run `towers doctor` "
            "to learn why."
        )
    for gpu in gpus:
        if is_too_old(present[gpu]):
            raise InputError(
                f"GPU {gpu} cannot be used. {support_problem(present[gpu])} Leave it out of "
                "--train_gpu_list, or add --device_type=cpu."
            )
    return gpus


def _claim_gpus(gpus: tuple[int, ...]) -> None:
    """Give the eager context, which tf.data starts, the same GPU options as the Session.

    Whichever of the two starts first maps GPUs to /gpu:N and makes their allocators for good.
    """
    present = tf.config.list_physical_devices("GPU")
    chosen = [present[gpu] for gpu in gpus]
    with contextlib.suppress(RuntimeError):  # The context has started already.
        tf.config.set_visible_devices(chosen, "GPU")
        for gpu in chosen:
            tf.config.experimental.set_memory_growth(gpu, True)
    claimed = sorted(map(present.index, tf.config.get_visible_devices("GPU")))
    if any(mine != other for mine, other in zip(gpus, claimed, strict=False)):
        raise InputError(
            "TensorFlow has already claimed other GPUs in this process. Choose them with "
            "CUDA_VISIBLE_DEVICES, and leave --train_gpu_list unset."
        )
    for number, device in zip(gpus, chosen, strict=True):
        if problem := support_problem(device):
            logger.warning("GPU %d: %s", number, problem)


def _controller(name: str, towers: tuple[str, ...]) -> str:
    if not name:
        return towers[0] if len(towers) == 1 else HOST
    match = re.fullmatch(r"/?(?:device:)?(cpu|gpu)(?::(\d+))?", name.lower())
    device = f"/{match[1]}:{int(match[2] or 0)}" if match else name
    choices = list(dict.fromkeys((HOST, *towers)))
    if device not in choices:
        raise InputError(f"--controller={name} must be one of {', '.join([*choices, SPREAD])}.")
    return device


def _index(device: str) -> int:
    return int(device.rpartition(":")[2])


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
