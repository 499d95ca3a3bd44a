"""The user's data at the model's size, and what the Keras model answers to it."""

import math
from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf
from keras import tree

from .. import data
from ..graph import Graph
from .interface import Interface, flatten_by_name

type Loaded = tuple[list[np.ndarray], list[np.ndarray | None]]

_MOST_BYTES = 2**30
_MOST_EXAMPLES = 50_000
_BATCH_VALUES = 2**19
_LARGEST_BATCH = 64
_NOISE_EXAMPLES = 4


def load(source: data.Data, interface: Interface, argument: str) -> Loaded:
    """An array for each input, and labels or None for each output. Over 1 GiB, a random sample."""
    example_bytes = 4 * sum(map(math.prod, interface.input_shapes))
    examples = data.sample(source, max(1, min(_MOST_EXAMPLES, _MOST_BYTES // example_bytes)))
    batches = flatten_by_name(examples.x, interface.input_names, "inputs")
    inputs = [
        _fit(batch, shape, dtype, argument)
        for batch, shape, dtype in zip(batches, interface.input_shapes, interface.input_dtypes, strict=True)
    ]
    if examples.y is None:
        return inputs, [None] * len(interface.output_names)
    if isinstance(examples.y, dict) and set(examples.y) < set(interface.output_names):
        return inputs, [examples.y.get(name) for name in interface.output_names]
    return inputs, [*flatten_by_name(examples.y, interface.output_names, "labels")]


def noise(interface: Interface) -> Loaded:
    """Values from 0 to 1, for checking a file when there is no data."""
    random = np.random.default_rng(0)
    pairs = zip(interface.input_shapes, interface.input_dtypes, strict=True)
    inputs = [random.random((_NOISE_EXAMPLES, *shape)).astype(dtype) for shape, dtype in pairs]
    return inputs, [None] * len(interface.output_names)


def _fit(batch: np.ndarray, shape: tuple[int, ...], dtype: str, argument: str) -> np.ndarray:
    if batch.ndim == len(shape) and shape[-1] == 1:
        batch = batch[..., None]
    is_resizable = len(shape) in (2, 3) and batch.ndim == len(shape) + 1 and batch.shape[-1] == shape[-1]
    if batch.shape[1:] != shape and is_resizable:
        batch = data.resize(batch, shape[:-1]).numpy()
    if batch.shape[1:] != shape:
        raise ValueError(f"The model takes examples shaped {shape}, but {argument} has {batch.shape[1:]}.")
    if not np.isfinite(batch).all():
        raise ValueError(f"{argument} holds NaN or infinite values. Remove those examples.")
    return batch.astype(dtype, copy=False)


def keras_answers(model: keras.Model, graph: Graph, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """What the user's own model answers, untouched by any step of the export."""

    def call(batches: Sequence[np.ndarray]) -> list[np.ndarray]:
        nested = tree.pack_sequence_as(graph.input_structure, [*map(tf.constant, batches)])
        return [np.asarray(tf.cast(y, tf.float32)) for y in tree.flatten(model(nested, training=False))]

    answers = in_batches(call, inputs, graph.inputs[0].shape[0])
    if not all(np.isfinite(answer).all() for answer in answers):
        raise ValueError(
            "The Keras model answers NaN or infinity, so no file can be checked against it. "
            "Check its weights, or pass validation_data that it can handle."
        )
    return answers


def in_batches(
    call: Callable[[Sequence[np.ndarray]], list[np.ndarray]], inputs: Sequence[np.ndarray], size: int | None
) -> list[np.ndarray]:
    """Applies `call` to batches of one size: `size`, or else one that suits the examples."""
    count = len(inputs[0])
    size = size or min(count, _LARGEST_BATCH, math.ceil(_BATCH_VALUES / sum(x[0].size for x in inputs)))
    rows = np.arange(math.ceil(count / size) * size).reshape(-1, size) % count
    answers = [call([batch[part] for batch in inputs]) for part in rows]
    return [np.concatenate(parts)[:count] for parts in zip(*answers, strict=True)]
