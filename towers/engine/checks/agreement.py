"""Checks that the workers of one run have the same settings and data, and stay in step."""

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from towers.config.training import TrainConfig
from towers.engine.cluster import Cluster
from towers.engine.devices import HOST
from towers.engine.inputs.fingerprint import fingerprint
from towers.engine.inputs.sampler import Layout
from towers.engine.trainer import Trainer
from towers.errors import InputError, RunError
from towers.runs.launch import Launch

AllReduceMax = Callable[[int], int]
"""Returns the largest of the numbers that the workers pass."""

_TOLERANCE = 16  # In units of a float32's last place: processors round a little differently.


def check_workers_agree(
    launch: Launch, cluster: Cluster, layout: Layout, first_batch: Any, all_reduce_max: AllReduceMax
) -> None:
    """Compare everything that affects the result, and name the first thing that differs."""
    settings, record, config = launch.settings, launch.record, launch.settings.part(TrainConfig)
    flags = {k: v for k, v in settings.values.items() if settings.options[k].same_on_all_workers}
    compared = {
        "number of towers (--train_gpu_list)": layout.towers,
        **{f"--{name}": value for name, value in flags.items()},
        "choice of GPU kernels (--deterministic or --tf32)": (config.deterministic, config.tf32),
        "first batch (towers shards a stream itself, so seed it, and do not shard it)": (
            fingerprint(first_batch)
        ),
        "training data": record.fingerprints.get("train"),
        "classes": {k: v for k, v in record.metadata.items() if not k.endswith("_path")},
        "model": record.graph.get("losses"),
        "optimiser or learning rate": record.graph.get("updates"),
        "use of GPUs for the variables (--controller)": cluster.device != HOST,
    }

    def all_agree(value: Any) -> bool:
        return _spread(zlib.crc32(ascii(value).encode()) >> 1, all_reduce_max) == 0

    if not all_agree(compared):
        name = next(name for name, value in compared.items() if not all_agree((name, value)))
        raise InputError(f"The workers differ in their {name}. Give them the same flags and data.")


class Drifted(RunError):
    """The workers' weights are no longer the same, so they must not be saved."""


def check_workers_in_step(
    trainer: Trainer, session: Any, values: dict[str, float], all_reduce_max: AllReduceMax
) -> None:
    """Compare the learning rate and a digest of the weights, before a checkpoint is committed."""
    variables = [variable for update in trainer.updates for variable in update.variables]
    total = sum(np.abs(array).sum(dtype=np.float64) for array in session.run(variables))
    for name, value in (("learning rates", values.get("learning_rate", 0)), ("weights", total)):
        # The bits of floats that are not negative have the same order as the floats.
        if _spread(int(np.float32(abs(value)).view(np.int32)), all_reduce_max) > _TOLERANCE:
            raise Drifted(
                f"The workers' {name} differ at step {values.get('step')}, which was not saved. "
                "Give them all the same program, and start them again."
            )


def _spread(number: int, all_reduce_max: AllReduceMax) -> int:
    return all_reduce_max(number) + all_reduce_max(-number)
