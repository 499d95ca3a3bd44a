import json
import platform

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from keras import layers

from keras_mutualnet import export
from tests.export.subjects import TRAIN, VALIDATION, kinds, run, signed, stored_ops


def chain(shape, *body):
    return keras.Sequential([keras.Input(shape), *body])


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(
    ("quantization", "precision", "tolerance"),
    [
        (None, "float32", 1e-5),
        ("float16", "float16", 0.01),
        ("dynamic", "dynamic", 0.1),
        ("int8", "int8", 0.2),
    ],
)
def test_the_result_describes_the_file(convert, pixel_model, quantization, precision, tolerance):
    x, y = VALIDATION
    before = pixel_model.get_weights()
    result = convert(
        pixel_model,
        quantization=quantization,
        calibration_data=TRAIN[0],
        validation_data=tf.data.Dataset.from_tensor_slices(VALIDATION).batch(32),
        test_data=(x[:50], np.eye(4)[(y[:50] + (np.arange(50) < 10)) % 4]),
    )
    answers, expected = run(result.path, x), np.asarray(pixel_model(x))
    np.testing.assert_allclose(answers, expected, atol=tolerance)
    assert result.accuracy == np.mean(answers.argmax(-1) == y) > 0.9
    assert result.float_accuracy == np.mean(expected.argmax(-1) == y)
    assert result.agreement == np.mean(answers.argmax(-1) == expected.argmax(-1))
    assert result.test_accuracy == np.mean(answers[:50].argmax(-1) == (y[:50] + (np.arange(50) < 10)) % 4)
    assert (result.sample_count, result.test_sample_count) == (200, 50)
    assert result.size_bytes == result.path.stat().st_size
    assert json.loads(json.dumps(result.to_dict()))["ops"] == dict(stored_ops(result.path))
    assert all(map(np.array_equal, before, pixel_model.get_weights(), strict=True))

    latency = export.TFLiteModel(result.path, threads=2).measure_latency(runs=3)
    assert latency.milliseconds > 0
    for condition in ("host CPU", platform.machine(), "LiteRT", "threads: 2", precision):
        assert condition in str(latency)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_training_layers_and_mixed_precision_leave_no_trace(convert, policy):
    model = chain(
        (16, 16, 3),
        layers.RandomFlip(),
        layers.RandomRotation(0.1),
        layers.GaussianNoise(0.1),
        layers.Resizing(16, 16, antialias=True),
        layers.Conv2D(4, 3, dtype=policy),
        layers.SpatialDropout2D(0.5),
        layers.Flatten(),
        layers.Dropout(0.5),
        layers.Dense(3, dtype=policy),
    )
    result = convert(model)
    assert result.inputs[0].shape == (1, 16, 16, 3)
    assert set(kinds(result.path)) <= {"CONV_2D", "RESHAPE", "FULLY_CONNECTED"}
    x = noise(2, 16, 16, 3)
    np.testing.assert_allclose(
        run(result.path, x), np.asarray(model(x, training=False), np.float32), atol=0.05
    )
    assert model.layers[-1].dtype_policy.name == policy


@pytest.mark.parametrize("quantization", [None, "int8"])
def test_blocks_become_one_op_each(convert, quantization):
    model = chain(
        (18, 18, 3),
        layers.Conv2D(4, 3, padding="same"),
        layers.BatchNormalization(moving_mean_initializer="random_normal"),
        layers.ReLU(6),
        layers.ZeroPadding2D(((0, 1), (0, 1))),
        layers.DepthwiseConv2D(3, 2),
        layers.Activation("hard_swish"),
        layers.Conv2D(4, 3, dilation_rate=2, padding="same", activation="relu"),
        layers.DepthwiseConv2D(3, dilation_rate=3, padding="same"),
        layers.Conv2D(4, 3, groups=4),
    )
    result = convert(model, quantization=quantization, calibration_data=noise(16, 18, 18, 3), repair=False)
    plain, depthwise = "CONV_2D", "DEPTHWISE_CONV_2D"
    found = [kind for kind in kinds(result.path) if "QUANTIZE" not in kind]
    assert found == [plain, depthwise, "HARD_SWISH", plain, depthwise, depthwise]


