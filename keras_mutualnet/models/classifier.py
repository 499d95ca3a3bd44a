"""The two ends that every image classifier here shares: a checked input and a class layer."""

from numbers import Integral

import keras

type ImageShape = tuple[int | None, int | None, int]

# PyTorch's default, which the papers and timm train with. Keras's 0.99 to 0.999 lags on short runs.
BATCH_NORM_MOMENTUM = 0.9


def image_input(input_shape: ImageShape) -> keras.KerasTensor:
    """Returns the input tensor for channels-last images.

    Args:
        input_shape: `(height, width, channels)`. Height and width may be `None`.
    """
    if not (
        isinstance(input_shape, tuple | list)
        and len(input_shape) == 3
        and all(side is None or _is_count(side) for side in input_shape[:2])
        and _is_count(input_shape[2])
    ):
        raise ValueError(
            "`input_shape` must be (height, width, channels) in positive integers, such as (128, 128, 3). "
            f"Received: input_shape={input_shape!r}"
        )
    return keras.Input(tuple(input_shape), name="image")


def class_layer(classes: int, activation: str | None) -> keras.layers.Dense:
    """Returns the last layer of a classifier.

    Args:
        classes: The number of outputs.
        activation: The activation's name, or `None` for logits.
    """
    if not _is_count(classes):
        raise ValueError(f"`classes` must be a positive integer. Received: classes={classes!r}")
    if classes == 1 and activation == "softmax":
        raise ValueError(
            "A softmax over one class always outputs 1. Pass classes=2, or classifier_activation='sigmoid'."
        )
    return keras.layers.Dense(int(classes), activation=activation, name="predictions")


def _is_count(value: object) -> bool:
    return isinstance(value, Integral) and int(value) > 0
