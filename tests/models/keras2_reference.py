"""Writes models with Keras 2, beside their inputs and outputs. Run as a script, apart from Keras 3."""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
import tf_keras as keras
from tf_keras import layers

SHAPE = (32, 32, 3)


def functional(body):
    image = keras.Input(SHAPE)
    return keras.Model(image, body(image))


def conv_norm(x):
    return layers.BatchNormalization()(layers.Conv2D(3, 3, padding="same")(x))


def trunk():
    return functional(lambda x: conv_norm(conv_norm(x)))


def convolutions():
    return keras.Sequential(
        [
            layers.Conv2D(4, 3, input_shape=SHAPE, kernel_regularizer="l2"),
            layers.BatchNormalization(),
            layers.LeakyReLU(0.1),
            layers.DepthwiseConv2D(3, depth_multiplier=2),
            layers.ReLU(6.0),
            layers.SeparableConv2D(4, 3, strides=2),
            layers.PReLU(shared_axes=[1, 2]),
            layers.Conv2DTranspose(4, 3, strides=2),
            layers.LayerNormalization(),
            layers.SpatialDropout2D(0.1),
            layers.UpSampling2D(),
            layers.Reshape((-1, 4)),
            layers.DepthwiseConv1D(3),
            layers.SeparableConv1D(4, 3),
            layers.Conv1DTranspose(4, 3),
        ]
    )


def preprocessing():
    normalization = layers.Normalization()
    normalization.adapt(np.random.default_rng(0).normal(2, 3, (8, *SHAPE)))
    return keras.Sequential(
        [
            keras.Input(SHAPE),
            normalization,
            layers.Normalization(mean=[1.0, 2.0, 3.0], variance=[4.0, 5.0, 6.0]),
            layers.Normalization(axis=None, mean=1.0, variance=4.0),
            layers.Rescaling([1.0, 2.0, 3.0], offset=-1),
            layers.Resizing(24, 24),
            layers.CenterCrop(20, 20),
            layers.RandomTranslation(0.1, 0.1),
            layers.RandomContrast(0.1),
            layers.RandomBrightness(0.1),
            layers.GaussianNoise(0.1),
            layers.ZeroPadding2D(((0, 1), (0, 1))),
            layers.Cropping2D(1),
            layers.AveragePooling2D(padding="same"),
            layers.MaxPooling2D(),
            layers.ELU(),
            layers.Activation("swish"),
            layers.Dropout(0.1),
            layers.Flatten(),
        ]
    )


def transfer_learning():
    base = trunk()
    for layer in base.layers[:3]:
        layer.trainable = False
    augment = keras.Sequential([layers.RandomFlip(), layers.RandomRotation(0.1), layers.RandomZoom(0.1)])
    preprocess = keras.applications.mobilenet_v2.preprocess_input
    return functional(lambda x: layers.Dense(2)(base(preprocess(augment(x)), training=False)))


def frozen_in_sequential():
    base = trunk()
    base.trainable = False
    base.layers[-2].trainable = True
    return keras.Sequential([base, layers.GlobalAveragePooling2D(), layers.Dense(2)])


def nested_outputs():
    shared, last = trunk(), keras.Sequential([layers.Conv2D(3, 1, input_shape=SHAPE)])
    return functional(lambda x: [shared(shared(x)), last(x)])


def operations():
    def body(x):
        a, b = conv_norm(x), conv_norm(x)
        mixed = (1.0 - tf.sigmoid(a)) * tf.nn.relu6(b) + (a - b) / 4 + 2 * tf.tanh(a)
        return conv_norm(tf.concat([mixed * [1.0, 2.0, 3.0], tf.nn.relu(b) - 0.5], axis=-1))

    return functional(body)


def hard_sigmoid():
    gate = layers.Conv2D(3, 1, activation="hard_sigmoid")
    return functional(lambda x: layers.Activation("hard_sigmoid")(conv_norm(gate(x))))


def mixed_precision():
    return functional(lambda x: layers.Dense(2, dtype=keras.mixed_precision.Policy("mixed_float16"))(x))


def mobilenet_v3():
    return keras.applications.MobileNetV3Small(SHAPE, weights=None, include_top=False)


def main(folder):
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, *SHAPE)).astype("float32")
    for build in (
        convolutions,
        preprocessing,
        transfer_learning,
        frozen_in_sequential,
        nested_outputs,
        operations,
        hard_sigmoid,
        mixed_precision,
        mobilenet_v3,
    ):
        model = build()
        # Default statistics are all alike, and would hide weights loaded in the wrong order.
        for weight in model.weights:
            if weight.shape.rank == 1 and weight.dtype.is_floating:
                weight.assign(rng.uniform(0.5, 1.5, weight.shape))
        for layer in model.layers:
            layer.finalize_state()
        model.save(Path(folder, f"{build.__name__}.h5"))
        np.savez(Path(folder, f"{build.__name__}.npz"), x, *tf.nest.flatten(model(x, training=False)))

    functional(layers.Lambda(lambda x: x * 2, name="double")).save(Path(folder, "lambda.h5"))
    functional(lambda x: tf.math.cumsum(x, axis=1)).save(Path(folder, "cumsum.h5"))
    trunk().save_weights(Path(folder, "weights.h5"))
    trunk().save(Path(folder, "archive.keras"))


if __name__ == "__main__":
    main(sys.argv[1])
