import keras
import numpy as np
import pytest

from keras_mutualnet import models


def trainable_count(model):
    return sum(int(np.prod(weight.shape)) for weight in model.trainable_weights)


def million_macs(model):
    total = 0
    for layer in model.layers:
        if hasattr(layer, "kernel"):
            total += np.prod(layer.kernel.shape) * np.prod(layer.output.shape[1:-1])
    return total / 1e6


def last_map(model):
    return model.get_layer("global_pool").input.shape[1:3]


@pytest.mark.parametrize(("size", "width", "published"), [(224, 1.0, 569), (192, 0.75, 239), (160, 0.5, 76)])
def test_mobilenet_v1_costs_what_the_paper_says(size, width, published):
    model = models.mobilenet_v1(input_shape=(size, size, 3), width=width)
    assert million_macs(model) == pytest.approx(published, abs=1)


def test_mobilenet_v2_is_the_stock_network():
    stock = keras.applications.MobileNetV2((64, 64, 3), alpha=0.35, weights=None, classes=7)
    model = models.mobilenet_v2(7, (64, 64, 3), width=0.35)
    model.set_weights(stock.get_weights())
    x = np.random.default_rng(0).normal(size=(4, 64, 64, 3)).astype("float32")
    # Batch statistics keep the signal alive through untrained layers.
    expected = stock(x, training=True).numpy()
    assert expected.std(axis=0).min() > 1e-3
    np.testing.assert_allclose(model(x, training=True), expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "parameters", "macs"),
    [
        # torchvision's figures for its networks of the same names.
        (models.mobilenet_v2, 3_504_872, 301),
        (models.resnet50, 25_557_032, 4089),
        # Less the weights that read the other 48 positions of the flattened 7x7 map.
        (models.vgg16, 138_357_544 - 48 * 512 * 4096, 15_470 - 48 * 512 * 4096 / 1e6),
    ],
)
def test_imagenet_forms_have_the_published_size(build, parameters, macs):
    model = build()
    assert trainable_count(model) == parameters
    assert million_macs(model) == pytest.approx(macs, abs=1)


@pytest.mark.parametrize(("depth", "widen", "millions"), [(40, 2, 2.2), (16, 8, 11.0), (28, 10, 36.5)])
def test_wide_resnet_has_the_published_size(depth, widen, millions):
    assert trainable_count(models.wide_resnet(depth, widen)) / 1e6 == pytest.approx(millions, abs=0.05)


@pytest.mark.parametrize(
    ("build", "side", "channels"),
    [
        (models.mobilenet_v1, 4, 128),
        (models.mobilenet_v2, 4, 1280),
        (models.resnet50, 4, 256),
        (models.vgg16, 1, 64),
    ],
)
def test_small_images_get_the_narrowed_cifar_form(build, side, channels):
    model = build(10, (32, 32, 1), width=0.125)
    assert model.get_layer("global_pool").input.shape == (None, side, side, channels)
    assert model.output_shape == (None, 10)
    assert any(isinstance(layer, keras.layers.BatchNormalization) for layer in model.layers)
    assert all(type(layer) is getattr(keras.layers, type(layer).__name__) for layer in model.operations)


def test_the_form_can_be_chosen():
    assert last_map(models.mobilenet_v1(10, (32, 32, 3), width=0.125, cifar_form=False)) == (1, 1)
    assert last_map(models.mobilenet_v1(10, (64, 64, 3), width=0.125, cifar_form=True)) == (8, 8)


ANY_SIZE = {"classes": 3, "input_shape": (None, None, 3), "classifier_activation": None}


def assert_runs_at_every_size(model):
    for size in [(32, 32), (28, 28), (20, 20), (17, 33)]:
        x = np.random.default_rng(0).normal(size=(4, *size, 3)).astype("float32")
        logits = model(x, training=True).numpy()
        assert logits.shape == (4, 3)
        assert logits.std(axis=0).min() > 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("cifar_form", [False, True])
@pytest.mark.parametrize("build", [models.mobilenet_v1, models.mobilenet_v2, models.resnet50, models.vgg16])
def test_one_set_of_weights_runs_at_every_size(build, cifar_form):
    assert_runs_at_every_size(build(width=0.125, cifar_form=cifar_form, **ANY_SIZE))


def test_wide_resnet_runs_at_every_size():
    assert_runs_at_every_size(models.wide_resnet(10, 0.5, **ANY_SIZE))


@pytest.mark.parametrize(
    ("build", "arguments", "message"),
    [
        (models.wide_resnet, {"depth": 20}, r"6n \+ 4"),
        (models.wide_resnet, {"depth": 4}, r"6n \+ 4"),
        (models.wide_resnet, {"widen": 0}, "`widen` must be at least"),
        (models.mobilenet_v1, {"width": 0.01}, "`width` must be at least"),
        (models.resnet50, {"input_shape": (32, 32)}, "height, width, channels"),
        (models.vgg16, {"classes": 2.5}, "positive integer"),
    ],
)
def test_bad_arguments_are_named(build, arguments, message):
    with pytest.raises(ValueError, match=message):
        build(**arguments)
