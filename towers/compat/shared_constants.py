"""A graph that is quicker to build and to start, for towers' own models on a CPU."""

from typing import Any

import tensorflow.compat.v1 as tf

_SMALL_BYTES = 48


class GraphWithSharedConstants(tf.Graph):
    """Makes each small constant once per device. Such constants are a third of a model's ops.

    A user's model must not get this graph, since it may feed a constant or find one by name.
    """

    def __init__(self) -> None:
        super().__init__()
        self._constants: dict[tuple[Any, ...], Any] = {}

    def _create_op_internal(self, op_type: str, *arguments: Any, **options: Any) -> Any:
        create = super()._create_op_internal
        value = (options.get("attrs") or {}).get("value") if op_type == "Const" else None
        if value is None or value.ByteSize() > _SMALL_BYTES or self._control_flow_context:
            return create(op_type, *arguments, **options)
        devices = [op.device for op in self._colocation_stack.peek_objs()]
        devices += [spec.raw_string for spec in self._device_function_stack.peek_objs()]
        key = value.SerializeToString(), next(iter(devices), None)
        if key not in self._constants:
            with self.control_dependencies(None):
                self._constants[key] = create(op_type, *arguments, **options)
        return self._constants[key]
