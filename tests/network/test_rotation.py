"""The new basis that `sort_channels` gives to linear bottlenecks."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import keras_mutualnet as kmn
from keras_mutualnet.network.rotation import Moments, batch_moments, bottlenecks
from tests.small import assert_close
from tests.topologies import inputs_for, randomize


def normed(x, filters=8, size=1, norm=None, **kwargs):
    return (norm or layers.BatchNormalization())(layers.Conv2D(filters, size, padding="same", **kwargs)(x))


def inverted(x):
    return normed(layers.ReLU()(normed(x, 16)))


def around(middle):
    image = keras.Input((6, 6, 3))
    x = middle(normed(layers.ReLU()(normed(image, 12, 3)), name="project"))
    x = layers.GlobalAveragePooling2D()(layers.ReLU()(normed(x, 12, name="expand")))
    return randomize(keras.Model(image, layers.Dense(3)(x)))


def shared(x):
    layer = layers.Conv2D(8, 1)
    return layers.BatchNormalization()(layer(x)) + layers.BatchNormalization()(layer(inverted(x)))


LINEAR = {
    "plain": lambda x: x,
    "residual": lambda x: layers.Add()([x, inverted(x)]),
    "two residual ops": lambda x: (y := x + inverted(x)) + inverted(y),
    "read and written by one layer": lambda x: x + normed(x, size=3),
    "padded": lambda x: normed(layers.ZeroPadding2D(1)(x), size=3, use_bias=False),
    "dropped paths": lambda x: x + layers.Dropout(0.2, (None, 1, 1, 1))(inverted(x)),
}
OTHERS = {
    "activation": layers.ReLU(),
    "constant": lambda x: ops.add(x, x2=1.0),
    "broadcast": lambda x: x + layers.ReLU()(normed(x, 1)),
    "product": lambda x: x * inverted(x),
    "depthwise": lambda x: layers.BatchNormalization()(layers.DepthwiseConv2D(3)(x)),
    "grouped": lambda x: normed(x, groups=2),
    "concat": lambda x: layers.Concatenate()([x, inverted(x)]),
    "maximum": layers.MaxPooling2D(),
    "dropout": layers.Dropout(0.2),
    "second norm": lambda x: layers.BatchNormalization()(x),
    "branch with no norm": lambda x: x + layers.Conv2D(8, 1)(layers.ReLU()(normed(x))),
    "branch with an activation": lambda x: x + normed(layers.ReLU()(normed(x)), activation="tanh"),
    "norm with no offset": lambda x: x + normed(x, norm=layers.BatchNormalization(center=False)),
    "norm that always trains": lambda x: (
        x + layers.BatchNormalization()(layers.Conv2D(8, 1)(x), training=True)
    ),
    "constraint": lambda x: normed(x, kernel_constraint="non_neg"),
    "shared": shared,
}


@pytest.mark.parametrize("name", LINEAR | OTHERS)
def test_only_linear_groups_are_mixed_and_no_output_changes(name):
    model = around((LINEAR | OTHERS)[name])
    network = kmn.network.analyse(model)
    assert ("project" in [network.groups[each].name for each in bottlenecks(network)]) == (name in LINEAR)
    unseen = inputs_for(model, 16, seed=1)
    assert_close(kmn.sort_channels(model, inputs_for(model))(unseen), model(unseen))


@pytest.mark.parametrize("x", [np.zeros((4, 6, 6, 3)), np.ones((1, 6, 6, 3))], ids=["black", "one"])
def test_poor_data_and_a_silent_branch_change_no_output(x):
    silent = layers.BatchNormalization()
    model = around(lambda x: x + normed(layers.ReLU()(normed(x)), norm=silent))
    silent.gamma.assign(np.zeros(8))
    unseen = inputs_for(model, 16)
    assert_close(kmn.sort_channels(model, x)(unseen), model(unseen))


def test_two_channels_carry_a_bottleneck_that_is_read_in_two_directions():
    model, random = around(LINEAR["plain"]), np.random.default_rng(0)
    model.get_layer("expand").kernel.assign(random.normal(size=(1, 1, 8, 2)) @ random.normal(size=(2, 12)))
    x = inputs_for(model, 64)

    def with_two(source):
        network = kmn.network.analyse(source)
        counts = [2 if group.name == "project" else group.size for group in network.groups]
        return kmn.network.extract(network, kmn.channels.leading(counts))(x)

    assert_close(with_two(kmn.sort_channels(model, x)), model(x), 1e-3)
    assert np.abs(with_two(model) - model(x)).max() > 0.05


def test_a_mixed_norm_holds_the_statistics_of_its_input():
    model = around(LINEAR["residual"])
    x = inputs_for(model, 48)
    mixed = kmn.sort_channels(model, x)
    maps = mixed.get_layer("project").output
    norm = next(layer for layer in mixed.layers[1:] if layer.input is maps)
    rows = keras.Model(mixed.inputs[0], maps)(x).numpy().reshape(-1, 8)
    assert_close(norm.moving_mean, rows.mean(0), 1e-3)
    assert_close(norm.moving_variance, rows.var(0), 1e-3)


def test_moments_of_uneven_batches_equal_numpys():
    x = np.random.default_rng(0).normal(3, 1, (11, 2, 4)).astype("float32")
    moments = Moments()
    for part in (x[:8], x[8:]):
        moments.add(len(part), *batch_moments(part, part / len(part)))
    rows = x.reshape(-1, 4)
    assert_close(moments.mean, rows.mean(0))
    assert_close(moments.covariance, np.cov(rows.T, bias=True))
    assert_close(moments.slopes, rows.T @ rows)
