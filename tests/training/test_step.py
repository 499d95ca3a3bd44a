"""One step against a reference that is built from plain Keras models with copied weights."""

from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import keras_mutualnet as kmn
from keras_mutualnet.training.sandwich import WIDTH_STEP, draw
from tests.small import assert_close, cnn, colours
from tests.topologies import randomize


def build(first, second):
    image = keras.Input((None, None, 3))
    x = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(first, 3, strides=2, padding="same")(image)))
    y = layers.BatchNormalization()(layers.DepthwiseConv2D(3, padding="same", activation="relu")(x))
    x = layers.Conv2D(second, 1, activation="relu")(layers.Add()([x, layers.Conv2D(first, 1)(y)]))
    return keras.Model(image, layers.Dense(3)(layers.GlobalAveragePooling2D()(x)))


def corner(shape):
    return tuple(slice(size) for size in shape)


def plain_pass(source, widths, side, x, loss_of):
    """The loss, outputs and full-size gradients of a plain model that holds the source's leading channels."""
    model = build(
        *(min(size, max(1, int(round(size * w, 6) + 0.5))) for size, w in zip((40, 80), widths, strict=True))
    )
    model.set_weights(
        [old.numpy()[corner(new.shape)] for old, new in zip(source.weights, model.weights, strict=True)]
    )
    with tf.GradientTape() as tape:
        logits = model(tf.image.resize(x, (side, side), antialias=True), training=True)
        loss = loss_of(logits)
    gradients = [np.zeros(weight.shape) for weight in source.trainable_weights]
    for full, part in zip(gradients, tape.gradient(loss, model.trainable_weights), strict=True):
        full[corner(part.shape)] = part
    return float(loss), logits.numpy(), gradients


def cross_entropy(y, weights=1.0):
    return lambda logits: tf.reduce_mean(weights * tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits))


def divergence(teacher, weights=1.0):
    p = tf.nn.softmax(teacher)
    return lambda logits: tf.reduce_mean(
        weights * tf.reduce_sum(p * (tf.math.log(p) - tf.nn.log_softmax(logits)), -1)
    )


def stepped(source, x, y, weights=None, eager=False, **settings):
    """The network after one SGD step at rate 1, its logged loss, and the gradients that it applied."""
    net = kmn.MutualNet(source, divisor=1, **settings)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    net.compile(keras.optimizers.SGD(1.0), loss, run_eagerly=eager)
    logged = net.fit(x, y, sample_weight=weights, batch_size=len(x), shuffle=False, verbose=0).history[
        "loss"
    ][0]
    pairs = zip(source.trainable_weights, net.model.trainable_weights, strict=True)
    return net, logged, [before.numpy() - after.numpy() for before, after in pairs]


def drawn(net, step=0):
    grid, free = np.array(net.family.settings.grid(WIDTH_STEP)), list(net.family.network.free)
    return [
        (grid[each.widths][free], net.resolutions[int(each.resolution)]) for each in draw(net.family, step)
    ]


SETTINGS = {
    "MutualNet": {"resolutions": (12, 10, 8, 6), "seed": 3},
    "weighted": {"resolutions": (12, 10, 8, 6), "narrow_weight": 0.3},
    "US-Net": {"resolutions": (12,), "width_range": (0.05, 1.0)},
    "boosting": {"resolutions": (12, 10, 8, 6), "width_range": (0.9, 1.0), "seed": 1},
    "uneven": {"resolutions": (12, 8), "uneven": True},
    "no distillation": {"resolutions": (12, 8), "distillation": "labels"},
}


@pytest.mark.parametrize(("name", "eager"), [*((name, False) for name in SETTINGS), ("MutualNet", True)])
def test_a_step_equals_the_weighted_sum_of_four_plain_passes(name, eager):
    source, (x, y) = randomize(build(40, 80)), colours(8)
    weights = np.linspace(0.5, 2, 8, dtype="float32")
    net, loss, gradients = stepped(source, x, y, weights, eager, **SETTINGS[name])

    passes = [plain_pass(source, (1, 1), 12, x, cross_entropy(y, weights))]
    lesson = cross_entropy(y, weights) if name == "no distillation" else divergence(passes[0][1], weights)
    passes += [plain_pass(source, widths, side, x, lesson) for widths, side in drawn(net)]
    assert len(passes) == 4 and set(drawn(net)[0][0]) == {net.width_range[0]}
    shares = [1, *[SETTINGS[name].get("narrow_weight", 1)] * 3]
    assert loss == pytest.approx(np.dot(shares, [each[0] for each in passes]), rel=1e-5)
    for got, *parts in zip(gradients, *(each[2] for each in passes), strict=True):
        np.testing.assert_allclose(got, np.tensordot(shares, parts, 1), atol=2e-5)


