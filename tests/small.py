"""Small networks and a task that they learn in seconds."""

import keras
import numpy as np
from keras import layers

from tests.topologies import randomize


def cnn(units=3, activation="softmax", widths=(8, 16), side=12, norm=True, front=(), dropout=0.0):
    """Convolutions with these channel counts, pooling and a Dense head."""
    stack = [keras.Input((side, side, 3)), *front]
    for filters in widths:
        stack += [
            layers.Conv2D(filters, 3, padding="same"),
            *[layers.BatchNormalization()] * norm,
            layers.ReLU(),
        ]
        stack += [layers.Dropout(dropout)] if dropout else []
    return randomize(
        keras.Sequential([*stack, layers.GlobalAveragePooling2D(), layers.Dense(units, activation)])
    )


def colours(count=64, side=12, seed=0, noise=1.0):
    """Noisy images whose class is their strongest colour."""
    random = np.random.default_rng(seed)
    y = random.integers(3, size=count)
    tint = np.eye(3)[y] + random.normal(0, 0.35, (count, 3))
    return (random.normal(0, noise, (count, side, side, 3)) + tint[:, None, None]).astype("float32"), y


def norms_of(model):
    return [layer for layer in model._flatten_layers() if isinstance(layer, layers.BatchNormalization)]


def assert_close(got, expected, tolerance=1e-4):
    expected = np.asarray(expected)
    np.testing.assert_allclose(got, expected, atol=tolerance * max(np.abs(expected).max(), 1e-3), rtol=0)
