"""Folders of class folders: which files are images, and of which class and split."""

import os
import statistics
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_mutualnet.datasets import decoding
from keras_mutualnet.datasets.labels import as_labels, check_known, check_training_classes, listed
from keras_mutualnet.datasets.shapes import Shape
from keras_mutualnet.datasets.sources import SPLIT_SPELLINGS, Part, Source, stamp

_LITTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
# A file with one of these must decode. The second row cannot, and is here so that it is not dropped unseen.
_IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm"),
    *(".heic", ".heif", ".avif", ".jxl", ".jp2"),
)
_LAYOUT = "Expected one folder of images for each class: photos/cat/1.jpg, or photos/train/cat/1.jpg."
_SIZES_SAMPLED = 256
_TINY_FILE_BYTES = 2048
_MAX_THREADS = 8


class _File(NamedTuple):
    path: str
    size: int
    stamp: str


@dataclass(frozen=True)
class ImageFiles:
    """`Images` with a file each."""

    paths: Sequence[str]

    def sizes(self) -> list[tuple[int, int]]:
        sample = self.paths[:: 1 + len(self.paths) // _SIZES_SAMPLED]
        return [shape[:2] for shape in map(decoding.header_shape, sample) if shape]

    def has_color(self) -> bool:
        return any(shape and shape[2] == 3 for shape in map(decoding.header_shape, self.paths))

    def names(self, rows: np.ndarray) -> tuple[str, ...]:
        return tuple(self.paths[row] for row in rows)

    def read(self, rows: np.ndarray, shape: Shape) -> tuple[np.ndarray, list[str]]:
        pixels, problems = np.zeros((len(rows), *shape), np.uint8), []
        for index, path in enumerate(self.names(rows)):
            try:
                pixels[index] = decoding.decode(path, shape[:2], shape[2])
            except decoding.BadImageError as error:
                problems.append(str(error))
        return pixels, problems


def read_folder(root: Path) -> Source:
    """Lists and checks `root`, without decoding it."""
    folders = _split_folders(root)
    if folders:
        _warn_of_strays(root, used=list(folders.values()), kind="split")
    else:
        folders = {"train": root}
    splits = {split: _classes(folder) for split, folder in folders.items()}

    labels = tuple(sorted(splits["train"]))
    check_training_classes(labels, [len(splits["train"][label]) for label in labels], str(folders["train"]))
    if doubtful := [label for label in labels if SPLIT_SPELLINGS.get(label.lower(), "train") != "train"]:
        warnings.warn(
            f"In {folders['train']}, {listed(doubtful)} is taken as a class. Move it away if it is a split.",
            stacklevel=2,
        )
    parts, files = {}, []
    for split, classes in splits.items():
        check_known((label for label in classes if classes[label]), labels, str(folders[split]))
        found = [file for label in labels for file in classes.get(label, ())]
        if not found:
            raise ValueError(
                f"{folders[split]} holds no images. Add some, or remove it to have that split drawn for you."
            )
        y = np.repeat(np.arange(len(labels)), [len(classes.get(label, ())) for label in labels])
        # Classes are mixed, so that the first rows of a split are a fair sample of it.
        rows = np.random.default_rng(0).permutation(len(found))
        parts[split] = Part(ImageFiles([file.path for file in found]), rows, y[rows])
        files += found

    # A tiny file is parsed in Python more than decoded in C, and threads only fight over the GIL.
    tiny = statistics.median(file.size for file in files) < _TINY_FILE_BYTES
    threads = 1 if tiny else min(os.process_cpu_count() or 1, _MAX_THREADS)
    return Source(parts, labels, "".join(file.stamp for file in files), in_memory=False, threads=threads)


def _split_folders(root: Path) -> dict[str, Path]:
    """The folders of `root` by split, or nothing if they are classes: a vehicle may be a "train"."""
    folders = _subfolders(root)
    named = [folder for folder in folders if folder.name.lower() in SPLIT_SPELLINGS]
    if len(named) < len(folders) and not any(map(_holds_classes, named)):
        return {}
    splits: dict[str, Path] = {}
    for folder in named:
        split = SPLIT_SPELLINGS[folder.name.lower()]
        if splits.setdefault(split, folder) != folder:
            raise ValueError(f"{splits[split]} and {folder} are both the {split} split. Merge or move one.")
    if splits and "train" not in splits:
        raise ValueError(
            f"{root} has {listed([folder.name for folder in named])} but no 'train' folder. "
            f"Put the training classes in {root / 'train'}."
        )
    return splits


def _holds_classes(folder: Path) -> bool:
    """Whether more of the folder's images lie in subfolders than in the folder itself."""
    loose = sum(_is_image(entry) for entry in _entries(folder))
    return any(count >= 2 * loose for count, _ in enumerate(_images(folder)))


def _classes(folder: Path) -> dict[str, list[_File]]:
    classes = _subfolders(folder)
    if not classes:
        raise ValueError(
            f"{folder} has no class folders. {_LAYOUT} Sort its images into some, or move it elsewhere."
        )
    _warn_of_strays(folder, used=classes, kind="class")
    labels = as_labels((path.name for path in classes), str(folder))
    return {label: list(_images(path)) for label, path in zip(labels, classes, strict=True)}


def _warn_of_strays(folder: Path, used: list[Path], kind: str) -> None:
    strays = [entry.name for entry in _entries(folder) if _is_image(entry)]
    others = sorted(set(_subfolders(folder)) - set(used))
    strays += [path.name for path in others if next(_images(path), None)]
    if strays:
        warnings.warn(
            f"Left out of {folder}, for being in no {kind} folder: {listed(strays)}.",
            stacklevel=2,
        )


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    """All but the litter, in an order that is the same on every system."""
    with os.scandir(folder) as entries:
        kept = [entry for entry in entries if not entry.name.startswith(".") and entry.name not in _LITTER]
    return sorted(kept, key=lambda entry: unicodedata.normalize("NFC", entry.name))


def _subfolders(folder: Path) -> list[Path]:
    return [Path(entry.path) for entry in _entries(folder) if entry.is_dir()]


def _images(folder: Path, inside: tuple[Path, ...] = ()) -> Iterator[_File]:
    """The images at any depth. Links are followed, except those that lead back up."""
    real = folder.resolve()
    if any(outer.is_relative_to(real) for outer in inside):
        return
    for entry in _entries(folder):
        if entry.is_dir():
            yield from _images(Path(entry.path), (*inside, real))
        elif _is_image(entry):
            # A broken link is kept, to be named with the other bad images.
            status = entry.stat(follow_symlinks=entry.is_file())
            yield _File(entry.path, status.st_size, stamp(entry.path, status))


def _is_image(entry: os.DirEntry[str]) -> bool:
    if entry.name.lower().endswith(_IMAGE_SUFFIXES):
        return entry.is_file() or (entry.is_symlink() and not Path(entry.path).exists())
    return entry.is_file() and decoding.header_shape(entry.path) is not None
