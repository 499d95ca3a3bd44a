"""Which ops spoil an int8 file's answers, and how far their ranges are best narrowed."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from .. import flatbuffer
from ..program import Op
from ..scoring import relative_error
from .ops import INT8_OPS
from .quantizer import Recipe, quantize

_RANKING_EXAMPLES = 16
_CLIPPING_EXAMPLES = 64
_CLIPPED_OPS = 16
_SHRINKAGE = 0.6
_MOST_SHRINKS = 12
# A narrower range may cut off what these few examples lack, so it has to be clearly better.
_CLEAR_GAIN = 0.9


def worst_ops(recipe: Recipe, calibration: Sequence[np.ndarray]) -> list[Op]:
    """The int8 ops, by the error that each causes when it alone is quantized."""
    trial = _Trial(recipe, [batch[:_RANKING_EXAMPLES] for batch in calibration])
    return sorted(filter(recipe.is_int8, recipe.program.ops), key=lambda op: -trial.error(recipe, op))


def clip_ranges(recipe: Recipe, calibration: Sequence[np.ndarray]) -> Recipe:
    """Narrows the ranges of the worst ops' outputs for as long as that helps the model's answers."""
    trial = _Trial(recipe, [batch[:_CLIPPING_EXAMPLES] for batch in calibration])
    for op in worst_ops(recipe, calibration)[:_CLIPPED_OPS]:
        rule = INT8_OPS[op.kind]
        if rule.shares_grid or rule.output_grid or op.output in trial.ends:
            continue
        least_error, narrower = trial.error(recipe, op), recipe
        for _ in range(_MOST_SHRINKS):
            narrower = _shrunk(narrower, op)
            error = trial.error(narrower, op)
            if error < _CLEAR_GAIN * least_error:
                least_error, recipe = error, narrower
            elif error * _CLEAR_GAIN > least_error:
                break
    return recipe


def _shrunk(recipe: Recipe, op: Op) -> Recipe:
    """Pulls in the end of the range that lies further from zero."""
    low, high = recipe.ranges[op.output]
    limit = _SHRINKAGE * max(-low, high)
    return dataclasses.replace(
        recipe, ranges={**recipe.ranges, op.output: (max(low, -limit), min(high, limit))}
    )


class _Trial:
    """Measures errors in the logits: probabilities hide them on examples that a model is sure of."""

    def __init__(self, recipe: Recipe, inputs: Sequence[np.ndarray]) -> None:
        program = recipe.program.up_to_logits()
        self.ends = program.outputs
        self._inputs, self._expected = inputs, flatbuffer.run(program, inputs)

    def error(self, recipe: Recipe, op: Op) -> float:
        program = dataclasses.replace(recipe.program, outputs=self.ends)
        alone = dataclasses.replace(recipe, program=program, float_ops=set(program.ops) - {op})
        return sum(
            map(
                relative_error,
                flatbuffer.run(quantize(alone, "litert"), self._inputs),
                self._expected,
                strict=True,
            )
        )
