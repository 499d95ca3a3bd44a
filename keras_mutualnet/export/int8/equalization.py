"""Cross-layer equalisation: rescales channels so that all get a fair share of a tensor's 256 levels.

Scaling a filter up, and the weights that read it down, changes no answer as long as only ReLUs,
pooling and sums lie between (Nagel et al., "Data-Free Quantization", 2019). The factors here come
from measured ranges, and split the imbalance evenly between activations and the weights that read them.
"""

import dataclasses
from collections.abc import Iterator

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from ..program import Op, Program, Tensor
from .calibration import Channels, Statistics
from .ops import Weights, can_quantize, has_kernel, set_weights

_SCALABLE_ACTIVATIONS = ("NONE", "RELU", "RELU6")
_CHANNELWISE = (
    "AVERAGE_POOL_2D",
    "MAX_POOL_2D",
    "MEAN",
    "REDUCE_MAX",
    "PAD",
    "RESHAPE",
    "RELU",
    "LEAKY_RELU",
)

# Calibration understates the range of a rarely active channel, so small channels keep some room.
_HEADROOM = 1.5


@dataclasses.dataclass
class _Bundle:
    """Tensors whose channels can only be scaled together, with the ops that write and read them."""

    tensors: list[Tensor]
    writers: list[Op]
    readers: list[Op]


def equalize(program: Program, statistics: Statistics) -> tuple[Program, dict[Tensor, Channels]]:
    """Returns an equivalent program, and its statistics."""
    program, statistics = program.copy(), dict(statistics)
    for bundle in _bundles(program):
        factors = _factors(bundle, statistics)
        for op in bundle.writers:
            weights = Weights.of(op)
            set_weights(op, weights.kernel * factors[:, None, None], weights.bias * factors)
        for op in bundle.readers:
            weights = Weights.of(op)
            set_weights(op, weights.kernel / factors[weights.channels], weights.bias)
        for tensor in bundle.tensors:
            statistics[tensor] = statistics[tensor].scaled(factors)
    return program, statistics


def _carried_inputs(op: Op) -> list[Tensor]:
    """The inputs whose channel scales pass through `op` to its output."""
    sources = [tensor for tensor in op.float_inputs if tensor.shape[-1:] == op.output.shape[-1:]]
    if op.activation not in ("NONE", "RELU") or not sources or op.output.dtype != sources[0].dtype:
        return []
    if op.kind in ("MEAN", "REDUCE_MAX", "PAD") and _touches_channels(op):
        return []
    if op.kind in _CHANNELWISE or (op.kind == "ADD" and len(sources) == 2):
        return sources
    if op.kind == "MUL" and len(set(op.inputs)) == 2:
        # Of a map and its gate, the map carries the scale. Of two maps, the first does.
        return [max(sources, key=lambda tensor: tensor.byte_count)]
    return []


def _touches_channels(op: Op) -> bool:
    rank, argument = len(op.inputs[0].shape), op.inputs[1].data
    if argument is None:
        return True
    return bool(argument[-1].any() if op.kind == "PAD" else rank - 1 in argument % rank)


def _bundles(program: Program) -> Iterator[_Bundle]:
    sets = DisjointSet(tensor for tensor in program.activations() if tensor.is_float_activation)
    carried = {op: _carried_inputs(op) for op in program.ops}
    for op, sources in carried.items():
        for tensor in sources:
            sets.merge(tensor, op.output)
    readers = program.readers()
    writer = {tensor: op for op in program.ops for tensor in op.outputs}

    for first in (tensor for tensor in sets if sets[tensor] is tensor):
        members = sets.subset(first)
        if members & {*program.inputs, *program.outputs}:
            continue
        tensors = [tensor for tensor in sets if tensor in members]
        bundle = _Bundle(
            tensors,
            [writer[tensor] for tensor in tensors if not carried[writer[tensor]]],
            [op for tensor in tensors for op in readers[tensor] if tensor not in carried[op]],
        )
        if all(has_kernel(op) and can_quantize(op) for op in (*bundle.writers, *bundle.readers)) and all(
            op.activation in _SCALABLE_ACTIVATIONS for op in bundle.writers
        ):
            yield bundle


def _factors(bundle: _Bundle, statistics: Statistics) -> np.ndarray:
    """A factor of at least 1 for each channel, which widens no tensor's range."""
    room = np.min([_room(statistics[tensor]) for tensor in bundle.tensors], axis=0)
    # How large each channel's weights are, next to the largest that share their scale.
    weight = np.zeros(len(room))
    for op in bundle.readers:
        weights = Weights.of(op)
        sizes = np.abs(weights.kernel).max(1)
        largest = sizes.max(None if op.kind == "FULLY_CONNECTED" else 1, keepdims=True)
        np.maximum.at(weight, weights.channels[:, 0], sizes / np.maximum(largest, 1e-30))
    is_live = np.isfinite(room)
    if not is_live.any():
        return np.ones(len(room))
    room = np.where(is_live, room, 1)
    if all(op.kind == "DEPTHWISE_CONV_2D" for op in bundle.readers):
        return np.maximum(room / _HEADROOM, 1)
    balanced = np.sqrt(room * weight)
    return np.where(
        is_live,
        np.clip(
            balanced * np.min((room / np.maximum(balanced, 1e-30))[is_live]),
            1,
            np.maximum(room / _HEADROOM, 1),
        ),
        1,
    )


def _room(channels: Channels) -> np.ndarray:
    """How many times each channel fits into its tensor's range. Infinite for one that is always zero."""
    low, high = channels.range
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        above = np.where(channels.high > 0, high / channels.high, np.inf)
        below = np.where(channels.low < 0, low / channels.low, np.inf)
    return np.minimum(above, below)
