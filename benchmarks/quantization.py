"""What int8 costs a fine-tuned ImageNet model: the stock converter beside `to_tflite`.

    python -m benchmarks.quantization flowers/ --model mobilenet_v2 --scratch out/

The data folder holds `train/<class>/` and `test/<class>/`.
"""

import argparse
from pathlib import Path

import keras
import numpy as np
from tabulate import tabulate

import keras_mutualnet as kmn

from .export_baseline import classes_from, read_images, stock_int8

SIZE = 128
EPOCHS = 2
BATCH_SIZE = 32
VALIDATION_COUNT = 500
CALIBRATION_COUNT = 256


def fine_tuned(name: str, x: np.ndarray, y: np.ndarray, cache: Path) -> keras.Model:
    if not cache.exists():
        keras.utils.set_random_seed(0)
        model = kmn.models.pretrained(name, classes=int(y.max()) + 1, input_shape=(SIZE, SIZE, 3))
        steps = EPOCHS * len(x) // BATCH_SIZE
        rate = keras.optimizers.schedules.CosineDecay(
            0.0, steps, warmup_target=5e-4, warmup_steps=steps // 10
        )
        model.compile(keras.optimizers.AdamW(rate), "sparse_categorical_crossentropy")
        model.fit(x, y, batch_size=BATCH_SIZE, epochs=EPOCHS, verbose=2)
        model.save(cache)
    return kmn.models.load(cache)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="mobilenet_v2")
    parser.add_argument("--scratch", type=Path, required=True, help="Keeps the model and the files.")
    parser.add_argument("--train_only", action="store_true", help="Stop once the model is fine-tuned.")
    options = parser.parse_args()
    options.scratch.mkdir(parents=True, exist_ok=True)

    x, y = read_images(options.data / "train", SIZE)
    validation, x, y = (
        (x[:VALIDATION_COUNT], y[:VALIDATION_COUNT]),
        x[VALIDATION_COUNT:],
        y[VALIDATION_COUNT:],
    )
    model = fine_tuned(options.model, x, y, options.scratch / f"{options.model}.keras")
    if options.train_only:
        return

    calibration = x[:CALIBRATION_COUNT]
    files = {"stock converter": stock_int8(model, calibration)}
    for target in ("android", "micro"):
        result = kmn.export.to_tflite(
            model,
            options.scratch / f"{options.model}_{target}.tflite",
            target=target,
            quantization="int8",
            calibration_data=calibration,
            validation_data=validation,
            overwrite=True,
        )
        print(result, "\nRepairs:", ", ".join(result.repairs))
        files[f"to_tflite, {target}"] = result.path.read_bytes()

    test_x, test_y = read_images(options.data / "test", SIZE)
    float_classes = model.predict(test_x, verbose=0).argmax(-1)
    float_accuracy = 100 * np.mean(float_classes == test_y)
    rows = []
    for name, content in files.items():
        classes = classes_from(content, test_x)
        accuracy = 100 * np.mean(classes == test_y)
        agreement = 100 * np.mean(classes == float_classes)
        rows.append((name, accuracy, float_accuracy - accuracy, agreement, len(content)))
    print(f"{options.model} in Keras: {float_accuracy:.1f}% of {len(test_y)} test images")
    print(tabulate(rows, ("int8 file", "accuracy", "points lost", "agreement", "bytes"), floatfmt=".1f"))


if __name__ == "__main__":
    main()
