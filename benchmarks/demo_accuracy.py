"""The demo's files on Fashion-MNIST's test set: `python -m benchmarks.demo_accuracy demo [DATA]`.

DATA is a folder of the official files. Without it they are downloaded.
"""

from pathlib import Path

import numpy as np
from absl import app

import keras_mutualnet as kmn

from .export_baseline import classes_from


def main(argv: list[str]) -> None:
    test = kmn.datasets.load(argv[2] if len(argv) > 2 else "fashion_mnist", progress=False).test
    assert test is not None, "The data needs a test split."
    for row in kmn.QueryTable.load(Path(argv[1], "table.npz")):
        if row.file and isinstance(row.resolution, int):
            classes = classes_from(row.file, kmn.data.resize(test.x, (row.resolution,) * 2).numpy())
            print(f"{row.file.name}: {row.macs:,} MACs, {np.mean(classes == test.y):.1%} of {len(test):,}")


if __name__ == "__main__":
    app.run(main)
