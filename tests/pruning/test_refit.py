"""Removing copies and dead channels costs nothing, whatever reads them."""

import keras
import numpy as np
import pytest
from keras import layers

import keras_mutualnet as kmn
from tests.pruning.small import classifier, images, labelled, outputs_of
from tests.topologies import randomize


def twins(x, name="twins", **options):
    """A layer of 16 channels, half of which `spoil` makes redundant."""
    return layers.Conv2D(16, 3, padding="same", name=name, **{"activation": "relu", **options})(x)


def out(x):
    return layers.Conv2D(3, 3, padding="same")(x)


def residual(x):
    x = twins(x)
    return out(
        layers.ReLU()(layers.Add()([x, twins(twins(x, "twins_inner"), "twins_last", activation=None)]))
    )


def shared(x):
    layer = layers.Conv2D(3, 3)
    return layer(twins(x)) + layer(twins(x, "twins_other"))


def squeeze_excite(x):
    x = twins(x)
    return out(x * twins(layers.GlobalAveragePooling2D(keepdims=True)(x), "twins_gate", activation="sigmoid"))


def nested(x):
    inner = keras.Input((6, 6, 16))
    return keras.Model(inner, out(inner))(twins(x))


def bias_free(x):
    return layers.BatchNormalization()(layers.Conv2D(3, 1, use_bias=False)(twins(x)))


READERS = {
    "convolution": lambda x: out(twins(x)),
    "strided": lambda x: layers.Conv2D(3, 3, strides=2, padding="same")(twins(x)),
    "dilated": lambda x: layers.Conv2D(3, 2, dilation_rate=2)(twins(x)),
    "transposed": lambda x: layers.Conv2DTranspose(3, 3, strides=2, padding="same")(twins(x)),
    "one filter": lambda x: layers.Conv2D(1, 1)(twins(x)),
    "no bias": lambda x: layers.Conv2D(3, 1, use_bias=False)(twins(x)),
    "no bias, then a norm": bias_free,
    "flatten": lambda x: layers.Dense(3)(layers.Flatten()(twins(x))),
    "pooling": lambda x: layers.Dense(3)(layers.GlobalAveragePooling2D()(twins(x))),
    "residual": residual,
    "concatenation": lambda x: out(layers.Concatenate()([twins(x), x, twins(x, "twins_other")])),
    "concatenation with itself": lambda x: out(layers.Concatenate()([twins(x)] * 2)),
    "shared": shared,
    "squeeze-excite": squeeze_excite,
    "nested": nested,
}
DEPTHWISE_READERS = {
    "depthwise": lambda x: layers.Conv2D(3, 1)(layers.DepthwiseConv2D(3, depth_multiplier=2)(twins(x))),
    "separable": lambda x: layers.SeparableConv2D(3, 3, depth_multiplier=2)(twins(x)),
}


def build(reader):
    inputs = keras.Input((6, 6, 3))
    return randomize(keras.Model(inputs, reader(inputs)))


def spoil(model, how):
    order = np.random.default_rng(0).permutation(16)
    for layer in (layer for layer in model.layers if layer.name.startswith("twins")):
        kernel, bias = layer.get_weights()
        for values in (kernel, bias):
            values[..., order[:8]] = values[..., order[8:]] if how == "copies" else 0
        layer.set_weights([kernel, bias])
    return model


def assert_halved_for_free(model, **options):
    pruned, unseen = kmn.prune(model, images(48), **options or {"ratio": 0.5}), images(16, seed=1)
    assert pruned.get_layer("twins").filters == 8
    np.testing.assert_allclose(outputs_of(pruned, unseen), outputs_of(model, unseen), atol=2e-5)


@pytest.mark.parametrize("reader", READERS)
def test_removing_copies_changes_no_output(reader):
    assert_halved_for_free(spoil(build(READERS[reader]), "copies"))


@pytest.mark.parametrize("reader", READERS | DEPTHWISE_READERS)
def test_removing_dead_channels_changes_no_output(reader):
    assert_halved_for_free(spoil(build((READERS | DEPTHWISE_READERS)[reader]), "dead"))


@pytest.mark.parametrize("options", [{"threshold": 0.9999}, {"ratio": 0.5, "criterion": "fcs"}])
def test_copies_are_free_under_other_settings(options):
    assert_halved_for_free(spoil(build(residual), "copies"), **options)


