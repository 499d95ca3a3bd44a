"""Every rewrite of a float program, and its replay in TensorFlow, must answer as Keras does."""

import keras
import numpy as np
import pytest
from keras import layers

from keras_mutualnet.export import flatbuffer, to_tflite
from keras_mutualnet.export.int8 import tensorflow_ops
from keras_mutualnet.export.int8.calibration import calibrate
from keras_mutualnet.export.int8.equalization import equalize
from keras_mutualnet.export.int8.gates import open_gates
from keras_mutualnet.export.int8.ops import Weights, bias_index, has_kernel

X = np.random.default_rng(0).normal(size=(6, 12, 10, 3)).astype(np.float32)


def excited(x, gate):
    pooled = layers.GlobalAveragePooling2D(keepdims=True)(x)
    return x * layers.Conv2D(x.shape[-1], 1, activation=gate)(pooled)


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """A model with most kinds of op and very unequal channels, as a program, with Keras's answers."""
    image = keras.Input(X.shape[1:])
    x = layers.ZeroPadding2D(1)(layers.Rescaling([0.5, 1, 2], 0.3)(image))
    x = excited(layers.Conv2D(8, 3, 2, activation="hard_swish")(x), "hard_sigmoid")
    x = skip = layers.Conv2D(8, 1)(x)
    x = layers.DepthwiseConv2D(3, padding="same", depth_multiplier=2, dilation_rate=2, activation="swish")(x)
    x = layers.Conv2D(8, 3, padding="same", groups=2)(excited(x, "sigmoid")) + skip
    x = layers.Conv2DTranspose(6, 3, 2, "same", activation="relu")(x)
    x = layers.Conv2D(6, 3, padding="same", dilation_rate=2, activation="relu6")(layers.MaxPooling2D()(x))
    x = layers.LeakyReLU(0.1)(layers.Conv2D(6, 1)(layers.AveragePooling2D(2, padding="same")(x)))
    ups = [layers.UpSampling2D(interpolation="bilinear")(x), layers.UpSampling2D()(keras.ops.tanh(x))]
    x = layers.Conv2D(4, 1, activation="relu")(layers.Concatenate()(ups))
    model = keras.Model(image, layers.Dense(3)(layers.Dense(5, "relu")(layers.Flatten()(x))))
    random = np.random.default_rng(0)
    model.set_weights(
        [
            (w + random.normal(0, 0.1, w.shape)) * random.lognormal(-0.5, 1, w.shape[-1])
            for w in model.get_weights()
        ]
    )
    path = to_tflite(model, tmp_path_factory.mktemp("rewrites") / "model.tflite").path
    return flatbuffer.read(path.read_bytes()), np.asarray(model(X))


def test_equalization_keeps_the_answers_and_knows_the_new_ranges(converted):
    program, expected = converted
    opened, statistics = open_gates(program, calibrate(program, [X], [None]))
    assert "HARD_SWISH" not in [op.kind for op in opened.ops]
    equalized, statistics = equalize(opened, statistics)
    np.testing.assert_allclose(flatbuffer.run(equalized, [X])[0], expected, rtol=1e-3, atol=1e-4)

    pairs = [(old, new) for old, new in zip(opened.ops, equalized.ops, strict=True) if has_kernel(old)]
    changed = [not np.allclose(Weights.of(old).kernel, Weights.of(new).kernel) for old, new in pairs]
    assert np.mean(changed) > 0.8
    measured = calibrate(equalized, [X], [None])
    for _, op in pairs:
        # The input of a sigmoid is known only as far as it matters.
        if statistics[op.output].range[1] != 8:
            np.testing.assert_allclose(
                statistics[op.output].range[1], measured[op.output].range[1], rtol=1e-3
            )


def test_the_replay_for_training_answers_as_keras_does(converted):
    program, expected = converted
    values = {program.inputs[0]: X}
    for op in program.ops:
        inputs = [values.get(tensor, tensor.data) for tensor in op.inputs]
        if has_kernel(op):
            inputs[bias_index(op) :] = [Weights.of(op).bias]
        values[op.output] = tensorflow_ops.apply(op, inputs)
    np.testing.assert_allclose(values[program.outputs[0]], expected, rtol=1e-3, atol=1e-4)
