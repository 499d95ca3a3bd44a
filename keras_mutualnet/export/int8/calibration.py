"""What values each tensor takes, found by running the float program."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from keras_mutualnet_runtime import TFLiteModel

from .. import flatbuffer
from ..program import Program, Tensor
from ..rewrites import affine_parts

type Range = tuple[float, float]

# Outside these, an op's answer no longer depends on its input, to within an 8-bit step.
_RANGES_THAT_MATTER = {
    "HARD_SWISH": (-3, np.inf),
    "LOGISTIC": (-8, 8),
    "RELU": (0, np.inf),
    "RELU6": (0, 6),
    "TANH": (-4, 4),
}


@dataclasses.dataclass(frozen=True)
class Channels:
    """The lowest, highest and mean value of each channel of a tensor."""

    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray

    @property
    def range(self) -> Range:
        return float(self.low.min()), float(self.high.max())

    def scaled(self, factors: np.ndarray | float) -> Channels:
        return Channels(self.low * factors, self.high * factors, self.mean * factors)

    def clipped(self, low: float, high: float) -> Channels:
        return Channels(np.clip(self.low, low, high), np.clip(self.high, low, high), self.mean)


type Statistics = Mapping[Tensor, Channels]


def watch(program: Program, inputs: Sequence[np.ndarray]) -> Iterator[dict[Tensor, np.ndarray]]:
    """Yields, for each example, every float activation as rows of channels."""
    made = [tensor for op in program.ops for tensor in op.outputs if tensor.is_float_activation]
    model = TFLiteModel(flatbuffer.write(dataclasses.replace(program, outputs=made), compact=True))
    for row in range(len(inputs[0])):
        example = [batch[row : row + 1] for batch in inputs]
        pairs = zip((*program.inputs, *made), (*example, *model.invoke(example)), strict=True)
        yield {
            tensor: values.reshape(-1, *values.shape[-1:] or (1,))
            for tensor, values in pairs
            if tensor.is_float_activation
        }


def calibrate(
    program: Program, inputs: Sequence[np.ndarray], input_ranges: Sequence[Range | None]
) -> dict[Tensor, Channels]:
    """Measures every activation. A known input range holds however dark the examples are."""
    totals: dict[Tensor, np.ndarray] = {}
    for activations in watch(program, inputs):
        for tensor, rows in activations.items():
            # Element by element here, and over positions once at the end: that is far faster.
            if tensor not in totals:
                totals[tensor] = np.stack([rows, rows, np.zeros_like(rows)])
            low, high, total = totals[tensor]
            np.minimum(low, rows, out=low)
            np.maximum(high, rows, out=high)
            total += rows
    statistics = {
        tensor: Channels(low.min(0), high.max(0), total.mean(0, np.float64) / len(inputs[0]))
        for tensor, (low, high, total) in totals.items()
    }
    for tensor, known in zip(program.inputs, input_ranges, strict=True):
        if known and tensor in statistics:
            _impose(program, statistics, tensor, np.array(known, np.float64)[:, None])
    return statistics


def without_idle_ranges(program: Program, statistics: Statistics) -> dict[Tensor, Channels]:
    """Gives up the values that every reader of a tensor would saturate anyway."""
    trimmed, readers = dict(statistics), program.readers()
    for tensor, channels in statistics.items():
        if tensor not in (*program.inputs, *program.outputs) and readers[tensor]:
            lows, highs = zip(
                *(_RANGES_THAT_MATTER.get(op.kind, (-np.inf, np.inf)) for op in readers[tensor]), strict=True
            )
            trimmed[tensor] = channels.clipped(min(lows), max(highs))
    return trimmed


def _impose(program: Program, statistics: dict[Tensor, Channels], tensor: Tensor, ends: np.ndarray) -> None:
    """Sets the range of `tensor`, and of the rescalings that follow it."""
    mean = statistics[tensor].mean
    statistics[tensor] = Channels(*np.broadcast_arrays(ends.min(0), ends.max(0), mean))
    for op in program.readers()[tensor]:
        if parts := affine_parts(op):
            _impose(program, statistics, op.output, ends * parts[0] + parts[1])
