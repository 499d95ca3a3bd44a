"""TFLite Micro: which ops it has, how large an arena it needs, and whether it answers as LiteRT does."""

import importlib.util
import multiprocessing
from typing import Any

import numpy as np

from keras_mutualnet_runtime import TFLiteModel

from . import memory
from .errors import ExportError
from .int8.ops import INT8_OPS, can_quantize
from .program import Program, describe, layer_names
from .scoring import Sample

_ARENA_ALIGNMENT = 16
_ESTIMATE_MARGIN = 1.1
_MOST_CONCATENATED = 10
_ROUNDING_ALLOWANCE = 0.2


def is_installed() -> bool:
    return importlib.util.find_spec("tflite_micro") is not None


def resolver_method(kind: str) -> str:
    """The method of `MicroMutableOpResolver` that registers an op."""
    return f"Add{INT8_OPS[kind].micro_name}"


def check_ops(program: Program) -> None:
    """Raises `ExportError`, naming the layers, if an op has no int8 kernel in TFLite Micro."""
    lacking = [op for op in program.ops if not (can_quantize(op) and INT8_OPS[op.kind].micro_name)]
    if lacking:
        raise ExportError(
            f"TFLite Micro has no int8 kernel for {describe(lacking)}. "
            "Replace those layers, or use target='litert'.",
            layer_names(lacking),
        )
    for op in program.ops:
        if op.kind == "CONCATENATION" and len(op.inputs) > _MOST_CONCATENATED:
            raise ExportError(
                f"Layer '{op.layer}' joins {len(op.inputs)} tensors, but TFLite Micro joins at most "
                f"{_MOST_CONCATENATED}. Concatenate in two steps.",
                [op.layer],
            )


def estimate_arena(program: Program) -> int:
    """For when TFLite Micro is not installed. It errs high, since firmware fails with too small an arena."""
    return round(_ESTIMATE_MARGIN * memory.micro_arena_bytes(program) / _ARENA_ALIGNMENT) * _ARENA_ALIGNMENT


def find_arena(content: bytes, program: Program) -> int:
    """The smallest arena, in steps of 16 bytes, in which TFLite Micro allocates the model."""
    too_small, enough = 0, 4 * memory.micro_arena_bytes(program) // _ARENA_ALIGNMENT + 1024
    # In this process, so that a failure has TFLite Micro's own message.
    _interpreter(content, enough * _ARENA_ALIGNMENT)
    while enough - too_small > 1:
        middle = (too_small + enough) // 2
        # An arena that runs out at the wrong moment crashes the process, so each try has its own.
        attempt = multiprocessing.get_context("fork").Process(
            target=_interpreter, args=(content, middle * _ARENA_ALIGNMENT)
        )
        attempt.start()
        attempt.join()
        too_small, enough = (too_small, middle) if attempt.exitcode == 0 else (middle, enough)
    return enough * _ARENA_ALIGNMENT


def check_answers(content: bytes, arena_bytes: int, sample: Sample) -> None:
    """Raises `ExportError` if TFLite Micro is much further from Keras than LiteRT, which scored the file."""
    litert = TFLiteModel(content)
    micro = _interpreter(content, arena_bytes)
    answers = []
    for row in range(len(sample.inputs[0])):
        for index, (spec, batch) in enumerate(zip(litert.inputs, sample.inputs, strict=True)):
            micro.set_input(spec.encode(batch[row : row + 1]), index)
        micro.invoke()
        answers.append([spec.decode(micro.get_output(index)) for index, spec in enumerate(litert.outputs)])
    error = sample.score([np.concatenate(rows) for rows in zip(*answers, strict=True)]).output_error
    litert_error = sample.score(litert.run(sample.inputs)).output_error
    if error > 3 * litert_error + _ROUNDING_ALLOWANCE:
        raise ExportError(
            f"The file's outputs are off by {error:.0%} in TFLite Micro but by {litert_error:.0%} in LiteRT, "
            "so one of its kernels computes an op of this model differently."
        )


def _interpreter(content: bytes, arena_bytes: int) -> Any:
    from tflite_micro.python.tflite_micro import runtime

    return runtime.Interpreter.from_bytes(content, arena_size=arena_bytes)
