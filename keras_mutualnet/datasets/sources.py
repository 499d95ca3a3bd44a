"""What every reader returns: labelled images that are not yet decoded or resized."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from keras_mutualnet.datasets.shapes import Shape
from keras_mutualnet.files import PathLike

SPLIT_SPELLINGS = {
    "train": "train",
    "training": "train",
    "validation": "validation",
    "valid": "validation",
    "val": "validation",
    "test": "test",
    "testing": "test",
}


class Images(Protocol):
    """Numbered images, in files or in an array."""

    def sizes(self) -> list[tuple[int, int]]:
        """The `(height, width)` of a fair sample of them."""

    def has_color(self) -> bool:
        """Whether any is stored in colour."""

    def names(self, rows: np.ndarray) -> tuple[str, ...]:
        """The files of `rows`, if each has its own."""

    def read(self, rows: np.ndarray, shape: Shape) -> tuple[np.ndarray, list[str]]:
        """The uint8 pixels of `rows`, and a message for each image that is bad."""


@dataclass(frozen=True)
class Part:
    """The images `rows` of `images`, and the class of each."""

    images: Images
    rows: np.ndarray
    y: np.ndarray

    def take(self, chosen: np.ndarray) -> Part:
        return Part(self.images, self.rows[chosen], self.y[chosen])


@dataclass(frozen=True)
class Source:
    """The splits that a data set comes with.

    Attributes:
        parts: By "train", which is always there, "validation" and "test".
        labels: The class names.
        stamp: Changes whenever a file behind the images does.
        in_memory: Whether the images are cheap to read again, so that a small set needs no cache.
        threads: How many threads read it fastest.
    """

    parts: dict[str, Part]
    labels: tuple[str, ...]
    stamp: str
    in_memory: bool
    threads: int = 1


def stamp(path: PathLike, status: os.stat_result) -> str:
    """Tells versions of a file apart. The change time also moves when a copy keeps the old date."""
    return f"{os.fspath(path)!a} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\n"


def stamp_files(paths: Iterable[Path]) -> str:
    return "".join(stamp(path, path.stat()) for path in paths)
