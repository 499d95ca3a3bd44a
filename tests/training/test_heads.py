"""Distillation for each kind of output, and tasks beyond one softmax."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, losses
from scipy import special

import keras_mutualnet as kmn
from keras_mutualnet.training.sandwich import WIDTH_STEP
from tests.small import assert_close, cnn, colours
from tests.topologies import randomize


def softmax_kl(teacher, student):
    return special.rel_entr(special.softmax(teacher, -1), special.softmax(student, -1)).sum(-1).mean()


def binary_kl(teacher, student):
    p, q = special.expit(teacher), special.expit(student)
    return (special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q)).mean()


def squared(teacher, student):
    return np.square(teacher - student).mean()


HEADS = {
    "softmax": (3, "softmax", losses.SparseCategoricalCrossentropy(), softmax_kl),
    "logits": (3, None, losses.SparseCategoricalCrossentropy(from_logits=True), softmax_kl),
    "one sigmoid": (1, "sigmoid", "binary_crossentropy", binary_kl),
    "one logit": (1, None, losses.BinaryCrossentropy(from_logits=True), binary_kl),
    "multi-label": (3, "sigmoid", losses.BinaryCrossentropy(), binary_kl),
    "regression": (3, None, "mse", squared),
}


def labels_for(name, y):
    return y if name in ("softmax", "logits") else np.eye(3, dtype="float32")[y][:, : HEADS[name][0]]


def one_narrow_pass(model, loss, **settings):
    net = kmn.MutualNet(model, (0.5, 1.0), divisor=1, random_widths=0, **settings)
    net.compile(keras.optimizers.SGD(1.0), loss)
    return net


@pytest.mark.parametrize("name", HEADS)
def test_each_head_distils_by_its_own_divergence_and_the_teacher_gets_no_gradient(name):
    units, activation, loss, expected = HEADS[name]
    x, y = colours(8)
    y, net = labels_for(name, y), one_narrow_pass(cnn(units, activation, norm=False), loss)
    as_logits = kmn.MutualNet(cnn(units, None, norm=False), divisor=1)
    teacher, student = (as_logits.extract(width)(x).numpy() for width in (1.0, 0.5))
    supervised = net.evaluate(x, y, verbose=0)
    assert expected(teacher, student) > 1e-4
    assert net.train_on_batch(x, y) - supervised == pytest.approx(expected(teacher, student), abs=1e-5)

    alone = cnn(units, activation, norm=False)
    alone.compile(keras.optimizers.SGD(1.0), loss)
    alone.train_on_batch(x, y)
    assert_close(net.model.weights[-2][8:], alone.weights[-2][8:])  # Only the teacher has these channels.


@pytest.mark.parametrize("name", list(HEADS)[:5])
def test_logits_of_ten_thousand_stay_finite(name):
    units, activation, loss, _ = HEADS[name]
    model, (x, y) = cnn(units, activation), colours(8)
    model.layers[-1].kernel.assign(model.layers[-1].kernel * 3e4)
    net = one_narrow_pass(model, loss)
    assert np.isfinite(net.train_on_batch(x, labels_for(name, y)))
    assert all(np.isfinite(weight).all() for weight in net.get_weights())


@pytest.mark.parametrize(("kind", "logits"), [("sigmoid", [[30], [-30]]), ("softmax", [[30, 0], [-30, 0]])])
def test_a_smaller_map_learns_the_mean_of_the_teachers_probabilities(kind, logits):
    teacher = np.float32(logits)[[0, 1, 1, 1]].reshape(1, 2, 2, -1)
    student = np.float32([special.logit(0.25), 0][: teacher.shape[-1]]).reshape(1, 1, 1, -1)
    distil = kmn.losses.distillation_for(kind, None, None, teacher.shape[-1])
    assert float(distil(teacher, student, resized=True)) == pytest.approx(0, abs=1e-6)


def two_heads():
    image = keras.Input((12, 12, 3))
    x = layers.GlobalAveragePooling2D()(layers.Conv2D(8, 3, activation="relu")(image))
    return randomize(keras.Model(image, [layers.Dense(3, name="kind")(x), layers.Dense(2, name="box")(x)]))


@pytest.mark.parametrize(
    ("distillation", "box_term"),
    [(None, squared), ({"box": "none"}, lambda t, s: 0), ({"box": "mae"}, lambda t, s: np.abs(t - s).mean())],
)
def test_several_outputs_each_follow_their_loss_or_the_users_choice(distillation, box_term):
    (x, kind), box = colours(8), np.ones((8, 2), "float32")
    net = kmn.MutualNet(two_heads(), (0.5, 1.0), divisor=1, random_widths=0, distillation=distillation)
    loss = {"kind": losses.SparseCategoricalCrossentropy(from_logits=True), "box": "mse"}
    net.compile("sgd", loss, loss_weights={"kind": 1.0, "box": 3.0})
    teacher, student = ([each.numpy() for each in net.extract(width)(x)] for width in (1.0, 0.5))
    supervised = float(loss["kind"](kind, teacher[0])) + 3 * squared(box, teacher[1])
    distilled = softmax_kl(teacher[0], student[0]) + 3 * box_term(teacher[1], student[1])
    logs = net.train_on_batch(x, {"kind": kind, "box": box}, return_dict=True)
    assert logs["loss"] == pytest.approx(supervised + distilled, rel=1e-4)


def block(x, filters, strides=1):
    return layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(filters, 3, strides, "same")(x)))


def squares(count, side=32, seed=0):
    """One bright square an image, its mask, and its centre and half-size as shares of the side."""
    random = np.random.default_rng(seed)
    boxes = np.c_[random.uniform(0.3, 0.7, (count, 2)), random.uniform(0.12, 0.28, count)]
    grid = (np.arange(side) + 0.5) / side
    inside = np.abs(grid - boxes[:, :2, None]) < boxes[:, 2:, None]
    masks = inside[:, 0, :, None] & inside[:, 1, None, :]
    return (masks[..., None] + random.normal(0, 0.3, (count, side, side, 1))).astype("float32"), masks, boxes


def test_a_u_net_trains_at_three_resolutions_and_extracts():
    image = keras.Input((32, 32, 1))
    first = block(image, 8)
    second = block(layers.MaxPooling2D()(first), 16)
    x = layers.Conv2DTranspose(16, 2, 2)(block(layers.MaxPooling2D()(second), 16))
    x = layers.UpSampling2D()(block(layers.Concatenate()([x, second]), 8))
    model = keras.Model(image, layers.Conv2D(2, 1, activation="softmax")(layers.Concatenate()([x, first])))
    net, (x, masks, _), (xv, truth, _) = (
        kmn.MutualNet(model, (0.5, 1), (32, 24, 16), divisor=4),
        squares(64),
        squares(16, seed=1),
    )
    net.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy", metrics=["accuracy"])
    history = net.fit(
        x, masks.astype(int), batch_size=8, epochs=6, validation_data=(xv, truth.astype(int)), verbose=0
    )
    assert history.history["val_smallest_accuracy"][-1] > 0.96 > 1 - truth.mean()

    metric = keras.metrics.MeanIoU(2, sparse_y_pred=False)
    table = kmn.QueryTable.measure(net, x, (xv, truth.astype(int)), metric=metric, progress=False)
    row = table[0]
    small = table.extract(row)(tf.image.resize(xv, (16, 16), antialias=True))
    assert small.shape == (16, 16, 16, 2)
    assert row.accuracy == pytest.approx(float(metric(truth, tf.image.resize(small, (32, 32)))), abs=1e-3)
    assert row.accuracy > 0.85


def test_a_pyramid_detector_trains_at_three_resolutions_and_extracts():
    image = keras.Input((32, 32, 1))
    fine = block(block(image, 8, 2), 16, 2)
    coarse = layers.Conv2D(16, 1)(block(fine, 16, 2))
    levels = {"p2": layers.Add()([layers.Conv2D(16, 1)(fine), layers.UpSampling2D()(coarse)]), "p3": coarse}
    tower, heat, size = (
        layers.Conv2D(16, 3, padding="same", activation="relu"),
        layers.Conv2D(1, 1),
        layers.Conv2D(1, 1),
    )
    outputs = {}
    for name, level in levels.items():
        features = tower(level)
        outputs |= {f"heat_{name}": heat(features), f"size_{name}": size(features)}

    def targets(masks, boxes):
        found = {}
        for name, side in (("p2", 8), ("p3", 4)):
            found[f"heat_{name}"] = tf.image.resize(
                masks[..., None].astype("float32"), (side, side), "area"
            ).numpy()
            found[f"size_{name}"] = np.tile(boxes[:, 2, None, None, None], (1, side, side, 1)).astype(
                "float32"
            )
        return found

    net, (x, masks, boxes) = (
        kmn.MutualNet(keras.Model(image, outputs), (0.5, 1), (32, 24, 16), divisor=4),
        squares(64),
    )
    loss = {
        name: losses.BinaryCrossentropy(from_logits=True) if "heat" in name else "huber" for name in outputs
    }
    net.compile(keras.optimizers.Adam(0.005), loss)
    y = targets(masks, boxes)
    history = net.fit(x, y, batch_size=8, epochs=6, validation_data=(x, y), verbose=0).history
    assert history["val_smallest_loss"][-1] < history["val_smallest_loss"][0]

    found = net.extract(0.5, 24, x)(tf.image.resize(x, (24, 24), antialias=True))
    assert {name: each.shape[1] for name, each in found.items()} == {
        "heat_p2": 6,
        "size_p2": 6,
        "heat_p3": 3,
        "size_p3": 3,
    }
    peaks = np.stack(np.unravel_index(found["heat_p2"].numpy().reshape(64, -1).argmax(1), (6, 6)), 1)
    assert np.mean(np.abs((peaks + 0.5) / 6 - boxes[:, :2]).max(1) < boxes[:, 2]) > 0.85


def test_signals_and_non_square_inputs():
    signal = [layers.Conv1D(8, 5, padding="causal"), layers.BatchNormalization(), layers.GlobalMaxPooling1D()]
    models = {
        (48,): keras.Sequential([keras.Input((48, 2)), *signal, layers.Dense(3, "softmax")]),
        (12, 20): keras.Sequential([keras.Input((12, 20, 3)), *cnn().layers]),
    }
    for size, model in models.items():
        half = tuple(side // 2 for side in size)
        x = np.random.default_rng(0).normal(size=(8, *model.input_shape[1:])).astype("float32")
        net = kmn.MutualNet(model, resolutions=[size, half], divisor=2)
        assert_close(net(x), model(x))
        net.compile("adam", "sparse_categorical_crossentropy")
        assert np.isfinite(net.train_on_batch(x, np.arange(8) % 3))
        assert net.extract(0.5, half, x).input_shape[1:-1] == half


def test_random_widths_come_from_the_trained_range():
    grid = kmn.MutualNet(cnn(), (0.33, 1.0)).family.settings.grid(WIDTH_STEP)
    assert grid[:2] == (0.33, 0.35) and grid[-1] == 1