@pytest.mark.parametrize("norm", [True, False])
def test_narrow_passes_are_averaged_from_scratch_and_summed_for_a_trained_model(norm):
    trained = cnn(norm=norm)
    untrained = keras.models.clone_model(trained)
    cases = [
        (trained, {}),
        (untrained, {}),
        (untrained, {"random_widths": 1}),
        (untrained, {"widths": (0.5, 1)}),
    ]
    weights = [kmn.MutualNet(model, **options).get_config()["narrow_weight"] for model, options in cases]
    assert weights == [1, 1 / 3, 1 / 2, 1]


def test_s_net_trains_every_width_on_labels_with_its_own_batch_norm():
    source, (x, y) = randomize(build(40, 80)), colours(8)
    net, loss, _ = stepped(source, x, y, widths=(0.25, 0.5, 1.0), resolutions=(12,))
    passes = {
        width: plain_pass(source, (width, width), 12, x, cross_entropy(y)) for width in (0.25, 0.5, 1.0)
    }
    assert loss == pytest.approx(sum(each[0] for each in passes.values()), rel=1e-5)
    shared = [sum(parts) for parts in zip(*(each[2] for each in passes.values()), strict=True)]
    for width, (_, _, own) in passes.items():
        small = net.extract(width, calibration_data=x)
        for at, (before, after) in enumerate(
            zip(source.trainable_weights, small.trainable_weights, strict=True)
        ):
            expected = before.numpy() - (own[at] if before.name in ("gamma", "beta") else shared[at])
            np.testing.assert_allclose(after, expected[corner(after.shape)], atol=2e-5)
    with pytest.raises(ValueError, match=r"Only the widths \(0.25, 0.5, 1.0\)"):
        net.extract(0.75, calibration_data=x)


def test_draws_cover_the_range_and_each_pass_has_its_own_resolution():
    net = kmn.MutualNet(build(40, 80), resolutions=(12, 10, 8, 6))
    steps = [drawn(net, step) for step in range(300)]
    widths = np.array([[each[0] for each, _ in step] for step in steps])
    sides = np.array([[side for _, side in step] for step in steps])
    assert set(widths[:, 0]) == {0.25}
    assert (widths[:, 1:].min(), widths[:, 1:].max()) == (0.25, 1.0)
    assert widths[:, 1:].mean() == pytest.approx(0.625, abs=0.03)
    assert all(np.mean(sides == side) == pytest.approx(0.25, abs=0.05) for side in net.resolutions)
    assert np.mean(sides[:, 0] == sides[:, 1]) == pytest.approx(0.25, abs=0.08)

    shared = kmn.MutualNet(build(40, 80), resolutions=(12, 10, 8, 6), shared_resolution=True)
    assert all(len({side for _, side in drawn(shared, step)}) == 1 for step in range(20))


def test_one_trace_serves_every_width_and_resolution():
    traces = []

    class Counting(kmn.MutualNet):
        def train_step(self, data):
            traces.append(1)
            return super().train_step(data)

    net = Counting(build(40, 80), resolutions=(12, 8))
    net.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    net.fit(*colours(16), batch_size=4, verbose=0)
    before = len(traces)
    net.fit(*colours(16), batch_size=4, epochs=5, verbose=0)
    assert len(traces) == before <= 2


def test_narrow_passes_leave_the_moving_statistics_alone():
    source, (x, y) = randomize(build(40, 80)), colours(8)
    net = kmn.MutualNet(source, resolutions=(12, 6))
    net.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    net.train_on_batch(x, y)
    source(x, training=True)
    for got, expected in zip(net.model.non_trainable_weights, source.non_trainable_weights, strict=True):
        assert_close(got, expected)


@pytest.mark.parametrize(
    "wrap", [partial(kmn.MutualNet, resolutions=(12, 8)), lambda m: kmn.MutualLearning([m, m])]
)
def test_a_fit_traces_its_step_once_for_all_widths_and_batch_sizes(wrap):
    model, traces = wrap(cnn()), []
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    step = model.train_step
    model.train_step = lambda batch: traces.append(batch) or step(batch)
    model.fit(*colours(40), batch_size=16, epochs=2, verbose=0)
    assert (len(traces), int(model.optimizer.iterations)) == (1, 6)
