import keras
import numpy as np
import pytest
from keras import layers

import keras_mutualnet as kmn
from tests.small import assert_close, colours
from tests.topologies import randomize

NAMES = ("Conv2D", "DepthwiseConv2D", "Dense", "BatchNormalization")


def build(slimmable, filters=16, **call_arguments):
    conv, depthwise, dense, norm = (
        getattr(kmn.layers, f"Slimmable{n}") if slimmable else getattr(layers, n) for n in NAMES
    )
    image = keras.Input((12, 12, 3))
    x = layers.ReLU()(norm()(conv(filters, 3, strides=2, padding="same")(image, **call_arguments)))
    x = layers.GlobalAveragePooling2D()(depthwise(3, depth_multiplier=2, activation="relu")(x))
    return keras.Model(
        image, dense(3, activation="softmax")(dense(filters, activation="relu")(x, **call_arguments))
    )


@pytest.fixture
def twins():
    return randomize(build(True)), randomize(build(False))


def test_a_slimmable_model_equals_its_stock_twin_before_and_after_training(twins):
    x, y = colours(16)
    assert_close(twins[0](x), twins[1](x))
    for model in twins:
        model.compile("sgd", "sparse_categorical_crossentropy")
        model.fit(x, y, batch_size=8, shuffle=False, verbose=0)
    assert_close(twins[0](x), twins[1](x))


def test_it_saves_trains_as_a_family_extracts_and_exports(twins, tmp_path):
    x, y = colours(16)
    twins[0].save(tmp_path / "model.keras")
    smalls = []
    for model in (keras.saving.load_model(tmp_path / "model.keras"), twins[1]):
        net = kmn.MutualNet(model, resolutions=(12, 8))
        net.compile("sgd", "sparse_categorical_crossentropy")
        net.fit(x, y, shuffle=False, verbose=0)
        smalls.append(net.extract(0.5, 12, x))
    assert all(type(layer).__module__.startswith("keras.") for layer in smalls[0].layers)
    assert_close(smalls[0](x), smalls[1](x))
    for name, model in (("small", smalls[0]), ("whole", twins[0])):
        path = kmn.export.to_tflite(model, tmp_path / f"{name}.tflite").path
        assert_close(kmn.export.TFLiteModel(path).predict(x), model(x))


def test_a_width_by_hand_runs_the_leading_channels_on_batch_statistics(twins):
    x, narrow = colours(16)[0], build(False, filters=8)
    narrow.set_weights(
        [
            old.numpy()[tuple(map(slice, new.shape))]
            for old, new in zip(twins[0].weights, narrow.weights, strict=True)
        ]
    )
    before, value = twins[0].get_weights(), x
    for layer in twins[0].layers[1:]:
        is_hidden = getattr(layer, "filters", None) == 16 or getattr(layer, "units", None) == 16
        value = layer(value, training=True, **({"width": 0.5} if is_hidden else {}))
    assert_close(value, narrow(x, training=True))
    assert all(map(np.array_equal, before, twins[0].get_weights(), strict=True))
    with pytest.raises(ValueError, match="Leave it out"):
        kmn.MutualNet(build(True, width=0.5))
