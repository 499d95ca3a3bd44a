import dataclasses

import keras
import numpy as np
import pytest
from keras import layers

from keras_mutualnet import models

# Large enough for a wrong kind of decay to show within a few steps.
STRONG_DECAY = dataclasses.replace(models.RECIPES["wide_resnet"], weight_decay=0.05, final_learning_rate=0.1)
DECAYED = {"conv/kernel", "separable/pointwise_kernel", "dense/kernel"}


def small_model():
    return keras.Sequential(
        [
            keras.Input((6, 6, 1)),
            layers.Conv2D(4, 3, bias_initializer="ones", name="conv"),
            layers.BatchNormalization(beta_initializer="ones", name="kernel_norm"),
            layers.PReLU(alpha_initializer="ones", name="prelu"),
            layers.DepthwiseConv2D(3, name="depthwise"),
            layers.SeparableConv2D(4, 2, name="separable"),
            layers.Flatten(),
            layers.Dense(1, name="dense"),
        ]
    )


def short_path(variable):
    return "/".join(variable.path.split("/")[-2:])


def test_steps_follow_pytorchs_nesterov_rule_with_l2_on_kernels_only():
    variables = small_model().trainable_variables
    optimizer = STRONG_DECAY.optimizer(steps_per_epoch=1)
    weights = [variable.numpy().astype("float64") for variable in variables]
    buffers = [np.zeros_like(weight) for weight in weights]
    rng = np.random.default_rng(0)
    for _ in range(10):
        gradients = [rng.normal(0, 0.1, weight.shape).astype("float32") for weight in weights]
        optimizer.apply([keras.ops.convert_to_tensor(gradient) for gradient in gradients], variables)
        for variable, weight, buffer, gradient in zip(variables, weights, buffers, gradients, strict=True):
            total = gradient + 0.05 * weight * (short_path(variable) in DECAYED)
            buffer[...] = 0.9 * buffer + total
            weight -= 0.1 * (total + 0.9 * buffer)
    for variable, weight in zip(variables, weights, strict=True):
        np.testing.assert_allclose(variable.numpy(), weight, atol=1e-5, err_msg=variable.path)


def test_fit_decays_the_same_weights_after_saving_and_loading(tmp_path):
    model = small_model()
    model.compile(STRONG_DECAY.optimizer(steps_per_epoch=1), "mse")
    model.optimizer.build(model.trainable_variables)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    # With no weight on any sample, only the decay moves anything.
    loaded.fit(np.ones((2, 6, 6, 1)), np.ones((2, 1)), sample_weight=np.zeros(2), verbose=0)
    for before, after in zip(model.trainable_variables, loaded.trainable_variables, strict=True):
        factor = 1 - 0.1 * 0.05 * 1.9 if short_path(before) in DECAYED else 1
        np.testing.assert_allclose(after.numpy(), factor * before.numpy(), rtol=1e-5, err_msg=before.path)


@pytest.mark.parametrize(
    ("name", "epochs", "first", "last"),
    [
        ("mobilenet_v1", 250, 0.5, 0),
        ("mobilenet_v2", 250, 0.5, 0),
        ("resnet50", 120, 0.2, 0),
        ("wide_resnet", 200, 0.1, 0),
        ("fcs_cifar", 200, 1e-2, 1e-4),
        ("fcs_svhn", 20, 1e-2, 1e-4),
        ("mlft_cifar", 40, 1e-2, 1e-4),
        ("mlft_svhn", 10, 1e-2, 1e-4),
    ],
)
def test_the_rate_is_one_cosine_over_the_papers_run(name, epochs, first, last):
    optimizer = models.RECIPES[name].optimizer(steps_per_epoch=8)
    for progress in (0, 0.25, 0.5, 1):
        optimizer.iterations.assign(int(progress * epochs * 8))
        expected = last + (first - last) * (1 + np.cos(np.pi * progress)) / 2
        assert float(optimizer.learning_rate) == pytest.approx(expected, rel=1e-4, abs=1e-8)


def test_mobilenet_v2_keeps_its_last_convolution():
    convolutions = [layer for layer in models.mobilenet_v2().layers if isinstance(layer, layers.Conv2D)]
    assert models.RECIPES["mobilenet_v2"].keep == (convolutions[-1].name,)


def test_an_empty_run_is_refused():
    with pytest.raises(ValueError, match="`steps_per_epoch` must be positive"):
        STRONG_DECAY.optimizer(steps_per_epoch=0)
    with pytest.raises(ValueError, match="`epochs` must be positive"):
        dataclasses.replace(STRONG_DECAY, epochs=0)
