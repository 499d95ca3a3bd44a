"""Bookkeeping that the training models share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf
from keras import tree


def record_loss(model: keras.Model, loss: Any, x: Any) -> None:
    """Adds a batch's loss to the model's `loss` metric, as Keras's own steps do."""
    tracker = next(metric for metric in model.metrics if metric.name == "loss")
    replicas = tf.distribute.get_strategy().num_replicas_in_sync  # Each holds a share of the loss.
    tracker.update_state(loss * replicas, sample_weight=tf.shape(tree.flatten(x)[0])[0])


@contextmanager
def traced_once() -> Iterator[None]:
    """`tf.function` traces a step twice if an optimizer or a metric makes variables in it."""

    def create(next_creator: Callable[..., Any], **arguments: Any) -> Any:
        if tf.distribute.has_strategy() or not callable(arguments["initial_value"]):
            return next_creator(**arguments)
        with tf.init_scope():
            return next_creator(**arguments | {"experimental_enable_variable_lifting": False})

    with tf.variable_creator_scope(create):
        yield


def check_format(kind: type, stored: int, current: int) -> None:
    if stored > current:
        raise ValueError(
            f"This {kind.__name__} was saved in format {stored}, and this release reads up to {current}. "
            "Upgrade keras-mutualnet."
        )
