"""What switching between loaded files costs: `python -m benchmarks.switching demo/tflite`."""

import time
from collections.abc import Sequence

import numpy as np
from absl import app

from keras_mutualnet_runtime import Row, Switcher, TFLiteModel

_REQUESTS_PER_ROW = 500


def main(argv: list[str]) -> None:
    family = Switcher(argv[1])
    rows = [row for row in family.rows if family.select(max_macs=row.macs) is row]
    images = {row.name: np.zeros(TFLiteModel(row.file).inputs[0].shape) for row in rows if row.file}

    def milliseconds(order: Sequence[Row]) -> float:
        began = time.perf_counter()
        for row in order:
            family.predict(images[row.name], max_macs=row.macs)
        return 1e3 * (time.perf_counter() - began) / len(order)

    milliseconds(rows)
    staying = milliseconds([row for row in rows for _ in range(_REQUESTS_PER_ROW)])
    switching = milliseconds(rows * _REQUESTS_PER_ROW)
    began = time.perf_counter()
    for row in rows * _REQUESTS_PER_ROW:
        family.select(max_macs=row.macs)
    choosing = 1e3 * (time.perf_counter() - began) / len(rows) / _REQUESTS_PER_ROW
    print(
        f"{len(rows)} files. A request takes {staying:.3f} ms on the file of the one before, and "
        f"{switching:.3f} ms on another. Choosing the file is {choosing:.3f} ms of either."
    )


if __name__ == "__main__":
    app.run(main)
