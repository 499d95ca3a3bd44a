"""Images and classes that come as arrays, in the usual layouts and units."""

from dataclasses import dataclass

import numpy as np

from keras_mutualnet import data
from keras_mutualnet.datasets.labels import as_labels, check_known, check_training_classes
from keras_mutualnet.datasets.shapes import Shape
from keras_mutualnet.datasets.sources import Part, Source
from keras_mutualnet.datasets.splits import chunks, take_rows

type Arrays = dict[str, tuple[np.ndarray, np.ndarray]]
"""`(x, y)` by split."""


@dataclass(frozen=True)
class ImageArray:
    """`Images` in one `(n, height, width, channels)` array, which times `scale` is in 0-255."""

    x: np.ndarray
    scale: int

    def sizes(self) -> list[tuple[int, int]]:
        return [(self.x.shape[1], self.x.shape[2])]

    def has_color(self) -> bool:
        return self.x.shape[3] == 3

    def names(self, rows: np.ndarray) -> tuple[str, ...]:
        return ()

    def read(self, rows: np.ndarray, shape: Shape) -> tuple[np.ndarray, list[str]]:
        return np.concatenate([self._convert(some, shape) for some in chunks(rows, self.x[0].size)]), []

    def _convert(self, rows: np.ndarray, shape: Shape) -> np.ndarray:
        x = take_rows(self.x, rows)
        if x.dtype == np.uint8 and x.shape[1:] == shape:
            return x
        x = x.astype(np.float32) * self.scale
        if x.shape[3] > shape[2]:
            x = x @ data.LUMA
        x = np.rint(data.resize(x, shape[:2])).astype(np.uint8)
        return np.broadcast_to(x, (len(x), *shape))


def from_arrays(arrays: Arrays, names: list[str] | None, where: str, stamp: str) -> Source:
    """Checks `arrays`. Integer classes index `names`; with no names, each value found is a class."""
    images, classes = {}, {}
    for split, (x, y) in arrays.items():
        place = f"the {split} split of {where}"
        images[split], classes[split] = _channels_last(x, place), _classes(y, place)
        if len(x) != len(y):
            raise ValueError(f"There are {len(x):,} images and {len(y):,} labels in {place}. Give one each.")

    scale = _scale(list(images.values()), where)
    if names is None:
        names = [str(value) for value in np.unique(classes["train"])]
        indexed = False
    else:
        indexed = classes["train"].dtype.kind != "U"
    labels = as_labels(names, where)
    parts = {}
    for split, y in classes.items():
        place = f"the {split} split of {where}"
        y = _checked_indices(y, labels, place) if indexed else _looked_up(y, labels, place)
        parts[split] = Part(ImageArray(images[split], scale), np.arange(len(y)), y)
    check_training_classes(labels, np.bincount(parts["train"].y, minlength=len(labels)), where)
    return Source(parts, labels, stamp, in_memory=True)


def _channels_last(x: np.ndarray, where: str) -> np.ndarray:
    if x.size and x.dtype.kind in "buif":
        if x.ndim == 3:
            return x[..., None]
        if x.ndim == 4 and x.shape[3] in (1, 3):
            return x
        if x.ndim == 4 and x.shape[1] in (1, 3):
            return x.transpose(0, 2, 3, 1)
    raise ValueError(
        f"The images in {where} must be numbers of shape (n, height, width), or with 1 or 3 channels "
        f"last or first. Received: {x.dtype} of shape {x.shape}"
    )


def _scale(arrays: list[np.ndarray], where: str) -> int:
    """What brings the pixels to 0-255."""
    if all(x.dtype == np.uint8 for x in arrays):
        return 1
    ranges = np.array([_range(x) for x in arrays])
    low, high = ranges.min(), ranges.max()
    if not 0 <= low <= high <= 255:
        raise ValueError(
            f"The pixels in {where} run from {low:g} to {high:g}. Store raw pixels, in 0-255 or as floats "
            "in 0-1, and leave normalizing to the model."
        )
    unit = [x.dtype.kind in "bf" and top <= 1 for x, top in zip(arrays, ranges[:, 1], strict=True)]
    if any(unit) and not all(unit):
        raise ValueError(f"Some splits of {where} are in 0-1 and others in 0-255. Store them all alike.")
    return 255 if all(unit) else 1


def _range(x: np.ndarray) -> tuple[float, float]:
    pieces = (take_rows(x, rows) for rows in chunks(np.arange(len(x)), x[0].size))
    extremes = np.array([(piece.min(), piece.max()) for piece in pieces], float)
    return extremes.min(), extremes.max()


def _classes(y: np.ndarray, where: str) -> np.ndarray:
    """One integer or string for each image."""
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if y.ndim == 1 and y.dtype.kind in "US":
        return as_text(y)
    if y.dtype.kind in "buif":
        if y.ndim == 1 and np.isfinite(y).all() and (y % 1 == 0).all():
            return y.astype(np.int64)
        if y.ndim == 2 and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():
            return y.argmax(axis=1)
    raise ValueError(
        f"The labels in {where} must give one class for each image, as whole numbers, strings or one-hot "
        f"rows. Received: {y.dtype} of shape {y.shape}"
    )


def as_text(array: np.ndarray) -> np.ndarray:
    return np.char.decode(array, "utf-8", "surrogateescape") if array.dtype.kind == "S" else array.astype(str)


def _checked_indices(y: np.ndarray, labels: tuple[str, ...], where: str) -> np.ndarray:
    if y.dtype.kind == "U" or y.min() < 0 or y.max() >= len(labels):
        values = np.unique(y)
        raise ValueError(
            f"There are {len(labels)} class names, so the labels in {where} must be in "
            f"0-{len(labels) - 1}. They run from {values[0]} to {values[-1]}."
        )
    return y


def _looked_up(y: np.ndarray, labels: tuple[str, ...], where: str) -> np.ndarray:
    values, inverse = np.unique(y, return_inverse=True)
    found = as_labels(map(str, values), where)
    check_known(found, labels, where)
    indices = {label: index for index, label in enumerate(labels)}
    return np.array([indices[label] for label in found])[inverse]
