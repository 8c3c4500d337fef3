"""From the towers' losses to the gradient that a step applies, and the values that it reports."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from towers.compat import tf
from towers.config.optimizer import OptimizerConfig
from towers.engine import gradients
from towers.engine.cluster import Cluster
from towers.engine.gradients import GradsAndVars, average_gradients
from towers.engine.replicate import Tower
from towers.engine.step.accumulation import Accumulator
from towers.engine.step.optimizers import decayed_variables
from towers.errors import InputError, some_of
from towers.task import Tensor, Tensors

logger = logging.getLogger(__name__)

_BEFORE_CLIPPING = "norm_before_clipping"


@dataclass(frozen=True)
class Update:
    """An optimiser that minimises the towers' losses."""

    towers: Sequence[Tower]
    variables: Sequence[Any]
    optimizer: Any
    learning_rate: Tensor


@dataclass(frozen=True)
class TowerGradients:
    """One tower's gradients and reported values, each summed over the rounds of a step."""

    grads_and_vars: GradsAndVars
    values: Tensors
    accumulator: Accumulator | None = None


@dataclass(frozen=True)
class Reduction:
    """A whole global batch: its gradient, regularised and clipped, and the numbers to report.

    `finite` covers every loss, and every gradient as it was before any clipping.
    """

    grads_and_vars: GradsAndVars
    values: Tensors
    finite: Tensor
    accumulator: Accumulator | None


def differentiate(
    tower: Tower, variables: Sequence[Any], config: OptimizerConfig, loss_scale: Tensor | float
) -> TowerGradients:
    """Compute one tower's gradients on its device, unscaled and clipped by value."""
    values = {**tower.losses, **tower.metrics}
    with tf.device(tower.device):
        loss = tf.add_n(list(tower.losses.values())) * loss_scale
        found = tf.gradients(loss, variables, colocate_gradients_with_ops=True)
        unscale = 1 / loss_scale
        found = [gradients.scale(gradient, unscale) for gradient in found]
        if config.clip_by_value:
            values[_BEFORE_CLIPPING] = gradients.global_norm(found)
            found = [gradients.clip_by_value(gradient, config.clip_by_value) for gradient in found]
    return TowerGradients(list(zip(found, variables, strict=True)), values)


def accumulate(tower: TowerGradients, device: str, rounds: int) -> TowerGradients:
    """Add the earlier rounds, on the tower's own device, so that gradients leave it only once."""
    if rounds == 1:
        return tower
    with tf.device(device):
        present = {v.ref(): _with_shape(g, v) for g, v in tower.grads_and_vars if g is not None}
        accumulator = Accumulator([tf.stack(list(tower.values.values())), *present.values()])
        values, *summed = accumulator.totals
        named = dict(zip(tower.values, tf.unstack(values), strict=True))
    totals = dict(zip(present, summed, strict=True))
    pairs = [(totals.get(variable.ref()), variable) for _, variable in tower.grads_and_vars]
    return TowerGradients(pairs, named, accumulator)


