import os
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from keras_mutualnet import export
from tests.export import subjects
from tests.export.subjects import TRAIN, VALIDATION, as_int8, run, signed


def accuracy(result):
    x, y = VALIDATION
    return np.mean(run(result.path, as_int8(x) if result.target == "micro" else x).argmax(-1) == y)


def edit(model, name, change):
    kernel, bias = model.get_layer(name).get_weights()
    change(kernel, bias)
    model.get_layer(name).set_weights([kernel, bias])


def with_outlier_channel(activation):
    """One channel is 2,000 times as large as the others, and read 2,000 times as faintly."""

    def enlarge(kernel, bias):
        kernel[..., 0] *= 2000

    def shrink(kernel, bias):
        kernel[:, :, 0] /= 2000

    body = subjects.convolutions(activation)
    model = keras.Sequential([keras.Input((16, 16, 3)), layers.Rescaling(1 / 127.5, -1), *body])
    edit(model, "first", enlarge)
    edit(model, "second", shrink)
    return subjects.classifier(model.layers)


def with_signal_on_a_large_offset():
    """The first layer's outputs are about 500, and what matters in them is about 1."""

    def lift(kernel, bias):
        bias += 500

    def lower(kernel, bias):
        bias -= 500 * kernel.sum((0, 1, 2))

    model = keras.Sequential(
        [keras.Input((16, 16, 3)), layers.Rescaling(1 / 127.5, -1), *subjects.convolutions()]
    )
    edit(model, "first", lift)
    edit(model, "second", lower)
    return subjects.classifier(model.layers)


@pytest.mark.parametrize(
    ("activation", "repair"),
    [
        ("relu", "equalization"),
        ("hard_swish", "equalization through gates"),
        ("swish", "equalization through gates"),
        ("elu", "clipped ranges"),
    ],
)
def test_an_outlier_channel_is_repaired_within_int8(quantize, activation, repair):
    model = with_outlier_channel(activation)
    with pytest.raises(export.QuantizationError, match="repair=True"):
        quantize(model, target="micro", repair=False)
    result = quantize(model, target="micro")
    assert repair in result.repairs
    assert result.accuracy == accuracy(result) >= result.float_accuracy - 0.015 > 0.9


@pytest.mark.parametrize("gate", ["sigmoid", "hard_sigmoid"])
def test_squeeze_excite_is_equalized(quantize, gate):
    """A large channel whose gate is nearly shut, so that the map and the product need different scales."""
    image = keras.Input((16, 16, 3))
    features = layers.Conv2D(16, 3, activation="relu", name="first")(layers.Rescaling(1 / 127.5, -1)(image))
    pooled = layers.GlobalAveragePooling2D(keepdims=True)(features)
    gates = layers.Conv2D(16, 1, activation=gate, name="excite")(pooled)
    body = keras.Model(
        image, layers.Conv2D(24, 3, 2, activation="relu")(layers.Multiply()([features, gates]))
    )

    def enlarge(kernel, bias):
        kernel[..., :1] *= 400

    def shut(kernel, bias):
        kernel[:] = 0
        bias[:1] = -8 if gate == "sigmoid" else -2.998

    edit(body, "first", enlarge)
    edit(body, "excite", shut)
    model = subjects.classifier([body])
    with pytest.raises(export.QuantizationError):
        quantize(model, target="micro", repair=False)
    result = quantize(model, target="micro")
    assert "equalization through gates" in result.repairs
    assert result.accuracy == accuracy(result) >= result.float_accuracy - 0.015 > 0.9


def test_a_nearly_empty_filter_keeps_its_large_bias(quantize):
    def empty(kernel, bias):
        kernel[..., :4] *= 1e-9
        bias[:4] = 1

    model = keras.Sequential(
        [keras.Input((16, 16, 3)), layers.Rescaling(1 / 127.5, -1), *subjects.convolutions()]
    )
    edit(model, "first", empty)
    x = TRAIN[0]
    result = quantize(model, validation_data=None, repair=False)
    assert np.linalg.norm(run(result.path, x) - model(x)) < 0.03 * np.linalg.norm(model(x))


def test_what_int8_cannot_hold_stays_in_float(quantize):
    result = quantize(with_signal_on_a_large_offset(), target="android")
    assert "first" in result.float_layers
    assert "head" not in result.float_layers
    assert result.accuracy == accuracy(result) >= result.float_accuracy - 0.015 > 0.9


