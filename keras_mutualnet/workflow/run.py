"""One run: train, measure, export and report, each step going on from what the folder holds."""

import contextlib
import dataclasses
import functools
import importlib.metadata
import platform
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
import keras
import numpy as np
import tensorflow as tf

from keras_mutualnet_runtime import Budget, Row
from keras_mutualnet_runtime.manifest import FILE_NAME, Manifest

from .. import datasets
from ..data import sample
from ..files import PathLike, write_atomically
from ..search import QueryTable
from ..training import MutualNet
from . import fitting
from .folder import RunFolder
from .plain import file_options
from .preparing import prepare
from .settings import RunSettings
from .starting import Start

_CALIBRATION_SIZE = 512
_PACKAGES = ("keras-mutualnet", "tensorflow", "keras", "numpy", "ai-edge-litert")


class Run:
    """The folder of a run. Every step skips what is already done, so any of them can be repeated.

    Args:
        folder: Where the run's files are, or will be.
        progress: Whether to show bars and messages, on standard error.

    Example:
        ```python
        run = Run("out")
        run.train(RunSettings(data="photos"))
        run.export()
        print(run.table)
        ```
    """

    def __init__(self, folder: PathLike, *, progress: bool = True) -> None:
        self._folder, self._progress = RunFolder(folder), progress
        self.path = self._folder.path

    def train(
        self,
        settings: RunSettings,
        budgets: Sequence[Budget] = (),
        strategy: tf.distribute.Strategy | None = None,
    ) -> None:
        """Trains, and leaves the epoch with the best mean of both ends as `model.keras`.

        Args:
            settings: What to train on what.
            budgets: Those that the widths and resolutions must reach, if the settings leave them open.
            strategy: For several devices or machines. Each worker needs a folder of its own.
        """
        folder, settings = self._folder, settings.with_recipe()
        folder.check_usable()
        given = {
            key: value for key, value in dataclasses.asdict(settings).items() if key not in ("data", "model")
        }
        folder.check_same(given)
        start = Start.find(settings.model, settings.pretrained, settings.input_range)
        size = max(settings.resolutions, key=np.prod) if settings.resolutions else start.size
        splits = self.splits = datasets.load(
            settings.data, size, channels=start.channels, seed=settings.seed, progress=self._progress
        )
        identity = {**given, "data_digest": splits.digest, "model_digest": start.digest or start.name}
        folder.check_same(identity)
        if (self.path / "model.keras").exists():
            return
        strategy = strategy or tf.distribute.get_strategy()
        with self._locked(), strategy.scope():
            history = folder.record.get("history", [])
            if done := _least_of_all_workers(strategy, len(history)):
                self._say(f"Going on after epoch {done}.")
                net = keras.saving.load_model(fitting.checkpoint(folder, done), safe_mode=True)
                settings = RunSettings.from_dict(folder.record["settings"])
            else:
                self._say(
                    f"{len(splits.train):,} training images of {len(splits.labels)} classes; {start.name}"
                    + ("." if start.is_trained else ", from scratch.")
                )
                net, settings = prepare(settings, start, splits, budgets)
            source = Path(settings.data).expanduser()
            is_path = settings.data != datasets.DEMO and source.exists()
            folder.update(
                identity=identity,
                settings=dataclasses.asdict(settings),
                source=str(source.absolute()) if is_path else settings.data,
                image_shape=splits.image_shape,
                versions={"python": platform.python_version(), **_versions()},
                history=history[:done],
            )
            write_atomically(
                self.path / "labels.txt", "".join(f"{name}\n" for name in splits.labels), overwrite=True
            )
            fitting.fit(net, splits, settings, folder, self._progress)

    @functools.cached_property
    def net(self) -> MutualNet:
        self._require_trained()
        return keras.saving.load_model(self.path / "model.keras", compile=False, safe_mode=True)

    @functools.cached_property
    def splits(self) -> datasets.Splits:
        self._require_trained()
        record = self._folder.record
        *size, channels = record["image_shape"]
        seed = record["settings"]["seed"]
        splits = datasets.load(
            record["source"], tuple(size), channels=channels, seed=seed, progress=self._progress
        )
        if splits.digest != record["identity"]["data_digest"]:
            raise ValueError(
                f"{record['source']} has changed since the training, so its validation and test images may "
                "have been trained on. Restore it, or train again with another --out."
            )
        return splits

    @functools.cached_property
    def table(self) -> QueryTable:
        """Measured on first use, and kept as `table.npz` and `table.csv`."""
        if (self.path / "table.npz").exists():
            return QueryTable.load(self.path / "table.npz", self.net)
        self.table = QueryTable.measure(self.net, progress=self._progress, **self._data())
        self.save()
        return self.table

    @property
    def history(self) -> list[dict[str, float]]:
        """The logs of each epoch."""
        return self._folder.record.get("history", [])

    def search(self, budget: Budget) -> Row:
        """Adds rows with a width per group for the budget."""
        row = self.table.search(budget, progress=self._progress, **self._data())
        self.save()
        return row

    def measure_latency(self) -> None:
        """Times every row on this computer."""
        self.table.measure_latency(calibration_data=self.splits.train.x, progress=self._progress)
        self.save()

    def export(
        self,
        budget: Budget | None = None,
        *,
        target: str | None = None,
        quantization: str | None = "int8",
        count: int | None = None,
    ) -> list[Row]:
        """Exports the answer to a budget, or else the table's `spread(count)`.

        The default target is `"micro"` with a limit on RAM, `"android"` for RGB and `"litert"` for grey.
        Every file takes raw pixels.
        """
        table = self.table
        options = file_options(self.splits, target or ("micro" if budget and budget.max_ram_bytes else None))
        options |= {"quantization": quantization, "progress": self._progress}
        files = self._files_folder(options["target"], quantization)
        with self._locked():
            try:
                if budget is not None:
                    return [table.export_best(files, budget, **options)]
                return table.export(files, table.spread(count), **options)
            finally:
                self.save()

    def save(self) -> None:
        """Writes the table as it now is."""
        self.table.save(self.path / "table.npz", overwrite=True)
        self.table.to_csv(self.path / "table.csv", overwrite=True)

    def report(self, budgets: Sequence[Budget] = ()) -> Path:
        """Writes `report.html`, which needs no other file."""
        from .report import render

        page = render(self.table, self.splits, self._folder.record, budgets)
        return write_atomically(self.path / "report.html", page, overwrite=True)

    def _data(self) -> dict[str, Any]:
        calibration, validation = sample(self.splits.train.x, _CALIBRATION_SIZE).x, self.splits.validation
        return {"calibration_data": calibration, "validation_data": (validation.x, validation.y)}

    def _files_folder(self, target: str, quantization: str | None) -> Path:
        """`tflite/` for the first kind of file, and a folder beside it for each other kind."""
        first = self.path / "tflite"
        entries = Manifest.read(first).entries.values() if (first / FILE_NAME).exists() else ()
        is_same = all(
            (entry.row.target, entry.row.quantization) == (target, quantization) for entry in entries
        )
        return first if is_same else self.path / f"tflite_{target}_{quantization or 'float32'}"

    def _require_trained(self) -> None:
        if not (self._folder.record and (self.path / "model.keras").exists()):
            cure = (
                "Repeat its `train` or `run` command to finish it."
                if self._folder.record
                else "Use `train` first."
            )
            raise FileNotFoundError(f"{self.path} holds no finished training. {cure}")

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            lock = filelock.FileLock(self.path / ".lock", timeout=0).acquire()
        except filelock.Timeout:
            raise FileExistsError(f"Another command is working in {self.path}. Wait for it to end.") from None
        with lock:
            self._folder.remove_scratch()
            yield

    def _say(self, message: str) -> None:
        if self._progress:
            print(message, file=sys.stderr)


def _least_of_all_workers(strategy: tf.distribute.Strategy, value: int) -> int:
    if strategy.num_replicas_in_sync == 1:
        return value
    values = strategy.experimental_distribute_values_from_function(lambda _: tf.constant([value]))
    return int(tf.reduce_min(strategy.gather(values, axis=0)))


def _versions() -> dict[str, str]:
    found = {name: next(iter(importlib.metadata.distributions(name=name)), None) for name in _PACKAGES}
    return {name: package.version for name, package in found.items() if package}
