"""Scenes of Fashion-MNIST items, with a box and a mask for each item."""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage

from keras_mutualnet.datasets import Split

SIDE = 64
STRIDE = 2
"""Of the label maps."""
_ITEMS = (1, 4)
_ITEM_SIDES = (18, 36)
_MOST_HIDDEN = 0.25
_DARKEST = 12


@dataclass(frozen=True)
class Item:
    """A class, and the visible pixels as a mask of the scene's size."""

    label: int
    mask: np.ndarray

    @property
    def box(self) -> np.ndarray:
        """Left, top, right and bottom, in pixels."""
        rows, columns = np.nonzero(self.mask)
        return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], float)


@dataclass(frozen=True)
class Scenes:
    """Images, their items, and the label maps for `fit`.

    Attributes:
        x: Raw grey pixels.
        items: A list for each image.
        y: `"classes"` has 0 for the background and else the class plus 1. `"boxes"` has a cell's distance
            to each side of its item's box, as shares of the image, so it is the same at every resolution.
    """

    x: np.ndarray
    items: list[list[Item]]
    y: dict[str, np.ndarray]


def compose(split: Split, count: int, seed: int = 0) -> Scenes:
    random = np.random.default_rng(seed)
    images, items = zip(*(_scene(split, random) for _ in range(count)), strict=True)
    classes, boxes = zip(*map(_maps, items), strict=True)
    return Scenes(
        np.stack(images)[..., None], list(items), {"classes": np.stack(classes), "boxes": np.stack(boxes)}
    )


def cell_centres() -> np.ndarray:
    """For each cell of a label map: x, y, x, y, in pixels."""
    y, x = np.mgrid[: SIDE // STRIDE, : SIDE // STRIDE] * STRIDE + STRIDE / 2
    return np.stack([x, y, x, y], -1)


OUTWARDS = np.array([-1, -1, 1, 1])


def _scene(split: Split, random: np.random.Generator) -> tuple[np.ndarray, list[Item]]:
    image = random.integers(_DARKEST, size=(SIDE, SIDE), dtype=np.uint8)
    items: list[Item] = []
    taken = np.zeros((SIDE, SIDE), bool)
    for index in random.integers(len(split), size=random.integers(*_ITEMS, endpoint=True)):
        side = int(random.integers(*_ITEM_SIDES, endpoint=True))
        top, left = random.integers(SIDE - side, size=2, endpoint=True)
        layer = np.zeros_like(image)
        picture = Image.fromarray(split.x[index, ..., 0]).resize((side, side), Image.Resampling.BILINEAR)
        layer[top : top + side, left : left + side] = np.asarray(picture)
        whole = ndimage.binary_fill_holes(layer > _DARKEST)
        visible = whole & ~taken  # Later items lie behind.
        if visible.sum() > (1 - _MOST_HIDDEN) * whole.sum():
            image[visible] = layer[visible]
            taken |= visible
            items.append(Item(int(split.y[index]), visible))
    return image, items


def _maps(items: list[Item]) -> tuple[np.ndarray, np.ndarray]:
    centres = cell_centres()
    classes, boxes = np.zeros(centres.shape[:2], np.int32), np.zeros(centres.shape, np.float32)
    for item in items:
        cells = item.mask.reshape(len(centres), STRIDE, -1, STRIDE).mean((1, 3)) >= 0.5
        classes[cells] = item.label + 1
        boxes[cells] = ((item.box - centres) * OUTWARDS / SIDE)[cells]
    return classes, boxes
