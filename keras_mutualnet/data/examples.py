"""Arrays, `(x, y)`, `tf.data.Dataset` and `PyDataset`, read through one interface."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras import tree

type Data = Any
"""What `fit` takes: inputs, `(x, y)`, `(x, y, weights)`, a dataset of either kind, or a generator."""

_SCANNED_PER_SAMPLED = 50
"""A sample of a stream is drawn from at most this many times its size, so that endless ones end."""

_EMPTY = "The data is empty. Pass at least one example."


class Examples(NamedTuple):
    """NumPy arrays with one row per example. Each field is nested as the model nests it."""

    x: Any
    y: Any = None
    weights: Any = None

    @classmethod
    def of(cls, data: Data) -> Examples:
        """Checks and converts arrays, `(x, y)` or `(x, y, weights)`."""
        return _in_memory(data)

    @property
    def size(self) -> int:
        return len(tree.flatten(self.x)[0])

    def take(self, rows: Any) -> Examples:
        return Examples(*(_map(lambda array: array[rows], part) for part in self))

    def split(self, batch_size: int) -> list[Examples]:
        """Batches of at most `batch_size` whose sizes differ by one at most: no tiny last batch."""
        edges = np.linspace(0, self.size, math.ceil(self.size / batch_size) + 1).round().astype(int)
        return [self.take(slice(start, stop)) for start, stop in itertools.pairwise(edges)]


def batches(data: Data, batch_size: int = 64, steps: int | None = None) -> Iterator[Examples]:
    """Yields `data` in order: all of it, or `steps` batches. A dataset keeps its own batch size."""
    if steps is None and _is_endless(data):
        raise ValueError(
            "This dataset never ends, so it cannot be scored. Leave out `.repeat()` or add `.take(n)`."
        )
    if _is_stream(data):
        return itertools.islice(_stream(data), steps)
    return iter(_in_memory(data).take(slice(steps and steps * batch_size)).split(batch_size))


def sample(data: Data, limit: int, seed: int = 0) -> Examples:
    """Returns up to `limit` examples, drawn at random and shuffled. Memory does not grow with the data."""
    random = np.random.default_rng(seed)
    if not _is_stream(data):
        examples = _in_memory(data)
        return examples.take(random.permutation(examples.size)[:limit])

    # Every example draws a key, and the lowest keys stay.
    held: list[Examples] = []
    keys = np.empty(0)
    for batch in _up_to(_stream(data), limit * (4 if _is_endless(data) else _SCANNED_PER_SAMPLED)):
        held.append(batch)
        keys = np.concatenate([keys, random.random(batch.size)])
        if len(keys) >= 2 * limit:
            lowest = np.argsort(keys)[:limit]
            held, keys = [_concatenate(held).take(lowest)], keys[lowest]
    return _concatenate(held).take(np.argsort(keys)[:limit])


def peek(data: Data) -> tuple[Examples, Data]:
    """A few examples, and data that is as good as `data` was: looking at a generator uses it up."""
    data, twin = itertools.tee(data) if isinstance(data, Iterator) else (data, data)
    return head(twin, 8), data


def head(data: Data, limit: int) -> Examples:
    """Like `sample`, but reads no more of a stream than it returns."""
    if _is_stream(data):
        data = _concatenate(list(_up_to(_stream(data), limit)))
    return sample(data, limit)


def _is_stream(data: Data) -> bool:
    return isinstance(data, tf.data.Dataset | keras.utils.PyDataset | Iterator)


def _is_endless(data: Data) -> bool:
    if isinstance(data, keras.utils.PyDataset):
        return data.num_batches is None
    return isinstance(data, tf.data.Dataset) and bool(data.cardinality() == tf.data.INFINITE_CARDINALITY)


def _stream(data: Data) -> Iterator[Examples]:
    source: Iterable[Any] = data
    if isinstance(data, keras.utils.PyDataset):
        indices = itertools.count() if data.num_batches is None else range(data.num_batches)
        source = (data[index] for index in indices)
    found = False
    for batch in source:
        found = True
        yield _in_memory(batch)
    if not found:
        raise ValueError(_EMPTY)


def _up_to(stream: Iterator[Examples], count: int) -> Iterator[Examples]:
    for batch in stream:
        yield batch
        count -= batch.size
        if count <= 0:
            return


def _in_memory(data: Data) -> Examples:
    parts = data if isinstance(data, tuple) else (data,)
    if data is None or not 1 <= len(parts) <= 3:
        raise ValueError(
            "Expected arrays, (x, y), (x, y, sample_weight), a tf.data.Dataset or a PyDataset. "
            f"Received: {f'a tuple of {len(parts)}' if data is not None else None}"
        )
    examples = Examples(*(_as_arrays(part) for part in parts))
    arrays = [array for array in tree.flatten(tuple(examples)) if array is not None]
    if any(array.ndim == 0 for array in arrays):
        raise ValueError("The data holds single values, not batches. Call `.batch(n)` on a dataset.")
    if len(lengths := {len(array) for array in arrays}) > 1:
        raise ValueError(
            f"Inputs and labels must have one row per example. Received lengths: {sorted(lengths)}"
        )
    if not lengths or 0 in lengths:
        raise ValueError(_EMPTY)
    return examples


def _as_arrays(part: Any) -> Any:
    if isinstance(part, list) and (not part or np.isscalar(part[0])):
        return np.asarray(part)
    return _map(np.asarray, part)


def _map(function: Any, *parts: Any) -> Any:
    return tree.map_structure(lambda *leaves: None if leaves[0] is None else function(*leaves), *parts)


def _concatenate(pieces: Sequence[Examples]) -> Examples:
    return Examples(
        *(_map(lambda *arrays: np.concatenate(arrays), *parts) for parts in zip(*pieces, strict=True))
    )
