"""A dry run: what slimming can reach, and what to train for given budgets."""

from collections.abc import Sequence
from dataclasses import dataclass

import keras
import numpy as np
from tabulate import tabulate

from keras_mutualnet_runtime import Budget

from ..network import Resolution, Size, Sizing, analyse, standardize
from .display import resolution_label, short
from .footprint import Footprint

_USUAL_SMALLEST_WIDTH = 0.25
_WIDTHS = np.round(np.arange(1, 21) * 0.05, 2)
_SCALES = (1, 6 / 7, 5 / 7, 4 / 7)
_FURTHER_SCALES = (3 / 7, 2 / 7)


@dataclass(frozen=True, repr=False)
class Plan:
    """Settings for `MutualNet`, and the costs that they span. Print it.

    Attributes:
        width_range: The widths to train.
        resolutions: The resolutions to train.
        smallest: MACs, parameters and estimated flash and RAM, by name, at the smallest width and resolution.
        largest: The same at the full width and top resolution.
        fits: For each budget, the largest width that fits at each resolution where one does.
    """

    width_range: tuple[float, float]
    resolutions: tuple[Resolution, ...]
    smallest: dict[str, int]
    largest: dict[str, int]
    fits: dict[Budget, dict[Resolution, float]]

    def __repr__(self) -> str:
        names = {
            "macs": "MACs",
            "params": "Parameters",
            "flash_bytes": "Flash (int8)",
            "ram_bytes": "RAM (int8)",
        }
        rows = [
            (
                label,
                *(short(end[cost], "B" * cost.endswith("bytes")) for end in (self.smallest, self.largest)),
            )
            for cost, label in names.items()
        ]
        lines = [f"width_range={self.width_range}, resolutions={self.resolutions}", ""]
        lines.append(tabulate(rows, ("", "Smallest", "Largest"), disable_numparse=True))
        for budget, widths in self.fits.items():
            options = ", ".join(f"{width:g} at {resolution_label(size)}" for size, width in widths.items())  # type: ignore[arg-type]
            lines.append(f"Widths within {budget}: {options or 'none'}")
        return "\n".join(lines)


def plan(
    model: keras.Model,
    budgets: Sequence[Budget] | Budget = (),
    *,
    width_range: Sequence[float] | None = None,
    resolutions: Sequence[Resolution] | None = None,
    divisor: int = 8,
    keep: Sequence[str] = (),
) -> Plan:
    """Says, before any training, what costs a `MutualNet` would span, and chooses what you leave open.

    Args:
        model: A Functional or Sequential CNN.
        budgets: Those that the family must serve, in MACs, parameters, flash or RAM.
        width_range: As for `MutualNet`. Default: down to what the tightest budget needs, or else to 0.25.
        resolutions: As for `MutualNet`. Default: four, from the model's own down to 4/7 of it, and
            smaller ones if a budget needs them.
        divisor: As for `MutualNet`.
        keep: As for `MutualNet`.

    Raises:
        ValueError: If the settings are left open and none reaches a budget.
    """
    budgets = [budgets] if isinstance(budgets, Budget) else list(budgets)
    network = analyse(*standardize(model, keep))
    network.require_slimmable(warn=False)
    sizing = Sizing(network, resolutions)
    footprint = Footprint(sizing)
    widths = _WIDTHS if width_range is None else np.union1d(_WIDTHS[width_range[0] < _WIDTHS], width_range[0])
    counts = np.stack([network.counts(width, divisor) for width in widths], axis=1)

    def widest(budget: Budget, size: Size) -> float:
        costs = footprint.costs(counts, size)
        fits = np.ones(len(widths), bool)
        for cost, limit in budget.limits().items():
            fits &= costs.get(cost, 0) <= limit  # Latency is unknown until there is a file.
        return float(widths[fits].max(initial=0))

    sizes = list(sizing.sizes) if resolutions is not None else _scaled(sizing, _SCALES)
    for size in _scaled(sizing, _FURTHER_SCALES) if resolutions is None else ():
        if any(widest(each, sizes[-1]) < min(_USUAL_SMALLEST_WIDTH, widest(each, size)) for each in budgets):
            sizes.append(size)
    fits = {
        budget: {Sizing.resolution(size): width for size in sizes if (width := widest(budget, size))}
        for budget in budgets
    }
    low = float(widths[0])
    if width_range is None:
        if impossible := next((budget for budget in budgets if not fits[budget]), None):
            least = footprint.costs(counts[:, 0], sizes[-1])
            raise ValueError(
                f"No width or resolution of this model fits {impossible}: the least that it reaches is "
                f"{', '.join(f'{cost}={value:,}' for cost, value in least.items())}. Start from a smaller "
                "model, or lower `divisor`."
            )
        # Room to trade width for resolution: down to what fits at the second smallest one.
        needed = [sorted(each.values())[-2:][0] for each in fits.values()]
        low = min(*needed, 0.9) if needed else _USUAL_SMALLEST_WIDTH
        low = max(low, min([_USUAL_SMALLEST_WIDTH, *(max(each.values()) for each in fits.values())]))
        fits = {budget: {at: w for at, w in each.items() if w >= low} for budget, each in fits.items()}

    def ends(width: float, size: Size) -> dict[str, int]:
        return {
            cost: int(value) for cost, value in footprint.costs(network.counts(width, divisor), size).items()
        }

    spelled = tuple(Sizing.resolution(size) for size in sizes)
    return Plan((low, 1.0), spelled, ends(low, sizes[-1]), ends(1.0, sizes[0]), fits)  # type: ignore[arg-type]


def _scaled(sizing: Sizing, scales: Sequence[float]) -> list[Size]:
    """The top size at each scale, in round numbers, where the network runs at it."""
    unit = 2 ** int(np.log2(max(min(sizing.top, default=1) / 7, 1)))
    sizes = []
    for scale in scales:
        size = (
            sizing.top
            if scale == 1
            else tuple(max(1, int(side * scale / unit + 0.4)) * unit for side in sizing.top)
        )
        try:
            sizing.shapes(size)
        except ValueError:
            continue
        sizes.append(size)
    return list(dict.fromkeys(sizes))