@pytest.mark.parametrize("padding", ["same", "causal", "valid"])
def test_dilated_signals_need_no_space_to_batch(convert, padding):
    model = chain(
        (31, 2),
        layers.Conv1D(4, 3, dilation_rate=4, padding=padding, activation="relu"),
        layers.SeparableConv1D(4, 3, dilation_rate=2, padding="same"),
    )
    x = noise(3, 31, 2)
    result = convert(model)
    assert not [kind for kind in result.ops if "BATCH" in kind]
    np.testing.assert_allclose(run(result.path, x), model(x), atol=1e-5)


@pytest.mark.parametrize("quantization", [None, "int8"])
def test_inputs_and_outputs_keep_their_names_and_places(convert, quantization):
    inputs = [keras.Input((3,), name="yak"), keras.Input((2,), name="bee")]
    joined = layers.Concatenate()(inputs)
    sizes = {"zebra": 2, "apple": 5, "mango": 3}
    model = keras.Model(inputs, [layers.Dense(size, name=name)(joined) for name, size in sizes.items()])
    x = [noise(32, 3), noise(32, 2)]
    result = convert(model, quantization=quantization, calibration_data=x)

    interpreter = Interpreter(str(result.path))
    assert [detail["name"] for detail in interpreter.get_input_details()] == ["yak", "bee"]
    assert [detail["name"] for detail in interpreter.get_output_details()] == list(sizes)
    by_name = interpreter.get_signature_runner()(yak=x[0][:1], bee=x[1][:1])
    in_order = export.TFLiteModel(result.path).predict({"bee": x[1], "yak": x[0]})
    for name, answer, expected in zip(sizes, in_order, model(x), strict=True):
        np.testing.assert_allclose(answer, expected, atol=0.06)
        np.testing.assert_array_equal(by_name[name], answer[:1])


def test_dynamic_range_dense_suits_older_runtimes(convert):
    result = convert(chain((64,), layers.Dense(64)), quantization="dynamic")
    assert result.size_bytes < 2 * 64 * 64
    assert dict(stored_ops(result.path))["FULLY_CONNECTED"] == result.ops["FULLY_CONNECTED"] < 12


class Scale(keras.Layer):
    def build(self, shape):
        self.gain = self.add_weight(shape=shape[-1:], initializer="random_normal")

    def call(self, x):
        return x * self.gain


def u_net():
    image = keras.Input((16, 16, 3))
    skip = layers.Conv2D(4, 3, padding="same", activation="relu")(image)
    low = layers.Conv2D(8, 3, padding="same", groups=2, activation="relu")(layers.MaxPooling2D()(skip))
    ups = [layers.Conv2DTranspose(4, 3, 2, "same")(low), layers.UpSampling2D(interpolation="bilinear")(low)]
    joined = layers.Concatenate()([*ups, layers.UpSampling2D()(low), skip])
    return keras.Model(image, layers.Conv2D(3, 1, activation="softmax")(joined))


def custom_layers():
    bias = tf.constant([1.0, 2.0, 3.0])
    return chain(
        (16, 16, 3),
        layers.Normalization(mean=[0.1, 0.2, 0.3], variance=[1, 2, 3]),
        layers.Lambda(lambda x: keras.ops.square(x) + bias),
        Scale(),
        layers.LayerNormalization(),
        layers.Conv2D(4, 3, activation="gelu"),
        layers.PReLU("ones", shared_axes=(1, 2)),
        layers.GlobalAveragePooling2D(),
    )


def detector():
    image = keras.Input((16, 16, 3))
    features = layers.SeparableConv2D(8, 3, 2, activation="swish")(image)
    boxes = layers.Reshape((-1, 4))(layers.Conv2D(8, 1)(features))
    return keras.Model(image, {"scores": layers.Conv2D(2, 1, activation="sigmoid")(features), "boxes": boxes})


