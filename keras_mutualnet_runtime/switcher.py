"""Serving each request with the best file that the budget of the moment allows."""

import dataclasses
import os
from typing import Any

import numpy as np
from PIL import Image

from .budgets import Budget
from .manifest import Manifest
from .model import TFLiteModel
from .rows import Row


class Switcher:
    """Holds every file of an exported family, loaded and ready. It serves one thread at a time.

    Args:
        folder: Where a query table exported to.
        threads: How many threads LiteRT may use.

    Attributes:
        rows: The files' rows, from the cheapest up.
        labels: The class names, if the files have them.

    Example:
        ```python
        family = Switcher("out/tflite")
        family.measure_latency()
        scores = family.predict(images, max_latency_ms=5 if battery_is_low else 20)
        ```
    """

    def __init__(self, folder: str | os.PathLike[str], *, threads: int = 1) -> None:
        manifest = Manifest.read(folder)
        entries = list(manifest.entries.values())
        self.rows = [entry.row for entry in entries]
        self.labels = next((entry.details["labels"] for entry in entries), None)
        self._higher_is_better = manifest.higher_is_better
        self._models = {row.name: TFLiteModel(row.file, threads=threads) for row in self.rows if row.file}

    def measure_latency(self) -> None:
        """Times the files on this computer, in place of any latencies in the manifest."""
        self.rows = [with_latency(row, self._models[row.name]) for row in self.rows]

    def select(self, budget: Budget | None = None, **limits: float) -> Row:
        """The best row within the budget, which is given as for `QueryTable.best`."""
        return Budget.of(budget, limits).choose(self.rows, self._higher_is_better)

    def predict(self, x: Any, budget: Budget | None = None, **limits: float) -> Any:
        """Runs a batch of any image size, in the files' units, through the file that `select` gives."""
        model = self._models[self.select(budget, **limits).name]
        pairs = zip(model.listed(x), model.inputs, strict=True)
        return model.predict({spec.name: fit_to(batch, spec.shape[1:]) for batch, spec in pairs})


def with_latency(row: Row, model: TFLiteModel) -> Row:
    """The row, with the latency of its file `model` on this computer."""
    latency = model.measure_latency()
    return dataclasses.replace(
        row,
        latency_ms=latency.milliseconds,
        latency_device=latency.device,
        latency_conditions=f"{latency.runtime}, threads: {latency.threads}, {latency.precision}",
    )


def fit_to(batch: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resizes images or signals as training did (bilinear, antialiased), and repeats grey for RGB."""
    if len(shape) not in (2, 3) or batch.ndim != len(shape) + 1:
        return batch
    if batch.shape[1:-1] != shape[:-1]:
        size = (shape[-2], shape[0] if len(shape) == 3 else 1)
        planes = np.moveaxis(batch, -1, 1).reshape(len(batch) * batch.shape[-1], -1, batch.shape[-2])
        resized = [
            np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.BILINEAR))
            for plane in planes.astype(np.float32)
        ]
        batch = np.moveaxis(np.reshape(resized, (len(batch), -1, *shape[:-1])), 1, -1)
    return np.repeat(batch, 3, -1) if len(shape) == 3 and (batch.shape[-1], shape[-1]) == (1, 3) else batch
