"""Settles a launch's devices, its global batch and its kernels. A resume keeps what it must."""

import dataclasses
import logging

from towers.config.training import TrainConfig
from towers.engine.devices import Placement, most_cpu_towers, place
from towers.engine.inputs.sampler import Layout
from towers.runs.launch import Launch
from towers.system import onednn

logger = logging.getLogger(__name__)


def resolve_layout(launch: Launch, can_accumulate: bool) -> tuple[Placement, Layout]:
    """Also put the global batch and the choice of oneDNN into the launch's settings."""
    config, earlier = launch.settings.part(TrainConfig), launch.earlier
    peers = launch.workers.peers if launch.workers else None
    workers, worker = (len(peers.addresses), peers.index) if peers else (1, 0)
    batch = config.global_batch_size or (
        earlier.flags.get("global_batch_size", 0) if earlier else 0
    )
    placement = place(config, 1 if peers else _default_cpu_towers(launch, batch, can_accumulate))
    towers = len(placement.towers)
    shard_size = config.batch_size_per_gpu or max(batch // (towers * workers), 1)
    if earlier:
        # The thread count changes the rounding, so keep it, unless the towers follow the cores.
        threads = config.intra_op_threads or earlier.devices.get("intra_op_threads")
        if threads and not placement.follows_cores:
            placement = dataclasses.replace(placement, intra_op_threads=threads)
        shards, rest = divmod(batch, shard_size * workers)
        if not rest and shards % towers:
            towers = _largest_divisor(shards, towers)
            logger.warning("Using %d of the towers, to keep the global batch of %d.", towers, batch)
            placement = dataclasses.replace(placement, towers=placement.towers[:towers])
        if not config.batch_size_per_gpu and len(earlier.devices.get("towers", ())) != towers:
            logger.warning("The shards change with the number of towers, and so will the results.")
    layout = Layout.of(batch, shard_size, towers, workers, worker)
    launch.settings = launch.settings.replace(
        global_batch_size=layout.global_batch_size,
        onednn=config.onednn if placement.gpus else onednn.setting_to_store(config.onednn),
    )
    if not placement.gpus and (cause := onednn.why_precision_is_slow(config.precision)):
        logger.warning(
            "--precision=%s can be many times slower than float32 here: %s.",
            config.precision,
            cause,
        )
    return placement, layout


def _default_cpu_towers(launch: Launch, batch: int, can_accumulate: bool) -> int:
    """Share out the step's shards among the cores. The machine must not change the step itself."""
    shard_size = launch.settings.part(TrainConfig).batch_size_per_gpu
    if not shard_size and launch.earlier and (towers := launch.earlier.devices.get("towers")):
        return len(towers)  # With one shard per tower, their number must not change.
    shards = batch // (shard_size or 1) or 1
    if shard_size and not can_accumulate:
        return shards
    return _largest_divisor(shards, most_cpu_towers())


def _largest_divisor(number: int, limit: int) -> int:
    return max(count for count in range(1, limit + 1) if number % count == 0)
