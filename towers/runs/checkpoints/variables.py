"""Variables by name: choosing them, and loading values into them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from towers.compat import tf
from towers.compat.partitions import slice_info
from towers.errors import InputError

EMA_SUFFIX = "/ExponentialMovingAverage"
TOWER_SCOPE = re.compile(r"(?<![^/])tower_\d+/")
_MAX_EMA_DISTANCE, _MAX_EMA_BIAS_DISTANCE = 0.1, 0.5  # Relative to the weights' norm.
_SLOT = re.compile(
    r"/(Adam|Adagrad|Adadelta|Momentum|RMSProp|Ftrl|ExponentialMovingAverage)(_\d+)?$"
)
T = TypeVar("T")


def in_scope(name: str, scope: str) -> bool:
    """Match whole parts of a name, so that the scope conv1 does not hold conv10/weights."""
    return f"{name}/".startswith(f"{scope.strip('/')}/")


def unfrozen(variables: Sequence[Any], frozen_scopes: Sequence[str]) -> list[Any]:
    """Drop the variables in the scopes. A scope that holds nothing is an error."""
    names = [variable.op.name for variable in tf.global_variables()]
    for scope in frozen_scopes:
        if not any(in_scope(name, scope) for name in names):
            known = ", ".join(dict.fromkeys(name.partition("/")[0] for name in names))
            raise InputError(f"--frozen_scopes: nothing is in {scope!r}. The model has {known}.")
    return [v for v in variables if not any(in_scope(v.op.name, s) for s in frozen_scopes)]


class Loader:
    """Puts arrays into variables by name, even after the graph is finalised."""

    def __init__(self, variables: Iterable[Any]) -> None:
        self.variables = {variable.op.name: variable for variable in variables}
        self._assignments = {}
        with tf.name_scope("load"):
            for name, variable in self.variables.items():
                self._assignments[name] = _assignment(variable)

    def mismatches(self, values: Mapping[str, np.ndarray]) -> dict[str, str]:
        """Map each variable that `values` cannot fill to the reason."""
        found, values = {}, values_for(values, self.variables.values())
        for name, variable in self.variables.items():
            if name not in values:
                found[name] = "is missing"
            elif not variable.shape.is_compatible_with(shape := np.shape(values[name])):
                found[name] = f"has shape {shape} instead of {variable.shape}"
        return found

    def load(self, session: Any, values: Mapping[str, np.ndarray]) -> set[str]:
        """Load those of `values` that name a variable, converting types. Return those names."""
        values = values_for(values, self.variables.values())
        chosen = {name: self._assignments[name] for name in values if name in self._assignments}
        feed = {value: values[name] for name, (value, _) in chosen.items()}
        session.run([assign for _, assign in chosen.values()], feed)
        return set(chosen)


def _assignment(variable: Any) -> tuple[Any, Any]:
    """Return a tensor to feed, and the op that assigns it. Most initialisers can serve as that."""
    initializer = variable.initializer
    if getattr(initializer, "type", "") == "AssignVariableOp":
        value = initializer.inputs[1]
        is_own = len(value.consumers()) == 1 and value.shape == variable.shape
        if is_own and value.graph.is_feedable(value):
            return value, initializer
    value = tf.placeholder(variable.dtype.base_dtype, variable.shape)
    return value, variable.assign(value, read_value=False)


def values_for(values: Mapping[str, np.ndarray], variables: Iterable[Any]) -> dict[str, np.ndarray]:
    """Add the values of the variables that a checkpoint holds under another name.

    A Saver stores a partitioned variable whole, so table/part_0 is cut from `table`. A variable
    of one tower's own, such as bn/tower_1/mean, takes the first tower's value or the model's.
    """
    parts: dict[str, np.ndarray] = {}
    for variable in variables:
        for scope in ("tower_0/", ""):
            if (other := TOWER_SCOPE.sub(scope, variable.op.name)) in values:
                parts.setdefault(variable.op.name, values[other])
        info = slice_info(variable)
        if info and np.shape(values.get(info.full_name, 0)) == tuple(info.full_shape):
            extents = zip(info.var_offset, info.var_shape, strict=True)
            where = tuple(slice(start, start + size) for start, size in extents)
            parts[variable.op.name] = values[info.full_name][where]
    return parts | dict(values)


def describe_mismatches(mismatches: Mapping[str, str], limit: int = 4) -> str:
    listed = "; ".join(f"{name} {why}" for name, why in list(mismatches.items())[:limit])
    return listed + (f"; and {len(mismatches) - limit} more" if len(mismatches) > limit else "")


def select_weights(values: Mapping[str, T], use_ema: bool) -> dict[str, T]:
    """Drop the EMA shadows. With `use_ema`, they first replace their variables' values.

    An average without a variable stays: old batch norm keeps its statistics that way.
    """
    shadows = {name.removesuffix(EMA_SUFFIX): v for name, v in values.items() if _is_average(name)}
    selected = {
        name: value
        for name, value in values.items()
        if not (_is_average(name) and name.removesuffix(EMA_SUFFIX) in values)
    }
    return selected | shadows if use_ema else selected


def ema_lags_behind(values: Mapping[str, np.ndarray]) -> bool:
    """Say whether the EMA is too far from the weights to be a trained model.

    TensorFlow 1's EMA starts at the initial values, and with a decay of 0.9999 it takes tens of
    thousands of steps to leave them. Biases show that soonest, since they start at zero.
    """

    def distance(names: Sequence[str]) -> float:
        gap = sum(np.square(values[n] - values[n + EMA_SUFFIX], dtype=float).sum() for n in names)
        size = sum(np.square(values[name], dtype=float).sum() for name in names)
        return float(np.sqrt(gap / size)) if size else 0.0

    averaged = [name for name in values if name + EMA_SUFFIX in values]
    biases = [name for name in averaged if re.search(r"(^|/)(b|bias(es)?|beta)\d*$", name)]
    return distance(averaged) > _MAX_EMA_DISTANCE or distance(biases) > _MAX_EMA_BIAS_DISTANCE


def unused_weights(values: Mapping[str, np.ndarray], variables: Iterable[Any]) -> list[str]:
    """Name the layers' weights in a checkpoint for which the model has no variable."""
    known = {(info.full_name if (info := slice_info(v)) else v.op.name) for v in variables}
    known = {TOWER_SCOPE.sub("", name) for name in known}

    def is_known(name: str) -> bool:
        """Optimiser slots and parts lie in the scope of their variable."""
        parts = TOWER_SCOPE.sub("", name).split("/")
        return any("/".join(parts[:count]) in known for count in range(1, len(parts) + 1))

    # A scalar without a slot is a counter, or the state of an optimiser.
    with_slots = {name.rpartition("/")[0] for name in values if _SLOT.search(name)}
    trained = [n for n in weight_names(values) if np.ndim(values[n]) or n in with_slots]
    return [name for name in trained if not is_known(name)]


def weight_names(values: Mapping[str, np.ndarray]) -> list[str]:
    """Leave out the optimiser's slots and the EMA."""
    return [n for n in values if n.rpartition("/")[0] not in values and not _SLOT.search(n)]


def _is_average(name: str) -> bool:
    return name.endswith(EMA_SUFFIX)
