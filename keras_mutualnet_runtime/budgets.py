"""Limits in a device's own terms, and the choice of a row within them."""

import dataclasses
import numbers
from collections.abc import Iterable
from typing import Any

from .rows import Row

COSTS = ("macs", "params", "flash_bytes", "ram_bytes", "latency_ms")
"""The attributes of a row that a budget can limit."""


@dataclasses.dataclass(frozen=True)
class Budget:
    """Any mix of limits. With `min_accuracy`, the answer is the cheapest row that reaches it."""

    max_macs: float | None = None
    max_params: float | None = None
    max_flash_bytes: float | None = None
    max_ram_bytes: float | None = None
    max_latency_ms: float | None = None
    min_accuracy: float | None = None

    def __post_init__(self) -> None:
        for name, value in self.given().items():
            if not (isinstance(value, numbers.Real) and (name == "min_accuracy" or float(value) > 0)):
                raise ValueError(f"`{name}` must be a number above 0. Received: {name}={value!r}")

    @classmethod
    def of(cls, budget: Budget | None, limits: dict[str, Any]) -> Budget:
        """`budget`, with `limits` in place of its own."""
        if not isinstance(budget, Budget | None):
            raise TypeError(f"Expected a Budget, or limits by name such as max_macs=. Received: {budget!r}")
        return dataclasses.replace(budget or cls(), **limits)

    def given(self) -> dict[str, float]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def limits(self) -> dict[str, float]:
        """The limited costs, by their names in `COSTS`."""
        return {name[4:]: value for name, value in self.given().items() if name.startswith("max_")}

    def admits(self, row: Row) -> bool:
        """Whether every limited cost is known and within its limit."""
        costs = ((getattr(row, cost), limit) for cost, limit in self.limits().items())
        return all(cost is not None and cost <= limit for cost, limit in costs)

    def choose(self, rows: Iterable[Row], higher_is_better: bool = True) -> Row:
        """The best row within the budget. Raises a `ValueError` that names the nearest if there is none."""
        usable, sign = [row for row in rows if not row.refused], 1 if higher_is_better else -1
        if not usable:
            raise ValueError("There is no row to choose from: the export of each was refused.")
        if self.max_latency_ms is not None:
            usable = [row for row in usable if row.latency_ms is not None]
            if not usable:
                raise ValueError("No row has a latency. Call `measure_latency` or `import_latency` first.")
        fitting = [row for row in usable if self.admits(row)]
        if not fitting:
            raise ValueError(self._explain(usable))
        best = max(fitting, key=lambda row: (sign * row.score, -row.macs))
        if self.min_accuracy is None:
            return best
        if sign * best.score < sign * self.min_accuracy:
            raise ValueError(
                f"No row within {self} reaches that score. The nearest is {best.name}, with {best.score:.4f}."
            )
        enough = [row for row in fitting if sign * row.score >= sign * self.min_accuracy]
        return min(enough, key=lambda row: (row.macs, -sign * row.score))

    def _explain(self, rows: list[Row]) -> str:
        limits = self.limits().items()
        nearest = min(rows, key=lambda row: max(getattr(row, cost) / limit for cost, limit in limits))
        broken = " and ".join(
            f"max_{cost}={limit:,.10g} with {getattr(nearest, cost):,.10g}"
            for cost, limit in limits
            if getattr(nearest, cost) > limit
        )
        return (
            f"No row fits the budget. The nearest is {nearest.name} (resolution {nearest.resolution}), which "
            f"breaks {broken}. Raise that limit, or train with smaller widths or resolutions."
        )

    def __str__(self) -> str:
        return ", ".join(f"{name}={value:,.10g}" for name, value in self.given().items()) or "no limit"


def frontier(rows: Iterable[Row], cost: str = "macs", higher_is_better: bool = True) -> list[Row]:
    """The best trade-offs: the rows that no cheaper row matches, from the cheapest up."""
    if cost not in COSTS:
        raise ValueError(f"`cost` must be one of {COSTS}. Received: {cost!r}")
    sign, front = 1 if higher_is_better else -1, list[Row]()
    known = [row for row in rows if not row.refused and getattr(row, cost) is not None]
    for row in sorted(known, key=lambda row: (getattr(row, cost), -sign * row.score)):
        if not front or sign * row.score > sign * front[-1].score:
            front.append(row)
    return front
