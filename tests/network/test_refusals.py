"""What cannot be handled gets an error that names the cause and the cure."""

import keras
import numpy as np
import pytest
from keras import layers

import keras_mutualnet as kmn
from tests.small import cnn, colours


class Subclassed(keras.Model):
    def call(self, x):
        return x


def stack(*members, shape=(8, 8, 3)):
    return keras.Sequential([keras.Input(shape), *members])


MODELS = {
    "subclassed.*Functional": lambda: Subclassed(),
    "'nchw' is channels-first.*channels_last": lambda: stack(
        layers.Conv2D(8, 1, data_format="channels_first", name="nchw")
    ),
    "nothing to slim.*the output": lambda: stack(layers.Conv2D(8, 3), layers.ReLU()),
    "nothing to slim.*'opaque'.*register": lambda: stack(
        layers.Conv2D(8, 3), layers.Lambda(abs, name="opaque"), layers.Dense(2)
    ),
    r"no input shape.*keras\.Input": lambda: keras.Sequential([layers.Conv2D(8, 3)]),
}


@pytest.mark.parametrize("message", MODELS)
@pytest.mark.parametrize(
    "call", [kmn.MutualNet, kmn.plan, lambda model: kmn.sort_channels(model, np.ones((2, 8, 8, 3)))]
)
def test_models(message, call):
    with pytest.raises(ValueError, match=message):
        call(MODELS[message]())


def test_layers_that_are_tied_to_one_resolution():
    flat = stack(layers.Conv2D(8, 3), layers.Flatten(name="flat"), layers.Dense(2))
    with pytest.raises(ValueError, match=r"'flat'.*GlobalAveragePooling2D"):
        kmn.MutualNet(flat, resolutions=(8, 6))
    assert kmn.MutualNet(flat).resolutions == (8,)
    with pytest.raises(ValueError, match=r"resolution 2.*[Uu]se"):
        kmn.MutualNet(
            stack(layers.Conv2D(8, 3), layers.GlobalMaxPooling2D(), layers.Dense(2)), resolutions=(8, 2)
        )
    with pytest.raises(ValueError, match="resolutions="):
        kmn.MutualNet(stack(layers.Conv2D(8, 3), layers.Conv2D(2, 1), shape=(None, None, 3)))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"width_range": (0, 1)}, "width_range"),
        ({"width_range": (1, 0.25)}, "width_range"),
        ({"resolutions": ()}, "empty"),
        ({"resolutions": (12.5,)}, "whole number"),
        ({"divisor": 0}, "divisor"),
        ({"keep": ["missing"]}, "'missing'"),
        ({"widths": (0.25, 0.5)}, "largest being 1.0"),
    ],
)
def test_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        kmn.MutualNet(cnn(), **settings)


def test_a_divisor_that_leaves_no_layer_room_warns():
    with pytest.warns(UserWarning, match="divisor=8"):
        kmn.MutualNet(cnn(widths=(6, 8)))


def test_data_of_the_wrong_shape_is_refused_before_training():
    net, (x, y) = kmn.MutualNet(cnn()), colours(8)
    net.compile("adam", "sparse_categorical_crossentropy")
    with pytest.raises(ValueError, match="Check the channels"):
        net.fit(x[..., :2], y, verbose=0)
    with pytest.raises(ValueError, match="needs labels"):
        net.fit(x, y, callbacks=[kmn.callbacks.QueryTableCallback(x, x)], verbose=0)
    assert int(net.optimizer.iterations) == 0
