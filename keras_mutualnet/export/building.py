"""What a worker does for one export: convert, quantize, package, run and judge."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from keras_mutualnet_runtime import TFLiteModel

from . import android, flatbuffer, memory, micro
from .converter import convert
from .errors import ExportError, QuantizationError
from .freezing import FrozenGraph
from .int8.repair import quantize_with_care
from .int8.training import QuantizationAwareTraining
from .program import Program
from .request import Request
from .result import TFLiteResult
from .rewrites import simplify
from .scoring import PROBE_COUNT, Sample, Score, check_conversion

_MICRO_PROBE_COUNT = 4


@dataclasses.dataclass(frozen=True)
class Job:
    """All that a worker needs. `is_low_precision` says that Keras computed its answers in 16 bits."""

    frozen: FrozenGraph
    request: Request
    is_low_precision: bool
    sample: Sample
    test_sample: Sample | None
    calibration: Sequence[np.ndarray]
    training: QuantizationAwareTraining | None


@dataclasses.dataclass(frozen=True)
class Built:
    """A file that passed its checks, and its result, lacking only `path` and `files`."""

    content: bytes
    describe: Callable[..., TFLiteResult]

    def result(self, paths: Sequence[Path]) -> TFLiteResult:
        return self.describe(path=paths[0], files=tuple(paths))


def build(job: Job) -> Built:
    request, sample = job.request, job.sample
    shrinks_weights = request.quantization in ("float16", "dynamic")
    program = convert(job.frozen, request.interface, request.quantization if shrinks_weights else None)
    program = simplify(program)
    _check_static(program)
    if request.target == "micro":
        micro.check_ops(program)

    repairs: tuple[str, ...] = ()
    float_layers: tuple[str, ...] = ()
    answers = flatbuffer.run(program, sample.inputs)
    if request.quantization == "int8":
        probe_score = sample.first(PROBE_COUNT).score([answer[:PROBE_COUNT] for answer in answers])
        check_conversion(probe_score, job.is_low_precision)
        sample = dataclasses.replace(sample, expected=answers)
        best = quantize_with_care(program, request, job.calibration, sample, job.training)
        program, score, repairs, float_layers = best.program, best.score, best.repairs, best.float_layers
    else:
        score = sample.score(answers)
        if not shrinks_weights:
            check_conversion(score, job.is_low_precision)
        elif score.collapse:
            raise QuantizationError(
                f"The {request.quantization} file {score.collapse}, on {score.count} {sample.source} "
                "examples. Use quantization='int8', which can be repaired, or None."
            )

    if request.target == "android":
        content = android.package(program, request.name, request.labels)
    else:
        content = flatbuffer.write(program, compact=request.target == "micro")
    model = TFLiteModel(content)
    has_true_arena = request.target == "micro" and micro.is_installed()
    if has_true_arena:
        ram = micro.find_arena(content, program)
        micro.check_answers(content, ram, sample.first(_MICRO_PROBE_COUNT))
    else:
        ram = micro.estimate_arena(program) if request.target == "micro" else memory.activation_bytes(program)
    test = job.test_sample and _score_on_labels(model, job.test_sample)

    describe = functools.partial(
        TFLiteResult,
        target=request.target,
        quantization=request.quantization,
        size_bytes=len(content),
        peak_ram_bytes=ram,
        ram_is_estimate=not has_true_arena,
        ops=flatbuffer.op_versions(program),
        inputs=model.inputs,
        outputs=model.outputs,
        takes_pixels=any(request.takes_pixels),
        labels=request.labels,
        scored_on=sample.source,
        sample_count=score.count,
        agreement=score.agreement,
        output_error=score.output_error,
        accuracy=score.accuracy,
        float_accuracy=score.float_accuracy,
        test_accuracy=test.accuracy if test else None,
        test_sample_count=test.count if test else 0,
        repairs=repairs,
        float_layers=float_layers,
    )
    return Built(content, describe)


def _score_on_labels(model: TFLiteModel, sample: Sample) -> Score:
    answers = model.run(sample.inputs)
    return dataclasses.replace(sample, expected=answers).score(answers)


def _check_static(program: Program) -> None:
    for op in program.ops:
        if op.kind.startswith("RANDOM_") or op.kind in ("MULTINOMIAL", "VAR_HANDLE", "CUSTOM"):
            raise ExportError(
                f"Layer '{op.layer}' draws random numbers or keeps state at inference ({op.kind}), so its "
                "file cannot be checked. Make it do so only when `training` is True.",
                [op.layer],
            )
