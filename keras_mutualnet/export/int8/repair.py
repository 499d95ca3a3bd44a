"""Finds an int8 file that holds up, trying the repairs that cost least at run time first."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from .. import flatbuffer
from ..errors import QuantizationError
from ..program import Program, layer_names
from ..request import Request
from ..scoring import Sample, Score
from .blame import clip_ranges, worst_ops
from .calibration import Statistics, calibrate, without_idle_ranges
from .equalization import equalize
from .gates import open_gates
from .quantizer import Recipe, quantize
from .training import QuantizationAwareTraining

_NAMED_LAYERS = 3
# A repair that slows the file down must leave no more than this share of the error.
_WORTH_ITS_COST = 0.7


@dataclasses.dataclass(frozen=True)
class Attempt:
    """An int8 program, what it was made from, and how it scored."""

    recipe: Recipe
    program: Program
    score: Score
    repairs: tuple[str, ...]

    @property
    def float_layers(self) -> tuple[str, ...]:
        ops = self.recipe.program.ops
        return layer_names(op for op in ops if op.float_inputs and not self.recipe.is_int8(op))


@dataclasses.dataclass(frozen=True)
class _Judge:
    target: str
    sample: Sample

    def attempt(self, recipe: Recipe, repairs: tuple[str, ...]) -> Attempt:
        program = quantize(recipe, self.target)
        return Attempt(
            recipe, program, self.sample.score(flatbuffer.run(program, self.sample.inputs)), repairs
        )

    def better(self, best: Attempt, recipe: Recipe, repair: str, error_share: float = 1) -> Attempt:
        """Compares output errors, which are far less noisy than accuracies."""
        rival = self.attempt(recipe, (*best.repairs, repair))
        if bool(rival.score.collapse) != bool(best.score.collapse):
            return best if rival.score.collapse else rival
        share = 1 if best.score.collapse else error_share
        return rival if rival.score.output_error < share * best.score.output_error else best


def quantize_with_care(
    program: Program,
    request: Request,
    calibration: Sequence[np.ndarray],
    sample: Sample,
    training: QuantizationAwareTraining | None,
) -> Attempt:
    """Quantizes and repairs, or raises `QuantizationError`.

    Repairs are fitted to the calibration examples. `sample` says which are needed and which helped.
    """
    judge = _Judge(request.target, sample)
    statistics = calibrate(program, calibration, request.input_ranges())
    if request.repair:
        best = _repaired_in_int8(judge, program, without_idle_ranges(program, statistics), calibration)
    else:
        best = judge.attempt(Recipe(program, {tensor: each.range for tensor, each in statistics.items()}), ())
    if training is not None:
        best = judge.better(best, _fine_tuned(best.recipe, training), "quantization-aware training")
    if request.repair and best.score.needs_repair and request.target != "micro":
        best = _with_float_layers(judge, best, calibration)
    if best.score.collapse:
        layers = layer_names(worst_ops(best.recipe, calibration))[:_NAMED_LAYERS]
        cures = "training=QuantizationAwareTraining(...)" if request.repair else "repair=True"
        raise QuantizationError(
            f"The int8 file {best.score.collapse}, on {best.score.count} {sample.source} examples. Most of "
            f"the error arises in {', '.join(map(repr, layers))}. Check that calibration_data is like the "
            f"data that the model will meet, or try {cures}, or float16 where the target has it.",
            layers,
        )
    return best


def _repaired_in_int8(
    judge: _Judge, program: Program, statistics: Statistics, calibration: Sequence[np.ndarray]
) -> Attempt:
    best = judge.attempt(_equalized(program, statistics), ("equalization", "bias correction"))
    if not best.score.needs_repair:
        return best
    opened, opened_statistics = open_gates(program, statistics)
    if [op.kind for op in opened.ops] != [op.kind for op in program.ops]:
        recipe = _equalized(opened, opened_statistics)
        best = judge.better(best, recipe, "equalization through gates", _WORTH_ITS_COST)
    return judge.better(best, clip_ranges(best.recipe, calibration), "clipped ranges")


def _equalized(program: Program, statistics: Statistics) -> Recipe:
    program, statistics = equalize(program, statistics)
    ranges = {tensor: channels.range for tensor, channels in statistics.items()}
    return Recipe(program, ranges, {tensor: channels.mean for tensor, channels in statistics.items()})


def _with_float_layers(judge: _Judge, whole: Attempt, calibration: Sequence[np.ndarray]) -> Attempt:
    """Leaves the worst 1, 2, 4... ops in float, and never more than half."""
    best, count, worst = whole, 1, worst_ops(whole.recipe, calibration)
    while best.score.needs_repair and count <= len(worst) / 2:
        recipe = dataclasses.replace(whole.recipe, float_ops=worst[:count])
        best, count = judge.better(best, recipe, "float layers", _WORTH_ITS_COST), 2 * count
    return dataclasses.replace(best, repairs=tuple(dict.fromkeys(best.repairs)))


def _fine_tuned(recipe: Recipe, training: QuantizationAwareTraining) -> Recipe:
    # This import switches `tf.keras` to Keras 2 for the rest of the process.
    from .fine_tuning import fine_tune

    return fine_tune(recipe, training)
