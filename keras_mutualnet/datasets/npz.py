"""`.npz` files, under the usual spellings of their keys. Pickled arrays are never loaded."""

import itertools
import re
import zipfile
import zlib
from pathlib import Path

import numpy as np

from keras_mutualnet.datasets import cache
from keras_mutualnet.datasets.arrays import as_text, from_arrays
from keras_mutualnet.datasets.labels import listed
from keras_mutualnet.datasets.sources import SPLIT_SPELLINGS, Source, stamp_files

_FIELDS = {
    **dict.fromkeys(("x", "images", "image", "imgs", "data", "inputs", "features", "arr0"), "images"),
    **dict.fromkeys(("y", "labels", "label", "targets", "target", "arr1"), "labels"),
}
_KEYS = {
    key: (split, field)
    for (prefix, split), (word, field) in itertools.product(
        {**SPLIT_SPELLINGS, "": "train"}.items(), _FIELDS.items()
    )
    for key in (prefix + word, word + prefix)
} | dict.fromkeys(("classnames", "labelnames", "targetnames", "classes"), ("class", "names"))
"""The split and field of each key, in lower case and without punctuation."""

_COPIED_BYTES = 1 << 22


def read_npz(path: Path, cache_dir: Path) -> Source:
    try:
        with zipfile.ZipFile(path) as archive:
            found = {
                role: _read(archive, member, path, cache_dir)
                for role, member in _members(archive, path).items()
            }
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"{path} is damaged, or no .npz file ({error}). Write it again.") from error
    names = found.pop(("class", "names"), None)
    arrays = {split: (found[split, "images"], found[split, "labels"]) for split, _ in found}
    return from_arrays(
        arrays, None if names is None else as_text(names).ravel().tolist(), str(path), stamp_files([path])
    )


def _members(archive: zipfile.ZipFile, path: Path) -> dict[tuple[str, str], str]:
    keys = {member: member.removesuffix(".npy") for member in archive.namelist() if member.endswith(".npy")}
    members: dict[tuple[str, str], str] = {}
    for member, key in keys.items():
        role = _KEYS.get(re.sub(r"[\W_]", "", key.lower()))
        if role and members.setdefault(role, member) != member:
            raise ValueError(
                f"In {path}, {keys[members[role]]!r} and {key!r} could both be the {' '.join(role)}. "
                "Keep one of them."
            )
    splits = sorted({"train"} | {split for split, _ in members} - {"class"})
    for role in itertools.product(splits, ("images", "labels")):
        if role not in members:
            raise ValueError(
                f"{path} has no {' '.join(role)}; its arrays are: {listed(list(keys.values())) or 'none'}. "
                "Name them x and y, or x_train, y_train, x_val, y_val, x_test and y_test."
            )
    return members


def _read(archive: zipfile.ZipFile, member: str, path: Path, cache_dir: Path) -> np.ndarray:
    size = archive.getinfo(member).file_size
    with archive.open(member) as file:
        try:
            if size <= cache.IN_MEMORY_BYTES:
                return np.lib.format.read_array(file, allow_pickle=False)
            content = iter(lambda: file.read(_COPIED_BYTES), b"")
            return cache.stored(cache_dir, f"{path} {member}", stamp_files([path]), size, content).array
        except ValueError as error:
            raise ValueError(
                f"{member} in {path} cannot be read ({error}). Save it as a plain array of numbers or "
                "strings: Python objects are pickled, and loading those could run code."
            ) from error
