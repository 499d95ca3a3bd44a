"""What becomes of a layer's output before the next layer mixes it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import keras
from keras import activations

from ..graph import Call, Tensor
from ..network import Sizing
from ..rules import BatchNorm


@dataclass(frozen=True)
class Sequel:
    """A chain in which each step is the only reader of the one before. Any of them may be missing.

    Attributes:
        norm: A batch norm.
        skips: The tensors that are then added.
        is_rectified: Whether negative values then become zero.
    """

    norm: keras.Layer | None = None
    skips: tuple[Tensor, ...] = ()
    is_rectified: bool = False


def sequel_of(sizing: Sizing, call: Call, uses: Mapping[Any, int]) -> Sequel:
    """What follows a convolution or Dense. `uses` counts each layer's calls."""
    body, sites, shapes = sizing.body, sizing.network.sites, sizing.shapes(sizing.top)

    def after(current: Call) -> Call | None:
        readers = body.consumers[current.outputs[0]]
        is_alone = len(readers) == 1 and current.outputs[0] not in body.outputs
        return readers[0] if is_alone and readers[0] in sites else None

    if call.operation.activation not in (None, activations.linear):
        return Sequel(is_rectified=_rectifies(call.operation))
    if uses[call.operation] > 1:
        return Sequel()
    norm, following = None, after(call)
    if following and isinstance(sites[following].rule, BatchNorm) and uses[following.operation] == 1:
        norm, call, following = following.operation, following, after(following)
    skips: tuple[Tensor, ...] = ()
    if following and type(following.operation).__name__ == "Add":
        skips = tuple(tensor for tensor in following.inputs if tensor is not call.outputs[0])
        if not skips or any(shapes[each] != shapes[call.outputs[0]] for each in skips):
            return Sequel(norm)
        following = after(following)
    is_rectified = following is not None and not following.weights and _rectifies(following.operation)
    return Sequel(norm, skips, is_rectified)


def _rectifies(operation: keras.Operation) -> bool:
    if type(operation) is keras.layers.ReLU:
        return not operation.negative_slope and not operation.threshold
    is_op = type(operation).__name__ in ("Relu", "Relu6")
    return is_op or getattr(operation, "activation", None) in (activations.relu, activations.relu6)
