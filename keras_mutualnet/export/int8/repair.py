"""Finds an int8 file that holds up, trying the repairs that cost nothing at run time first."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from keras_mutualnet_runtime import TFLiteModel

from .. import flatbuffer
from ..errors import QuantizationError
from ..program import Op, Program, layer_names
from ..request import Request
from ..scoring import Sample, Score, relative_error
from .calibration import Statistics, calibrate, without_idle_ranges
from .equalization import equalize
from .ops import can_quantize
from .quantizer import Recipe, quantize
from .training import QuantizationAwareTraining

_BLAME_EXAMPLES = 16
_NAMED_LAYERS = 3


@dataclasses.dataclass(frozen=True)
class Quantized:
    program: Program
    score: Score
    repairs: tuple[str, ...] = ()
    float_layers: tuple[str, ...] = ()


def quantize_with_care(
    program: Program,
    request: Request,
    calibration: Sequence[np.ndarray],
    sample: Sample,
    training: QuantizationAwareTraining | None,
) -> Quantized:
    """Quantizes and repairs, or raises `QuantizationError`.

    Repairs are fitted to the calibration examples. `sample` only says whether another is needed.
    """

    def attempt(recipe: Recipe, *repairs: str) -> Quantized:
        result = quantize(recipe, request.target)
        left = [op for op in recipe.program.ops if op.float_inputs and not recipe.is_int8(op)]
        return Quantized(result, sample.score(_run(result, sample.inputs)), repairs, layer_names(left))

    statistics = calibrate(program, calibration, request.input_ranges())
    if request.repair:
        recipe = _equalized(program, statistics)
        best = attempt(recipe, "equalization", "bias correction")
    else:
        recipe = Recipe(program, {tensor: channels.range for tensor, channels in statistics.items()})
        best = attempt(recipe)

    if best.score.collapse:
        layers = layer_names(_worst_ops(recipe, calibration))[:_NAMED_LAYERS]
        raise QuantizationError(
            f"The int8 file {best.score.collapse}, on {best.score.count} {sample.source} examples. "
            f"Most of the error arises in {', '.join(map(repr, layers))}.",
            layers,
        )
    return best


def _equalized(program: Program, statistics: Statistics) -> Recipe:
    program, statistics = equalize(program, without_idle_ranges(program, statistics))
    ranges = {tensor: channels.range for tensor, channels in statistics.items()}
    return Recipe(program, ranges, {tensor: channels.mean for tensor, channels in statistics.items()})


def _worst_ops(recipe: Recipe, calibration: Sequence[np.ndarray]) -> list[Op]:
    """The int8 ops, by the error that each causes when it alone is quantized."""
    inputs = [batch[:_BLAME_EXAMPLES] for batch in calibration]
    expected = _run(recipe.program, inputs)

    def error(op: Op) -> float:
        alone = dataclasses.replace(recipe, float_ops=set(recipe.program.ops) - {op})
        return sum(map(relative_error, _run(quantize(alone, "litert"), inputs), expected))

    return sorted(filter(can_quantize, recipe.program.ops), key=error, reverse=True)


def _run(program: Program, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    return TFLiteModel(flatbuffer.write(program, compact=True)).run(inputs)
