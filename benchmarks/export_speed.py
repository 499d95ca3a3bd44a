"""Sixteen int8 files of a trained network: `to_tflite` on threads, beside a loop over the stock converter."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from .turns import Side, answer, compare

_ROWS = 16
_ROWS_PER_TURN = 4
_CALIBRATION_COUNT = 256


def serve(folder: str, scratch: Path, is_stock: bool, pipe: Connection) -> None:
    """The first turn includes the start of the converter's processes."""
    import keras_mutualnet as kmn

    from .export_baseline import stock_int8

    run = kmn.workflow.Run(folder, progress=False)
    rows = [run.table[round(at)] for at in np.linspace(0, len(run.table) - 1, _ROWS)]
    models = [run.table.extract(row) for row in rows]
    x = kmn.data.sample(run.splits.train.x, _CALIBRATION_COUNT).x
    images = {
        shape: kmn.data.resize(x, shape).numpy() for shape in {each.input_shape[1:3] for each in models}
    }

    def export(at: int) -> Path:
        model, path = models[at], scratch / f"{is_stock}_{at}.tflite"
        calibration = images[model.input_shape[1:3]]
        if is_stock:
            path.write_bytes(stock_int8(model, calibration))
        else:
            kmn.export.to_tflite(model, path, quantization="int8", calibration_data=calibration)
        return path

    with ThreadPoolExecutor(1 if is_stock else os.process_cpu_count()) as pool:
        answer(pipe, lambda job: list(pool.map(export, job)))
    kmn.export.stop_workers()


def run(folder: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        sides = {
            "to_tflite": Side(serve, folder, Path(scratch), False),
            "The stock converter": Side(serve, folder, Path(scratch), True),
        }
        turns = _ROWS // _ROWS_PER_TURN
        compare(f"{_ROWS} int8 files", sides, [range(turn, _ROWS, turns) for turn in range(turns)])
        for name, side in sides.items():
            accuracy, latency = _quality(folder, [path for paths in side.answers for path in paths])
            print(f"{name}: {accuracy:.2%} mean test accuracy, {latency:.3f} ms (LiteRT, one thread)")


def _quality(folder: str, paths: list[Path]) -> np.ndarray:
    import keras_mutualnet as kmn

    from .export_baseline import classes_from

    test = kmn.workflow.Run(folder, progress=False).splits.test
    assert test is not None, "The run's data needs a test split."
    figures = []
    for path in paths:
        file = kmn.export.TFLiteModel(path)
        classes = classes_from(path, kmn.data.resize(test.x, file.inputs[0].shape[1:3]).numpy())
        figures.append((np.mean(classes == test.y), file.measure_latency().milliseconds))
    return np.mean(figures, axis=0)