@pytest.mark.parametrize("build", [u_net, custom_layers, detector])
@pytest.mark.parametrize(("quantization", "tolerance"), [(None, 1e-4), ("int8", 0.1)])
def test_other_kinds_of_model(convert, build, quantization, tolerance):
    model, x = build(), noise(16, 16, 16, 3)
    result = convert(model, quantization=quantization, calibration_data=x)
    answers = export.TFLiteModel(result.path).run([x])
    for answer, expected in zip(answers, keras.tree.flatten(model(x)), strict=True):
        assert np.linalg.norm(answer - expected) < tolerance * np.linalg.norm(expected)


def test_open_sizes_come_from_the_calibration_data(convert):
    model = chain((None, None, 3), layers.Conv2D(2, 3), layers.GlobalMaxPooling2D())
    with pytest.raises(ValueError, match="fixed size"):
        convert(model)
    assert convert(model, calibration_data=noise(2, 9, 7, 3)).inputs[0].shape == (1, 9, 7, 3)


def test_a_layer_without_a_builtin_op_is_named(convert, tmp_path):
    model = chain((4, 4), layers.Lambda(tf.linalg.inv, output_shape=(4, 4), name="invert"))
    with pytest.raises(export.ExportError, match=r"MatrixInverse.*'invert'") as caught:
        convert(model)
    assert caught.value.layers == ("invert",)
    assert not list(tmp_path.iterdir())


def test_a_layer_that_is_random_at_inference_is_named(convert):
    jitter = layers.Lambda(lambda x: x + tf.random.uniform(tf.shape(x)), output_shape=(4,), name="jitter")
    with pytest.raises(export.ExportError, match="'jitter' draws random numbers"):
        convert(chain((4,), jitter))


@pytest.mark.parametrize("quantization", [None, "int8"])
def test_a_file_that_answers_unlike_keras_is_refused(convert, quantization):
    centre = layers.Lambda(lambda x: x - keras.ops.mean(x, axis=0, keepdims=True))
    with pytest.raises(export.ExportError, match="rest of the batch"):
        convert(chain((4,), centre), quantization=quantization, calibration_data=noise(16, 4))


def test_files_are_not_overwritten_unasked(pixel_model, tmp_path):
    (tmp_path / "m.h").write_text("mine")
    options = {"target": "micro", "calibration_data": TRAIN[0][:8]}
    with pytest.raises(FileExistsError, match="overwrite=True"):
        export.to_tflite(pixel_model, tmp_path / "m.tflite", **options)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]
    export.to_tflite(pixel_model, tmp_path / "m.tflite", overwrite=True, **options)
    assert "kArenaSize" in (tmp_path / "m.h").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "ios"}, "target must be one of"),
        ({"quantization": "int4"}, "quantization must be one of"),
        ({"quantization": "int8"}, "needs calibration_data"),
        ({"target": "micro", "quantization": "dynamic"}, "no kernels for quantization='dynamic'"),
        ({"labels": ["a", "b"]}, "4 classes, but there are 2 labels"),
        ({"labels": ["a", "b", "c", "two\nlines"]}, "one line"),
        ({"input_range": (1, -1)}, r"\(lowest, highest\)"),
        ({"input_range": (0, 1), "mean": 1, "std": 2}, "not both"),
        ({"mean": 0.5, "std": 0.2}, "multiply them by 255"),
        ({"mean": np.nan, "std": 2}, "finite"),
        ({"mean": [1, 2], "std": 3}, "3 channels"),
        ({"target": "android", "calibration_data": signed(TRAIN[0])}, "input_range"),
        ({"target": "micro", "calibration_data": TRAIN[0] / 255}, "input_range"),
        ({"target": "micro", "calibration_data": TRAIN[0], "input_range": (-1, 1)}, "said to expect -1 to 1"),
        ({"validation_data": noise(2, 16, 16, 2)}, r"validation_data has \(16, 16, 2\)"),
        ({"validation_data": noise(2, 16, 16, 3) * np.nan}, "NaN"),
        ({"test_data": TRAIN[0]}, "needs labels"),
        ({"training": export.QuantizationAwareTraining(TRAIN[0])}, "needs quantization='int8'"),
    ],
)
def test_bad_arguments_are_explained(convert, pixel_model, options, message):
    with pytest.raises(ValueError, match=message):
        convert(pixel_model, **options)
