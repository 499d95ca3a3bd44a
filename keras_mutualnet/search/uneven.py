"""Searching for a width per group under a budget.

Scoring a candidate costs a pass over a few hundred images, so the search keeps a model of the loss:
a price `a / width` for each group, fitted to the candidates so far. Under that model the best widths
for a budget follow by greedy growth. Each round tries random neighbours of that answer, and refits.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import optimize
from tqdm.auto import tqdm

from keras_mutualnet_runtime import Budget

from ..data import Examples
from ..network import Size, SubNetwork
from ..training.family import Family
from ..training.sandwich import WIDTH_STEP
from .footprint import Footprint
from .judging import Judge

SAMPLE_SIZE = 256
_ROUNDS = 3
_SPREADS = (0.3, 0.2, 0.15)
_FINALISTS = 3


class WidthSearch:
    """Finds uneven sub-networks whose outputs stay closest to the full network's on training examples."""

    def __init__(self, family: Family, examples: Examples, losses: Sequence[Any], seed: int) -> None:
        if family.settings.widths is not None:
            raise ValueError("A network trained with fixed `widths` has no others. Use `width_range`.")
        self._family, self._judge = family, Judge(family, examples.take(slice(SAMPLE_SIZE)), losses)
        self._footprint, self._random = Footprint(family.sizing), np.random.default_rng(seed)
        self._grid = np.array(family.settings.grid(WIDTH_STEP))
        self._free = np.array(family.network.free)
        self._table = family.count_table(WIDTH_STEP)

    def run(self, budget: Budget, trials: int | None, progress: bool) -> list[tuple[tuple[float, ...], Size]]:
        """The most promising widths and sizes within the budget, by estimated flash and RAM."""
        groups = len(self._free)
        sizes = [
            at for at in self._family.sizing.sizes if self._grow(np.ones(groups), budget, at) is not None
        ]
        if not sizes:
            raise ValueError(f"No sub-network fits {budget}. Train with smaller widths or resolutions.")
        tried: list[tuple[np.ndarray, Size, float]] = []
        answers: dict[tuple[tuple[int, ...], Size], float] = {}
        prices = np.ones(groups)
        per_round = max(4, (trials or 6 * groups) // _ROUNDS)
        with tqdm(
            total=per_round * _ROUNDS, desc="Searching", unit="trial", disable=not progress, leave=False
        ) as bar:
            for spread in (*_SPREADS, None):
                for size in sizes:
                    levels = self._grow(prices, budget, size)
                    assert levels is not None
                    if (key := (tuple(levels.tolist()), size)) not in answers:
                        answers[key] = self._loss(levels, size)
                if spread is None:
                    break
                centre, size = min(answers, key=answers.__getitem__)
                for _ in range(per_round):
                    widths = self._grid[list(centre)] * np.exp(self._random.normal(0, spread, groups))
                    levels = np.abs(widths[:, None] - self._grid).argmin(axis=1)
                    tried.append((levels, size, self._loss(levels, size)))
                    bar.update()
                prices = self._fit_prices(tried)
        best = sorted(answers, key=answers.__getitem__)[:_FINALISTS]
        return [
            (tuple(self._grid[list(levels)].tolist()), size)
            for levels, size in sorted(best, key=lambda a: a[1])
        ]

    def _loss(self, levels: np.ndarray, size: Size) -> float:
        return self._judge(SubNetwork(self._counts(levels), size))

    def _counts(self, levels: np.ndarray) -> np.ndarray:
        """From an index into the width grid per free group to counts; also for a table of them."""
        counts = np.empty((self._table.shape[1], *levels.shape[1:]), np.int32)
        counts.T[:] = self._table[-1]
        counts[self._free] = self._table[levels.T, self._free].T
        return counts

    def _sparsity(self, levels: np.ndarray) -> np.ndarray:
        """One over the fraction that each group really keeps."""
        return (self._table[-1, self._free] / self._table[levels.T, self._free]).T

    def _fit_prices(self, tried: list[tuple[np.ndarray, Size, float]]) -> np.ndarray:
        features = np.array([self._sparsity(levels) for levels, _, _ in tried])
        losses = np.log([loss + 1e-12 for _, _, loss in tried])
        for size in {size for _, size, _ in tried}:
            alike = np.array([other == size for _, other, _ in tried])
            features[alike] -= features[alike].mean(axis=0)
            losses[alike] -= losses[alike].mean()
        prices = optimize.nnls(features, losses)[0]
        # No group is free to shrink: a price of zero only says that the trials could not see it.
        return prices + 0.05 * prices.mean() + 1e-12

    def _grow(self, prices: np.ndarray, budget: Budget, size: Size) -> np.ndarray | None:
        """Widens, step by step, the group that gains most for its share of the budget."""
        limits = budget.limits()

        def usage(levels: np.ndarray, quick: bool = False) -> np.ndarray:
            costs = self._footprint.costs(self._counts(levels), size, quick)
            return np.array(
                [costs[cost] / limit + np.zeros(levels.shape[1]) for cost, limit in limits.items()]
            )

        levels = np.zeros((len(self._free), 1), int)
        if usage(levels).max() > 1:
            return None
        used = usage(levels, quick=True)
        while True:
            is_wider = self._table[:, self._free] > self._table[levels[:, 0], self._free]
            options = np.repeat(levels, len(levels), axis=1)
            np.fill_diagonal(options, np.where(is_wider.any(axis=0), is_wider.argmax(axis=0), levels[:, 0]))
            after = usage(options, quick=True)
            gain = prices @ (self._sparsity(levels) - self._sparsity(options))
            worth = np.where(after.max(axis=0) <= 1, gain / ((after - used).sum(axis=0) + 1e-9), 0)
            ranked = ([at] for at in np.argsort(-worth) if worth[at] > 1e-12)
            fitting = (at for at in ranked if "ram_bytes" not in limits or usage(options[:, at]).max() <= 1)
            if (chosen := next(fitting, None)) is None:
                return levels[:, 0]
            levels, used = options[:, chosen], after[:, chosen]
