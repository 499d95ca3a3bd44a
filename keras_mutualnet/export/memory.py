"""Estimates the RAM that one inference needs, from the sizes and lifetimes of tensors."""

from collections.abc import Sequence
from typing import Any

from .program import Program

_ALIGNMENT = 16

# What TFLite Micro keeps in its arena beside the activations, as seen on a 64-bit host.
_MICRO_FIXED_BYTES = 512
_MICRO_BYTES_PER_OP = 240
_MICRO_BYTES_PER_FILTER = 8


def planned_bytes(buffers: Sequence[tuple[int, int, int]]) -> int:
    """The block that holds buffers of `(bytes, first op, last op)`, placed as TFLite Micro's planner does.

    It takes the largest first, and of equal ones the latest.
    """
    placed: list[tuple[int, int, int, int]] = []
    for byte_count, first, last in sorted(buffers, key=lambda buffer: buffer[0])[::-1]:
        size, offset = -(-byte_count // _ALIGNMENT) * _ALIGNMENT, 0
        for start, end, _, _ in sorted(each for each in placed if each[2] <= last and first <= each[3]):
            if start < offset + size:
                offset = max(offset, end)
        placed.append((offset, offset + size, first, last))
    return max(end for _, end, _, _ in placed)


def bookkeeping_bytes(ops: int, filters: Any) -> Any:
    """The rest of TFLite Micro's arena, given the number of ops and of their convolutions' filters."""
    return _MICRO_FIXED_BYTES + _MICRO_BYTES_PER_OP * ops + _MICRO_BYTES_PER_FILTER * filters


def activation_bytes(program: Program) -> int:
    """The size of a block that holds every activation while it is needed."""
    first = dict.fromkeys(program.inputs, 0)
    last = dict(first)
    for step, op in enumerate(program.ops):
        first.update(dict.fromkeys(op.outputs, step))
        last.update(dict.fromkeys([*op.inputs, *op.outputs], step))
    last.update(dict.fromkeys(program.outputs, len(program.ops)))
    return planned_bytes([(tensor.byte_count, first[tensor], last[tensor]) for tensor in first])


def micro_arena_bytes(program: Program) -> int:
    """An arena size for TFLite Micro, for when it is not installed to find the true one."""
    filters = sum(op.output.shape[-1] for op in program.ops if "CONV" in op.kind)
    return activation_bytes(program) + bookkeeping_bytes(len(program.ops), filters)
