"""A network's outputs against labels, for code that has no `compile` to lean on."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops, tree

from ..losses import as_loss, default_loss, fit_to_labels, head_activation, per_output
from .resolution import Sizing


def aligned(sizing: Sizing, outputs: Any, y: Any, scale: Sequence[float]) -> Any:
    """`outputs`, with maps resized to their labels. `scale` comes from `Sizing.scale`."""
    graph, top = sizing.network.graph, sizing.shapes(sizing.top)
    if y is None or all(len(tensor.shape) < 3 for tensor in graph.outputs):
        return outputs
    parts = zip(tree.flatten(outputs), per_output(graph, y, "`y`"), graph.outputs, strict=True)
    fitted = [fit_to_labels(output, labels, top[tensor][1:-1], scale) for output, labels, tensor in parts]
    return tree.pack_sequence_as(graph.output_structure, fitted)


def label_losses(sizing: Sizing, loss: Any, y: Any) -> list[keras.losses.Loss | None]:
    """A loss for each output that has labels: the one given, or else a cross-entropy."""
    graph = sizing.network.graph
    labels = per_output(graph, y, "`y`")
    if loss is not None:
        return [None if each is None else as_loss(each) for each in per_output(graph, loss, "`loss`")]
    return [
        None
        if given is None
        else default_loss(head_activation(graph, out), out.shape[-1], len(out.shape), given)
        for out, given in zip(graph.outputs, labels, strict=True)
    ]


def total_loss(sizing: Sizing, losses: Sequence[keras.losses.Loss | None], outputs: Any, y: Any) -> Any:
    labels = per_output(sizing.network.graph, y, "`y`")
    parts = zip(losses, labels, tree.flatten(outputs), strict=True)
    return ops.sum([ops.cast(loss(given, output), "float32") for loss, given, output in parts if loss])
