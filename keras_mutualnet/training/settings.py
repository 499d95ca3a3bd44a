"""The settings of a `MutualNet`, checked."""

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..network import Width

_MOST_PASSES = 16
_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Settings:
    """See `MutualNet` for their meaning."""

    width_range: tuple[float, float]
    divisor: int
    keep: tuple[str, ...]
    widths: tuple[float, ...] | None
    random_widths: int
    uneven: bool
    shared_resolution: bool
    distillation: Any
    narrow_weight: float
    seed: int

    def __post_init__(self) -> None:
        if self.widths is not None and not (
            1 < len(self.widths) <= _MOST_PASSES and self.widths[0] > 0 and self.widths[-1] == 1
        ):
            raise ValueError(
                f"`widths` must hold 2 to {_MOST_PASSES} different values above 0, the largest being 1.0. "
                f"Received: widths={self.widths}"
            )
        if self.widths is not None and self.uneven:
            raise ValueError(
                "`uneven` draws random widths, so it cannot go with fixed `widths`. Leave one out."
            )
        if len(self.width_range) != 2 or not 0 < self.width_range[0] <= self.width_range[1] == 1:
            raise ValueError(
                "`width_range` must be (smallest, 1.0), with the smallest above 0. For a narrower top, "
                f"shrink the model with `kmn.prune` first. Received: width_range={self.width_range}"
            )
        if not isinstance(self.divisor, numbers.Integral) or self.divisor < 1:
            raise ValueError(
                f"`divisor` must be a whole number of at least 1. Received: divisor={self.divisor}"
            )
        if (
            not isinstance(self.random_widths, numbers.Integral)
            or not 0 <= self.random_widths <= _MOST_PASSES
        ):
            raise ValueError(
                f"`random_widths` must be a whole number from 0 to {_MOST_PASSES}. "
                f"Received: random_widths={self.random_widths}"
            )
        if not (isinstance(self.narrow_weight, numbers.Real) and 0 < self.narrow_weight < np.inf):
            raise ValueError(
                "`narrow_weight` must be a number above 0, such as 1 for the paper's step. "
                f"Received: narrow_weight={self.narrow_weight!r}"
            )

    def grid(self, step: float) -> tuple[float, ...]:
        """The trained widths: the fixed ones, or the smallest and the multiples of `step` above it."""
        if self.widths is not None:
            return self.widths
        low = self.width_range[0]
        multiples = np.round(np.arange(0, 1, step), 6)
        return tuple(sorted({low, 1.0, *multiples[multiples > low + _TOLERANCE].tolist()}))

    def check(self, width: Width) -> None:
        """Raises unless `width` was trained."""
        if self.widths is not None:
            if np.ndim(width) or not np.isclose(self.widths, width).any():
                raise ValueError(f"Only the widths {self.widths} were trained. Received: width={width}")
        elif not self.width_range[0] - _TOLERANCE <= np.min(width) <= np.max(width) <= 1 + _TOLERANCE:
            raise ValueError(
                f"`width` must lie in the trained range {self.width_range}. Received: width={width}"
            )
