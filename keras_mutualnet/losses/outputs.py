"""A model's outputs: their activations, their logits, and their sizes against the labels'."""

from collections.abc import Sequence
from typing import Any

from keras import activations, layers, ops, tree

from ..data import resize
from ..graph import Graph, Tensor

_TRANSPARENT = (layers.Identity, layers.Flatten, layers.Reshape, layers.UpSampling2D, layers.Resizing)
_TINY = 1e-30


def head_activation(graph: Graph, output: Tensor) -> str | None:
    """`"softmax"` or `"sigmoid"` if the output is one, and otherwise None."""
    while call := graph.producer.get(output):
        operation = call.operation
        activation = getattr(operation, "activation", operation)
        for name in ("softmax", "sigmoid"):
            if activation is getattr(activations, name) or type(activation).__name__.lower() == name:
                return name
        is_cast = isinstance(operation, layers.Activation) and activation is activations.linear
        if not (is_cast or isinstance(operation, _TRANSPARENT)):
            break
        output = call.inputs[0]
    return None


def logits_of(output: Any, kind: str, is_probability: bool) -> Any:
    """The float32 logits behind a `"softmax"` or `"sigmoid"` output."""
    # Keras's activations leave their input on their result, for its own cross-entropies.
    if (logits := getattr(output, "_keras_logits", None)) is not None:
        return ops.cast(logits, "float32")
    output = ops.cast(output, "float32")
    if not is_probability:
        return output
    logits = ops.log(ops.maximum(output, _TINY))
    return logits if kind == "softmax" else logits - ops.log(ops.maximum(1 - output, _TINY))


def per_output(graph: Graph, value: Any, what: str) -> list[Any]:
    """Spreads a loss, a weight or labels over the outputs as `compile` does: one, a list or a dict."""
    structure = graph.output_structure
    if isinstance(value, dict):
        paths = [path for path, _ in tree.flatten_with_path(structure)]
        keys = [path[0] for path in paths] if isinstance(structure, dict) else graph.output_names
        if unknown := set(value) - set(keys):
            if len(value) == len(keys) == 1:
                return list(value.values())
            raise ValueError(f"{what} names {sorted(unknown)}, but the outputs are {list(keys)}.")
        return [value.get(key) for key in keys]
    if not isinstance(value, list | tuple):
        return [value] * len(graph.outputs)
    if len(flat := tree.flatten(value)) != len(graph.outputs):
        raise ValueError(f"{what} has {len(flat)} entries for {len(graph.outputs)} output(s).")
    return flat


def fit_to_labels(output: Any, labels: Any, top: Sequence[int | None], scale: Sequence[float]) -> Any:
    """Brings a map to the size of its labels, where only the resolution makes them differ.

    Args:
        output: A network's output at any resolution.
        labels: The labels for it.
        top: The output's spatial size at the top resolution.
        scale: The size of the data's images over the top resolution, per axis.
    """
    if len(output.shape) != len(scale) + 2 or not scale or None in top or labels is None:
        return output
    given = tuple(labels.shape[1 : len(scale) + 1])
    follows_images = len(given) == len(scale) and all(
        side is not None and abs(side - (own or 0) * ratio) <= max(1, ratio)
        for side, own, ratio in zip(given, top, scale, strict=True)
    )
    size: Any = given if follows_images and set(scale) != {1} else tuple(top)
    return output if tuple(output.shape[1:-1]) == size else resize(output, size)
