"""Rewrites products with a gate so that equalisation can pass through them. Every op stays int8.

Swish and hard-swish are `x * gate(x)`. Only the gate needs `x` in its own units, so it gets them
back from a 1x1 depthwise convolution, and `x` is free to be scaled channel by channel. A
squeeze-excite gate gets such a convolution after it, so that its map and its product can be scaled apart.
"""

import dataclasses

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ..program import Op, Program, Tensor, constant
from ..rewrites import affine_parts
from .calibration import Channels, Statistics
from .ops import Weights, can_quantize, has_kernel, set_weights

_SWISH_SATURATES_AT = 8


def open_gates(program: Program, statistics: Statistics) -> tuple[Program, dict[Tensor, Channels]]:
    """Returns an equivalent program, and its statistics."""
    program, statistics = program.copy(), dict(statistics)
    readers = program.readers()
    for writer in [*program.ops]:
        source = writer.output
        if len(source.shape) != 4 or source in program.outputs or not can_quantize(writer):
            continue
        is_linear = has_kernel(writer) and writer.activation == "NONE"
        match readers[source]:
            case [Op(kind="HARD_SWISH") as swish] if is_linear:
                _open_hard_swish(program, statistics, writer, swish)
            case [Op(kind="LOGISTIC") as gate, Op(kind="MUL") as product] if (
                is_linear and readers[gate.output] == [product] and gate.output not in program.outputs
            ):
                _open_swish(program, statistics, gate, product)
            case [Op(kind="MUL") as product] if (
                source.shape[1:] == (1, 1, product.output.shape[-1]) != product.output.shape[1:]
                and len(product.float_inputs) == 2
            ):
                _open_excitation(program, statistics, writer, product)
    return program, statistics


def _open_hard_swish(program: Program, statistics: dict[Tensor, Channels], writer: Op, swish: Op) -> None:
    """`hard_swish(x)` is `x / 6 * relu6(x + 3)`."""
    source, weights = writer.output, Weights.of(writer)
    set_weights(writer, weights.kernel / 6, weights.bias / 6)
    gate = _depthwise(source, swish.layer, 6, 3)
    gate.options.fusedActivationFunction = schema.ActivationFunctionType.RELU6
    x = statistics[source]
    statistics[source] = x.scaled(1 / 6)
    statistics[gate.output] = Channels(x.low + 3, x.high + 3, x.mean + 3).clipped(0, 6)
    swish.kind, swish.options, swish.inputs = "MUL", schema.MulOptionsT(), [source, gate.output]
    program.ops.insert(program.ops.index(swish), gate)


def _open_swish(program: Program, statistics: dict[Tensor, Channels], gate: Op, product: Op) -> None:
    source = gate.inputs[0]
    restore = _depthwise(source, gate.layer, 1, 0)
    statistics[source] = statistics[source].clipped(-_SWISH_SATURATES_AT, np.inf)
    statistics[restore.output] = statistics[source].clipped(-np.inf, _SWISH_SATURATES_AT)
    gate.inputs, product.inputs = [restore.output], [source, gate.output]
    program.ops.insert(program.ops.index(gate), restore)


def _open_excitation(program: Program, statistics: dict[Tensor, Channels], gate: Op, product: Op) -> None:
    if parts := affine_parts(gate):
        # The last step of a hard sigmoid gives way to the convolution.
        scaler = _depthwise(gate.float_inputs[0], gate.layer, *parts)
        program.ops.remove(gate)
    else:
        scaler = _depthwise(gate.output, gate.layer, 1, 0)
    statistics[scaler.output] = statistics[gate.output]
    product.inputs = [scaler.output if tensor is gate.output else tensor for tensor in product.inputs]
    program.ops.insert(program.ops.index(product), scaler)


def _depthwise(source: Tensor, layer: str, scale: float | np.ndarray, offset: float | np.ndarray) -> Op:
    ones = np.ones(source.shape[-1])
    return Op(
        "DEPTHWISE_CONV_2D",
        [source, constant((scale * ones).reshape(1, 1, 1, -1)), constant(offset * ones)],
        [dataclasses.replace(source, name=f"{layer}/gate")],
        schema.DepthwiseConv2DOptionsT(strideW=1, strideH=1, depthMultiplier=1),
        layer=layer,
    )
