"""Rewrites of a float program that keep its answers and make it smaller, faster or easier to quantize."""

import dataclasses

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from .program import FLOAT, Op, Program, Tensor, constant

# Rescalings that undo each other do so only to float32's precision.
_ROUNDING = 1e-4


def simplify(program: Program) -> Program:
    program = program.copy()
    for tensor in program.inputs:
        _merge_rescalings(program, tensor)
    for op in program.ops:
        if op.kind == "CONV_2D":
            _settle_groups(op)
        elif op.kind in ("SQUARE", "NEG") and op.output.dtype == FLOAT:
            # Neither has an int8 kernel in every runtime.
            op.inputs.append(op.inputs[0] if op.kind == "SQUARE" else constant(-1))
            op.kind, op.options, op.version = "MUL", schema.MulOptionsT(), 1
    return program


def affine_parts(op: Op) -> tuple[np.ndarray, np.ndarray] | None:
    """`(scale, offset)` if the op is `x * scale + offset` with a value, or one for each channel."""
    constants = [tensor for tensor in op.inputs if tensor.data is not None and tensor.dtype == FLOAT]
    if op.kind not in ("ADD", "SUB", "MUL") or op.activation != "NONE" or len(constants) != 1:
        return None
    if set(constants[0].shape[:-1]) - {1} or op.float_inputs[0].shape != op.output.shape:
        return None
    value, one, zero = constants[0].values.astype(np.float64).ravel(), np.ones(1), np.zeros(1)
    if op.kind == "SUB":
        return (-one, value) if op.inputs[0] is constants[0] else (one, -value)
    return (value, zero) if op.kind == "MUL" else (one, value)


def _merge_rescalings(program: Program, source: Tensor) -> None:
    """Turns the rescalings that follow an input into at most one ADD, and scales the next kernels.

    Each would otherwise round its result to 8 bits again. The offset goes first because padding
    must stay zero in the model's units, which scaling preserves.
    """
    readers = program.readers()
    if [op.kind for op in readers[source]] == ["CONV_2D"] and readers[source][0].output.shape[-1] == 1:
        source = readers[source][0].output  # The conversion from RGB to grey.
    chain: list[Op] = []
    end, scale, offset = source, np.ones(1), np.zeros(1)
    while len(readers[end]) == 1 and end not in program.outputs and (parts := affine_parts(readers[end][0])):
        chain.append(readers[end][0])
        end, scale, offset = chain[-1].output, scale * parts[0], offset * parts[0] + parts[1]
    if not chain or end in program.outputs or not scale.all():
        return

    steps: list[Op] = []

    def add_step(kind: str, options: object, value: np.ndarray) -> None:
        before = steps[-1].output if steps else source
        after = dataclasses.replace(end, name=f"{chain[0].layer}/{kind}")
        steps.append(Op(kind, [before, constant(value)], [after], options, layer=chain[0].layer))

    if np.abs(offset).max() > _ROUNDING * np.abs(scale).min():
        add_step("ADD", schema.AddOptionsT(), offset / scale)
    padded = readers[end][0].output if [op.kind for op in readers[end]] == ["PAD"] else end
    if (
        padded not in program.outputs
        and padded.shape[-1] == end.shape[-1]
        and all(_has_plain_float_kernel(op, padded) for op in readers[padded])
    ):
        for op in readers[padded]:
            op.inputs[1] = constant(op.inputs[1].values * scale)
    elif np.abs(scale - 1).max() > _ROUNDING:
        add_step("MUL", schema.MulOptionsT(), scale)
    program.ops = steps + [op for op in program.ops if op not in chain]
    if source not in program.inputs:
        grey = next(op for op in program.ops if source in op.outputs)
        program.ops.insert(0, program.ops.pop(program.ops.index(grey)))
    program.redirect(end, steps[-1].output if steps else source)


def _has_plain_float_kernel(op: Op, source: Tensor) -> bool:
    if op.kind not in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED") or op.inputs[0] is not source:
        return False
    kernel = op.inputs[1]
    return kernel.data is not None and kernel.dtype == FLOAT and kernel.shape[-1] == source.shape[-1]


def _settle_groups(op: Op) -> None:
    """`Conv2D(groups=channels)` becomes the depthwise op, which is faster and which old runtimes have."""
    source, kernel = op.inputs[:2]
    channels = source.shape[-1]
    if kernel.data is None or kernel.dtype != FLOAT:
        return
    if kernel.shape[-1] == 1 and channels > 1:
        options = schema.DepthwiseConv2DOptionsT(depthMultiplier=kernel.shape[0] // channels)
        vars(options).update({key: value for key, value in vars(op.options).items() if key in vars(options)})
        op.kind, op.options, op.inputs[1] = "DEPTHWISE_CONV_2D", options, constant(kernel.data.swapaxes(0, 3))
        op.version = 2 if max(options.dilationHFactor, options.dilationWFactor) > 1 else 1
    elif kernel.shape[-1] == channels:
        op.version = 1  # One grouped convolution raises the version that the converter states for all.
