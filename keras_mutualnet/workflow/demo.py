"""The demo: a small CNN on the Fashion-MNIST images that ship in the package."""

import keras
from keras import layers

from ..datasets import DEMO
from .settings import RunSettings

DEMO_SETTINGS = RunSettings(
    data=DEMO,
    model="small_cnn",
    resolutions=(28, 24, 20, 16),
    min_width=0.25,
    divisor=4,
    epochs=15,
    batch_size=64,
    learning_rate=0.01,
    crop=1.0,
)


def small_cnn(classes: int, input_shape: tuple[int, int, int]) -> keras.Model:
    """Five plain convolutions, for images of about 32 px. Like any backbone it has no preprocessing."""
    stack = [keras.Input(input_shape, name="image")]
    for index, filters in enumerate((16, 32, 32, 64, 64)):
        stack += [
            layers.Conv2D(filters, 3, padding="same", use_bias=False),
            layers.BatchNormalization(),
            layers.ReLU(),
        ]
        stack += [layers.MaxPooling2D()] if index in (0, 2) else []
    head = [layers.GlobalAveragePooling2D(), layers.Dense(classes, activation="softmax", name="predictions")]
    return keras.Sequential([*stack, *head], name="small_cnn")
