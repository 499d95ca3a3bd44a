"""Putting the important channels first."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops, tree

from ..data import Data, Examples, sample
from ..graph import Call
from ..losses import head_activation, logits_of
from .analysis import analyse
from .extraction import extract, select_weights
from .forward import full_pass
from .objective import aligned, label_losses, total_loss
from .resolution import Sizing, batch_size_for
from .rotation import Moments, batch_moments, bottlenecks, rotated


def sort_channels(
    model: keras.Model, data: Data, *, loss: Any = None, sample_size: int = 1024
) -> keras.Model:
    """Returns a copy of `model` with the same outputs, and each layer's most important channels first.

    Slimming keeps leading channels, and those of a trained network are in no order. Sort before
    wrapping a trained model in `MutualNet`. Channels that no activation touches, as in the bottlenecks of
    MobileNetV2, are also mixed, so that the first few stand in for the rest.

    Args:
        model: A Functional or Sequential CNN.
        data: Labelled training data, as `(x, y)` or a dataset. Without labels, channels are ranked
            by how much they move the outputs.
        loss: The loss to rank by. Default: the one that `model` was compiled with, or else cross-entropy.
        sample_size: The most examples to use.
    """
    network = analyse(model)
    network.require_slimmable(warn=False)
    examples = sample(data, sample_size)
    loss = getattr(model, "loss", None) if loss is None else loss
    found = bottlenecks(network)
    watched = [call for each in found.values() for call in (*each.norms, *each.readers)]
    importance, moments = _survey(Sizing.for_data(network, examples.x), examples, loss, watched)
    order = [
        np.argsort(-scores, kind="stable") if group.is_free and index not in found else np.arange(group.size)
        for index, (group, scores) in enumerate(zip(network.groups, importance, strict=True))
    ]
    values = select_weights(network, order, rotated(network, list(found.values()), moments))
    return extract(network, order, values=values)


def taylor_importance(sizing: Sizing, examples: Examples, loss: Any = None) -> list[np.ndarray]:
    """Per group and channel, the mean square of the first-order change in an example's loss on removal."""
    return _survey(sizing, examples, loss, ())[0]


def _survey(
    sizing: Sizing, examples: Examples, loss: Any, watched: Sequence[Call]
) -> tuple[list[np.ndarray], dict[Call, Moments]]:
    """`taylor_importance`, and from the same passes the moments at the `watched` calls."""
    network = sizing.network
    objective = (
        _label_objective(sizing, examples, loss) if examples.y is not None else output_objective(sizing)
    )

    @tf.function(reduce_retracing=True, autograph=False)
    def measure(inputs: Sequence[Any], y: Any, seed: Any) -> tuple[list[Any], list[Any]]:
        seen: dict[Call, Any] = dict.fromkeys((*network.consumers, *watched))

        def fork(call: Call, x: Any) -> Any:
            if call not in seen:
                return x
            seen[call] = tf.identity(x)  # Leaves out the paths that bypass the call.
            tape.watch(seen[call])
            return seen[call]

        with tf.GradientTape(watch_accessed_variables=False) as tape:
            value = objective(full_pass(sizing, inputs, False, fork), y, seed)
        slopes = dict(zip(seen, tape.gradient(value, [*seen.values()], None, "zero"), strict=True))
        changes = [
            tf.reduce_sum(
                tf.cast(seen[call] * slopes[call], tf.float32), [*range(1, len(seen[call].shape) - 1)]
            )
            for call in network.consumers
        ]
        return changes, [batch_moments(seen[call], slopes[call]) for call in watched]

    starts = np.cumsum(network.full_counts) - network.full_counts
    total = np.zeros(network.full_counts.sum())
    moments = {call: Moments() for call in watched}
    for seed, batch in enumerate(examples.split(batch_size_for(sizing.top) // 2)):
        change = np.zeros((len(total), batch.size))
        changes, parts = measure(sizing.prepare(batch.x, sizing.top), batch.y, tf.constant([seed, 0]))
        for call, each in zip(network.consumers, changes, strict=True):
            layout = network.layouts[call.inputs[0]]
            np.add.at(change, starts[layout.group] + layout.rank, each.numpy().T)
        total += np.square(change * batch.size).sum(axis=1)
        for call, part in zip(watched, parts, strict=True):
            moments[call].add(batch.size, *part)
    if not np.isfinite(total).all():
        raise FloatingPointError(
            "The model's gradients are not finite on this data. Check its units, and for NaN."
        )
    return np.split(total / examples.size, starts[1:]), moments


type Objective = Callable[[Any, Any, Any], Any]
"""A scalar from a batch's outputs, its labels and a seed: the mean of a value per example."""


def _label_objective(sizing: Sizing, examples: Examples, loss: Any) -> Objective:
    losses, scale = label_losses(sizing, loss, examples.y), sizing.scale(examples.x)
    return lambda outputs, y, seed: total_loss(sizing, losses, aligned(sizing, outputs, y, scale), y)


def output_objective(sizing: Sizing) -> Objective:
    """A random projection of the outputs. Its squared gradient measures how far a change moves them.

    For probabilities the distance is KL divergence, to second order; otherwise it is squared error.
    """
    graph = sizing.network.graph

    def project(outputs: Any, y: Any, seed: Any) -> Any:
        total = 0.0
        for index, (tensor, output) in enumerate(zip(graph.outputs, tree.flatten(outputs), strict=True)):
            head = head_activation(graph, tensor)
            values = logits_of(output, head, True) if head else ops.cast(output, "float32")
            direction = tf.sign(tf.random.stateless_normal(tf.shape(values), seed + tf.constant([0, index])))
            if head == "softmax":
                p = ops.softmax(values)
                direction *= ops.sqrt(p)
                direction -= p * ops.sum(direction, axis=-1, keepdims=True)
            elif head == "sigmoid":
                direction *= ops.sqrt(ops.sigmoid(values) * ops.sigmoid(-values))
            total += ops.sum(values * ops.stop_gradient(direction)) / ops.cast(tf.shape(values)[0], "float32")
        return total

    return project