def complete_reduction(
    update: Update,
    averaged: GradsAndVars,
    towers: Sequence[TowerGradients],
    config: OptimizerConfig,
    rounds: int,
    cluster: Cluster,
) -> Reduction:
    """Extend this machine's `averaged` gradients to all machines, regularise and clip."""
    pairs = [pair for pair in averaged if pair[0] is not None]
    if not pairs:
        raise InputError(
            "The loss has no gradient with respect to any trainable variable. Look for "
            "tf.stop_gradient, tf.argmax or an integer cast on the way to it, or for too many "
            "--frozen_scopes."
        )
    if unused := [variable.op.name for gradient, variable in averaged if gradient is None]:
        logger.warning("The loss gives no gradient for: %s.", some_of(unused))
    names = list(towers[0].values)
    rows = []
    for tower, computed in zip(update.towers, towers, strict=True):
        with tf.device(tower.device):  # One copy to the host, not one per value.
            rows.append(tf.stack([computed.values[name] for name in names]))
    means = tf.reduce_mean(rows, axis=0)

    parts = [means, *(_with_shape(gradient, variable) for gradient, variable in pairs)]
    means, *summed = cluster.sum(parts)
    share = 1 / (rounds * cluster.size)
    values = dict(zip(names, tf.unstack(means * share), strict=True))
    pairs = [
        (gradients.scale(gradient, 1.0 if config.sum_gradients else share), variable)
        for gradient, (_, variable) in zip(summed, pairs, strict=True)
    ]

    total = tf.add_n([values[name] for name in update.towers[0].losses])
    pairs, penalties = _regularize(pairs, update.variables, update.towers[0].regularizers, config)
    if penalties:
        values["regularization"] = tf.add_n(penalties)
        total += values["regularization"]
    values.pop("loss", None)
    norm = gradients.global_norm(gradient for gradient, _ in pairs)
    finite = tf.is_finite(total + norm + values.pop(_BEFORE_CLIPPING, 0.0))
    if limit := config.clip_by_global_norm:
        shrink = limit / tf.maximum(norm, limit)
        pairs = [(gradients.scale(gradient, shrink), variable) for gradient, variable in pairs]
    values = {"loss": total, **values, "gradient_norm": norm, "learning_rate": update.learning_rate}
    accumulators = [tower.accumulator for tower in towers if tower.accumulator]
    return Reduction(
        pairs, values, finite, Accumulator.joining(accumulators) if accumulators else None
    )


def merge_values(updates: Sequence[Tensors]) -> Tensors:
    """Sum the updates' `loss`. A later update's other repeated names get its number, as in `_2`."""
    merged, *later = map(dict, updates)
    for number, values in enumerate(later, 2):
        merged["loss"] += values.pop("loss")
        merged |= {f"{k}_{number}" if k in merged else k: v for k, v in values.items()}
    return merged


def _with_shape(gradient: gradients.Gradient, variable: Any) -> gradients.Gradient:
    """Give a gradient a static shape, which accumulating and all-reducing need."""
    if gradients.is_sparse(gradient):
        gradient.values.set_shape([None, *variable.shape[1:]])
        shape = tf.constant(variable.shape.as_list(), tf.int64)
        return tf.IndexedSlices(gradient.values, gradient.indices, shape)
    gradient.set_shape(variable.shape)
    return gradient


def _regularize(
    pairs: GradsAndVars,
    variables: Sequence[Any],
    regularizers: Sequence[Tensor],
    config: OptimizerConfig,
) -> tuple[GradsAndVars, list[Tensor]]:
    """Add the penalties' gradients once, whatever the number of shards."""
    penalties = [tf.cast(penalty, tf.float32) for penalty in regularizers]
    terms = [pairs]
    if penalties:
        found = tf.gradients(penalties, variables, colocate_gradients_with_ops=True)
        terms.append(list(zip(found, variables, strict=True)))
    if (decay := config.weight_decay) and config.optimizer != "adamw":
        decayed = decayed_variables(pairs, config.decayed_variables)
        weights = [_read_in_place(variable) for variable in decayed]
        gradient_of, decays = {variable.ref(): gradient for gradient, variable in pairs}, []
        for weight, variable in zip(weights, decayed, strict=True):
            # Without the wait, a copy of all the weights would be held through the whole step.
            with tf.control_dependencies([gradient_of[variable.ref()]]):
                decays.append((gradients.scale(weight, decay), variable))
        terms.append(decays)
        penalties.append(decay * gradients.global_norm(weights) ** 2 / 2)
    summed = average_gradients(terms, sum_grads=True)
    return [(gradients.merge_rows(g), v) for g, v in summed if g is not None], penalties


def _read_in_place(variable: Any) -> Tensor:
    with tf.device(variable.device):
        return variable.read_value()
