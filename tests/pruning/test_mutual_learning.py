"""The peers' loss and gradients against NumPy, and `MutualLearning` as a Keras model."""

import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers

import keras_mutualnet as kmn
from tests.pruning.small import classifier, images, labelled, outputs_of, same_weights
from tests.topologies import randomize

LOSS = "sparse_categorical_crossentropy"


def linear(seed, activation="softmax", units=4, **options):
    return randomize(keras.Sequential([keras.Input((5,)), layers.Dense(units, activation, **options)]), seed)


def reference(models, x, y, weights):
    """Each peer's loss and its kernel's gradient, by the paper's formula."""
    logits = [x.astype(float) @ kernel + bias for kernel, bias in (model.get_weights() for model in models)]
    ps = [np.exp(each) / np.exp(each).sum(1, keepdims=True) for each in logits]
    for k, p in enumerate(ps):
        others = ps[:k] + ps[k + 1 :]
        divergence = sum((q * np.log(q / p)).sum(1) / len(others) for q in others)
        slope = p - np.eye(4)[y] + sum((p - q) / len(others) for q in others)
        yield (
            np.mean(weights * (divergence - np.log(p[np.arange(len(y)), y]))),
            x.T * weights @ slope / len(y),
        )


@pytest.mark.parametrize(
    ("count", "frozen", "head", "is_weighted"),
    [
        (1, [], "softmax", False),
        (2, [], "softmax", False),
        (3, [], "softmax", False),
        (3, [], None, True),
        (3, [0], "softmax", False),
    ],
)
def test_loss_and_gradients_equal_numpy(count, frozen, head, is_weighted):
    models, x, y = [linear(seed, head) for seed in range(count)], images(8, (5,)), np.arange(8) % 4
    weights = np.linspace(0, 2, 8) if is_weighted else None
    losses, gradients = zip(*reference(models, x, y, 1 if weights is None else weights), strict=True)
    peers = kmn.MutualLearning(models, frozen)
    peers.compile(keras.optimizers.SGD(1.0), keras.losses.SparseCategoricalCrossentropy(head is None))
    assert peers.train_on_batch(x, y, weights, return_dict=True)["loss"] == pytest.approx(
        sum(losses[len(frozen) :]), 1e-5
    )
    for k, (model, copy) in enumerate(zip(models, peers.models, strict=True)):
        step = model.get_weights()[0] - copy.get_weights()[0]
        np.testing.assert_allclose(step, gradients[k] * (k not in frozen), atol=1e-6)


def test_a_one_unit_sigmoid_distils_and_regularisers_count():
    models = [linear(seed, "sigmoid", 1, kernel_regularizer=keras.regularizers.L2(0.1)) for seed in range(2)]
    x, y = images(8, (5,)), np.arange(8)[:, None] % 2
    q, p = (outputs_of(model, x) for model in models)
    expected = np.mean(
        q * np.log(q / p) + (1 - q) * np.log((1 - q) / (1 - p)) - np.log(np.where(y, p, 1 - p))
    )
    peers = kmn.MutualLearning(models, frozen=[0])
    peers.compile("sgd", "binary_crossentropy")
    penalty = 0.1 * np.square(models[1].get_weights()[0]).sum()
    assert peers.test_on_batch(x, y, return_dict=True)["loss"] == pytest.approx(expected + penalty, 1e-5)


def test_several_outputs_with_their_own_losses_and_weights():
    def two_heads(seed):
        x = keras.Input((5,))
        return randomize(keras.Model(x, {"a": layers.Dense(1)(x), "b": layers.Dense(2)(x)}), seed)

    models, x = [two_heads(0), two_heads(1)], images(8, (5,))
    y = {"a": images(8, (1,), 1), "b": images(8, (2,), 2)}
    peers = kmn.MutualLearning(models, frozen=[0], distillation={"b": "none"})
    peers.compile("sgd", {"a": "mse", "b": "mae"}, loss_weights={"a": 3.0, "b": 1.0}, metrics={"a": "mae"})
    teacher, student = (model(x) for model in models)
    squares = np.square(student["a"] - y["a"]) + np.square(student["a"] - teacher["a"])
    logs = peers.test_on_batch(x, y, return_dict=True)
    assert logs["loss"] == pytest.approx(3 * squares.mean() + np.abs(student["b"] - y["b"]).mean(), 1e-5)
    assert logs["peer0_a_mae"] == pytest.approx(np.abs(teacher["a"] - y["a"]).mean(), 1e-5)


