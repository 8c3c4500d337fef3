"""A Session on a worker's own TensorFlow server."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable
from concurrent import futures
from typing import Any

from towers.compat import tf
from towers.errors import InputError
from towers.network.gate import Gate
from towers.network.workers import Workers

_GRPC_VARIABLE = "TF_GRPC_DEFAULT_OPTIONS"
_GRPC_OPTIONS = {
    # gRPC would send its connections to `http_proxy`, even those to loopback.
    "grpc.enable_http_proxy": 0,
    # A port number can come again, and would get the connection of this process's earlier run.
    "grpc.use_local_subchannel_pool": 1,
}
_POLL_SECONDS = 0.1


def open_session(workers: Workers, timeout: float, graph: Any, config: Any) -> Any:
    """Start this worker's server behind a `Gate`, and open a Session that places ops on it only."""
    config.experimental.collective_group_leader = "/job:worker/replica:0/task:0"
    config.device_filters.append(f"/job:worker/task:{workers.peers.index}")
    _set_grpc_options()
    with contextlib.ExitStack() as stack:
        gate = stack.enter_context(Gate(workers.peers, timeout))
        try:
            server = tf.distribute.Server(
                {"worker": gate.addresses}, "worker", workers.peers.index, "grpc", config, False
            )
        except tf.errors.OpError as error:
            raise InputError(f"TensorFlow's server cannot start: {error.message}") from None
        gate.guard(int(server.target.rpartition(":")[2]))
        server.start()
        workers.on_loss = gate.cut
        return _WorkerSession(server, graph, config, workers, stack.pop_all())


class _WorkerSession(tf.Session):
    """Gives up a run when worker 0 is lost.

    Before the first run of a collective, TensorFlow asks worker 0 for a step's id, and it tries
    for ever. That can be neither cancelled nor interrupted, so the run gets a thread of its own.
    """

    def __init__(
        self, server: Any, graph: Any, config: Any, workers: Workers, gate: contextlib.ExitStack
    ) -> None:
        self._server, self._workers, self._gate = server, workers, gate
        self._is_abandoned = False
        super().__init__(server.target, graph, config)

    def run(self, *arguments: Any, **options: Any) -> Any:
        run = functools.partial(super().run, *arguments, **options)
        try:
            return run() if self._workers.peers.index == 0 else self._run_on_a_thread(run)
        except tf.errors.OpError:
            self._workers.raise_if_lost()
            raise

    def _run_on_a_thread(self, run: Callable[[], Any]) -> Any:
        result: futures.Future[Any] = futures.Future()

        def run_to_the_end() -> None:
            try:
                result.set_result(run())
            except BaseException as error:
                result.set_exception(error)

        # Not an executor, whose threads Python waits for at its exit.
        threading.Thread(target=run_to_the_end, daemon=True).start()
        try:
            while not futures.wait([result], _POLL_SECONDS).done:
                # The gate has been cut by now, which ends any run that can be ended.
                if self._workers.lost is not None and not futures.wait([result], 1).done:
                    self._workers.raise_if_lost()
            return result.result()
        finally:
            self._is_abandoned |= not result.done()

    def close(self) -> None:
        with self._gate:
            if not self._is_abandoned:  # Closing waits for every run to end.
                self._workers.wait_until_done()
                super().close()


def _set_grpc_options() -> None:
    given = os.environ.get(_GRPC_VARIABLE, "").split(",")
    kept = [option for option in given if option and option.partition("=")[0] not in _GRPC_OPTIONS]
    ours = [f"{name}={value}" for name, value in _GRPC_OPTIONS.items()]
    os.environ[_GRPC_VARIABLE] = ",".join([*kept, *ours])
