"""MLPerf Tiny's ResNet-8 in int8: its size, its arena, and its answers in TFLite Micro and MediaPipe.

    python -m benchmarks.resnet8_runtimes resnet8.keras cifar10/ --scratch out/ --mediapipe_python PYTHON

The model takes raw 32x32 pixels. The data folder holds `train/<class>/` and `test/<class>/`.
"""

import argparse
import json
import subprocess
from pathlib import Path

import numpy as np
from tabulate import tabulate
from tflite_micro.python.tflite_micro import runtime

import keras_mutualnet as kmn
from keras_mutualnet.export import TFLiteResult

from .export_baseline import read_images

MEDIAPIPE_SCRIPT = Path(__file__).parents[1] / "tests" / "export" / "mediapipe_classify.py"


def classes_in_micro(result: TFLiteResult, images: np.ndarray) -> np.ndarray:
    interpreter = runtime.Interpreter.from_file(result.path, arena_size=result.peak_ram_bytes)
    classes = []
    for image in images:
        interpreter.set_input(result.inputs[0].encode(image[None]), 0)
        interpreter.invoke()
        classes.append(interpreter.get_output(0).argmax())
    return np.array(classes)


def classes_in_mediapipe(result: TFLiteResult, images: np.ndarray, python: Path) -> np.ndarray:
    saved = result.path.with_name("images.npy")
    np.save(saved, images)
    rows = json.loads(subprocess.check_output([python, "-I", MEDIAPIPE_SCRIPT, saved, result.path]))
    return np.argmax([[row[label] for label in result.labels or ()] for row in rows], axis=-1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--scratch", type=Path, required=True)
    parser.add_argument("--mediapipe_python", type=Path, required=True, help="A Python that has MediaPipe.")
    parser.add_argument("--count", type=int, default=10_000, help="How many test images to use.")
    options = parser.parse_args()

    model = kmn.models.load(options.model)
    calibration, _ = read_images(options.data / "train", 32, 256)
    micro, android = (
        kmn.export.to_tflite(
            model,
            options.scratch / f"resnet8_{target}.tflite",
            target=target,
            quantization="int8",
            calibration_data=calibration,
            labels=sorted(folder.name for folder in (options.data / "train").iterdir() if folder.is_dir()),
            overwrite=True,
        )
        for target in ("micro", "android")
    )
    print(micro, android, sep="\n")

    x, y = read_images(options.data / "test", 32, options.count)
    classes = {
        "Keras": model.predict(x, batch_size=256, verbose=0).argmax(-1),
        "TFLite Micro": classes_in_micro(micro, x),
        "MediaPipe": classes_in_mediapipe(android, x, options.mediapipe_python),
    }
    rows = [(name, np.mean(each == y), np.mean(each == classes["Keras"])) for name, each in classes.items()]
    print(tabulate(rows, (f"{len(y):,} test images", "accuracy", "agreement"), floatfmt=".2%"))


if __name__ == "__main__":
    main()