@pytest.fixture(scope="module")
def fitted():
    keras.utils.set_random_seed(0)
    models = [classifier((8,), seed, momentum=0.999) for seed in range(2)]
    before, (x, y) = [model.get_weights() for model in models], labelled()
    peers = kmn.MutualLearning(models, frozen=[0])
    metrics = ["accuracy", keras.metrics.SparseTopKCategoricalAccuracy(2, name="top2")]
    peers.compile(keras.optimizers.Adam(0.03), LOSS, metrics=metrics)
    history = peers.fit(x, y, 16, epochs=3, validation_data=labelled(40, seed=2), verbose=0).history
    return models, before, peers, history


def test_only_the_copies_of_learning_peers_change(fitted):
    models, before, peers, history = fitted
    assert all(same_weights(*pair) for pair in zip(models, before, strict=True))
    assert models[0].trainable
    assert same_weights(peers.models[0], before[0])
    assert history["peer1_loss"][-1] < history["peer1_loss"][0]
    assert history["peer0_loss"][-1] == pytest.approx(history["peer0_loss"][0], 1e-5)


def test_each_peers_metrics_are_its_own_over_the_whole_data(fitted):
    _, _, peers, history = fitted
    x, y = labelled(40, seed=2)
    for k, model in enumerate(peers.models):
        p = outputs_of(model, x)
        assert history[f"val_peer{k}_accuracy"][-1] == pytest.approx(np.mean(p.argmax(1) == y))
        assert history[f"val_peer{k}_top2"][-1] == pytest.approx(np.mean(p.argmin(1) != y))
        assert history[f"val_peer{k}_loss"][-1] == pytest.approx(-np.log(p[np.arange(40), y]).mean(), 1e-4)


def test_statistics_are_fresh_after_a_short_fit(fitted):
    model = fitted[2].models[1]
    maps = np.asarray(model.get_layer("conv0")(labelled()[0]))
    np.testing.assert_allclose(model.get_layer("norm0").moving_mean, maps.mean((0, 1, 2)), atol=1e-4)
    np.testing.assert_allclose(model.get_layer("norm0").moving_variance, maps.var((0, 1, 2)), rtol=1e-3)


def test_it_saves_and_goes_on_training(fitted, tmp_path):
    peers, (x, y) = fitted[2], labelled(16)
    peers.save(tmp_path / "peers.keras")
    loaded = keras.saving.load_model(tmp_path / "peers.keras")
    assert loaded.frozen == (0,)
    assert loaded.evaluate(x, y, verbose=0, return_dict=True) == peers.evaluate(
        x, y, verbose=0, return_dict=True
    )
    loaded.train_on_batch(x, y)
    assert int(loaded.optimizer.iterations) == int(peers.optimizer.iterations) + 1
    assert same_weights(loaded.models[0], peers.models[0].get_weights())
    assert not same_weights(loaded.models[1], peers.models[1].get_weights())


def test_a_teacher_sees_the_batch_that_the_student_augmented():
    model = keras.Sequential(
        [keras.Input((6, 6, 3)), layers.RandomRotation(0.5), layers.Flatten(), layers.Dense(3)]
    )
    teacher, student = kmn.MutualLearning([model, model], frozen=[0])(images(8), training=True)
    np.testing.assert_allclose(teacher, student, atol=1e-6)
    assert not np.allclose(student, outputs_of(model, images(8)), atol=0.1)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_takes_the_same_step(policy):
    def step():
        models = [classifier((8,), seed) for seed in range(2)]
        peers = kmn.MutualLearning(models)
        peers.compile(keras.optimizers.SGD(1.0), LOSS)
        peers.train_on_batch(*labelled(16))
        return peers.models[1].get_layer("head").kernel - models[1].get_layer("head").kernel

    expected = step()
    keras.mixed_precision.set_global_policy(policy)
    try:
        np.testing.assert_allclose(step(), expected, atol=0.02)
    finally:
        keras.mixed_precision.set_global_policy("float32")
    assert np.abs(expected).max() > 0.1


@pytest.mark.slow
def test_two_mirrored_devices_take_the_same_steps_as_one():
    command = [sys.executable, "-m", "tests.pruning.mirrored"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda: ([],), "one or more"),
        (lambda: (linear(0),), "must be a list"),
        (lambda: ([linear(0), linear(1)], [2]), "indices"),
        (lambda: ([linear(0), linear(1)], [0, 1]), "Every peer is frozen"),
        (lambda: ([linear(0), linear(1, units=3)],), "output shapes"),
        (lambda: ([linear(0), linear(1, None)],), "output activations"),
    ],
)
def test_bad_peers_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        kmn.MutualLearning(*arguments())
