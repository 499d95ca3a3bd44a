"""From a path or a name to splits."""

import dataclasses
import hashlib
import json
import re
from pathlib import Path

import numpy as np

from keras_mutualnet.datasets import cache
from keras_mutualnet.datasets.carving import carve
from keras_mutualnet.datasets.downloads import DOWNLOADS, download
from keras_mutualnet.datasets.folders import read_folder
from keras_mutualnet.datasets.npz import read_npz
from keras_mutualnet.datasets.official import read_official
from keras_mutualnet.datasets.preparing import prepare
from keras_mutualnet.datasets.shapes import Size, as_size, check_channels, default_size
from keras_mutualnet.datasets.sources import Source
from keras_mutualnet.datasets.splits import Split, Splits
from keras_mutualnet.files import PathLike

DEMO = "demo"
"""The name of the 7,000 Fashion-MNIST images that ship in the package."""

NAMES = (*DOWNLOADS, DEMO)

_DEMO_FILE = Path(__file__).parent / "fashion_mnist" / "subset.npz"


def load(
    source: PathLike,
    size: Size | None = None,
    *,
    channels: int | None = None,
    seed: int = 0,
    cache_dir: PathLike | None = None,
    validation_fraction: float = 0.1,
    test_fraction: float = 0.1,
    progress: bool = True,
) -> Splits:
    """Reads and checks a set of labelled images, and returns its splits as raw pixels.

    Image files are decoded once, into a cache on disk from which they stream. Later calls reuse it
    until a file changes.

    Args:
        source: A folder of class folders, with or without `train`, `validation` and `test` above them;
            an `.npz` file; one of `NAMES`; or the official files of one of those sets.
        size: An int or `(height, width)` to resize to: bilinear, antialiased, no crop. `None` keeps the
            size that the images share, up to 512 px a side, and is otherwise a square of at most 128 px.
        channels: 3 for RGB or 1 for grayscale. `None` is 1 if every training image is stored in grayscale.
        seed: Chooses the images of the splits that `source` lacks.
        cache_dir: For decoded images and downloads. The default is the environment variable
            `KERAS_MUTUALNET_CACHE`, or else `~/.cache/keras-mutualnet`.
        validation_fraction: The share of each training class that is set aside if there is no such split.
        test_fraction: The same for the test split. With 0, or for `"demo"`, none is made.
        progress: Whether decoding that takes over a second shows a bar on standard error.

    Raises:
        ValueError: If the data is unusable. The message names the files or classes, and the cure.
        OSError: If `source` is missing, a download fails, or the cache is full or unwritable.

    Example:
        >>> splits = load("demo")
        >>> splits.train, splits.labels[1]
        (Split(6,000 images of 28x28x1), 'Trouser')
    """
    sides = None if size is None else as_size(size)
    if channels is not None:
        check_channels(channels)
    if not (validation_fraction > 0 and 0 <= test_fraction < 1 - validation_fraction):
        raise ValueError(
            "validation_fraction must be above 0, test_fraction at least 0, and their sum below 1. "
            f"Received: {validation_fraction=}, {test_fraction=}"
        )
    if seed < 0:
        raise ValueError(f"seed must be at least 0. Received: {seed=}")
    cache_dir = cache.location(cache_dir)
    path = _locate(source, cache_dir)
    found = _read(path, cache_dir)

    fractions = {"validation": validation_fraction, "test": 0 if source == DEMO else test_fraction}
    found = dataclasses.replace(found, parts=carve(found.parts, fractions, seed))
    images = found.parts["train"].images
    shape = (*(sides or default_size(images.sizes())), channels or (3 if images.has_color() else 1))
    pixels, checksum = prepare(found, shape, path, cache_dir, progress)

    splits, start = {}, 0
    for name, part in found.parts.items():
        stop = start + len(part.y)
        splits[name] = Split(pixels[start:stop], part.y.astype(np.int32), part.images.names(part.rows))
        start = stop
    identity = json.dumps(
        [checksum, found.labels, {name: split.y.tolist() for name, split in splits.items()}]
    )
    digest = hashlib.sha256(identity.encode()).hexdigest()
    return Splits(splits["train"], splits["validation"], splits.get("test"), found.labels, shape, digest)


def _locate(source: PathLike, cache_dir: Path) -> Path:
    # The demo comes before a path of that name, since "demo" is also where its results tend to go.
    if source == DEMO:
        return _DEMO_FILE
    path = Path(source).expanduser()
    if source and path.exists():
        return path.absolute()
    if isinstance(source, str):
        for name in DOWNLOADS:
            if re.sub("[-_]", "", source.lower()) == name.replace("_", ""):
                return download(name, cache_dir)
    raise FileNotFoundError(
        f"There is no file or folder {str(source)!r}. Pass a folder of class folders, an .npz file, or one "
        f"of these names: {', '.join(NAMES)}."
    )


def _read(path: Path, cache_dir: Path) -> Source:
    if path.is_file() and path.suffix.lower() == ".npz":
        return read_npz(path, cache_dir)
    # Class folders that were unpacked beside an official archive are the ones that are meant.
    if not (path / "train").is_dir() and (official := read_official(path)):
        return official
    if path.is_dir():
        return read_folder(path)
    raise ValueError(
        f"{path} is not a folder, an .npz file, or an official file of CIFAR, SVHN or Fashion-MNIST under "
        "its own name. If it is an archive of images, unpack it and pass the folder."
    )
