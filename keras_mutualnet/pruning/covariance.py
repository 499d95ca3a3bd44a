"""A group's covariance at one reading, and what it says about channels standing in for each other."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import linalg

_COPY = 1 - 2e-5
"""A squared correlation above this is 1, up to float32 sums."""

_FLAT = 1e-10
"""A variance below this share of the mean's square is rounding."""

_LEAST_RIDGE, _RIDGE_PER_SCARCITY = 1e-4, 0.1
"""As shares of the mean variance. The ridge grows with the number of channels per row of data."""


@dataclass(frozen=True, eq=False)
class Covariance:
    """The first two moments of a group's channels.

    Attributes:
        mean: By occurrence and rank.
        matrix: Between ranks, pooled over positions and occurrences.
        rows: How many values of each channel it was measured on.
    """

    mean: np.ndarray
    matrix: np.ndarray
    rows: int

    @cached_property
    def variance(self) -> np.ndarray:
        variance = np.diag(self.matrix).astype(np.float64)
        return np.where(variance > _FLAT * np.square(self.mean).mean(axis=0), variance, 0)

    @cached_property
    def is_constant(self) -> np.ndarray:
        return (self.variance == 0) & (self.mean.var(axis=0) <= _FLAT * np.square(self.mean).mean(axis=0))

    def copies(self) -> np.ndarray:
        """Whether channel `j` is a multiple of channel `i`, up to an offset, at `[i, j]`."""
        scale = (np.where(self.variance > 0, self.variance, np.inf) ** -0.5).astype(np.float32)
        return np.square(self.matrix * scale * scale[:, None]) > _COPY

    def _between(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """A channel whose variance counts as 0 must have no covariances, or the matrix is indefinite."""
        block = self.matrix[np.ix_(rows, columns)].astype(np.float64)
        block[self.variance[rows] == 0] = block[:, self.variance[columns] == 0] = 0
        return block

    def regularized(self, ranks: np.ndarray) -> np.ndarray:
        """The matrix of these channels, in this order, with a ridge that makes it safe to invert."""
        matrix = self._between(ranks, ranks)
        ridge = (_LEAST_RIDGE + _RIDGE_PER_SCARCITY * len(self.matrix) / self.rows) * self.variance.mean()
        matrix[np.diag_indices(len(ranks))] = self.variance[ranks] * (1 + _LEAST_RIDGE) + (ridge or 1.0)
        return matrix

    def stand_ins(self, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The other channels, and the mix of the `kept` ones that best imitates each, as a column."""
        removed = np.setdiff1d(np.arange(len(self.matrix)), kept)
        between = self._between(kept, removed)
        mixes = linalg.cho_solve(linalg.cho_factor(self.regularized(kept)), between)
        # The ridge would blur an exact copy.
        is_copy = self.copies()[np.ix_(kept, removed)]
        columns = np.flatnonzero(is_copy.any(axis=0))
        rows = (is_copy[:, columns] * self.variance[kept, None]).argmax(axis=0)
        mixes[:, columns] = 0
        mixes[rows, columns] = between[rows, columns] / self.variance[kept[rows]]
        return removed, mixes


class RunningCovariance:
    """Sums over batches of shape `(rows, occurrences, ranks)`. Its memory does not grow with them."""

    def __init__(self) -> None:
        self._origin: Any = None
        self._sum: Any = 0.0
        self._products: Any = 0.0
        self._rows = 0

    def add(self, values: Any) -> None:
        if self._origin is None:  # Sums about a point near the mean lose few digits.
            self._origin = tf.reduce_mean(values, axis=0)
        values -= self._origin
        self._sum += tf.reduce_sum(values, axis=0)
        self._products += gram(values)
        self._rows += len(values)

    def result(self) -> Covariance:
        offset = self._sum / self._rows
        matrix = (self._products / self._rows - gram(offset)) / len(offset)
        return Covariance((self._origin + offset).numpy(), matrix.numpy(), self._rows * len(offset))


def gram(values: Any) -> Any:
    """The products of the last axis with itself, summed over all other axes."""
    rows = tf.reshape(values, (-1, values.shape[-1]))
    return tf.matmul(rows, rows, transpose_a=True)
