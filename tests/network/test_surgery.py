"""Hard topologies, checked without the channel graph: channels that are made dead must cost nothing."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import keras_mutualnet as kmn
from tests.small import assert_close, cnn, colours
from tests.topologies import inputs_for, randomize


def conv(x, filters=8, **kwargs):
    return layers.Conv2D(filters, 3, padding="same", activation="relu", **kwargs)(x)


def squeeze_excite(x):
    gate = layers.Dense(8, "sigmoid", name="gate")(
        layers.Dense(8, "relu")(layers.GlobalAveragePooling2D()(x))
    )
    return x * layers.Reshape((1, 1, 8))(gate)


def shared(x):
    layer = layers.Conv2D(8, 1)
    return layers.Concatenate()([layer(x), layer(conv(x))])


def nested(x):
    inner = keras.Input(x.shape[1:])
    return keras.Sequential([keras.Model(inner, conv(inner) + inner), layers.Conv2D(8, 1)])(x)


TOPOLOGIES = {
    "concat": lambda x: layers.Concatenate()([conv(x, 12), x]),
    "concat with itself": lambda x: layers.Concatenate()([x, x]),
    "batch norm after concat": lambda x: layers.BatchNormalization(center=False)(
        ops.concatenate([conv(x), x], -1)
    ),
    "residual": lambda x: layers.Add()([x, conv(conv(x, 12))]),
    "depth multiplier": lambda x: layers.DepthwiseConv2D(3, depth_multiplier=3, use_bias=False)(x),
    "separable": lambda x: layers.SeparableConv2D(8, 3, depth_multiplier=2)(x),
    "squeeze-excite": squeeze_excite,
    "one filter": lambda x: x * layers.Conv2D(1, 1, activation="sigmoid")(x),
    "shared": shared,
    "nested": nested,
}


@pytest.mark.parametrize("head", [layers.Flatten, layers.GlobalAveragePooling2D])
@pytest.mark.parametrize("name", TOPOLOGIES)
def test_removing_dead_channels_changes_no_output(name, head):
    image = keras.Input((5, 5, 3))
    model = randomize(keras.Model(image, layers.Dense(3, name="head")(head()(TOPOLOGIES[name](conv(image))))))
    for layer in model._flatten_layers():
        if isinstance(layer, layers.BatchNormalization):
            layer.moving_mean.assign(0 * layer.moving_mean)
        elif (
            layer.name != "head"
            and (count := getattr(layer, "filters", None) or getattr(layer, "units", 0)) > 1
        ):
            for weight in layer.weights[-2:]:
                weight.assign(weight * (np.arange(count) % 2))  # The even channels, so that sorting matters.
    x = inputs_for(model, 16)
    network = kmn.network.analyse(kmn.sort_channels(model, x))
    small = kmn.network.extract(network, kmn.channels.leading(network.counts(0.5, 1)))
    assert small.count_params() < 0.6 * model.count_params()
    assert_close(small(x), model(x))


def test_the_groups_of_a_convolution_stay_equal_and_trade_no_channel():
    image = keras.Input((5, 5, 3))
    x = conv(conv(image, 16, name="before"), 24, groups=4, name="grouped")
    model = randomize(keras.Model(image, layers.Dense(3)(layers.GlobalAveragePooling2D()(x))))
    for name, size in (("before", 16), ("grouped", 24)):
        model.get_layer(name).bias.assign(np.arange(size) / 100)  # Says where a channel came from.
    small = kmn.MutualNet(kmn.sort_channels(model, inputs_for(model)), divisor=1).extract(0.5)
    assert small.get_layer("grouped").groups == 4
    for name, size in (("before", 16), ("grouped", 24)):
        origins = np.round(small.get_layer(name).bias * 100) // (size // 4)
        np.testing.assert_array_equal(origins, np.repeat(np.arange(4), size // 8))


def test_sorting_puts_the_channels_that_matter_first():
    model, (x, y) = cnn(widths=(16,), norm=False), colours(128)
    model.layers[-1].kernel.assign(model.layers[-1].kernel * np.where(np.arange(16) < 12, 1e-3, 1)[:, None])
    model.layers[0].bias.assign(1 + np.arange(16) / 100)
    ordered = kmn.sort_channels(model, (x, y))
    assert_close(ordered(x), model(x))
    assert set(np.round((ordered.weights[1][:4] - 1) * 100)) == {12, 13, 14, 15}


def test_sorting_a_regression_asks_for_its_loss():
    model, (x, _) = cnn(2, None), colours(8)
    y = np.random.default_rng(0).normal(size=(8, 2))
    with pytest.raises(ValueError, match="loss="):
        kmn.sort_channels(model, (x, y))
    assert_close(kmn.sort_channels(model, (x, y), loss="mse")(x), model(x))


class Gain(layers.Layer):
    """Has no `get_config`, and reads its input's size."""

    def __init__(self, start):
        super().__init__()
        self.start = start

    def build(self, shape):
        self.gain = self.add_weight(shape[-1:], keras.initializers.Constant(self.start))

    def call(self, x):
        return x * self.gain


def with_layer(layer):
    stack = [layers.Conv2D(8, 3, name="first"), layer, layers.Conv2D(8, 3, name="second")]
    return randomize(
        keras.Sequential([keras.Input((12, 12, 3)), *stack, layers.GlobalMaxPooling2D(), layers.Dense(3)])
    )


@pytest.mark.parametrize(
    "make", [lambda: Gain(2.0), lambda: layers.Lambda(lambda x: x[..., ::-1] / x.shape[1])]
)
def test_an_unknown_layer_keeps_its_channels_whole_and_is_reported(make):
    layer, (x, y) = make(), colours(8)
    model = with_layer(layer)
    with pytest.warns(UserWarning, match=layer.name):
        net = kmn.MutualNet(model, resolutions=(12, 8), divisor=2)
    assert_close(net(x), model(x))
    summary = str(net.channel_summary())
    assert layer.name in next(line for line in summary.splitlines() if line.startswith("first"))
    net.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    before = model.get_weights()
    net.fit(x, y, verbose=0)
    assert all(map(np.array_equal, before, model.get_weights(), strict=True))
    small = net.extract(0.5, 8)
    assert (small.get_layer("first").filters, small.get_layer("second").filters) == (8, 4)


def test_a_registered_rule_makes_a_layer_slimmable():
    class Registered(Gain):
        def get_config(self):
            return {**super().get_config(), "start": self.start}

        def __init__(self, start, **kwargs):
            layers.Layer.__init__(self, **kwargs)
            self.start = start

    kmn.rules.register(Registered, kmn.rules.PerChannel("gain"))
    model, (x, y) = with_layer(Registered(2.0)), colours(8)
    assert_close(kmn.sort_channels(model, (x, y))(x), model(x))
    net = kmn.MutualNet(model, divisor=2)
    net.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    net.fit(x, y, verbose=0)
    small = net.extract(0.5)
    assert small.get_layer("first").filters == 4
    assert_close(small(x), net(x, sub=net.family.member(0.5)))


def test_keep_holds_a_layers_outputs_whole():
    small = kmn.MutualNet(with_layer(layers.ReLU()), keep=["second"], divisor=2).extract(0.5)
    assert (small.get_layer("first").filters, small.get_layer("second").filters) == (4, 8)
