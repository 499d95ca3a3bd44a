"""Arrays on disk, written once and then mapped, so that their size is not bound by memory.

A slot holds the newest version of one array, as `images-v1/<slot>/<version>-<checksum>.npy`.
"""

import hashlib
import io
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock

from keras_mutualnet.files import PathLike, replacing

IN_MEMORY_BYTES = 256_000_000
"""Arrays up to this size are simply held in memory."""

_FORMAT = "images-v1"
_KEPT_SECONDS = 30 * 24 * 3600
_SPARE_BYTES = 64_000_000
_CURE = (
    "Free some space, use a smaller image size, or set cache_dir or KERAS_MUTUALNET_CACHE to another folder."
)


class Stored(NamedTuple):
    """A read-only array, and the SHA-256 of its `.npy` form."""

    array: np.ndarray
    checksum: str


def location(cache_dir: PathLike | None) -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "keras-mutualnet"
    return Path(cache_dir or os.environ.get("KERAS_MUTUALNET_CACHE") or default).expanduser()


def npy_header(shape: tuple[int, ...]) -> bytes:
    """What goes before the uint8 values in an `.npy` file."""
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": shape})
    return header.getvalue()


def stored(cache_dir: Path, slot: str, version: str, size: int, content: Iterable[bytes]) -> Stored:
    """Returns that `version` of the array in `slot`, first writing it if need be.

    Args:
        cache_dir: The cache.
        slot: Any text that says which array this is.
        version: Any text that changes when the array does.
        size: About how many bytes `content` has.
        content: The pieces of an `.npy` file. It is read only if the cache lacks this version.
    """
    folder, key = cache_dir / _FORMAT / _key(slot), _key(version)
    with writing_to(cache_dir):
        folder.mkdir(parents=True, exist_ok=True)
        # Of several processes that start together, one writes and the others wait for its file.
        with FileLock(folder / "lock"):
            for path in folder.glob(f"{key}-*.npy"):
                with suppress(ValueError, EOFError):  # Cut short since, so it is written again.
                    return _mapped(path)
            _make_room(folder, size)
            return _mapped(_write(folder, key, content))


@contextmanager
def writing_to(cache_dir: Path) -> Iterator[None]:
    """Adds the cure to a full or unwritable cache's error."""
    try:
        yield
    except OSError as error:
        raise OSError(f"Cannot write to the cache {cache_dir}: {error.strerror or error}. {_CURE}") from error


def _key(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:24]


def _mapped(path: Path) -> Stored:
    array = np.load(path, mmap_mode="r", allow_pickle=False)
    path.touch()
    return Stored(array, path.stem.partition("-")[2])


def _make_room(folder: Path, size: int) -> None:
    """Removes this slot's older versions, what a killed writer left, and arrays that are long unused."""
    for path in folder.parent.glob("*/*.npy"):
        with suppress(OSError):  # Another process removed it first or, on Windows, has it open.
            if path.parent == folder or time.time() - path.stat().st_mtime > _KEPT_SECONDS:
                path.unlink()
    free = shutil.disk_usage(folder).free
    if free < size + _SPARE_BYTES:
        raise OSError(
            f"the images need {(size + _SPARE_BYTES) / 1e6:,.0f} MB and {free / 1e6:,.0f} MB is free"
        )


def _write(folder: Path, key: str, content: Iterable[bytes]) -> Path:
    checksum = hashlib.sha256()
    unnamed = folder / "new.npy"
    # Plain writes fail cleanly on a full disk, where writing through a map would kill the process.
    with replacing(unnamed) as scratch, scratch.open("wb") as file:
        for piece in content:
            checksum.update(piece)
            file.write(piece)
        file.flush()
        os.fsync(file.fileno())
    return unnamed.replace(folder / f"{key}-{checksum.hexdigest()}.npy")
