"""Pictures of a query table."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps, ticker

from keras_mutualnet_runtime import Budget, Row
from keras_mutualnet_runtime.budgets import frontier

from ..figures import Figure
from .display import resolution_label, short

_AXES = {
    "macs": ("Multiply-accumulates", ""),
    "params": ("Parameters", ""),
    "flash_bytes": ("Flash", "B"),
    "ram_bytes": ("Peak RAM", "B"),
    "latency_ms": ("Latency, ms", ""),
}


def trade_offs(
    rows: Sequence[Row], cost: str, metric: str, higher_is_better: bool, budgets: Sequence[Budget]
) -> Figure:
    """Score against one cost: a curve per resolution, the best trade-offs, the files and the budgets."""
    front = frontier(rows, cost, higher_is_better)
    if not front:
        raise ValueError(f"No row has a {cost}. Call `measure_latency` or `import_latency` first.")
    rows = sorted((row for row in rows if getattr(row, cost) is not None), key=lambda row: getattr(row, cost))
    figure = Figure((6, 4), layout="constrained")
    axes = figure.subplots()

    def points(some: Sequence[Row]) -> tuple[list[float], list[float]]:
        return [getattr(row, cost) for row in some], [row.score for row in some]

    axes.step(*points(front), where="post", color="0.85", linewidth=6, label="Best trade-offs")
    sizes = sorted({row.resolution for row in rows}, key=lambda size: -np.prod(size or 0))
    for size, color in zip(sizes, colormaps["viridis"](np.linspace(0, 0.85, len(sizes))), strict=True):
        even = [row for row in rows if row.resolution == size and not isinstance(row.width, tuple)]
        axes.plot(
            *points(even), ".-", color=color, linewidth=1.2, label=f"Resolution {resolution_label(size)}"
        )
    if searched := [row for row in rows if isinstance(row.width, tuple)]:
        axes.plot(*points(searched), "*", color="darkorange", markersize=9, label="Searched widths")
    if files := [row for row in rows if row.file]:
        axes.plot(*points(files), "o", color="black", fillstyle="none", markersize=10, label="Exported")
    for at, limit in enumerate(budget.limits()[cost] for budget in budgets if cost in budget.limits()):
        axes.axvline(limit, color="crimson", linestyle="--", linewidth=1, label=None if at else "Budget")

    name, unit = _AXES[cost]
    device = f"\n{front[0].latency_device}" if cost == "latency_ms" else ""
    axes.set_xscale("log")
    axes.set_xlabel(name + device, parse_math=False)
    axes.set_ylabel(f"Validation {metric}", parse_math=False)
    low, high = axes.get_xlim()
    axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high > 4 * low else range(1, 10)))
    axes.xaxis.set_major_formatter(ticker.FuncFormatter(lambda value, _: short(value, unit)))
    axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    if metric == "accuracy":
        axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(fontsize="small", frameon=False)
    return figure


def heat_map(rows: Sequence[Row], metric: str, higher_is_better: bool) -> Figure:
    """The float score of every width at every resolution."""
    scores = {(row.width, row.resolution): row.accuracy for row in rows if not isinstance(row.width, tuple)}
    widths = sorted({width for width, _ in scores})
    sizes = sorted({size for _, size in scores}, key=lambda size: np.prod(size or 0))
    values = np.array([[scores.get((width, size), np.nan) for size in sizes] for width in widths])
    figure = Figure((6, max(4, 0.24 * len(widths) + 0.8)), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(values, "viridis" if higher_is_better else "viridis_r", aspect="auto", origin="lower")
    for (y, x), value in np.ndenumerate(values):
        if np.isfinite(value):
            is_bright = np.asarray(image.to_rgba(np.array([value])))[0, 1] > 0.65
            label = f"{value:.1%}" if metric == "accuracy" else f"{value:.3g}"
            axes.text(
                x, y, label, ha="center", va="center", size="small", color="black" if is_bright else "white"
            )
    axes.set_xticks(range(len(sizes)), map(resolution_label, sizes))
    axes.set_yticks(range(len(widths)), [f"{width:g}" for width in widths])
    axes.set(xlabel="Resolution", ylabel="Width")
    return figure
