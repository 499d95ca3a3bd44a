"""Bookkeeping that the training models share."""

from typing import Any

import keras
import tensorflow as tf
from keras import tree


def record_loss(model: keras.Model, loss: Any, x: Any) -> None:
    """Adds a batch's loss to the model's `loss` metric, as Keras's own steps do."""
    tracker = next(metric for metric in model.metrics if metric.name == "loss")
    replicas = tf.distribute.get_strategy().num_replicas_in_sync  # Each holds a share of the loss.
    tracker.update_state(loss * replicas, sample_weight=tf.shape(tree.flatten(x)[0])[0])


def check_format(kind: type, stored: int, current: int) -> None:
    if stored > current:
        raise ValueError(
            f"This {kind.__name__} was saved in format {stored}, and this release reads up to {current}. "
            "Upgrade keras-mutualnet."
        )
