"""Channel counts that meet a budget."""

import heapq
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..channels import Counts, Group
from ..graph import Call
from ..network import Network, Sizing, cost_of

type Limits = Mapping[str, float]
"""The most that a model may cost, by field of `Cost`."""

_MOST_CHOICES = 64
"""A wide group moves in steps of several divisors."""


def choices(group: Group, divisor: int) -> np.ndarray:
    """The counts that a budget may give a group, rising."""
    step = group.step(divisor)
    return np.append(
        np.arange(step, group.size, step * math.ceil(group.size / step / _MOST_CHOICES)), group.size
    )


def fits(sizing: Sizing, counts: Counts, limits: Limits) -> bool:
    cost = cost_of(sizing.network, sizing.shapes(sizing.top), counts)
    return all(getattr(cost, name) <= limit for name, limit in limits.items())


def require_reachable(sizing: Sizing, limits: Limits, divisor: int) -> None:
    smallest = cost_of(sizing.network, sizing.shapes(sizing.top), sizing.network.counts(0, divisor))
    for name, limit in limits.items():
        if getattr(smallest, name) > limit:
            raise ValueError(
                f"max_{name}={limit:,.0f} cannot be met: with every group at its fewest channels, the model "
                f"still has {getattr(smallest, name):,}. Raise the budget, lower `divisor` (now {divisor}), "
                "or `keep` fewer layers."
            )


def share_evenly(sizing: Sizing, limits: Limits, divisor: int) -> Counts:
    """The counts of the largest single width that fits."""
    low, high = 0.0, 1.0
    for _ in range(16):
        width = (low + high) / 2
        low, high = (
            (width, high) if fits(sizing, sizing.network.counts(width, divisor), limits) else (low, width)
        )
    return sizing.network.counts(low, divisor)


def share_by_error(sizing: Sizing, limits: Limits, divisor: int, errors: Mapping[int, np.ndarray]) -> Counts:
    """Cuts where the least output error buys the most, then spends what is left over.

    Args:
        sizing: The network.
        limits: The budget, which must be reachable.
        divisor: Of the counts.
        errors: For each group, the error at each count.
    """
    ledger = _Ledger(sizing, limits, divisor, errors)
    for name in limits:
        ledger.cut(name)
    ledger.refill()
    return ledger.counts


class _Ledger:
    """Counts and their cost. A change is costed on the calls that it touches, so work is linear in depth."""

    def __init__(
        self, sizing: Sizing, limits: Limits, divisor: int, errors: Mapping[int, np.ndarray]
    ) -> None:
        network = sizing.network
        self.counts = network.full_counts.copy()
        self._shapes, self._errors = sizing.shapes(sizing.top), errors
        self._choices = {group: choices(network.groups[group], divisor) for group in network.free}
        self._surroundings = _surroundings(network)
        cost = cost_of(network, self._shapes, self.counts)
        self._slack = {name: limit - getattr(cost, name) for name, limit in limits.items()}

    def cut(self, name: str) -> None:
        # Savings shrink as neighbours do, so a stale price is too low, and only the best needs checking.
        queue = [(0.0, group) for group in self._choices]
        while self._slack[name] < 0:
            _, group = heapq.heappop(queue)
            lower = self._choices[group][self._choices[group] < self.counts[group]]
            if not len(lower):
                continue
            error = self._errors[group]
            per_channel = (error[lower] - error[self.counts[group]]) / (self.counts[group] - lower)
            saving = -self._change(group, lower[-1])[name] / (self.counts[group] - lower[-1])
            price = per_channel.min() / saving if saving else np.inf
            if not queue or price <= queue[0][0]:
                self._move(group, lower[-1])
            heapq.heappush(queue, (price, group))

    def refill(self) -> None:
        queue = [(-np.inf, group) for group in self._choices]
        while queue:
            _, group = heapq.heappop(queue)
            higher = self._choices[group][self._choices[group] > self.counts[group]]
            change = self._change(group, higher[0]) if len(higher) else None
            if change is None or any(change[name] > slack for name, slack in self._slack.items()):
                continue
            gain = self._errors[group][self.counts[group]] - self._errors[group][higher[0]]
            rank = -gain / max(*change.values(), 1)
            if not queue or rank <= queue[0][0]:
                self._move(group, higher[0])
            heapq.heappush(queue, (rank, group))

    def _change(self, group: int, count: int) -> dict[str, int]:
        counts = self.counts.copy()
        counts[group] = count
        before, after = (
            cost_of(self._surroundings[group], self._shapes, each) for each in (self.counts, counts)
        )
        return {name: getattr(after, name) - getattr(before, name) for name in self._slack}

    def _move(self, group: int, count: int) -> None:
        for name, change in self._change(group, count).items():
            self._slack[name] -= change
        self.counts[group] = count


def _surroundings(network: Network) -> dict[int, Network]:
    """For each group, the network with only the calls whose weights it sizes."""
    calls: dict[int, list[Call]] = {group: [] for group in range(len(network.groups))}
    for call in network.sites:
        layouts = (layout for weight in call.weights for layout in network.axes.get(id(weight), {}).values())
        for group in {group for layout in layouts for group in layout.members}:
            calls[group].append(call)
    return {
        group: replace(network, graph=replace(network.graph, calls=tuple(calls[group])))
        for group in network.free
    }
