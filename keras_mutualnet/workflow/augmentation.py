"""Random crops and flips that depend only on a seed and the step, so that a resumed run repeats them."""

from typing import Any

import tensorflow as tf

_LOG_ASPECT = 0.2


def augmented(
    batches: tf.data.Dataset, first_step: int = 0, seed: int = 0, flip: bool = True, crop: float = 0.4
) -> tf.data.Dataset:
    """The commands' augmentation: each image is cropped at random and resized back.

    Args:
        batches: Of images and labels.
        first_step: The number of the first batch, for a run that goes on.
        seed: With a batch's number, it fixes that batch's crops.
        flip: Whether half of the images are mirrored.
        crop: The smallest share of an image's area that is kept.
    """

    def augment(step: Any, batch: Any) -> Any:
        images, labels = batch
        count = tf.shape(images)[0]
        draws = tf.random.stateless_uniform((5, count), tf.stack([tf.constant(seed, tf.int64), step]))
        area, aspect = crop + (1 - crop) * draws[0], tf.exp(_LOG_ASPECT * (2 * draws[1] - 1) * (crop < 1))
        height, width = (tf.minimum(tf.sqrt(area * ratio), 1) for ratio in (aspect, 1 / aspect))
        top, left = draws[2] * (1 - height), draws[3] * (1 - width)
        # A box whose sides are swapped is read mirrored.
        mirror = tf.cast(draws[4] < 0.5 * flip, tf.float32) * width
        boxes = tf.stack([top, left + mirror, top + height, left + width - mirror], axis=1)
        # Rounding must not carry a sample point past the edge, where it would read as black.
        boxes = tf.clip_by_value(boxes, 1e-6, 1 - 1e-6)
        return tf.image.crop_and_resize(images, boxes, tf.range(count), images.shape[1:3]), labels

    return batches.enumerate(first_step).map(tf.autograph.experimental.do_not_convert(augment)).prefetch(2)
