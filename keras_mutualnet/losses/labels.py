"""Losses against labels: what kind a user's is, and which to use when none was given."""

from typing import Any

import keras
import numpy as np
from keras import ops

_KINDS = {
    "softmax": ("categoricalcrossentropy", "categoricalfocal", "categoricalgeneralized", "kldivergence"),
    "sigmoid": ("binarycrossentropy", "binaryfocal"),
    "regression": ("meansquarederror", "meanabsoluteerror", "huber", "logcosh"),
}


class _FunctionLoss(keras.losses.Loss):
    def __init__(self, function: Any) -> None:
        super().__init__(name="function_loss", dtype="float32")
        self.function = function

    def call(self, y_true: Any, y_pred: Any) -> Any:
        if len(y_true.shape) == len(y_pred.shape) - 1 and y_pred.shape[-1] == 1:
            y_true = ops.expand_dims(y_true, -1)
        return self.function(y_true, y_pred)


def as_loss(identifier: Any) -> keras.losses.Loss:
    """A `Loss`, with its weighting and reduction, from anything that `compile` takes for one output."""
    loss = keras.losses.get(identifier)
    return loss if isinstance(loss, keras.losses.Loss) else _FunctionLoss(loss)


def kind_of(identifier: Any) -> tuple[str | None, bool]:
    """`"softmax"`, `"sigmoid"`, `"regression"` or None for a loss, and whether it takes probabilities."""
    loss = keras.losses.get(identifier)
    if not getattr(loss, "__module__", "").startswith("keras."):
        return None, False
    name = getattr(loss, "__name__", type(loss).__name__).lower().replace("_", "")
    kind = next((kind for kind, parts in _KINDS.items() if any(part in name for part in parts)), None)
    from_logits = isinstance(loss, keras.losses.Loss) and loss.get_config().get("from_logits", False)
    return kind, kind in ("softmax", "sigmoid") and not from_logits


def default_loss(head: str | None, units: int | None, rank: int, labels: np.ndarray) -> keras.losses.Loss:
    """The cross-entropy that suits an output and its labels.

    Args:
        head: The output's activation.
        units: The length of its last axis.
        rank: Its number of axes.
        labels: Some labels for it.
    """
    is_dense = labels.ndim == rank and labels.shape[-1] == units
    is_binary = head == "sigmoid" or units == 1
    if is_dense or is_binary:
        fits = labels.min() >= 0 and labels.max() <= 1 and (is_dense or units == 1)
    else:
        fits = (
            np.array_equal(labels, labels.astype(int)) and labels.min() >= 0 and labels.max() < (units or 0)
        )
    if not fits:
        raise ValueError(
            f"Labels of shape {labels.shape}, from {labels.min():g} to {labels.max():g}, are not classes "
            f"of an output with {units} unit(s). For a task other than classification, pass `loss=`."
        )
    losses = keras.losses
    if is_binary:
        return losses.BinaryCrossentropy(from_logits=head is None)
    return (losses.CategoricalCrossentropy if is_dense else losses.SparseCategoricalCrossentropy)(
        head is None
    )
