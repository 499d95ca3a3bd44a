"""Multiply-accumulates and parameters, from the same rules and counts that extraction uses."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import keras

from ..channels import Counts
from ..graph import Call, Shape, Tensor, copy_layer, sublayers, substitute
from ..rules import Linear, rule_for
from .analysis import Network, analyse
from .forward import intercepting
from .resolution import Resolution, Sizing

_KERNELS = ("kernel", "depthwise_kernel", "pointwise_kernel")
_COUNTED: WeakKeyDictionary[Call, dict[tuple[Shape, ...], int]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Cost:
    """What a model costs.

    Attributes:
        macs: Multiply-accumulates of its convolutions and Dense layers, for one example.
        params: Its weights, as `count_params()` counts them.
    """

    macs: int
    params: int


def count_cost(model: keras.Model, resolution: Resolution = None) -> Cost:
    """Counts a model's multiply-accumulates and parameters.

    Args:
        model: A Functional or Sequential model.
        resolution: The input size to count at. Default: the model's own.

    >>> count_cost(keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Conv2D(4, 3)]))
    Cost(macs=3888, params=112)
    """
    network = analyse(model)
    sizing = Sizing(network, None if resolution is None else [resolution])
    return cost_of(network, sizing.shapes(sizing.top), network.full_counts)


def cost_of(network: Network, shapes: Mapping[Tensor, Shape], counts: Counts) -> Cost:
    """The cost of the sub-network that keeps `counts` channels, where tensors have `shapes` at full width."""

    def narrow(tensor: Tensor) -> Shape:
        return (*shapes[tensor][:-1], network.layouts[tensor].length(counts))

    macs = 0
    for call in network.graph.calls:
        if not call.weights:
            continue
        if site := network.sites.get(call):
            weights = {name: network.weight_shape(weight, counts) for name, weight in site.weights.items()}
            macs += site.rule.macs(
                [narrow(tensor) for tensor in call.inputs], narrow(call.outputs[0]), weights
            )
        else:
            macs += _hidden_macs(call, tuple(shapes[tensor] for tensor in call.inputs))
    return Cost(
        macs, sum(math.prod(network.weight_shape(weight, counts)) for weight in network.graph.weights)
    )


def _hidden_macs(call: Call, shapes: tuple[Shape, ...]) -> int:
    """The MACs of the convolutions and Dense layers in an unknown layer, found by running it."""
    known = _COUNTED.setdefault(call, {})
    if shapes not in known:
        known[shapes] = _count_by_running(call, shapes)
    return known[shapes]


def _count_by_running(call: Call, shapes: tuple[Shape, ...]) -> int:
    if not any(map(_linear_rule, (call.operation, *sublayers(call.operation)))):
        return 0
    twin = copy_layer(call.operation)
    found = []

    def counted(layer: keras.Layer, x: Any, *args: Any, **kwargs: Any) -> Any:
        y = type(layer).call(layer, x, *args, **kwargs)
        kernels = {name: tuple(getattr(layer, name).shape) for name in _KERNELS if hasattr(layer, name)}
        # A wrapper such as TimeDistributed may move positions into the batch.
        found.append(x.shape[0] * _linear_rule(layer).macs([tuple(x.shape)], tuple(y.shape), kernels))
        return y

    zeros = {
        tensor: keras.ops.zeros((1, *shape[1:]), tensor.dtype)
        for tensor, shape in zip(call.inputs, shapes, strict=True)
    }
    args, kwargs = substitute((call.args, call.kwargs), zeros.__getitem__)
    with intercepting(
        {layer: partial(counted, layer) for layer in (twin, *sublayers(twin)) if _linear_rule(layer)}
    ):
        twin(*args, **kwargs)
    return sum(found)


def _linear_rule(layer: keras.Operation) -> Any:
    """For counting, a subclass of a convolution or of Dense costs what its parent does."""
    if isinstance(layer, keras.layers.Conv3D):
        return rule_for(keras.layers.Conv2D)
    rules = (rule_for(kind) for kind in type(layer).__mro__)
    return next((rule for rule in rules if isinstance(rule, Linear)), None)