@pytest.mark.parametrize("validation_data", [VALIDATION, None], ids=["labelled", "unlabelled"])
def test_a_collapsed_micro_file_is_refused(quantize, tmp_path, validation_data):
    with pytest.raises(export.QuantizationError, match="'first'") as caught:
        quantize(with_signal_on_a_large_offset(), target="micro", validation_data=validation_data)
    assert caught.value.layers[0] in ("first", "second")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("target", ["android", "micro"])
def test_two_rescalings_become_one(quantize, target):
    body = [layers.Rescaling(0.5, 0.5), layers.Normalization(mean=[0.5, 0.4, 0.3], variance=[0.2, 0.3, 0.1])]
    model = subjects.classifier([*body, *subjects.convolutions()], signed(TRAIN[0]))
    result = quantize(
        model, target=target, input_range=(-1, 1), calibration_data=signed(TRAIN[0]), validation_data=None
    )
    assert sum(kind in ("ADD", "SUB", "MUL") for kind in subjects.kinds(result.path)) <= 1
    x = VALIDATION[0]
    answers = run(result.path, as_int8(x) if target == "micro" else x)
    assert np.mean(answers.argmax(-1) == np.argmax(model(signed(x)), -1)) >= 0.98


@pytest.mark.parametrize(
    ("target", "dtype", "zero_point"), [("android", "uint8", 0), ("micro", "int8", -128)]
)
def test_dark_calibration_images_leave_the_input_scale_at_one(
    quantize, pixel_model, target, dtype, zero_point
):
    result = quantize(pixel_model, target=target, calibration_data=TRAIN[0] // 2, validation_data=None)
    subgraph = subjects.stored(result.path).subgraphs[0]
    grid = subgraph.tensors[subgraph.inputs[0]].quantization
    assert (list(grid.scale), list(grid.zeroPoint)) == ([1], [zero_point])
    assert (result.inputs[0].dtype, result.inputs[0].scale, result.inputs[0].zero_point) == (
        dtype,
        1,
        zero_point,
    )


def test_test_data_influences_nothing(quantize, pixel_model):
    x, y = VALIDATION
    wrong = quantize(pixel_model, test_data=(x, (y + 1) % 4))
    assert wrong.test_accuracy < 0.1
    assert wrong.path.read_bytes() == quantize(pixel_model).path.read_bytes()


@pytest.mark.slow
def test_training_recovers_what_plain_int8_loses(quantize):
    def add_outlier(kernel, bias):
        kernel[0, 0] = 220 * np.abs(kernel).max()

    def silence(kernel, bias):
        kernel[..., 0], bias[0] = 0, -100

    # One huge weight, on a silent feature, leaves the head's other weights almost no levels.
    model = keras.Sequential(
        [keras.Input((16, 16, 3)), layers.Rescaling(1 / 127.5, -1), *subjects.convolutions()]
    )
    edit(model, "second", silence)
    model = subjects.classifier(model.layers)
    edit(model, "head", add_outlier)
    with pytest.raises(export.QuantizationError) as refusal:
        quantize(model, target="micro")

    before = model.get_weights()
    training = export.QuantizationAwareTraining(TRAIN[0], epochs=40, learning_rate=0.01)
    result = quantize(model, target="micro", training=training)
    print(f"Without training: {refusal.value}\nWith it: {result}")
    assert result.repairs[-1] == "quantization-aware training"
    assert result.accuracy == accuracy(result) >= result.float_accuracy - 0.03 > 0.9
    assert all(map(np.array_equal, before, model.get_weights(), strict=True))

    assert tf.keras.Model is keras.Model
    assert "TF_USE_LEGACY_KERAS" not in os.environ
    assert "tensorflow_model_optimization" not in sys.modules


@pytest.mark.slow
def test_training_names_the_layers_that_it_cannot_simulate(quantize):
    model = subjects.classifier(
        [layers.Rescaling(1 / 255), layers.Permute((2, 1, 3), name="turn"), *subjects.convolutions()]
    )
    with pytest.raises(export.ExportError, match=r"cannot simulate TRANSPOSE \(layer 'turn'\)"):
        quantize(model, training=export.QuantizationAwareTraining(TRAIN[0]))
