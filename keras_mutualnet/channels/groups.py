"""Groups of channels that stay or go together, and where they lie in tensors and weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .rounding import round_count

type Counts = np.ndarray
"""How many channels each group keeps."""

type Selection = Sequence[np.ndarray]
"""For each group, the ranks of the channels that it keeps, in their new order."""


def leading(counts: Counts) -> Selection:
    """The selection that slimming makes: each group's first channels."""
    return [np.arange(count) for count in counts]


@dataclass(frozen=True)
class Group:
    """Channels that occur in the same places.

    Attributes:
        name: The first layer that makes them.
        size: How many there are.
        copies: How often each one occurs where it is rarest; a grouped convolution makes this
            its number of groups.
        pinned_by: What keeps the group whole. Empty if it can be slimmed.
        learned: Whether a layer with a rule makes it, as opposed to an input or an unknown layer.
    """

    name: str
    size: int
    copies: int
    pinned_by: tuple[str, ...]
    learned: bool

    @property
    def is_free(self) -> bool:
        return not self.pinned_by and self.size > 1

    def step(self, divisor: int) -> int:
        """The unit of its counts that makes its tensors' channels multiples of `divisor`."""
        return divisor // math.gcd(divisor, self.copies)

    def count(self, width: float, divisor: int) -> int:
        return round_count(self.size, width, self.step(divisor)) if self.is_free else self.size


@dataclass(frozen=True, eq=False)
class Layout:
    """For each position on a channel axis, its group and its rank within that group."""

    group: np.ndarray
    rank: np.ndarray

    def __len__(self) -> int:
        return len(self.group)

    @cached_property
    def members(self) -> dict[int, np.ndarray]:
        """For each group here, its positions as a table of rank by occurrence."""
        order = np.lexsort((self.rank, self.group))
        groups, starts = np.unique(self.group[order], return_index=True)
        return {
            int(group): positions.reshape(self.rank[positions[-1]] + 1, -1)
            for group, positions in zip(groups, np.split(order, starts[1:]), strict=len(self) > 0)
        }

    @cached_property
    def is_one_group(self) -> bool:
        """Whether this is one group in rank order, so that slimming takes a prefix."""
        return len(self.members) == 1 and np.array_equal(self.rank, np.arange(len(self)))

    def length(self, counts: Counts) -> Any:
        """The axis's length when the groups keep `counts` channels; for a table of counts, one per column."""
        kept = np.asarray(counts, np.int64) if np.ndim(counts) > 1 else np.asarray(counts).tolist()
        return sum(kept[group] * table.shape[1] for group, table in self.members.items())

    def positions(self, selection: Selection) -> np.ndarray:
        """The indices that turn this axis into its selected form."""
        source = np.full(len(self), -1)
        for group, table in self.members.items():
            source[table[: len(selection[group])]] = table[selection[group]]
        return source[source >= 0]
