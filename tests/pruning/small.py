"""Small networks and data that the pruning tests share."""

import keras
import numpy as np
from keras import layers

from tests.topologies import randomize


def images(count=96, shape=(6, 6, 3), seed=0):
    return np.random.default_rng(seed).normal(size=(count, *shape)).astype("float32")


def labelled(count=128, seed=0):
    """The class is the brightest of three colour channels."""
    x = images(count, seed=seed) + images(count, (1, 1, 3), seed + 1)
    return x, x.mean(axis=(1, 2)).argmax(-1)


def classifier(widths=(16, 16), seed=0, front=(), momentum=0.99):
    x = inputs = keras.Input((6, 6, 3))
    for layer in front:
        x = layer(x)
    for index, width in enumerate(widths):
        x = layers.Conv2D(width, 3, padding="same", use_bias=False, name=f"conv{index}")(x)
        x = layers.ReLU()(layers.BatchNormalization(momentum=momentum, name=f"norm{index}")(x))
    outputs = layers.Dense(3, activation="softmax", name="head")(layers.GlobalAveragePooling2D()(x))
    return randomize(keras.Model(inputs, outputs), seed)


def outputs_of(model, x):
    return np.asarray(model(x))


def widths_of(model):
    return [layer.filters for layer in model.layers if isinstance(layer, layers.Conv2D)]


def same_weights(model, weights):
    return all(np.array_equal(*pair) for pair in zip(model.get_weights(), weights, strict=True))
