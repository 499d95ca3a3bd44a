"""KL(teacher || student) from logits. Keras's own `KLDivergence` clips, which stops gradients."""

from typing import Any

import keras
from keras import ops

_register = keras.saving.register_keras_serializable(package="keras_mutualnet")


@_register
class SoftmaxKL(keras.losses.Loss):
    """KL between the softmaxes of teacher and student logits: summed over classes, averaged over the rest.

    >>> round(float(SoftmaxKL()([[0.0, 0.0]], [[1.0, -1.0]])), 4)
    0.4338
    """

    def __init__(self, name: str = "softmax_kl", reduction: str = "sum_over_batch_size") -> None:
        super().__init__(name=name, reduction=reduction, dtype="float32")

    def call(self, y_true: Any, y_pred: Any) -> Any:
        teacher = ops.log_softmax(ops.stop_gradient(y_true))
        return ops.sum(ops.exp(teacher) * (teacher - ops.log_softmax(y_pred)), axis=-1)


@_register
class BinaryKL(keras.losses.Loss):
    """KL between the sigmoids of teacher and student logits, averaged over units as cross-entropy is."""

    def __init__(self, name: str = "binary_kl", reduction: str = "sum_over_batch_size") -> None:
        super().__init__(name=name, reduction=reduction, dtype="float32")

    def call(self, y_true: Any, y_pred: Any) -> Any:
        teacher = ops.stop_gradient(y_true)
        sides = (
            ops.sigmoid(sign * teacher) * (ops.log_sigmoid(sign * teacher) - ops.log_sigmoid(sign * y_pred))
            for sign in (1.0, -1.0)
        )
        return ops.mean(sum(sides), axis=-1)