def test_scaled_copies_are_free():
    model = spoil(build(READERS["flatten"]), "copies")
    scales = np.random.default_rng(0).uniform(0.2, 5, 16)
    model.get_layer("twins").set_weights([each * scales for each in model.get_layer("twins").get_weights()])
    assert_halved_for_free(model)


def test_channels_that_nothing_reads_are_free():
    model = build(READERS["convolution"])
    model.layers[-1].kernel.assign(model.layers[-1].kernel * (np.arange(16) % 2)[:, None])
    assert_halved_for_free(model)


def test_a_constant_channel_moves_into_the_norm_of_a_layer_without_a_bias():
    model = spoil(build(bias_free), "dead")
    model.get_layer("twins").bias.assign(np.abs(model.get_layer("twins").bias) + 0.5)
    assert_halved_for_free(model)


def test_a_grouped_convolution_keeps_equal_groups_and_no_channel_moves():
    model = build(lambda x: layers.Conv2D(6, 3, groups=2)(twins(x)))
    kernel, bias = model.get_layer("twins").get_weights()
    source = np.array([0, 1, 2, 3] * 2 + [8, 9, 10, 11] * 2)
    model.get_layer("twins").set_weights([kernel[..., source], bias[source]])
    assert_halved_for_free(model)
    pruned = kmn.prune(model, images(48), ratio=0.5)
    assert pruned.layers[-1].groups == 2
    kept = pruned.get_layer("twins").bias.numpy()
    assert (set(kept[:4]), set(kept[4:])) == (set(bias[:4]), set(bias[8:12]))


@pytest.mark.parametrize(
    "reader",
    [
        lambda: layers.Conv2D(3, 3, strides=2, padding="same"),
        lambda: layers.Conv2DTranspose(3, 3, strides=2),
        lambda: layers.Conv1D(3, 3, padding="causal", dilation_rate=2),
    ],
)
def test_the_refit_is_the_least_squares_solution(reader):
    last = reader()
    first, shape = (layers.Conv1D, (12, 3)) if last.rank == 1 else (layers.Conv2D, (6, 6, 3))
    model = randomize(keras.Sequential([keras.Input(shape), first(8, 1, activation="tanh"), last]))
    x = images(400, shape)
    pruned, goal = (
        kmn.prune(model, x, 0.25, divisor=1, criterion="random"),
        outputs_of(model, x)[..., 0].ravel(),
    )
    reached = np.mean(np.square(outputs_of(pruned, x)[..., 0].ravel() - goal))

    # The layer is linear in its kernel, so stock Keras gives the design matrix, one weight at a time.
    layer, maps = pruned.layers[-1], pruned.layers[-2](x)
    columns = [np.ones_like(goal)]
    for index in np.ndindex(*layer.kernel_size, 6):
        kernel = np.zeros(layer.kernel.shape)
        kernel[(*index[:-1], 0, index[-1]) if "transpose" in layer.name else (*index, 0)] = 1
        layer.set_weights([kernel, np.zeros(3)])
        columns.append(np.asarray(layer(maps))[..., 0].ravel())
    best = np.linalg.lstsq(np.stack(columns, 1).astype(float), goal)[1][0] / len(goal)
    assert best <= reached * 1.001 < best * 1.1


@pytest.mark.parametrize("criterion", ["survivors", "fcs", "kernel_l1", "feature_norm", "taylor", "random"])
def test_the_refit_helps_every_criterion_on_unseen_data(criterion):
    model, unseen = classifier(), labelled(seed=2)[0]

    def error(refit):
        pruned = kmn.prune(model, labelled()[0], 0.5, criterion=criterion, refit=refit)
        return np.mean(np.square(outputs_of(pruned, unseen) - outputs_of(model, unseen)))

    assert error(True) < error(False) / 2


def test_ignoring_what_a_relu_hides_lowers_the_error_after_it(monkeypatch):
    model, unseen = build(lambda x: layers.ReLU()(out(twins(x)))), images(seed=1)

    def error():
        return np.mean(
            np.square(outputs_of(kmn.prune(model, images(256), 0.5), unseen) - outputs_of(model, unseen))
        )

    aware = error()
    monkeypatch.setattr("keras_mutualnet.pruning.least_squares._RECTIFIED_PASSES", 0)
    assert aware < error()
