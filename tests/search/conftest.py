import keras
import numpy as np
import pytest
from keras import layers

import keras_mutualnet as kmn
from tests.small import cnn, colours


def pixels(count, seed):
    x, y = colours(count, side=16, seed=seed, noise=3.0)
    return np.clip(np.round(128 + 25 * x), 0, 255), y


@pytest.fixture(scope="package")
def data():
    """Training, validation and test examples, in raw pixels."""
    return pixels(256, 0), pixels(150, 1), pixels(120, 2)


@pytest.fixture(scope="package")
def net(data):
    keras.utils.set_random_seed(0)
    model = cnn(widths=(8, 16, 32), side=16, front=[layers.Rescaling(1 / 127.5, -1)])
    net = kmn.MutualNet(model, resolutions=(16, 12, 8), divisor=4, uneven=True)
    net.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    net.fit(*data[0], epochs=4, verbose=0)
    return net


@pytest.fixture
def table(net, data):
    return kmn.QueryTable.measure(net, data[0][0], data[1], progress=False)
