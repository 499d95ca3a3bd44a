"""`report.html`: one page with everything that a run measured, and no other file behind it."""

import base64
import io
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jinja2
import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure

from keras_mutualnet_runtime import Budget, Row, TFLiteModel
from keras_mutualnet_runtime.switcher import fit_to

from ..datasets import Split, Splits
from ..search import QueryTable, display
from .fitting import best_epoch
from .prediction import probabilities

_MOST_CLASSES_IN_A_GRID = 20
_CHUNK = 256
_COSTS = {"macs": "MACs", "flash_bytes": "flash", "ram_bytes": "peak RAM", "latency_ms": "latency"}


@dataclass(frozen=True)
class _Confusion:
    """Counts by true class (rows) and the file's answer (columns)."""

    row: Row
    counts: np.ndarray

    @property
    def shares(self) -> np.ndarray:
        return self.counts / np.maximum(self.counts.sum(axis=1, keepdims=True), 1)

    @property
    def picture(self) -> str | None:
        if len(self.counts) <= _MOST_CLASSES_IN_A_GRID:
            return None
        figure = Figure((5, 5), layout="constrained")
        axes = figure.subplots()
        axes.imshow(self.shares, "Blues", vmin=0, vmax=1)
        axes.set(xlabel="Answer", ylabel="True class")
        return _embedded(figure)


def render(table: QueryTable, splits: Splits, record: dict[str, Any], budgets: Sequence[Budget]) -> str:
    files = [row for row in table if row.file and row.file.exists()]
    held_out = splits.test or splits.validation
    pictures = {
        f"Accuracy against {name}": _embedded(table.plot(cost, budgets))
        for cost, name in _COSTS.items()
        if table.frontier(cost)
    }
    pictures["Accuracy by width and resolution"] = _embedded(table.plot_grid())
    pictures["Training"] = _embedded(_curves(record["history"]))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True
    )
    return environment.get_template("report.html.jinja").render(
        splits=splits,
        record=record,
        epoch=best_epoch(record["history"]),
        budgets=budgets,
        files=display.cells(files, table.metric),
        rows=display.cells(table.rows, table.metric),
        notes=display.notes(table.rows),
        refused=[row for row in table if row.refused],
        pictures=pictures,
        held_out="test" if splits.test else "validation",
        confusions=[_confusion(row, held_out, len(splits.labels)) for row in files],
        command=_command(record["settings"]),
        zip=zip,
    )


def _confusion(row: Row, split: Split, classes: int) -> _Confusion:
    assert row.file is not None
    file, counts = TFLiteModel(row.file), np.zeros((classes, classes), int)
    for start in range(0, len(split), _CHUNK):
        outputs = file.predict(fit_to(split.x[start : start + _CHUNK], file.inputs[0].shape[1:]))
        np.add.at(counts, (split.y[start : start + _CHUNK], probabilities(outputs).argmax(axis=1)), 1)
    return _Confusion(row, counts)


def _curves(history: list[dict[str, float]]) -> Figure:
    figure = Figure((6, 4), layout="constrained")
    accuracy, loss = figure.subplots(2, sharex=True, height_ratios=(2, 1))
    epochs = range(1, len(history) + 1)
    curves = {"": "Largest, training", "val_": "Largest, validation", "val_smallest_": "Smallest, validation"}
    for prefix, label in curves.items():
        accuracy.plot(epochs, [logs[f"{prefix}accuracy"] for logs in history], ".-", label=label)
        loss.plot(epochs, [logs[f"{prefix}loss"] for logs in history], ".-")
    accuracy.set(ylabel="Accuracy")
    accuracy.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    accuracy.legend(fontsize="small", frameon=False)
    loss.set(xlabel="Epoch (the training loss is that of all passes together)", ylabel="Loss")
    loss.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    for axes in (accuracy, loss):
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def _embedded(figure: Figure) -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _command(settings: dict[str, Any]) -> str:
    words = ["keras-mutualnet", "run", "--out=again"]
    for name, value in settings.items():
        if isinstance(value, list | tuple):
            value = ",".join("x".join(map(str, np.atleast_1d(each))) for each in value) or None
        if value is not None:
            words.append(f"--{name}={str(value).lower() if isinstance(value, bool) else value}")
    return shlex.join(words)
