"""Giving rows the latencies that a device measured."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from keras_mutualnet_runtime import Row
from keras_mutualnet_runtime.timings import read_timings


def imported(rows: Sequence[Row], path: Path, device: str | None) -> list[Row]:
    """The rows that the file at `path` names, with its latencies."""
    known, timed = {row.name: row for row in rows}, dict[str, Row]()
    for timing in read_timings(path):
        name = timing.file.casefold().removesuffix(".tflite")
        if name not in known:
            names = [row.file.name for row in rows if row.file] or list(known)
            raise ValueError(
                f"{path} names '{timing.file}', which is not in this table. It has: "
                f"{', '.join(names[:12])}{', ...' * (len(names) > 12)}"
            )
        if name in timed and timed[name].latency_ms != timing.milliseconds:
            raise ValueError(f"{path} gives '{timing.file}' two different latencies. Keep one.")
        timed[name] = dataclasses.replace(
            known[name],
            latency_ms=timing.milliseconds,
            latency_device=device or timing.device or "an unnamed device",
            latency_conditions=f"{timing.conditions}, {precision(known[name])}",
        )
    return list(timed.values())


def precision(row: Row) -> str:
    return (row.quantization or "float32") if row.file else "int8"


def merged(rows: Sequence[Row], timed: Sequence[Row]) -> list[Row]:
    """`rows` with `timed` in their places. Latencies from another device go, as they cannot be compared."""
    devices, new = {row.latency_device for row in timed}, {row.name: row for row in timed}
    return [new.get(row.name) or (row if row.latency_device in devices else untimed(row)) for row in rows]


def untimed(row: Row) -> Row:
    return dataclasses.replace(row, latency_ms=None, latency_device=None, latency_conditions=None)
