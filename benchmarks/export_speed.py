"""Sixteen int8 files: `to_tflite` on threads, beside a loop over the stock converter.

    python -m benchmarks.export_speed flowers/ mobilenet_v2.keras --scratch out/

The model takes raw pixels at 128 px, as the one that `benchmarks.quantization` leaves does. Each
step keeps its results in the scratch folder, so the steps can also be run one at a time.
"""

import argparse
import concurrent.futures
import itertools
import os
import time
from pathlib import Path

import numpy as np
from tabulate import tabulate

import keras_mutualnet as kmn
from keras_mutualnet import data
from keras_mutualnet.export import TFLiteModel

from .export_baseline import classes_from, read_images, stock_int8

WIDTHS, RESOLUTIONS = (1.0, 0.95, 0.9, 0.85), (128, 112, 96, 80)
ROWS = list(itertools.product(WIDTHS, RESOLUTIONS))
SIDES = ("stock", "to_tflite")
CALIBRATION_COUNT = 256


def row_file(scratch: Path, row: tuple[float, int], suffix: str) -> Path:
    return scratch / f"{row[0]}_{row[1]}.{suffix}"


def extract_rows(source: Path, examples: tuple[np.ndarray, np.ndarray], scratch: Path) -> None:
    model = kmn.sort_channels(kmn.models.load(source), examples)
    net = kmn.MutualNet(model, width_range=(min(WIDTHS), 1.0), resolutions=RESOLUTIONS)
    for row in ROWS:
        net.extract(*row, calibration_data=examples[0]).save(row_file(scratch, row, "keras"))


def export_rows(side: str, calibration: np.ndarray, scratch: Path) -> None:
    """Times all of one side's work, with the start of its worker processes."""
    models = {row: kmn.models.load(row_file(scratch, row, "keras")) for row in ROWS}
    resized = {size: data.resize(calibration, (size, size)).numpy() for size in RESOLUTIONS}

    def export(row: tuple[float, int]) -> None:
        model, images, path = models[row], resized[row[1]], row_file(scratch, row, f"{side}.tflite")
        if side == "stock":
            path.write_bytes(stock_int8(model, images))
        else:
            kmn.export.to_tflite(model, path, quantization="int8", calibration_data=images, overwrite=True)

    start = time.perf_counter()
    with concurrent.futures.ThreadPoolExecutor(1 if side == "stock" else os.cpu_count()) as pool:
        list(pool.map(export, ROWS))
    (scratch / f"{side}.seconds").write_text(str(time.perf_counter() - start))
    kmn.export.stop_workers()


def report(folder: Path, scratch: Path) -> None:
    x, y = read_images(folder / "test", max(RESOLUTIONS))
    accuracies: dict[str, list[float]] = {side: [] for side in SIDES}
    latencies: dict[str, list[float]] = {side: [] for side in SIDES}
    for row, side in itertools.product(ROWS, SIDES):
        path = row_file(scratch, row, f"{side}.tflite")
        accuracies[side].append(100 * np.mean(classes_from(path, data.resize(x, (row[1],) * 2).numpy()) == y))
        latencies[side].append(TFLiteModel(path).measure_latency().milliseconds)
    seconds = {side: float((scratch / f"{side}.seconds").read_text()) for side in SIDES}
    lines = [(side, seconds[side], np.mean(accuracies[side]), np.mean(latencies[side])) for side in SIDES]
    headers = (
        f"{len(ROWS)} files",
        "seconds",
        "mean test accuracy",
        "mean ms (host CPU, LiteRT, 1 thread, int8)",
    )
    print(tabulate(lines, headers, floatfmt=".2f"))
    print(f"{seconds['stock'] / seconds['to_tflite']:.2f} times as fast, on {os.cpu_count()} cores")


def main() -> None:
    steps = ("extract", *SIDES, "report")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--scratch", type=Path, required=True)
    parser.add_argument("--steps", nargs="+", choices=steps, default=steps)
    options = parser.parse_args()
    options.scratch.mkdir(parents=True, exist_ok=True)

    examples = read_images(options.data / "train", max(RESOLUTIONS), CALIBRATION_COUNT)
    for step in options.steps:
        if step == "extract":
            extract_rows(options.model, examples, options.scratch)
        elif step == "report":
            report(options.data, options.scratch)
        else:
            export_rows(step, examples[0], options.scratch)


if __name__ == "__main__":
    main()
