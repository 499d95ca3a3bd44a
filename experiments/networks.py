"""The classifier of the comparisons from scratch."""

from collections.abc import Sequence

import keras
from keras import layers

RESOLUTIONS = (32, 28, 24, 20)
type Stages = Sequence[tuple[int, int]]
"""The filters and the stride of each convolution."""
THIN = ((16, 1), (32, 2), (32, 1), (64, 2), (64, 1))
WIDE = ((32, 2), (64, 2), (64, 1), (128, 2), (128, 1))
"""About the same MACs, and four times the weights."""


def block(x: keras.KerasTensor, filters: int, strides: int = 1, size: int = 3) -> keras.KerasTensor:
    x = layers.Conv2D(filters, size, strides, "same", use_bias=False)(x)
    return layers.ReLU()(layers.BatchNormalization()(x))


def five_layers(width: float = 1.0, resolution: int = RESOLUTIONS[0], stages: Stages = THIN) -> keras.Model:
    """Five 3x3 convolutions, for raw RGB pixels and ten classes."""
    image = keras.Input((resolution, resolution, 3))
    x = layers.Rescaling(1 / 127.5, -1)(image)
    for filters, strides in stages:
        x = block(x, round(filters * width), strides)
    return keras.Model(image, layers.Dense(10, activation="softmax")(layers.GlobalAveragePooling2D()(x)))
