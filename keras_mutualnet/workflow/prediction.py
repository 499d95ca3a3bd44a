"""Naming the class of an image file, with an exported file or a Keras model."""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from keras_mutualnet_runtime import TFLiteModel
from keras_mutualnet_runtime.manifest import FILE_NAME, Manifest

from ..datasets import read_image
from ..export.scoring import as_probabilities, in_unit_range
from ..files import PathLike
from .starting import Start


@dataclass(frozen=True)
class Prediction:
    """The most likely class of one image."""

    image: str
    index: int
    label: str
    probability: float


def predict(
    model: PathLike, images: Sequence[PathLike], input_range: tuple[float, float] | None = None
) -> list[Prediction]:
    """Classifies image files, read as the loader reads them.

    Args:
        model: A `.tflite` file that takes raw pixels, or a `.keras` or `.h5` file.
        images: Their paths.
        input_range: For a Keras model that does not start by rescaling.
    """
    path = Path(model).expanduser()
    if path.suffix.lower() == ".tflite":
        file = _open(path)
        run, shape = file.predict, file.inputs[0].shape
    else:
        loaded = Start.from_file(str(path), input_range).loaded
        assert loaded is not None
        run, shape = (lambda x: loaded(x.astype(np.float32), training=False)), loaded.inputs[0].shape
    labels, found = _labels(path), []
    for image in images:
        pixels = read_image(image, None if None in shape[1:3] else shape[1:3], shape[3])
        scores = probabilities(np.asarray(run(pixels[None])))[0]
        index = int(scores.argmax())
        label = labels[index] if len(labels) == len(scores) else str(index)
        found.append(Prediction(str(image), index, label, float(scores[index])))
    return found


def probabilities(outputs: np.ndarray) -> np.ndarray:
    """A probability for each class, from probabilities, logits or a single unit."""
    scores = outputs.reshape(len(outputs), -1).astype(np.float64)
    return as_probabilities(scores, in_unit_range(scores))


def _open(path: Path) -> TFLiteModel:
    try:
        file = TFLiteModel(path)
    except ValueError, RuntimeError:
        raise ValueError(f"{path} is damaged, or is not a TFLite file. Export or copy it again.") from None
    shapes = [spec.shape for spec in file.inputs]
    if len(shapes) != 1 or len(file.outputs) != 1 or len(shapes[0]) != 4 or shapes[0][-1] not in (1, 3):
        raise ValueError(f"{path} is not a classifier of one image: its inputs have the shapes {shapes}.")
    spec = file.inputs[0]
    if spec.scale is not None and spec.scale < 0.5:
        raise ValueError(
            f"{path} does not take raw pixels. Export it with `pixels=True` and its `input_range`."
        )
    return file


def _labels(path: Path) -> list[str]:
    """From the manifest beside the file, from inside it, or from `labels.txt` beside it."""
    if (path.parent / FILE_NAME).exists() and (entry := Manifest.read(path.parent).entries.get(path.stem)):
        return entry.details["labels"] or []
    if path.suffix.lower() == ".tflite" and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return archive.read(archive.namelist()[0]).decode().splitlines()
    beside = path.parent / "labels.txt"
    return beside.read_text("utf-8-sig").strip().split("\n") if beside.exists() else []
