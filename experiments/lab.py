"""Where an experiment reads its data and keeps its runs."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import keras
import numpy as np

import keras_mutualnet as kmn
from keras_mutualnet.datasets import Split, Splits

type Record = dict[str, Any]
type Runs = dict[str, list[Record]]
FLOWERS = "https://storage.googleapis.com/download.tensorflow.org/example_images/flower_photos.tgz"
_SHORT_SIZE = 128


@dataclass(frozen=True)
class Lab:
    """One experiment's folder, with a JSON record for each finished run.

    Attributes:
        folder: For the records, and the models that later runs start from.
        data: For `kmn.datasets.load`, or the address of an archive with one folder of class folders.
        model: The file that the experiment starts from, if it needs one.
        is_short: Whether to take a few steps on a few shipped images, as a check of the code.
    """

    folder: Path
    data: str
    model: str | None = None
    is_short: bool = False

    def scaled[Value](self, full: Value, short: Value) -> Value:
        return short if self.is_short else full

    def splits(self, size: int, channels: int = 3, **options: Any) -> tuple[Split, Split, Split]:
        """The training, validation and test images."""
        source = self.scaled(self.data, "demo")
        if source.startswith("https:"):
            (source,) = map(str, Path(keras.utils.get_file(origin=source, extract=True)).iterdir())
        splits: Splits = kmn.datasets.load(source, size, channels=channels, progress=False, **options)
        if self.is_short:
            few = subset(splits.validation, _SHORT_SIZE)
            return subset(splits.train, _SHORT_SIZE), few, few
        assert splits.test is not None
        return splits.train, splits.validation, splits.test

    def once(self, name: str, run: Callable[[], Record], seed: int = 0) -> None:
        """Does a run unless it is done, or another process is at it. So several can share the work."""
        try:
            self._run(name, run, seed, timeout=0)
        except filelock.Timeout:
            print(f"{name} is running elsewhere", file=sys.stderr)

    def needed(self, name: str, run: Callable[[], Record], seed: int = 0) -> Record:
        """Like `once`, but it waits for the other process, and returns the record."""
        return self._run(name, run, seed, timeout=-1)

    def _run(self, name: str, run: Callable[[], Record], seed: int, timeout: float) -> Record:
        path = self.folder / f"{name}.json"
        with filelock.FileLock(path.with_suffix(".lock"), timeout=timeout):
            if not path.exists():
                print(f"Running {name}", file=sys.stderr)
                keras.utils.set_random_seed(seed)
                scratch = path.with_suffix(".part")
                scratch.write_text(json.dumps(run()) + "\n")
                scratch.replace(path)
        return json.loads(path.read_text())


def records(folder: Path) -> Runs:
    """Each run's records, by its name without the seed."""
    runs: Runs = {}
    for path in sorted(folder.glob("*.json")):
        runs.setdefault(path.stem.partition("_seed")[0], []).append(json.loads(path.read_text()))
    return runs


def subset(split: Split, count: int) -> Split:
    rows = np.sort(np.random.default_rng(0).permutation(len(split))[:count])
    return Split(split.x[rows], split.y[rows])
