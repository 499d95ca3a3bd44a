"""Estimates the RAM that one inference needs, from the sizes and lifetimes of tensors."""

from .program import Program

_ALIGNMENT = 16

# What TFLite Micro keeps in its arena beside the activations, as seen on a 64-bit host.
_MICRO_FIXED_BYTES = 1024
_MICRO_BYTES_PER_OP = 256
_MICRO_BYTES_PER_FILTER = 8


def activation_bytes(program: Program) -> int:
    """The size of a block that holds every activation while it is needed, largest placed first."""
    first = dict.fromkeys(program.inputs, 0)
    last = dict(first)
    for step, op in enumerate(program.ops):
        first.update(dict.fromkeys(op.outputs, step))
        last.update(dict.fromkeys([*op.inputs, *op.outputs], step))
    last.update(dict.fromkeys(program.outputs, len(program.ops)))

    placed: list[tuple[int, int, int, int]] = []
    for tensor in sorted(first, key=lambda tensor: -tensor.byte_count):
        size, offset = -(-tensor.byte_count // _ALIGNMENT) * _ALIGNMENT, 0
        for start, end, born, dies in sorted(placed):
            if born <= last[tensor] and first[tensor] <= dies and start < offset + size:
                offset = max(offset, end)
        placed.append((offset, offset + size, first[tensor], last[tensor]))
    return max(end for _, end, _, _ in placed)


def micro_arena_bytes(program: Program) -> int:
    """An arena size for TFLite Micro, for when it is not installed to find the true one."""
    filters = sum(op.output.shape[-1] for op in program.ops if "CONV" in op.kind)
    bookkeeping = _MICRO_BYTES_PER_OP * len(program.ops) + _MICRO_BYTES_PER_FILTER * filters
    return activation_bytes(program) + _MICRO_FIXED_BYTES + bookkeeping
