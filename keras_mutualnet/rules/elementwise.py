"""Layers that treat each channel on its own: activations, pooling, dropout, arithmetic."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import activations, layers, tree

from ..channels import Ids, IdSpace
from ..graph import Call, Shape, Tensor
from .base import Rule, Wiring

_ELEMENTWISE_FUNCTIONS = {
    getattr(activations, name)
    for name in (
        *("celu", "elu", "exponential", "gelu", "hard_shrink", "hard_sigmoid", "hard_silu", "hard_tanh"),
        *("leaky_relu", "linear", "log_sigmoid", "mish", "relu", "relu6", "selu", "sigmoid", "silu"),
        *("soft_shrink", "softplus", "softsign", "sparse_plus", "squareplus", "tanh", "tanh_shrink"),
    )
}
ELEMENTWISE_LAYERS = (layers.ReLU, layers.LeakyReLU, layers.ELU)


def is_elementwise(activation: Any) -> bool:
    """Softmax and its like mix channels, and of a user's own function nothing is known."""
    return (
        activation is None or type(activation) in ELEMENTWISE_LAYERS or activation in _ELEMENTWISE_FUNCTIONS
    )


class Channelwise(Rule):
    """For a layer without weights whose output channel `i` depends only on channel `i` of its inputs.

    Args:
        when: A test of the call, for layers that are channelwise only with some settings.
    """

    def __init__(self, when: Callable[[Call], bool] | None = None) -> None:
        self._when = when

    def connect(self, call: Call, inputs: Sequence[Ids], space: IdSpace) -> Wiring | None:
        channels = call.outputs[0].shape[-1]
        full = [ids for ids in inputs if len(ids) == channels]
        if not full or any(len(ids) not in (1, channels) for ids in inputs):
            return None
        if self._when and not self._when(call):
            return None
        return Wiring(space.merge(*full))  # An input with one channel is broadcast, at any width.


class PerChannel(Channelwise):
    """For a channelwise layer with weights that have a value per channel on their last axis.

    Args:
        *weights: The names of the attributes that hold them.
        size_key: The entry of the layer's config that holds the channel count, if it has one.
    """

    def __init__(self, *weights: str, size_key: str | None = None) -> None:
        super().__init__()
        self._weights, self._size_key = weights, size_key

    def connect(self, call: Call, inputs: Sequence[Ids], space: IdSpace) -> Wiring | None:
        wiring = super().connect(call, inputs, space)
        if wiring is None:
            return None
        axes = {}
        for name in self._weights:
            weight = getattr(call.operation, name)
            is_shared = weight is None or tuple(weight.shape[-1:]) != (len(wiring.output),)
            axes[name] = {} if is_shared else {-1: wiring.output}
        return Wiring(wiring.output, axes)

    def resize(self, call: Call, inputs: Sequence[Shape], channels: int) -> dict[str, Any]:
        return {self._size_key: channels} if self._size_key else {}


class Activation(Channelwise):
    """A softmax mixes its channels, which therefore stay whole. That is no lack of a rule."""

    def connect(self, call: Call, inputs: Sequence[Ids], space: IdSpace) -> Wiring | None:
        function = getattr(call.operation, "activation", activations.softmax)
        if function in (activations.softmax, activations.log_softmax) and len(inputs) == 1:
            space.pin(inputs[0], str(call))
            return Wiring(inputs[0])
        return super().connect(call, inputs, space) if len(inputs) == 1 and is_elementwise(function) else None


def has_scalar_constants(call: Call) -> bool:
    """Whether an op's operands, apart from the graph's tensors, are the same for all channels."""
    operands = [leaf for leaf in tree.flatten((call.args, call.kwargs)) if not isinstance(leaf, Tensor)]
    operands += [getattr(call.operation, name, None) for name in ("x_min", "x_max")]
    is_listed = any(isinstance(arg, list | tuple) for arg in (*call.args, *call.kwargs.values()))
    return not is_listed and all(
        not isinstance(operand, keras.Variable) and tuple(np.shape(operand))[-1:] in ((), (1,))
        for operand in operands
    )


def has_scalar_rescaling(call: Call) -> bool:
    return np.size(call.operation.scale) == np.size(call.operation.offset) == 1


def has_free_noise_shape(call: Call) -> bool:
    """Whether a dropout mask's shape names no size that could change."""
    return all(size in (None, 1) for size in (call.operation.noise_shape or (None,))[1:])


def spares_channel_axis(call: Call) -> bool:
    """Whether a reduction, `squeeze` or `expand_dims` works on other axes only."""
    if call.operation.axis is None:
        return False
    rank = max(len(call.inputs[0].shape), len(call.outputs[0].shape))
    return all(0 < axis % rank < rank - 1 for axis in np.atleast_1d(call.operation.axis))


def indexes_other_axes(call: Call) -> bool:
    """Whether `x[...]` takes all channels and leaves them last."""
    key = call.args[1] if isinstance(call.args[1], tuple) else (call.args[1],)
    if not all(part is None or part is Ellipsis or isinstance(part, int | slice) for part in key):
        return False
    if Ellipsis not in key and sum(part is not None for part in key) < len(call.inputs[0].shape):
        return True
    return key[-1] == slice(None)
