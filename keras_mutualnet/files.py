"""Writing files so that a crash never leaves half of one, and nothing is overwritten unasked."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

type PathLike = str | os.PathLike[str]


def refuse_existing(path: PathLike, overwrite: bool) -> None:
    """Raises `FileExistsError` if `path` exists and may not be overwritten."""
    if not overwrite and Path(path).exists():
        raise FileExistsError(f"{path} already exists. Choose another path, or pass overwrite=True.")


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yields a scratch path with the same suffix, which becomes `path` if the block succeeds."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_atomically(path: PathLike, content: bytes | str, *, overwrite: bool = False) -> Path:
    """Writes `content` (text as UTF-8) to `path`, whole or not at all, and makes its folders."""
    refuse_existing(path, overwrite)
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(path)
