"""Ridge regression for one layer, with no penalty for errors that a ReLU hides."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from scipy import linalg

from .covariance import gram

_LEAST_RIDGE, _RIDGE_PER_SCARCITY = 1e-3, 0.5
"""As shares of the inputs' mean variance. The ridge grows with the number of unknowns per row of data."""

_RECTIFIED_PASSES = 3


class Goal(NamedTuple):
    """What a layer should put out, by row and channel.

    Attributes:
        values: The outputs.
        slack: Where a ReLU turns the value to zero, how far it is from the kink, with the sign of the
            way there. Anything on its own side of the kink is as good. Elsewhere 0.
    """

    values: Any
    slack: Any


def least_squares(x: Any, goal: Goal, prior: np.ndarray, has_offset: bool) -> tuple[np.ndarray, np.ndarray]:
    """`w` and `b` that minimise `|x w + b - goal|^2 + ridge * |w - prior|^2`."""
    rows, unknowns = x.shape
    mean = tf.reduce_mean(x, axis=0) * float(has_offset)
    x -= mean
    is_wide = unknowns > rows  # Then the dual system is the smaller one.
    matrix = (tf.matmul(x, x, transpose_b=True) if is_wide else gram(x)).numpy().astype(np.float64)
    # The mean's square keeps the ridge above rounding where the input hardly varies.
    scale = np.trace(matrix) / unknowns + 1e-8 * rows * np.mean(np.square(mean))
    matrix[np.diag_indices(len(matrix))] += (
        _LEAST_RIDGE + _RIDGE_PER_SCARCITY * unknowns / rows
    ) * scale or 1.0
    factor = linalg.cho_factor(matrix.T, overwrite_a=True)

    def solve(error: Any) -> tuple[Any, Any]:
        offset = tf.reduce_mean(error, axis=0) * float(has_offset)
        side = error - offset if is_wide else tf.matmul(x, error, transpose_a=True)
        step = linalg.cho_solve(factor, side.numpy(), check_finite=False).astype(np.float32)
        return tf.matmul(x, step, transpose_a=True) if is_wide else tf.constant(step), offset

    error = goal.values - x @ prior
    level = tf.reduce_mean(error, axis=0) * float(has_offset)  # A second, small mean then mends its rounding.
    error -= level
    step, offset = solve(error)
    # Each pass moves the hidden goals to where the fit is, and solves again with the same factor.
    direction = tf.sign(goal.slack)
    for _ in range(_RECTIFIED_PASSES if tf.reduce_any(direction != 0) else 0):
        fitted = x @ step + offset
        beyond = tf.nn.relu((fitted - error - goal.slack) * direction) * direction
        step, offset = solve(tf.where(direction == 0, error, fitted - beyond))
    weights = prior + step.numpy()
    return weights, (level + offset).numpy() - mean.numpy() @ weights
