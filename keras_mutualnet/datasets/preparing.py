"""Decoding and resizing every image once, into one array."""

import hashlib
import itertools
import math
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import PIL
from tqdm.auto import tqdm

from keras_mutualnet.datasets import cache
from keras_mutualnet.datasets.decoding import BadImageError
from keras_mutualnet.datasets.shapes import Shape
from keras_mutualnet.datasets.sources import Source
from keras_mutualnet.datasets.splits import chunks

_MAX_PROBLEMS = 20
"""Reading stops once this many bad images are known."""


def prepare(source: Source, shape: Shape, path: Path, cache_dir: Path, progress: bool) -> cache.Stored:
    """Returns the pixels of the parts of `source`, one after the other. `path` is where it came from."""
    full_shape = (sum(len(part.y) for part in source.parts.values()), *shape)
    size, header = math.prod(full_shape), cache.npy_header(full_shape)
    with closing(_pixels(source, shape, full_shape[0], progress)) as pixels:
        if source.in_memory and size <= cache.IN_MEMORY_BYTES:
            array, start = np.empty(full_shape, np.uint8), 0
            for chunk in pixels:
                array[start : start + len(chunk)] = chunk
                start += len(chunk)
            checksum = hashlib.sha256(header)
            checksum.update(array.data)
            return cache.Stored(array, checksum.hexdigest())

        rows = [hashlib.sha256(part.rows.tobytes()).hexdigest() for part in source.parts.values()]
        version = f"{PIL.__version__} {rows} {source.stamp}"
        content = itertools.chain([header], (chunk.tobytes() for chunk in pixels))
        return cache.stored(cache_dir, f"{path} {shape}", version, size, content)


def _pixels(source: Source, shape: Shape, count: int, progress: bool) -> Generator[np.ndarray]:
    problems: list[str] = []
    with (
        tqdm(desc="Reading images", total=count, unit=" images", delay=1, disable=not progress) as bar,
        closing(_read_ahead(source, shape)) as results,
    ):
        for chunk, found in results:
            bar.update(len(chunk))
            problems += found
            if len(problems) >= _MAX_PROBLEMS:
                break
            if not problems:
                yield chunk
    if problems:
        lines = "".join(f"\n  {problem}" for problem in sorted(problems)[:_MAX_PROBLEMS])
        more = "\nThere may be more: reading stopped here." if len(problems) >= _MAX_PROBLEMS else ""
        raise BadImageError(f"These images cannot be used:{lines}{more}")


def _read_ahead(source: Source, shape: Shape) -> Generator[tuple[np.ndarray, list[str]]]:
    """Chunks in order, and only a few ahead: a slow disk would let them pile up in memory."""
    size = math.prod(shape)
    jobs = ((part.images, rows) for part in source.parts.values() for rows in chunks(part.rows, size))
    pool = ThreadPoolExecutor(source.threads)
    try:
        yield from pool.map(lambda job: job[0].read(job[1], shape), jobs, buffersize=2 * source.threads)
    finally:
        pool.shutdown(cancel_futures=True)
