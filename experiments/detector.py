"""A small network with a feature pyramid, whose two maps give boxes and masks."""

from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from .networks import block
from .scenes import OUTWARDS, SIDE, Item, cell_centres

_CLASSES = 10
_SAME_ITEM = 0.55
"""The overlap from which two cells' boxes mean one item."""
_FEWEST_PIXELS = 32


def pyramid_detector() -> keras.Model:
    """Every cell names its class and its item's box. Resolutions must be multiples of 8."""
    image = keras.Input((SIDE, SIDE, 1))
    fine = block(layers.Rescaling(1 / 127.5, -1)(image), 16, 2)
    middle = block(block(fine, 32, 2), 32)
    coarse = block(block(block(middle, 64, 2), 64), 64)
    merged = block(_merged(coarse, middle, 32), 32)
    merged = block(_merged(merged, fine, 16), 16)
    classes = layers.Conv2D(_CLASSES + 1, 1, activation="softmax", name="classes")(merged)
    start = keras.initializers.Constant(-1.5)
    boxes = layers.Conv2D(4, 1, activation="sigmoid", bias_initializer=start, name="boxes")(merged)
    return keras.Model(image, {"classes": classes, "boxes": boxes})


def _merged(above: Any, beside: Any, filters: int) -> Any:
    raised = layers.UpSampling2D(interpolation="bilinear")(block(above, filters, size=1))
    return layers.Add()([raised, block(beside, filters, size=1)])


def box_loss(truth: Any, predicted: Any) -> Any:
    """One less the overlap of the two boxes, at the cells that belong to an item."""

    def area(distances: Any) -> Any:
        return (distances[..., 0] + distances[..., 2]) * (distances[..., 1] + distances[..., 3])

    shared = area(ops.minimum(truth, predicted))
    overlap = shared / (area(truth) + area(predicted) - shared + 1e-9)
    return ops.where(area(truth) > 0, 1 - overlap, 0)


LOSSES = {"classes": "sparse_categorical_crossentropy", "boxes": box_loss}
DISTILLATION = {"boxes": "labels"}
"""The full network's boxes mean nothing on the background, so they cannot teach."""


@dataclass(frozen=True)
class Detection:
    item: Item
    box: np.ndarray
    score: float


def detect(model: keras.Model, images: np.ndarray) -> list[list[Detection]]:
    """What a plain model finds in scenes, at any resolution of its own."""
    resized = tf.image.resize(images, model.inputs[0].shape[1:3], antialias=True)
    return items_in(model(resized))


def items_in(maps: dict[str, Any]) -> list[list[Detection]]:
    classes = tf.image.resize(maps["classes"], (SIDE, SIDE)).numpy()
    edges = tf.image.resize(maps["boxes"], cell_centres().shape[:2]) * OUTWARDS * SIDE + cell_centres()
    return list(map(_items, classes, tf.image.resize(edges, (SIDE, SIDE), "nearest").numpy(), strict=True))


def _items(classes: np.ndarray, boxes: np.ndarray) -> list[Detection]:
    """From the surest pixel on, the pixels that agree on a box make one item."""
    left, found = classes[..., 0] < 0.5, []
    sureness = classes[..., 1:].max(-1)
    while left.sum() >= _FEWEST_PIXELS:
        seed = np.unravel_index(np.argmax(sureness * left), left.shape)
        mask = left & (_overlap(boxes, boxes[seed]) > _SAME_ITEM)
        mask[seed] = True
        if mask.sum() >= _FEWEST_PIXELS:
            box = np.median(boxes[mask], 0)
            mask |= left & (_overlap(boxes, box) > _SAME_ITEM)
            votes = classes[mask, 1:].mean(0)
            # A stray patch fills little of the box that it names.
            filled = min(2 * mask.sum() / np.prod(box[2:] - box[:2]), 1)
            found.append(Detection(Item(int(votes.argmax()), mask), box, float(votes.max() * filled)))
        left &= ~mask
    return found


def _overlap(boxes: np.ndarray, box: np.ndarray) -> np.ndarray:
    sides = np.minimum(boxes[..., 2:], box[2:]) - np.maximum(boxes[..., :2], box[:2])
    shared = sides.clip(0).prod(-1)
    return shared / ((boxes[..., 2:] - boxes[..., :2]).prod(-1) + np.prod(box[2:] - box[:2]) - shared)
