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
_EVENNESS = 0.5
_TINY = 1e-30


@dataclasses.dataclass
class _Bundle:
    """Tensors whose channels can only be scaled together.

    Attributes:
        writers: The ops whose filters make them.
        readers: The ops whose kernels undo the scaling.
        gates: The ops whose filters undo it, by making a gate that multiplies one of the tensors.
    """

    tensors: list[Tensor]
    writers: list[Op]
    readers: list[Op]
    gates: list[Op]


def equalize(program: Program, statistics: Statistics) -> tuple[Program, dict[Tensor, Channels]]:
    """Returns an equivalent program, and its statistics."""
    program, statistics = program.copy(), dict(statistics)
    for bundle in _bundles(program):
        factors = _factors(bundle, statistics)
        for op in bundle.writers:
            _scale_filters(op, factors)
        for op in bundle.readers:
            weights = Weights.of(op)
            set_weights(op, weights.kernel / factors[weights.channels], weights.bias)
        for op in bundle.gates:
            _scale_filters(op, 1 / factors)
            statistics[op.output] = statistics[op.output].scaled(1 / factors)
        for tensor in bundle.tensors:
            statistics[tensor] = statistics[tensor].scaled(factors)
    return program, statistics


def _scale_filters(op: Op, factors: np.ndarray) -> None:
    weights = Weights.of(op)
    set_weights(op, weights.kernel * factors[:, None, None], weights.bias * factors)


def _bundles(program: Program) -> Iterator[_Bundle]:
    """In the order in which their first tensors are made."""
    readers = program.readers()
    writer = {tensor: op for op in program.ops for tensor in op.outputs}
    gates = _linear_gates(program)
    carried = {op: [gates[op].output] if op in gates else _carried_inputs(op) for op in program.ops}
    sets = DisjointSet(tensor for tensor in program.activations() if tensor.is_float_activation)
    for op, sources in carried.items():
        for tensor in sources:
            sets.merge(tensor, op.output)
    members: dict[Tensor, list[Tensor]] = {}
    for tensor in sets:
        members.setdefault(sets[tensor], []).append(tensor)

    for tensors in members.values():
        if not {*program.inputs, *program.outputs}.isdisjoint(tensors):
            continue
        ends = [op for tensor in tensors for op in readers[tensor] if tensor not in carried[op]]
        bundle = _Bundle(
            tensors,
            writers=[writer[tensor] for tensor in tensors if not carried[writer[tensor]]],
            readers=[op for op in ends if op not in gates],
            gates=[gates[op] for op in ends if op in gates],
        )
        if all(has_kernel(op) and can_quantize(op) for op in (*bundle.writers, *bundle.readers)) and all(
            op.activation in _SCALABLE_ACTIVATIONS for op in bundle.writers
        ):
            yield bundle


def _linear_gates(program: Program) -> dict[Op, Op]:
    """For each product of a map and a value a channel, the linear convolution that makes only those."""
    readers, gates = program.readers(), {}
    for op in program.ops:
        if op.kind == "DEPTHWISE_CONV_2D" and op.activation == "NONE" and can_quantize(op):
            match readers[op.output]:
                case [Op(kind="MUL", activation="NONE") as product] if (
                    {op.output.shape, product.output.shape} == {x.shape for x in product.float_inputs}
                    and op.output.shape[1:] == (1, 1, product.output.shape[-1]) != product.output.shape[1:]
                    and op.output not in program.outputs
                ):
                    gates[product] = op
    return gates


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


def _factors(bundle: _Bundle, statistics: Statistics) -> np.ndarray:
    """A factor of at least 1 for each channel."""
    room = np.min([_room(statistics[tensor]) for tensor in bundle.tensors], axis=0)
    is_live = np.isfinite(room)
    room = np.where(is_live, room, 1)
    largest = np.maximum(room / _HEADROOM, 1)
    # A depthwise kernel has a scale for each channel that it reads, so no factor can harm it.
    mixers = [op for op in bundle.readers if op.kind != "DEPTHWISE_CONV_2D"]
    if not mixers or not is_live.any():
        return largest
    balanced = np.sqrt(room * np.max([_weight_shares(op, len(room)) for op in mixers], axis=0))
    return np.clip(balanced * np.min((room / balanced)[is_live]), 1, largest)


def _weight_shares(op: Op, channel_count: int) -> np.ndarray:
    """How large each input channel's weights are, next to the largest that share their scale."""
    weights = Weights.of(op)
    sizes = np.abs(weights.kernel).max(1).astype(np.float64) + _TINY
    largest = sizes.max(None if op.kind == "FULLY_CONNECTED" else 1, keepdims=True)
    shares = np.zeros(channel_count)
    np.maximum.at(shares, weights.channels[:, 0], sizes / largest)
    return shares


def _room(channels: Channels) -> np.ndarray:
    """How many times each channel fits into its tensor's range. Infinite for one that is always zero."""
    low, high = channels.range
    if low < 0 < high:
        # A lopsided range would hold small channels down. Evening it costs large ones one bit at most.
        low, high = min(low, -high * _EVENNESS), max(high, -low * _EVENNESS)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        above = np.where(channels.high > 0, high / channels.high, np.inf)
        below = np.where(channels.low < 0, low / channels.low, np.inf)
    return np.minimum(above, below)
