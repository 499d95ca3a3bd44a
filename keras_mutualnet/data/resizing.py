"""The one rule by which images and signals change size: bilinear, antialiased, no crop."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf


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
        return resize(images[:, None], (1, size[0]) if not tf.is_tensor(size) else tf.stack([1, size[0]]))[
            :, 0
        ]
    return tf.image.resize(images, size, method="bilinear", antialias=True)
