"""The flash and RAM of a sub-network's int8 file, estimated without converting it."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from keras import activations, layers

from ..channels import Counts
from ..export.memory import bookkeeping_bytes, planned_bytes
from ..graph import Call, Tensor
from ..network import Size, Sizing, cost_of
from ..rules import BatchNorm, Linear
from ..rules.linear import Dense, SeparableConvolution

# Fitted to files for the micro target. Each filter has a scale and a zero point for its weights and its bias.
_FILE_BYTES = 550
_FILE_BYTES_PER_OP = 128
_FILE_BYTES_PER_KERNEL = 160
_FILE_BYTES_PER_FILTER = 24

_VANISHING = (
    layers.Identity,
    layers.ActivityRegularization,
    layers.Dropout,
    layers.AlphaDropout,
    layers.GaussianDropout,
    layers.GaussianNoise,
)
_FUSED_ACTIVATIONS = (activations.relu, activations.relu6)


@dataclass(eq=False)
class _Buffer:
    """An activation in the file: shaped like `tensor`, and needed from op `first` to op `last`."""

    tensor: Tensor
    first: int
    last: int


class Footprint:
    """Follows the converter's fusions through a network's graph, once for all widths and resolutions."""

    def __init__(self, sizing: Sizing) -> None:
        self._sizing, self._network = sizing, sizing.network
        self._ops = 0
        self._buffers: list[_Buffer] = []
        self._weighted: list[Call] = []
        body = sizing.body
        held = {tensor: self._add_op([], tensor) for tensor in body.inputs}
        self._ops = 0
        takes: dict[Tensor, str] = {}  # What the op that made a tensor can still absorb.
        for call in body.calls:
            source = call.inputs[0] if call.inputs else None
            alone = source is not None and len(body.consumers[source]) == 1 and source not in body.outputs
            ops, takes[call.outputs[0]] = self._lower(call, takes.get(source, "") if source and alone else "")
            reads = [held[tensor] for tensor in call.inputs]
            for output in call.outputs:
                last = reads
                for index in range(ops):
                    # A gated activation is two ops, and the second reads the first's input too.
                    last = [self._add_op(last + self._buffers[-2:-1] * _is_gated(call, index, ops), output)]
                held[output] = last[0]
        for tensor in body.outputs:
            held[tensor].last = self._ops
        steps = np.arange(self._ops + 1)[:, None]
        first, last = np.array([(buffer.first, buffer.last) for buffer in self._buffers]).T
        self._is_live = ((first <= steps) & (steps <= last)).astype(float)

    def _add_op(self, reads: list[_Buffer], output: Tensor) -> _Buffer:
        for buffer in reads:
            buffer.last = self._ops
        self._buffers.append(_Buffer(output, self._ops * bool(reads), self._ops))
        self._ops += 1
        return self._buffers[-1]

    def _lower(self, call: Call, absorbs: str) -> tuple[int, str]:
        """How many ops the call adds, and whether its last can absorb a "norm" or only an "activation"."""
        layer, site = call.operation, self._network.sites.get(call)
        activation = getattr(layer, "activation", None)
        is_clip = isinstance(layer, layers.ReLU) or activation in _FUSED_ACTIVATIONS
        extra = (
            0 if is_clip or activation in (None, activations.linear) else 1 + (activation is activations.silu)
        )
        if site and isinstance(site.rule, Linear):
            self._weighted.append(call)
            return 1 + isinstance(site.rule, SeparableConvolution) + extra, "" if is_clip or extra else "norm"
        if site and isinstance(site.rule, BatchNorm) and absorbs == "norm":
            return 0, "norm"
        if call.weights:
            self._weighted.append(call)
            return 2, "activation"
        if isinstance(layer, layers.Rescaling):
            is_leading = call.inputs[0] in self._sizing.body.inputs
            return int(np.any(layer.offset)) + (not is_leading), "activation"
        if isinstance(layer, _VANISHING) or (
            isinstance(layer, layers.Activation) and not is_clip and not extra
        ):
            return 0, absorbs
        if is_clip:
            return int(not absorbs), ""
        return max(extra, 1), "activation" if isinstance(layer, layers.Add | layers.Multiply) else ""

    def costs(self, counts: Counts, size: Size, quick: bool = False) -> dict[str, Any]:
        """MACs, parameters, flash and RAM. For a table of counts, each has a value per column.

        With `quick`, RAM is a lower bound: it leaves out the gaps that placing the activations makes.
        """
        network, shapes = self._network, self._sizing.shapes(size)

        @functools.cache
        def channels(tensor: Tensor) -> Any:
            return network.layouts[tensor].length(counts) + np.zeros(counts.shape[1:], np.int64)

        stored = filters = kernels = 0
        for call in self._weighted:
            site = network.sites.get(call)
            is_linear = site is not None and isinstance(site.rule, Linear)
            for weight in call.weights:
                if "kernel" in weight.name or not (is_linear or weight.name.startswith("moving")):
                    stored += math.prod(network.weight_shape(weight, counts))
                    kernels += "kernel" in weight.name
            if site and is_linear:
                stored += 4 * channels(call.outputs[0])  # The bias, in int32.
                filters += 0 if isinstance(site.rule, Dense) else channels(call.outputs[0])
                filters += channels(call.inputs[0]) if isinstance(site.rule, SeparableConvolution) else 0

        sizes = [
            math.prod(side or 1 for side in shapes[buffer.tensor][1:-1]) * channels(buffer.tensor)
            for buffer in self._buffers
        ]
        if quick:
            peak = (self._is_live @ np.array(sizes, float)).max(axis=0).astype(np.int64)
        else:
            peak = np.apply_along_axis(self._place, 0, np.array(sizes))
        cost = cost_of(network, shapes, counts)
        overhead = _FILE_BYTES + _FILE_BYTES_PER_OP * self._ops + _FILE_BYTES_PER_KERNEL * kernels
        return {
            "macs": cost.macs,
            "params": cost.params,
            "flash_bytes": stored + overhead + _FILE_BYTES_PER_FILTER * filters,
            "ram_bytes": peak + bookkeeping_bytes(self._ops, filters),
        }

    def _place(self, sizes: np.ndarray) -> int:
        pairs = zip(sizes.tolist(), self._buffers, strict=True)
        return planned_bytes([(size, buffer.first, buffer.last) for size, buffer in pairs])


def _is_gated(call: Call, index: int, ops: int) -> bool:
    return index == ops - 1 and getattr(call.operation, "activation", None) is activations.silu
