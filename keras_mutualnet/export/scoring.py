"""How a file's answers compare with the Keras model's and with the labels, and when that is too far."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from .errors import ExportError

PROBE_COUNT = 8
"""On how many examples Keras checks the float program that an int8 file is then compared with."""

REPAIR_ABOVE_LOSS = 0.01
REFUSE_ABOVE_LOSS = 0.05
REFUSE_BELOW_AGREEMENT = 0.8
REPAIR_ABOVE_ERROR = 0.1
REFUSE_ABOVE_ERROR = 0.5

_FLOAT_TOLERANCE = 0.005
_LOW_PRECISION_TOLERANCE = 0.2
_SURE_MARGIN = 0.25
_NEGLIGIBLE = 1e-12
_STANDARD_ERRORS = 1.96


@dataclasses.dataclass(frozen=True)
class Score:
    """One file on one set of examples. With several outputs: mean accuracies, and the worst of the rest.

    Attributes:
        agreement: The share of examples for which the file names the Keras model's class.
        output_error: The root mean square of the outputs' error, over that of the outputs.
        needs_repair: Whether the file loses enough to try for a better one.
        collapse: Why the file must be refused, if it must.
    """

    count: int
    agreement: float
    output_error: float
    accuracy: float | None
    float_accuracy: float | None
    needs_repair: bool
    collapse: str | None


@dataclasses.dataclass(frozen=True)
class Sample:
    """Examples in the file's units, with the Keras model's answers and any labels, for each output.

    `source` is "validation", "calibration", "test" or "noise". `expected` may cover only the first
    examples, until a float file that agrees with it gives the rest.
    """

    source: str
    inputs: Sequence[np.ndarray]
    expected: Sequence[np.ndarray]
    labels: Sequence[np.ndarray | None]

    def first(self, count: int) -> Sample:
        """The first examples, without their labels."""
        inputs, expected = ([batch[:count] for batch in part] for part in (self.inputs, self.expected))
        return Sample(self.source, inputs, expected, [None] * len(expected))

    def score(self, outputs: Sequence[np.ndarray]) -> Score:
        triples = zip(outputs, self.expected, self.labels, strict=True)
        scores = [
            self._score_output(got.reshape(wanted.shape), wanted, labels) for got, wanted, labels in triples
        ]
        labelled = [(score.accuracy, score.float_accuracy) for score in scores if score.accuracy is not None]
        accuracy, float_accuracy = np.mean(np.array(labelled), axis=0).tolist() if labelled else (None, None)
        return Score(
            count=scores[0].count,
            agreement=min(score.agreement for score in scores),
            output_error=float(np.max([score.output_error for score in scores])),
            accuracy=accuracy,
            float_accuracy=float_accuracy,
            needs_repair=any(score.needs_repair for score in scores),
            collapse=next((score.collapse for score in scores if score.collapse), None),
        )

    def _score_output(self, got: np.ndarray, expected: np.ndarray, labels: np.ndarray | None) -> Score:
        count, error = len(expected), relative_error(got, expected)
        if expected.ndim == 1:
            got, expected = got[:, None], expected[:, None]
        are_probabilities = in_unit_range(expected)
        beliefs = as_probabilities(expected, are_probabilities)
        float_class, file_class = beliefs.argmax(-1), as_probabilities(got, are_probabilities).argmax(-1)
        agrees = float_class == file_class
        best, second = np.moveaxis(-np.partition(-beliefs, 1)[..., :2], -1, 0)
        # What the file would lose if the float model's probabilities were right.
        expected_loss = float(np.mean(best - np.take_along_axis(beliefs, file_class[..., None], -1)[..., 0]))

        accuracy = float_accuracy = collapse = None
        is_right = None if labels is None else _marker(labels, expected.shape, are_probabilities)
        if is_right:
            file_marks, float_marks = (
                is_right(scores).reshape(count, -1).mean(1) for scores in (got, expected)
            )
            accuracy, float_accuracy = float(file_marks.mean()), float(float_marks.mean())
            loss = float_accuracy - accuracy
            if loss - _STANDARD_ERRORS * np.std(float_marks - file_marks) / count**0.5 > REFUSE_ABOVE_LOSS:
                collapse = f"scores {accuracy:.1%} where the float model scores {float_accuracy:.1%}"
            # A few hundred labels measure the loss only to about a point.
            needs_repair = max(loss, expected_loss) > REPAIR_ABOVE_LOSS
        else:
            sure = agrees[best - second > _SURE_MARGIN]
            # Outputs that are not probabilities may be no class scores at all, so their values count.
            value_error = 0 if are_probabilities and labels is None else error
            if sure.size and sure.mean() < REFUSE_BELOW_AGREEMENT:
                collapse = f"agrees on {sure.mean():.0%} of the examples that the float model is sure of"
            elif value_error > REFUSE_ABOVE_ERROR:
                collapse = f"has outputs that are off by {error:.0%} of their size"
            needs_repair = expected_loss > REPAIR_ABOVE_LOSS or value_error > REPAIR_ABOVE_ERROR
        if not np.isfinite(error):
            collapse = "has outputs that are not finite"
        needs_repair = bool(needs_repair or collapse)
        return Score(count, float(agrees.mean()), error, accuracy, float_accuracy, needs_repair, collapse)


def check_conversion(score: Score, is_low_precision: bool) -> None:
    """Raises `ExportError` unless a float file answers as Keras, which may have computed in 16 bits."""
    if not score.output_error <= (_LOW_PRECISION_TOLERANCE if is_low_precision else _FLOAT_TOLERANCE):
        raise ExportError(
            f"The converted float model's outputs differ from Keras's by {score.output_error:.1%} of their "
            "size. Look for a layer that is random at inference, or whose answer for one example depends "
            "on the rest of the batch."
        )


def relative_error(got: np.ndarray, expected: np.ndarray) -> float:
    expected = expected.astype(np.float64)
    return float(np.linalg.norm(got - expected) / np.maximum(np.linalg.norm(expected), _NEGLIGIBLE))


def in_unit_range(scores: np.ndarray) -> bool:
    return bool(scores.min() >= 0 and scores.max() <= 1 + 1e-5)


def as_probabilities(scores: np.ndarray, are_probabilities: bool) -> np.ndarray:
    """At least two probabilities an example. A single unit is the second of two classes."""
    if scores.shape[-1] > 1:
        return scores if are_probabilities else special.softmax(scores, axis=-1)
    positive = scores if are_probabilities else special.expit(scores)
    return np.concatenate([1 - positive, positive], axis=-1)


def _marker(
    labels: np.ndarray, shape: tuple[int, ...], are_probabilities: bool
) -> Callable[[np.ndarray], np.ndarray] | None:
    """A function that tells right answers from wrong ones, or None if `labels` are not classes."""
    if labels.dtype.kind not in "biuf" or labels.min() < 0:
        return None
    are_whole = bool(np.all(labels == np.round(labels.astype(float))))
    if labels.size == np.prod(shape[:-1]) and are_whole and labels.max() < max(shape[-1], 2):
        classes = labels.reshape(shape[:-1])
    elif labels.shape == shape and shape[-1] > 1 and np.allclose(labels.sum(-1), 1, atol=1e-3):
        classes = labels.argmax(-1)
    elif labels.shape == shape and are_whole and labels.max() <= 1:
        return lambda scores: (scores > (0.5 if are_probabilities else 0)) == labels
    else:
        return None
    return lambda scores: as_probabilities(scores, are_probabilities).argmax(-1) == classes
