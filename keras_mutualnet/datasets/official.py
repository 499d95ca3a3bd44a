"""CIFAR-10, CIFAR-100, SVHN and Fashion-MNIST in the files that their authors publish."""

import gzip
import io
import pickle
import tarfile
import zlib
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from keras_mutualnet.datasets.arrays import Arrays, from_arrays
from keras_mutualnet.datasets.labels import listed
from keras_mutualnet.datasets.pickles import read_batch
from keras_mutualnet.datasets.sources import Source, stamp_files

type _Contents = list[bytes]
type _Parsed = tuple[Arrays, list[str] | None]

_MAX_FILE_BYTES = 512_000_000
"""Unpacked. The largest official file has 182 MB."""

_FASHION_NAMES = [
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
]
_FASHION_FIRST_LABELS = [9, 0, 0, 3, 0, 2, 7, 2, 5, 5]
"""MNIST and its other look-alikes have the same file names, and must not be labelled as clothes."""


def _cifar_images(rows: np.ndarray) -> np.ndarray:
    return rows.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)


def _cifar_splits(batches: list[tuple[np.ndarray, np.ndarray]]) -> Arrays:
    *train, (x_test, y_test) = batches
    x, y = map(np.concatenate, zip(*train, strict=True))
    return {"train": (_cifar_images(x), y), "test": (_cifar_images(x_test), y_test)}


def _cifar_python(contents: _Contents) -> _Parsed:
    *batches, meta = map(read_batch, contents)
    kind = "fine_" if "fine_label_names" in meta else ""
    arrays = _cifar_splits([(batch["data"], np.array(batch[f"{kind}labels"])) for batch in batches])
    return arrays, meta[f"{kind}label_names"]


def _cifar_binary(contents: _Contents, label_bytes: int) -> _Parsed:
    tables = [np.frombuffer(content, np.uint8).reshape(-1, label_bytes + 3072) for content in contents[:-1]]
    arrays = _cifar_splits([(table[:, label_bytes:], table[:, label_bytes - 1]) for table in tables])
    return arrays, contents[-1].decode().split()


def _svhn(contents: _Contents) -> _Parsed:
    # Imported here because it would slow down every import of the package.
    from scipy.io import loadmat, matlab

    try:
        train, test = (loadmat(io.BytesIO(content), variable_names=("X", "y")) for content in contents)
    except (matlab.MatReadError, OSError) as error:
        raise ValueError(error) from error
    # The files call the digit 0 class 10.
    return {
        split: (np.ascontiguousarray(arrays["X"].transpose(3, 0, 1, 2)), arrays["y"] % 10)
        for split, arrays in (("train", train), ("test", test))
    }, None


def _idx_array(content: bytes) -> np.ndarray:
    if content[:3] != b"\0\0\x08":
        raise ValueError("not an IDX file of bytes")
    shape = np.frombuffer(content, ">u4", content[3], offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)


def _idx(contents: _Contents) -> _Parsed:
    x, y, x_test, y_test = map(_idx_array, contents)
    names = _FASHION_NAMES if y[:10].tolist() == _FASHION_FIRST_LABELS else None
    return {"train": (x, y), "test": (x_test, y_test)}, names


class _Format(NamedTuple):
    title: str
    files: tuple[str, ...]
    parse: Callable[[_Contents], _Parsed]
    folder: str = ""
    """Where the archive unpacks to."""
    archive: str = ""


_CIFAR10_BATCHES = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")
_FORMATS = (
    _Format(
        "CIFAR-10",
        (*_CIFAR10_BATCHES, "batches.meta"),
        _cifar_python,
        "cifar-10-batches-py",
        "cifar-10-python.tar.gz",
    ),
    _Format(
        "CIFAR-10",
        (*(f"{name}.bin" for name in _CIFAR10_BATCHES), "batches.meta.txt"),
        lambda contents: _cifar_binary(contents, label_bytes=1),
        "cifar-10-batches-bin",
        "cifar-10-binary.tar.gz",
    ),
    _Format(
        "CIFAR-100", ("train", "test", "meta"), _cifar_python, "cifar-100-python", "cifar-100-python.tar.gz"
    ),
    _Format(
        "CIFAR-100",
        ("train.bin", "test.bin", "fine_label_names.txt"),
        lambda contents: _cifar_binary(contents, label_bytes=2),
        "cifar-100-binary",
        "cifar-100-binary.tar.gz",
    ),
    _Format("SVHN", ("train_32x32.mat", "test_32x32.mat"), _svhn),
    _Format(
        "Fashion-MNIST",
        tuple(
            f"{split}-{kind}-ubyte" for split in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")
        ),
        _idx,
    ),
)


def read_official(path: Path) -> Source | None:
    """Reads the set that `path` holds or is a file of. Returns `None` if there is no such set."""
    found = [(form, files) for form in _FORMATS if (files := _find(form, path))]
    if not found:
        return None
    if len(titles := sorted({form.title for form, _ in found})) > 1:
        raise ValueError(f"{path} holds {' and '.join(titles)}. Pass a file or the folder of one of them.")
    form, files = found[0]
    try:
        contents = _unpack(files[0], form) if files[0].name == form.archive else dict(map(_read, files))
        if missing := [name for name in form.files if not contents.get(name)]:
            raise ValueError(f"it lacks {listed(missing)}")
        arrays, names = form.parse([contents[name] for name in form.files])
    except (
        *(ValueError, LookupError, TypeError, AttributeError, EOFError),
        *(pickle.UnpicklingError, tarfile.TarError, gzip.BadGzipFile, zlib.error),
    ) as error:
        raise ValueError(
            f"{path} is not a whole, official copy of {form.title}: {error}. Download it again."
        ) from error
    return from_arrays(arrays, names, str(path), stamp_files(files))


def _find(form: _Format, path: Path) -> list[Path]:
    if not path.is_dir():
        if path.name == form.archive:
            return [path]
        return _files_in(path.parent, form) if path.name.removesuffix(".gz") in form.files else []
    archive = [path / form.archive] if form.archive and (path / form.archive).is_file() else []
    return _files_in(path, form) or _files_in(path / form.folder, form) or archive


def _files_in(folder: Path, form: _Format) -> list[Path]:
    candidates = (folder / f"{name}{suffix}" for name in form.files for suffix in ("", ".gz"))
    files = [path for path in candidates if path.is_file()]
    # Any folder might have a file or two with CIFAR-100's plain names.
    return files if len(files) >= 3 or {path.name for path in files} - {"train", "test", "meta"} else []


def _read(path: Path) -> tuple[str, bytes]:
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        content = file.read(_MAX_FILE_BYTES + 1)
    _check_size(path.name, len(content))
    return path.name.removesuffix(".gz"), content


def _unpack(path: Path, form: _Format) -> dict[str, bytes]:
    """Into memory: nothing in an archive is ever written to disk."""
    contents = {}
    with tarfile.open(path) as archive:
        for member in archive:
            _check_size(member.name, member.size)
            name = PurePosixPath(member.name).name
            if name in form.files and member.isfile() and (file := archive.extractfile(member)):
                contents[name] = file.read()
    return contents


def _check_size(name: str, size: int) -> None:
    if size > _MAX_FILE_BYTES:
        raise ValueError(f"{name!r} is past the limit of {_MAX_FILE_BYTES / 1e6:g} MB")
