import keras
import numpy as np
import onnxruntime
import pytest
from keras import layers

from keras_mutualnet import export
from tests.export.subjects import VALIDATION


def test_a_model_that_was_never_called_keeps_its_names_and_answers(tmp_path):
    image = keras.Input((12, 12, 3), name="picture")
    x = layers.Conv2D(4, 3, activation="hard_swish")(layers.RandomFlip()(image))
    x = layers.BatchNormalization(moving_mean_initializer="random_normal")(layers.DepthwiseConv2D(3)(x))
    x = layers.Dropout(0.5)(layers.Flatten()(x))
    model = keras.Model(
        image, [layers.Dense(2, name="zebra")(x), layers.Dense(3, "softmax", name="apple")(x)]
    )
    result = export.to_onnx(model, tmp_path / "m.onnx")

    session = onnxruntime.InferenceSession(result.path)
    assert (
        [output.name for output in session.get_outputs()] == ["zebra", "apple"] == list(result.output_names)
    )
    batch = np.random.default_rng(0).normal(size=(5, 12, 12, 3)).astype(np.float32)
    for answer, expected in zip(
        session.run(None, {"picture": batch}), model(batch, training=False), strict=True
    ):
        np.testing.assert_allclose(answer, expected, atol=1e-5)
    with pytest.raises(FileExistsError):
        export.to_onnx(model, result.path)


def test_the_accuracy_is_the_files(pixel_model, tmp_path):
    x, y = VALIDATION[0], np.where(np.arange(200) < 50, 0, VALIDATION[1])
    result = export.to_onnx(pixel_model, tmp_path / "m.onnx", validation_data=(x, y))
    (scores,) = onnxruntime.InferenceSession(result.path).run(None, {result.input_names[0]: np.float32(x)})
    assert result.accuracy == np.mean(scores.argmax(-1) == y) < 0.9
    assert (result.agreement, result.sample_count) == (1, 200)


def test_gelu_groups_and_layer_normalization_convert(tmp_path):
    body = [layers.Conv2D(4, 3, groups=4), layers.LayerNormalization(), layers.Dense(4, "gelu")]
    model = keras.Sequential(
        [keras.Input((8, 8, 4)), *body, layers.Conv2D(4, 3, groups=2, activation="swish")]
    )
    result = export.to_onnx(model, tmp_path / "m.onnx")
    batch = np.random.default_rng(0).normal(size=(3, 8, 8, 4)).astype(np.float32)
    (answer,) = onnxruntime.InferenceSession(result.path).run(None, {result.input_names[0]: batch})
    np.testing.assert_allclose(answer, model(batch), atol=1e-4)
