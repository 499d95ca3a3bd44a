"""Measures the folder loader: beside Keras's, beside arrays in memory, and at ten times the images.

python -m benchmarks.loading --data photos/train --size 128

Exits with status 1 if the epoch, scaling or memory limit is missed. Needs Linux or macOS.
"""

import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import keras
import numpy as np
from absl import app, flags

from keras_mutualnet import datasets

DATA = flags.DEFINE_string("data", None, "A folder of class folders, with no splits.", required=True)
SIZE = flags.DEFINE_integer("size", 128, "The side that images are resized to.")
REPEATS = flags.DEFINE_integer("repeats", 3, "Timings are medians of this many.", lower_bound=1)
PARTS = flags.DEFINE_multi_enum(
    "part", ["scaling", "loading", "epoch"], ["scaling", "loading", "epoch"], "What to measure."
)

BATCH_SIZE = 64
EPOCHS = 3
COPIES = 10
MAX_EPOCH_RATIO = 1.1
MAX_SCALING_RATIO = 11
MAX_PEAK_MB = 1200


def small_model(splits: datasets.Splits) -> keras.Model:
    """So light that a slow loader would show."""
    model = keras.Sequential(
        [
            keras.Input(splits.image_shape),
            keras.layers.Rescaling(1 / 255),
            keras.layers.Conv2D(8, 3, strides=2, activation="relu"),
            keras.layers.Conv2D(16, 3, strides=2, activation="relu"),
            keras.layers.GlobalAveragePooling2D(),
            keras.layers.Dense(len(splits.labels), activation="softmax"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


def seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def medians(functions: dict[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """Takes turns, so that drift in the machine falls on all alike. The first round is left out."""
    rounds = [{name: seconds(function) for name, function in functions.items()} for _ in range(repeats + 1)]
    return {name: statistics.median(times[name] for times in rounds[1:]) for name in functions}


def load(folder: Path, size: int, cache_dir: Path | str) -> datasets.Splits:
    return datasets.load(folder, size, channels=3, cache_dir=cache_dir, progress=False)


def stream(model: keras.Model, split: datasets.Split, epochs: int = 1) -> None:
    batches = split.batches(BATCH_SIZE, shuffle=True, epochs=epochs)
    model.fit(batches, steps_per_epoch=split.steps(BATCH_SIZE), epochs=epochs, shuffle=False, verbose=0)


def compare_loading(folder: Path, size: int, scratch: Path) -> bool:
    """The time from a path to having seen every image once, in batches."""

    def ours(cache_dir: Path | str) -> int:
        splits = load(folder, size, cache_dir)
        parts = [split for split in (splits.train, splits.validation, splits.test) if split]
        return sum(len(y) for split in parts for _, y in split.batches(BATCH_SIZE, shuffle=True))

    def stock() -> int:
        dataset = keras.utils.image_dataset_from_directory(
            folder, image_size=(size, size), batch_size=BATCH_SIZE, verbose=False
        )
        return sum(len(y) for _, y in dataset)

    times = medians(
        {
            "image_dataset_from_directory": stock,
            "load, empty cache": lambda: ours(tempfile.mkdtemp(dir=scratch)),
            "load, cached": lambda: ours(scratch),
        },
        REPEATS.value,
    )
    print(f"One pass over {ours(scratch):,} images (Keras found {stock():,}):")
    for name, taken in times.items():
        print(f"  {name}: {taken:.2f} s, {taken / times['image_dataset_from_directory']:.2f}x Keras's time")
    return True


def compare_epochs(folder: Path, size: int, scratch: Path) -> bool:
    splits = load(folder, size, scratch)
    x, y = np.array(splits.train.x), splits.train.y
    first, second = small_model(splits), small_model(splits)
    times = medians(
        {
            "folder": lambda: stream(first, splits.train, EPOCHS),
            "arrays": lambda: second.fit(x, y, batch_size=BATCH_SIZE, epochs=EPOCHS, verbose=0),
        },
        REPEATS.value,
    )
    ratio = times["folder"] / times["arrays"]
    print(f"{EPOCHS} epochs: {times['folder']:.2f} s from the folder, {times['arrays']:.2f} s from arrays")
    print(f"  {ratio:.2f}x (limit {MAX_EPOCH_RATIO}x)")
    return ratio <= MAX_EPOCH_RATIO


def peak_mb(folder: Path, size: int, scratch: Path) -> float:
    """Of a process that decodes `folder` and trains on it for an epoch."""
    splits = load(folder, size, scratch)
    stream(small_model(splits), splits.train)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e6 / 1024
    )


def check_scaling(folder: Path, size: int, scratch: Path) -> bool:
    larger = scratch / "larger"
    for label in filter(Path.is_dir, folder.iterdir()):
        (larger / label.name).mkdir(parents=True)
        for copy in range(COPIES):
            (larger / label.name / str(copy)).symlink_to(label)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as processes:
        peaks = [processes.submit(peak_mb, source, size, scratch).result() for source in (folder, larger)]

    small, large = (load(source, size, scratch) for source in (folder, larger))
    model = small_model(small)
    # Stretches of equal length, since one short epoch is at the mercy of the machine's noise.
    times = medians(
        {"small": lambda: stream(model, small.train, COPIES), "large": lambda: stream(model, large.train)},
        REPEATS.value,
    )
    epochs = times["small"] / COPIES, times["large"]
    for splits, epoch, peak in zip((small, large), epochs, peaks, strict=True):
        print(
            f"{len(splits.train):,} training images ({splits.train.x.nbytes / 1e6:,.0f} MB of pixels): "
            f"{epoch:.2f} s an epoch, peak memory {peak:,.0f} MB"
        )
    ratio = epochs[1] / epochs[0]
    print(f"  {ratio:.1f}x the time (limit {MAX_SCALING_RATIO}x; memory limit {MAX_PEAK_MB:,} MB)")
    return ratio <= MAX_SCALING_RATIO and peaks[1] <= MAX_PEAK_MB


def main(_: list[str]) -> int:
    # Scaling is first because a new process starts with its parent's peak memory.
    parts = {"scaling": check_scaling, "loading": compare_loading, "epoch": compare_epochs}
    missed = []
    for name, measure in parts.items():
        with tempfile.TemporaryDirectory() as scratch:
            if name in PARTS.value and not measure(Path(DATA.value).absolute(), SIZE.value, Path(scratch)):
                missed.append(name)
    print(f"Missed: {', '.join(missed)}" if missed else "No limit was missed.")
    return int(bool(missed))


if __name__ == "__main__":
    app.run(main)
