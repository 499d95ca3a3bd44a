"""Rewrites the tables of docs/results.md, and draws its picture."""

import re
from pathlib import Path

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from . import tables
from .lab import records

RECORDED = Path(__file__).parent / "results"
PAGE = Path(__file__).parent.parent / "docs" / "results.md"
_TABLE = re.compile(r"(<!-- (\w+)(?: of (\w+))? -->\n)(?:\|.*\n)*")
"""A marker names a function of `tables`, and the experiment if that has another name."""
_PANELS = {"few_images": "Wide, 100 epochs of 2,500 images", "budgets": "Thin, 5 epochs of 47,500 images"}
_STYLES = {"MutualNet": "o-", "US-Net": "s--", "US-Net+": "^:", "Separate": "D"}


def page(folder: Path) -> str:
    """The page, with the table after each marker made afresh."""
    return _TABLE.sub(
        lambda found: f"{found[1]}{getattr(tables, found[2])(records(folder / (found[3] or found[2])))}\n",
        PAGE.read_text("utf-8"),
    )


def write(folder: Path) -> None:
    PAGE.write_text(page(folder), "utf-8")
    _picture(folder).savefig(PAGE.parent / "images" / "budgets.png", dpi=110)


def _picture(folder: Path) -> Figure:
    figure = Figure((9, 3.6), layout="constrained")
    for axes, (name, title) in zip(figure.subplots(1, 2), _PANELS.items(), strict=True):
        _draw(axes, tables.curves(records(folder / name)))
        axes.set_title(title, size="medium")
    figure.axes[0].set_ylabel("Test accuracy, JPEG copy of CIFAR-10")
    figure.axes[1].legend(frameon=False)
    return figure


def _draw(axes: Axes, curves: dict[str, tables.Curve]) -> None:
    for name, style in _STYLES.items():
        macs = sorted(curves[name].keys() & curves["MutualNet"].keys())
        seeds = np.array([curves[name][each] for each in macs])
        label = "A network for each budget" if name == "Separate" else name
        axes.errorbar(
            macs, seeds.mean(1), np.ptp(seeds, 1) / 2, fmt=style, markersize=4, capsize=2, label=label
        )
    axes.set(xscale="log", xlabel="Multiply-accumulates")
    axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1, decimals=0))
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
