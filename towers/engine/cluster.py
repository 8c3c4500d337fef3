"""Several machines, joined by TensorFlow's collective all-reduce.

Dense gradients are summed in buckets, each as soon as the backward pass has finished it. Sparse
gradients travel as the rows in use.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from towers.compat import tf
from towers.engine import gradients
from towers.engine.devices import HOST
from towers.engine.gradients import Gradient
from towers.network.session import open_session
from towers.network.workers import Workers, patience_for
from towers.task import Tensor

BUCKET_BYTES = 25 * 2**20
_HOST_GROUP, _GPU_GROUP = 1, 2
_KEYS_PER_OP = 31  # One for each power of two that an int32 holds.
_Bucket = dict[int, Tensor]


class Cluster:
    """The workers of one run and this process's place among them. By default it is alone.

    Every worker must build and run the same collectives in the same order. Dense gradients are
    summed on `device` with NCCL if it is a GPU, and otherwise on the host.
    """

    def __init__(
        self, workers: Workers | None = None, timeout: float = 600, device: str = HOST
    ) -> None:
        self._workers = workers
        self._timeout = patience_for(timeout)  # Without one, a dead peer hangs the others forever.
        self._keys = itertools.count(1, _KEYS_PER_OP)
        self._last_bucket: list[Tensor] = []
        self.index = workers.peers.index if workers else 0
        self.size = len(workers.peers.addresses) if workers else 1
        self.device = device if device.startswith("/gpu") else HOST

    @property
    def is_chief(self) -> bool:
        return self.index == 0

    def session(self, graph: Any, config: Any) -> Any:
        if self._workers is None:
            return tf.Session(graph=graph, config=config)
        return open_session(self._workers, self._timeout, graph, config)

    def sum(self, values: Sequence[Gradient]) -> list[Gradient]:
        """Sum values over the workers. Dense ones need a static shape, and sparse ones stay sparse.

        The last values are sent first, since the backward pass finishes the last layers first.
        """
        if self.size == 1:
            return list(values)
        with tf.name_scope("all_reduce"):
            sums = {i: self._join_rows(v) for i, v in enumerate(values) if gradients.is_sparse(v)}
            dense = {i: values[i] for i in reversed(range(len(values))) if i not in sums}
            for bucket in _buckets(dense):
                # NCCL deadlocks unless every worker starts its collectives in the same order.
                sums |= self._sum_bucket(bucket, self.device, after=self._last_bucket)
                self._last_bucket = [sums[next(iter(bucket))]]
        # Each sum goes back to its value's device, where the rest of the update is done.
        return [_moved(sums[i], value.device) for i, value in enumerate(values)]

    def maximum(self, value: Tensor) -> Tensor:
        return self._reduce(value, "Max", HOST)

    def broadcast(self, variables: Sequence[Any]) -> Any:
        """Return an op that copies worker 0's values to every worker."""
        with tf.name_scope("broadcast"), tf.device(HOST):
            own = [
                v.read_value() if self.is_chief else tf.zeros(v.shape, v.dtype) for v in variables
            ]
            return tf.group(
                [
                    variables[i].assign(value)
                    for bucket in _buckets(dict(enumerate(own)))
                    for i, value in self._sum_bucket(bucket, HOST, after=[]).items()
                ]
            )

    def _sum_bucket(self, bucket: _Bucket, device: str, after: Sequence[Tensor]) -> _Bucket:
        with tf.device(device):
            packed = tf.concat([tf.reshape(tensor, [-1]) for tensor in bucket.values()], 0)
            with tf.control_dependencies(after):
                total = self._reduce(packed, "Add", device)
            pieces = tf.split(total, [tensor.shape.num_elements() for tensor in bucket.values()])
            return {i: tf.reshape(p, bucket[i].shape) for i, p in zip(bucket, pieces, strict=True)}

    def _join_rows(self, value: Gradient) -> Gradient:
        """Gather every worker's rows of a sparse value.

        All workers must send one shape, and TensorFlow ties each instance key to its first shape.
        So the rows are padded to a power of two, and each power has a key of its own.
        """
        value = gradients.merge_rows(value)
        with tf.device(HOST):
            count = tf.size(value.indices)
            sizes = 2 ** np.arange(_KEYS_PER_OP, dtype=np.int32)
            power = tf.searchsorted(sizes, self.maximum(count[None]))[0]
            padding = [[0, tf.gather(sizes, power) - count]]

            def gather(part: Tensor, filler: int) -> Tensor:
                rest = [[0, 0]] * (part.shape.rank - 1)
                joined = tf.raw_ops.CollectiveGatherV2(
                    input=tf.pad(part, padding + rest, constant_values=filler),
                    group_size=self.size,
                    group_key=_HOST_GROUP,
                    instance_key=next(self._keys) + power,
                    ordering_token=[],
                    timeout_seconds=self._timeout,
                )
                return tf.ensure_shape(joined, [None, *part.shape[1:]])

            rows, values = gather(tf.cast(value.indices, tf.int64), -1), gather(value.values, 0)
            used = tf.where(rows >= 0)[:, 0]
            return tf.IndexedSlices(
                tf.gather(values, used), tf.gather(rows, used), value.dense_shape
            )

    def _reduce(self, tensor: Tensor, merge: str, device: str) -> Tensor:
        return tf.raw_ops.CollectiveReduce(
            input=tensor,
            group_size=self.size,
            group_key=_HOST_GROUP if device == HOST else _GPU_GROUP,
            instance_key=next(self._keys),
            merge_op=merge,
            final_op="Id",
            subdiv_offsets=[0],
            communication_hint="auto" if device == HOST else "nccl",
            timeout_seconds=self._timeout,
        )


def _buckets(tensors: _Bucket) -> Iterator[_Bucket]:
    """Cut tensors, in order, into messages of one type that close on reaching `BUCKET_BYTES`."""
    for dtype in dict.fromkeys(tensor.dtype for tensor in tensors.values()):
        bucket, size = {}, 0
        for index, tensor in tensors.items():
            if tensor.dtype == dtype:
                bucket[index] = tensor
                size += tensor.shape.num_elements() * dtype.size
            if size >= BUCKET_BYTES:
                yield bucket
                bucket, size = {}, 0
        if bucket:
            yield bucket


def _moved(value: Gradient, device: str) -> Gradient:
    with tf.device(device):
        moved = tf.identity(gradients.values_of(value))
    if gradients.is_sparse(value):
        return tf.IndexedSlices(moved, value.indices, value.dense_shape)
    return moved
