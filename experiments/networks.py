"""The classifier of the comparisons from scratch."""

import keras
from keras import layers

RESOLUTIONS = (32, 28, 24, 20)
_STAGES = ((16, 1), (32, 2), (32, 1), (64, 2), (64, 1))


def block(x: keras.KerasTensor, filters: int, strides: int = 1, size: int = 3) -> keras.KerasTensor:
    x = layers.Conv2D(filters, size, strides, "same", use_bias=False)(x)
    return layers.ReLU()(layers.BatchNormalization()(x))


def five_layers(width: float = 1.0, resolution: int = RESOLUTIONS[0]) -> keras.Model:
    """Five 3x3 convolutions, for raw RGB pixels and ten classes."""
    image = keras.Input((resolution, resolution, 3))
    x = layers.Rescaling(1 / 127.5, -1)(image)
    for filters, strides in _STAGES:
        x = block(x, round(filters * width), strides)
    return keras.Model(image, layers.Dense(10, activation="softmax")(layers.GlobalAveragePooling2D()(x)))
