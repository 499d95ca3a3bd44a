"""What the export benchmarks share: images from folders, and TensorFlow's own int8 conversion."""

import contextlib
import io
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from keras_mutualnet import data
from keras_mutualnet.export import TFLiteModel


def read_images(folder: Path, size: int, limit: int = 50_000) -> tuple[np.ndarray, np.ndarray]:
    """Shuffled pixels and class indices from a folder with one subfolder a class."""
    dataset = keras.utils.image_dataset_from_directory(folder, image_size=(size, size), seed=0, verbose=False)
    examples = data.head(dataset, limit)
    return np.rint(examples.x).astype(np.uint8), examples.y


def stock_int8(model: keras.Model, calibration: np.ndarray) -> bytes:
    """Full-integer quantization as TensorFlow's guide does it."""
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.representative_dataset = lambda: ([image[None].astype(np.float32)] for image in calibration)
    with contextlib.redirect_stdout(io.StringIO()):
        return converter.convert()


def classes_from(file: Path | bytes, images: np.ndarray) -> np.ndarray:
    return TFLiteModel(file).predict(images).argmax(-1)
