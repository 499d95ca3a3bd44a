"""The one rule by which images and signals change size: bilinear, antialiased, no crop."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from keras import ops


def resize(images: Any, size: Sequence[int] | tf.Tensor) -> tf.Tensor:
    """Resizes a batch of images `(n, h, w, c)` or signals `(n, length, c)`; the result is float32.

    Args:
        images: An array or a tensor.
        size: `(height, width)` or `(length,)`, as ints or as a tensor.
    """
    images = tf.cast(images, tf.float32)
    if not tf.is_tensor(size) and tuple(images.shape[1:-1]) == tuple(size):
        return images
    if len(images.shape) == 3:
        row = tf.stack([1, size[0]]) if tf.is_tensor(size) else (1, size[0])
        return resize(images[:, None], row)[:, 0]
    return tf.image.resize(images, size, method="bilinear", antialias=True)


def resize_on_device(images: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """`resize` as a matrix product for each axis. Its own kernel would take a GPU's batch to the host."""
    for axis, length in enumerate(ops.shape(images)[1:-1], 1):
        matrix = resize(tf.eye(length)[None], size[axis - 1 : axis])[0]
        images = ops.moveaxis(tf.tensordot(images, matrix, [[axis], [1]]), -1, axis)
    return images
