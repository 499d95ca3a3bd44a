"""Makes the files in this folder again from a finished demo: `python tflite_models/make.py demo`."""

import shutil
from pathlib import Path

from absl import app

from keras_mutualnet.workflow import Run
from keras_mutualnet.workflow.plain import file_options


def main(argv: list[str]) -> None:
    run = Run(argv[1])
    rows = run.table.spread()[:5:2]
    for target in ("android", "micro"):
        folder = Path(__file__).parent / target
        shutil.rmtree(folder, ignore_errors=True)
        run.table.export(folder, rows, **file_options(run.splits, target))


if __name__ == "__main__":
    app.run(main)
