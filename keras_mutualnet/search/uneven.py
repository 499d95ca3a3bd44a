"""Searching for a width per group under a budget.

Judging a candidate costs a pass over a few hundred images, so the search keeps a model of the loss:
a price `a / width` for each group, measured by narrowing and widening that group alone. Under that model
the best widths follow by greedy growth. The model holds only near where it was measured, so each round
judges its answers within several distances of the best candidate so far, and measures again there.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from tqdm.auto import tqdm

from keras_mutualnet_runtime import Budget

from ..data import Examples
from ..network import Size, SubNetwork
from ..training.family import Family
from ..training.sandwich import WIDTH_STEP
from .footprint import Footprint
from .judging import Judge

SAMPLE_SIZE = 256
_ESTIMATED = {"flash_bytes", "ram_bytes"}
_PROBE = 1.3
_RADII = (1.2, 1.5, 100.0)
"""By what factor a width may move from the best candidate's."""

_FINALISTS = 3
_MARGIN, _SAFE_MARGIN = 1.01, 1.06
"""Flash and RAM are estimates, so a candidate that fills them to the byte often fails as a file."""


class _Candidate(NamedTuple):
    levels: tuple[int, ...]
    """An index into the width grid for each free group."""

    size: Size


class WidthSearch:
    """Finds uneven sub-networks whose outputs stay closest to the full network's on training examples."""

    def __init__(self, family: Family, examples: Examples, losses: Sequence[Any], budget: Budget) -> None:
        if family.settings.widths is not None:
            raise ValueError("A network trained with fixed `widths` has no others. Use `width_range`.")
        self._family, self._judge = family, Judge(family, examples.take(slice(SAMPLE_SIZE)), losses)
        self._footprint, self._budget = Footprint(family.sizing), budget
        self._grid = np.array(family.settings.grid(WIDTH_STEP))
        self._free = np.array(family.network.free)
        self._table = family.count_table(WIDTH_STEP)

    def run(self, rounds: int, progress: bool) -> list[tuple[tuple[float, ...], Size]]:
        """The most promising widths and sizes within the budget, by estimated flash and RAM."""
        even = np.tile(np.arange(len(self._grid)), (len(self._free), 1))
        losses: dict[_Candidate, float] = {}

        def consider(levels: np.ndarray, size: Size) -> None:
            if (candidate := _Candidate(tuple(levels.tolist()), size)) not in losses:
                losses[candidate] = self._loss(levels, size)

        for size in self._family.sizing.sizes:
            if (fitting := np.flatnonzero(self._usage(even, size, 1).max(axis=0) <= 1)).size:
                consider(even[:, fitting[-1]], size)
        if not losses:
            raise ValueError(f"No sub-network fits {self._budget}. Train with smaller widths or resolutions.")
        starts, probed, prices = set(losses), set[_Candidate](), np.zeros(len(self._free))
        for _ in tqdm(range(rounds), "Searching", unit="round", disable=not progress, leave=False):
            ranked = sorted(losses, key=losses.__getitem__)
            if fresh := next((each for each in ranked if each not in probed), None):
                prices += self._prices(fresh, losses[fresh])
                probed.add(fresh)
            for size, centre in {each.size: each.levels for each in reversed(ranked)}.items():
                for radius in _RADII:
                    low, high = (self._scaled(np.array(centre), factor) for factor in (1 / radius, radius))
                    consider(self._grow(prices, low, high, size, _MARGIN), size)
        best = sorted(set(losses) - starts, key=lambda each: (losses[each], each))[:_FINALISTS]
        if best and _ESTIMATED & self._budget.limits().keys():
            top, size = np.array(best[0].levels), best[0].size
            safe = self._grow(prices, self._scaled(top, 1 / _RADII[0]), top, size, _SAFE_MARGIN)
            best = list({*best, _Candidate(tuple(safe.tolist()), size)})
        return [
            (tuple(self._grid[list(levels)].tolist()), size)
            for levels, size in sorted(best, key=lambda each: each.size)
        ]

    def _loss(self, levels: np.ndarray, size: Size) -> float:
        return self._judge(SubNetwork(self._counts(levels), size))

    def _counts(self, levels: np.ndarray) -> np.ndarray:
        """From levels to counts; also for a table of them, with a column for each candidate."""
        counts = np.empty((self._table.shape[1], *levels.shape[1:]), np.int32)
        counts.T[:] = self._table[-1]
        counts[self._free] = self._table[levels.T, self._free].T
        return counts

    def _sparsity(self, levels: np.ndarray) -> np.ndarray:
        """One over the fraction that each group really keeps."""
        return (self._table[-1, self._free] / self._table[levels.T, self._free]).T

    def _usage(self, levels: np.ndarray, size: Size, margin: float, quick: bool = False) -> np.ndarray:
        """The share of each limit (rows) that each candidate (columns) takes."""
        costs = self._footprint.costs(self._counts(levels), size, quick)
        shares = [
            costs[cost] * (margin if cost in _ESTIMATED else 1) / limit
            for cost, limit in self._budget.limits().items()
        ]
        return np.array([np.broadcast_to(share, levels.shape[1]) for share in shares])

    def _next_wider(self, levels: np.ndarray) -> np.ndarray:
        """For each group, the next level that keeps more channels, or its own if there is none."""
        is_wider = self._table[:, self._free] > self._table[levels, self._free]
        return np.where(is_wider.any(axis=0), is_wider.argmax(axis=0), levels)

    def _scaled(self, levels: np.ndarray, factor: float) -> np.ndarray:
        """The levels nearest to `factor` times these widths. Widening adds some channels wherever it can."""
        nearest = np.abs(self._grid[levels, None] * factor - self._grid).argmin(axis=1)
        return np.maximum(nearest, self._next_wider(levels)) if factor > 1 else nearest

    def _prices(self, at: _Candidate, here: float) -> np.ndarray:
        """Measured around a candidate whose loss is `here`."""
        centre = np.array(at.levels)
        narrow, wide = self._scaled(centre, 1 / _PROBE), self._scaled(centre, _PROBE)
        prices, spans = np.zeros(len(centre)), self._sparsity(narrow) - self._sparsity(wide)
        for group in np.flatnonzero(spans):
            probes = (np.where(np.arange(len(centre)) == group, end, centre) for end in (narrow, wide))
            worse, better = (here if (each == centre).all() else self._loss(each, at.size) for each in probes)
            prices[group] = max(worse - better, 0) / spans[group]
        # No group is free to shrink: a price of zero only says that the trials could not see it.
        return prices + 0.05 * prices.mean() + 1e-12

    def _grow(
        self, prices: np.ndarray, low: np.ndarray, high: np.ndarray, size: Size, margin: float
    ) -> np.ndarray:
        """From `low` towards `high`, widens the groups that gain most for their share of the budget."""
        levels, is_open = low[:, None], np.ones(len(low), bool)
        while True:
            wider = np.minimum(self._next_wider(levels[:, 0]), high)[:, None]
            options = np.where(np.eye(len(low), len(low) + 1, dtype=bool), wider, levels)
            usage = self._usage(options, size, margin, quick=True)  # The last column is `levels` itself.
            gain = prices @ (self._sparsity(levels) - self._sparsity(options))
            worth = (gain / ((usage - usage[:, -1:]).sum(axis=0) + 1e-9))[:-1]
            worth *= is_open & (usage.max(axis=0)[:-1] <= 1)
            if not worth.any():
                return levels[:, 0]
            # Groups of nearly equal worth go together, as many as fit, which saves most of the costing.
            rank = np.argsort(np.argsort(-worth))
            together = np.where(rank[:, None] <= np.arange(np.sum(worth >= 0.8 * worth.max())), wider, levels)
            if (fitting := np.flatnonzero(self._usage(together, size, margin).max(axis=0) <= 1)).size:
                levels = together[:, fitting[-1:]]
            else:
                is_open[worth.argmax()] = False
