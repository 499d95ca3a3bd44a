"""Rows as people read them, and as CSV."""

import csv
import dataclasses
import io
import json
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from tabulate import tabulate

from keras_mutualnet_runtime import Row


def short(value: float, unit: str = "") -> str:
    """A count with three digits and a metric prefix.

    >>> short(5_532_000), short(98_128, "B"), short(999_800)
    ('5.53M', '98.1 kB', '1M')
    """
    value = float(f"{value:.3g}")
    power = min(int(np.log10(max(value, 1)) // 3), 3)
    return f"{value / 1000**power:g}{' ' * bool(unit)}{('', 'k', 'M', 'G')[power]}{unit}"


def width_label(row: Row) -> str:
    return f"{min(row.width):.2f}-{max(row.width):.2f}" if isinstance(row.width, tuple) else f"{row.width:g}"


def resolution_label(resolution: int | tuple[int, ...] | None) -> str:
    return "x".join(map(str, resolution)) if isinstance(resolution, tuple) else str(resolution or "")


def cells(rows: Sequence[Row], metric: str) -> dict[str, list[str]]:
    """The columns that have something in them, by heading. `~` marks an estimate."""

    def score(value: float | None) -> str:
        return "" if value is None else f"{value:.1%}" if metric == "accuracy" else f"{value:.4g}"

    columns: dict[str, Callable[[Row], str]] = {
        "Width": width_label,
        "Resolution": lambda row: resolution_label(row.resolution),
        "MACs": lambda row: short(row.macs),
        "Flash": lambda row: "~" * row.flash_is_estimate + short(row.flash_bytes, "B"),
        "RAM": lambda row: "~" * row.ram_is_estimate + short(row.ram_bytes, "B"),
        "Latency": lambda row: "" if row.latency_ms is None else f"{float(f'{row.latency_ms:.3g}'):g} ms",
        metric.capitalize(): lambda row: score(row.accuracy),
        "As file": lambda row: score(row.file_accuracy),
        "On test": lambda row: score(row.test_accuracy),
        "File": lambda row: "refused" if row.refused else row.file.name if row.file else "",
    }
    filled = {heading: [cell(row) for row in rows] for heading, cell in columns.items()}
    return {heading: column for heading, column in filled.items() if any(column)}


def notes(rows: Sequence[Row]) -> list[str]:
    """What the figures were measured on."""
    found = {f"Scored on {row.sample_count:,} validation examples.": None for row in rows}
    for row in rows:
        if row.test_sample_count:
            found[f"On test: the file on {row.test_sample_count:,} test examples."] = None
        if row.flash_is_estimate or row.ram_is_estimate:
            found["~ marks an estimate. RAM is TFLite Micro's arena."] = None
        if row.latency_device:
            found[f"Latency: {row.latency_device}; {row.latency_conditions}."] = None
    return list(found)


def render(rows: Sequence[Row], metric: str, as_html: bool = False) -> str:
    style = "html" if as_html else "simple"
    table = tabulate(cells(rows, metric), "keys", style, disable_numparse=True, stralign="right")
    return f"{table}\n" + tabulate([[note] for note in notes(rows)], tablefmt="html" if as_html else "plain")


def to_csv(rows: Sequence[Row], folder: Path) -> str:
    """Every field of every row, with files relative to `folder`."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(field.name for field in dataclasses.fields(Row))
    for row in rows:
        writer.writerow(map(_csv_cell, row.to_dict(folder).values()))
    return text.getvalue()


def _csv_cell(value: object) -> object:
    if isinstance(value, tuple):
        return json.dumps(value)
    # A spreadsheet would run such text as a formula.
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value
