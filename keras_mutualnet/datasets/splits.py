"""What the loader returns: images with their classes, and batches of them."""

import functools
import math
import mmap
import sys
from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf

_CHUNK_IMAGES = 64
_CHUNK_VALUES = 4_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Split:
    """Images and their classes. `(split.x, split.y)` is data for `fit` and for this package's calls.

    Attributes:
        x: Raw pixels, uint8 `(n, height, width, channels)`: an array, or a read-only map of a cached file.
        y: Class indices, int32 `(n,)`.
        files: The path of each image, if it came from a folder.
    """

    x: np.ndarray
    y: np.ndarray
    files: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if len(self.x) != len(self.y) or not len(self.y):
            raise ValueError(
                "A split needs at least one image, and one class index for each. "
                f"Received: {len(self.x)} images and {len(self.y)} indices"
            )

    def __len__(self) -> int:
        return len(self.y)

    def __repr__(self) -> str:
        return f"Split({len(self):,} images of {'x'.join(map(str, self.x.shape[1:]))})"

    def steps(self, batch_size: int, *, replicas: int = 1) -> int:
        """The number of batches in one epoch."""
        if not 1 <= replicas <= min(batch_size, len(self)):
            raise ValueError(
                "A batch needs at least one image for each replica. "
                f"Received: {batch_size=}, {replicas=}, and {len(self)} images"
            )
        return math.ceil((len(self) // replicas) / (batch_size // replicas))

    def batches(
        self,
        batch_size: int,
        shuffle: bool = False,
        seed: int = 0,
        epoch: int = 0,
        *,
        epochs: int = 1,
        replicas: int = 1,
    ) -> tf.data.Dataset:
        """Streams `(x, y)` batches, with every image once an epoch. Only a few batches are ever in memory.

        Args:
            batch_size: The largest batch. Sizes differ by one at most, so there is no tiny last batch.
            shuffle: Whether to shuffle. The order depends on `seed` and the epoch's number alone.
            seed: Of the shuffling.
            epoch: The number of the first epoch, from 0.
            epochs: How many epochs follow each other, each in its own order. With more than one, give
                `fit` `steps_per_epoch=split.steps(batch_size)`.
            replicas: Under `tf.distribute`, the strategy's `num_replicas_in_sync`. Each batch then divides
                evenly among them, and fewer than `replicas` images sit an epoch out.
        """
        steps = self.steps(batch_size, replicas=replicas)
        if min(seed, epoch, epochs - 1) < 0:
            raise ValueError(
                f"seed and epoch must be at least 0, and epochs 1. Received: {seed=}, {epoch=}, {epochs=}"
            )
        edges = np.arange(steps + 1) * (len(self) // replicas) // steps * replicas

        @functools.lru_cache(maxsize=1)
        def order(number: int) -> np.ndarray:
            rows = np.arange(len(self))
            return np.random.default_rng([seed, number]).permutation(rows) if shuffle else rows

        def read(index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            number, step = divmod(int(index), steps)
            rows = order(number)[edges[step] : edges[step + 1]]
            return take_rows(self.x, rows), self.y[rows]

        def batch(index: tf.Tensor) -> tuple[tf.Tensor, ...]:
            arrays = (self.x, self.y)
            tensors = tf.numpy_function(read, [index], [array.dtype for array in arrays], stateful=False)
            return tuple(
                tf.ensure_shape(tensor, (None, *array.shape[1:]))
                for tensor, array in zip(tensors, arrays, strict=True)
            )

        options = tf.data.Options()
        # There is nothing to tune, and with the tuner on, epochs often stall until its next round.
        options.autotune.enabled = False
        # There are no files for workers to share out; saying so saves a failed attempt and its warning.
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
        indices = tf.data.Dataset.range(epoch * steps, (epoch + epochs) * steps)
        return indices.map(tf.autograph.experimental.do_not_convert(batch)).prefetch(4).with_options(options)


@dataclass(frozen=True, eq=False)
class Splits:
    """A data set, ready to train on.

    Attributes:
        train: To learn from.
        validation: To choose by.
        test: To report on, or `None`.
        labels: The class names; `labels[i]` names class `i` in every split.
        image_shape: `(height, width, channels)`.
        digest: Changes when a pixel, a label or an image's place in the splits does. It does not depend
            on where the files are or on their dates.
    """

    train: Split
    validation: Split
    test: Split | None
    labels: tuple[str, ...]
    image_shape: tuple[int, int, int]
    digest: str = field(repr=False)


def take_rows(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Copies `rows` of `array`. A read-only mapped file is not left in the process's memory."""
    taken = np.asarray(array[rows])
    while isinstance(array.base, np.ndarray):
        array = array.base
    if isinstance(array.base, mmap.mmap) and not array.flags.writeable and sys.platform != "win32":
        # The pages stay in the system's file cache, for as long as it has room.
        array.base.madvise(mmap.MADV_DONTNEED)
    return taken


def chunks(rows: np.ndarray, values_per_row: int) -> list[np.ndarray]:
    """Cuts `rows` into pieces that are small in memory and quick to read."""
    length = min(_CHUNK_IMAGES, max(1, _CHUNK_VALUES // values_per_row))
    return [rows[start : start + length] for start in range(0, len(rows), length)]
