"""How one output of a student learns from the same output of a teacher."""

from dataclasses import dataclass
from typing import Any

import keras
from keras import ops

from ..data import resize
from .divergences import BinaryKL, SoftmaxKL
from .labels import as_loss, kind_of
from .outputs import logits_of

_DIVERGENCES = {"softmax": SoftmaxKL, "sigmoid": BinaryKL}


@dataclass(frozen=True)
class Distillation:
    """A loss between a teacher's output and a student's.

    Attributes:
        loss: Takes the teacher's values as `y_true`.
        kind: `"softmax"` or `"sigmoid"` if `loss` takes logits, and None if it takes the outputs.
        is_probability: Whether the outputs are probabilities.
    """

    loss: keras.losses.Loss
    kind: str | None = None
    is_probability: bool = False

    def values(self, output: Any) -> Any:
        """What `loss` compares."""
        return logits_of(output, self.kind, self.is_probability) if self.kind else ops.cast(output, "float32")

    def __call__(self, teacher: Any, student: Any, weights: Any = None, *, resized: bool = False) -> Any:
        """The loss for a teacher's `values` and a student's output, whose maps may be `resized`."""
        student = self.values(student)
        if resized:
            teacher = self._resized(teacher, ops.stack(ops.shape(student)[1:-1]))
        if weights is not None:
            weights = _spread(ops.cast(weights, "float32"), student)
        return self.loss(ops.stop_gradient(teacher), student, weights)

    def _resized(self, values: Any, size: Any) -> Any:
        """Probabilities are averaged, not logits: those of a sure background would drown a small object."""
        if self.kind == "softmax":
            return logits_of(resize(ops.softmax(values), size), "softmax", True)
        if self.kind == "sigmoid":
            yes, no = (
                logits_of(resize(ops.sigmoid(each), size), "softmax", True) for each in (values, -values)
            )
            return yes - no
        return resize(values, size)


def _spread(weights: Any, output: Any) -> Any:
    """Weights per example or per position, in a shape that multiplies a loss per position."""
    rank = len(output.shape) - 1
    if len(weights.shape) > rank:
        weights = ops.squeeze(weights, -1)
    if 1 < len(weights.shape) == rank:
        return resize(weights[..., None], ops.stack(ops.shape(output)[1:-1]))[..., 0]
    return ops.reshape(weights, (-1,) + (1,) * (rank - 1))


def distillation_for(choice: Any, label_loss: Any, head: str | None, units: int | None) -> Distillation:
    """The distillation of one output.

    Args:
        choice: `"auto"`, `"softmax"`, `"sigmoid"`, or any Keras loss.
        label_loss: The output's loss against labels, which `"auto"` follows.
        head: The output's activation, which `"auto"` follows when the loss is the user's own.
        units: The length of the output's last axis.
    """
    kind, takes_probabilities = (None, False) if label_loss is None else kind_of(label_loss)
    if choice == "auto":
        if kind == "regression":
            return Distillation(as_loss(label_loss))
        choice = kind or head or "mse"
        choice = "sigmoid" if choice == "softmax" and units == 1 else choice
    if isinstance(choice, str) and choice in _DIVERGENCES:
        return Distillation(_DIVERGENCES[choice](), choice, takes_probabilities or head is not None)
    return Distillation(as_loss(choice))
