"""Convolutions and Dense: the layers that make channels and mix them."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..channels import Ids, IdSpace
from ..graph import Call, Shape
from ..layers import narrow
from .base import Rule, Wiring
from .elementwise import is_elementwise


def positions(shape: Shape) -> int:
    """The number of places in one example's map."""
    if None in shape[1:-1]:
        raise ValueError(
            "Cost depends on the input's size, which this model leaves open. Pass `resolution=`."
        )
    return math.prod(size or 1 for size in shape[1:-1])


class Linear(Rule):
    """A layer of kernels, then a bias, then an activation."""

    def connect(self, call: Call, inputs: Sequence[Ids], space: IdSpace) -> Wiring | None:
        layer = call.operation
        if getattr(layer, "lora_enabled", False) or layer.quantization_mode:
            return None
        if call.outputs[0].shape[-1] != layer.compute_output_shape(call.inputs[0].shape)[-1]:
            return None
        output, kernels = self.wire(call, inputs[0], space)
        if not is_elementwise(layer.activation):
            space.pin(output, f"the activation of {call}")
        return Wiring(output, {**kernels, "bias": {0: output}})

    @abstractmethod
    def wire(self, call: Call, inputs: Ids, space: IdSpace) -> tuple[Ids, dict[str, dict[int, Ids]]]:
        """The output's ids, and the ids on the kernels' axes."""

    def mixes(self, call: Call) -> bool:
        """Whether an output channel reads several input channels, which makes the call their consumer."""
        return True

    def resize(self, call: Call, inputs: Sequence[Shape], channels: int) -> dict[str, Any]:
        return {"filters": channels}

    def macs(self, inputs: Sequence[Shape], output: Shape, weights: Mapping[str, tuple[int, ...]]) -> int:
        return positions(output) * sum(math.prod(shape) for name, shape in weights.items() if name != "bias")


class Dense(Linear):
    def wire(self, call: Call, inputs: Ids, space: IdSpace) -> tuple[Ids, dict[str, dict[int, Ids]]]:
        output = space.new(call.operation.units, call.name)
        return output, {"kernel": {0: inputs, 1: output}}

    def resize(self, call: Call, inputs: Sequence[Shape], channels: int) -> dict[str, Any]:
        return {"units": channels}

    def run(
        self, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any], weights: Mapping[str, Any]
    ) -> Any:
        return narrow.dense(call.operation, args[0], weights)


class Convolution(Linear):
    def wire(self, call: Call, inputs: Ids, space: IdSpace) -> tuple[Ids, dict[str, dict[int, Ids]]]:
        layer = call.operation
        per_group = layer.filters // layer.groups
        if narrow.is_depthwise(layer):
            output = np.repeat(inputs, per_group)
            return output, {"kernel": {-1: output}}
        # The k-th channel of every group is one id: the groups stay equal, and none trades channels.
        read = space.merge(*np.split(inputs, layer.groups))
        output = np.tile(space.new(per_group, call.name), layer.groups)
        return output, {"kernel": {-2: read, -1: output}}

    def mixes(self, call: Call) -> bool:
        return not narrow.is_depthwise(call.operation)

    def resize(self, call: Call, inputs: Sequence[Shape], channels: int) -> dict[str, Any]:
        return {"filters": channels} | ({} if self.mixes(call) else {"groups": inputs[0][-1]})

    def run(
        self, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any], weights: Mapping[str, Any]
    ) -> Any:
        return narrow.convolution(call.operation, args[0], weights)


class DepthwiseConvolution(Linear):
    def wire(self, call: Call, inputs: Ids, space: IdSpace) -> tuple[Ids, dict[str, dict[int, Ids]]]:
        return np.repeat(inputs, call.operation.depth_multiplier), {"kernel": {-2: inputs}}

    def mixes(self, call: Call) -> bool:
        return False

    def resize(self, call: Call, inputs: Sequence[Shape], channels: int) -> dict[str, Any]:
        return {}

    def run(
        self, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any], weights: Mapping[str, Any]
    ) -> Any:
        return narrow.depthwise_convolution(call.operation, args[0], weights)


class SeparableConvolution(Linear):
    def wire(self, call: Call, inputs: Ids, space: IdSpace) -> tuple[Ids, dict[str, dict[int, Ids]]]:
        output = space.new(call.operation.filters, call.name)
        between = np.repeat(inputs, call.operation.depth_multiplier)
        return output, {"depthwise_kernel": {-2: inputs}, "pointwise_kernel": {-2: between, -1: output}}

    def run(
        self, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any], weights: Mapping[str, Any]
    ) -> Any:
        return narrow.separable_convolution(call.operation, args[0], weights)


class TransposedConvolution(Linear):
    def wire(self, call: Call, inputs: Ids, space: IdSpace) -> tuple[Ids, dict[str, dict[int, Ids]]]:
        output = space.new(call.operation.filters, call.name)
        return output, {"kernel": {-2: output, -1: inputs}}

    def macs(self, inputs: Sequence[Shape], output: Shape, weights: Mapping[str, tuple[int, ...]]) -> int:
        return positions(inputs[0]) * math.prod(weights["kernel"])

    def run(
        self, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any], weights: Mapping[str, Any]
    ) -> Any:
        return narrow.transposed_convolution(call.operation, args[0], weights)
