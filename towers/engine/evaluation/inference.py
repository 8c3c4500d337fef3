"""A model in inference mode, in a graph of its own."""

import functools
import itertools
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from towers.compat import tf
from towers.compat.onednn import speed_up_lone_images
from towers.compat.shared_constants import GraphWithSharedConstants
from towers.engine.devices import Placement
from towers.engine.failures import cause_of, explained
from towers.engine.gpu_support import choose_autotuning
from towers.engine.inputs.streamed import pair_up
from towers.engine.replicate import tower_scope
from towers.engine.sharing.graph_collections import TowerCollections, ancestors
from towers.engine.sharing.variable_placer import VariablePlacer
from towers.errors import InputError
from towers.runs.checkpoints.variables import Loader, describe_mismatches
from towers.system.memory import give_back_freed
from towers.system.startup import collector_paused
from towers.task import Tensor

T = TypeVar("T")
R = TypeVar("R")

_WRONG_SHAPE = (
    "The model cannot take the shape of this batch. Scoring and predicting use batches of any "
    "length, so write -1 or tf.shape(inputs)[0] wherever the model has a fixed batch size."
)


class Inference:
    """Runs batches on whichever tower is free. `build` returns a tower's placeholders and outputs.

    It has its own variables, so it can load EMA weights without disturbing training. `tf.metrics`
    keeps running values in one tower, so a model that uses it gets one tower, and batches in order.
    """

    def __init__(
        self, build: Callable[[], tuple[Any, Any]], placement: Placement, is_built_in: bool = False
    ) -> None:
        self._free: queue.SimpleQueue[tuple[Any, Any]] = queue.SimpleQueue()
        self._threads = len(placement.towers) + 1  # One more, to load while the others compute.
        self._has_run = False
        graph = GraphWithSharedConstants() if is_built_in and not placement.gpus else tf.Graph()
        with collector_paused(), graph.as_default():
            tf.set_random_seed(0)  # Op determinism refuses an initialiser without a seed.
            collections = TowerCollections()
            placer = VariablePlacer(placement.variable_devices, share_plain=True)
            for index, device in enumerate(placement.towers):
                # A Session can run one tower on several threads, which is as good as a copy.
                if index == 0 or not placement.follows_cores:
                    with collections.next_tower(), tower_scope(index, device, placer, False):
                        self.last_tower = build()
                self._free.put(self.last_tower)
                if running_values := tf.get_collection(tf.GraphKeys.METRIC_VARIABLES):
                    self._threads = 1
                    break
            self._running_values = {variable.op for variable in running_values}
            self._loader = Loader(tf.global_variables())
            self._initializers = [tf.local_variables_initializer(), tf.tables_initializer()]
        if not placement.gpus:
            speed_up_lone_images(graph)
        graph.finalize()
        choose_autotuning(graph)
        self._graph, self._placement = graph, placement
        self._sessions: dict[bool, Any] = {}
        self._values: Mapping[str, np.ndarray] = {}
        self._lock, self._local = threading.Lock(), threading.local()

    def reset(self) -> None:
        for session in list(self._sessions.values()):
            session.run(self._initializers)

    def is_running_value(self, output: Tensor) -> bool:
        """Say whether an output of `tf.metrics` covers all the batches since the last `reset`."""
        if not self._running_values:
            return False
        feeding = ancestors([output], control=True)
        is_running = bool(feeding & self._running_values)
        if is_running and not any(op.type.startswith("Assign") for op in feeding):
            raise InputError(
                "A value from tf.metrics is never updated. Report the second of its two results."
            )
        return is_running

    def load(self, values: Mapping[str, np.ndarray], source: object) -> None:
        if mismatches := self._loader.mismatches(values):
            raise InputError(
                f"{source} does not fit this model: {describe_mismatches(mismatches)}."
            )
        self._values = values
        for session in self._sessions.values():
            self._loader.load(session, values)

    def run(self, batch: Any) -> Any:
        tower = placeholders, outputs = self._free.get()
        try:
            with explained():
                return self._session().run(outputs, pair_up(placeholders, batch))
        except tf.errors.InvalidArgumentError as error:
            if "shape" not in (cause := cause_of(error)).lower():
                raise
            raise InputError(f"{_WRONG_SHAPE} TensorFlow says: {cause}") from error
        finally:
            self._free.put(tower)
            if not self._has_run:
                self._has_run = True
                give_back_freed()

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Call `function`, which may call `run`, on enough threads to keep every tower busy."""
        pending: deque[Future[R]] = deque()
        towers, rest = len(self._placement.towers), iter(items)
        first = list(itertools.islice(rest, towers))
        # Tell the pool's threads whether there is a batch for every tower. See `_session`.
        fills_towers = towers > 1 and self._threads > 1 and len(first) == towers
        mark = functools.partial(setattr, self._local, "fills_towers", fills_towers)
        with ThreadPoolExecutor(self._threads, initializer=mark) as pool:
            for item in itertools.chain(first, rest):
                pending.append(pool.submit(function, item))
                if len(pending) > self._threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    def close(self) -> None:
        for session in self._sessions.values():
            session.close()

    def _session(self) -> Any:
        """A lone batch gets all the cores, but batches side by side are faster with a share each.

        A Session's threads are fixed, so each case has its own, made when it is first needed.
        """
        placement = self._placement
        gets_all = placement.follows_cores and not getattr(self._local, "fills_towers", False)
        with self._lock:
            if gets_all not in self._sessions:
                config = placement.session_config()
                if gets_all:
                    config.intra_op_parallelism_threads *= len(placement.towers)
                session = tf.Session(graph=self._graph, config=config)
                session.run(self._initializers)
                self._loader.load(session, self._values)
                self._sessions[gets_all] = session
            return self._sessions[gets_all]
