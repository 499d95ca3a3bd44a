"""Seeded random networks that use every supported layer, with weights that hide no index error."""

import keras
import numpy as np
from keras import layers, ops


def randomize(model, seed=0):
    """Gives biases, norms and their statistics random values, and keeps activations of a sane size."""
    random = np.random.default_rng(seed)
    for weight in model.weights:
        shape = tuple(weight.shape)
        if weight.dtype != "float32":
            continue
        if "kernel" in weight.name:
            is_depthwise = len(shape) > 2 and shape[-1] <= 2 < shape[-2]
            fan_in = np.prod(shape[:-2] if is_depthwise else shape[:-1])
            weight.assign(random.normal(0, fan_in**-0.5, shape))
        elif weight.name in ("gamma", "moving_variance", "variance"):
            weight.assign(random.uniform(0.5, 1.5, shape))
        else:
            weight.assign(random.normal(0, 0.2, shape))
    for layer in model._flatten_layers():
        if isinstance(layer, layers.Normalization):
            layer.finalize_state()
    return model


def inputs_for(model, count=6, seed=0):
    return np.random.default_rng(seed).normal(size=(count, *model.input_shape[1:])).astype("float32")


class _Blocks:
    """Each public method maps a tensor to another, on images or on signals."""

    def __init__(self, random, rank):
        self._random, self._rank = random, rank

    def _layer(self, name):
        return getattr(layers, name.replace("*", f"{self._rank}D"))

    def _count(self):
        return int(self._random.integers(3, 14))

    def _conv(self, x, filters=None, size=3, **kwargs):
        return self._layer("Conv*")(filters or self._count(), size, padding="same", **kwargs)(x)

    def conv_norm(self, x):
        return layers.ReLU(6.0)(layers.BatchNormalization()(self._conv(x, use_bias=False)))

    def dilated(self, x):
        return self._conv(x, dilation_rate=2, activation="swish")

    def depthwise(self, x):
        layer = self._layer("DepthwiseConv*")(3, padding="same", depth_multiplier=2)
        return self._conv(layers.BatchNormalization(scale=False)(layer(x)), size=1)

    def separable(self, x):
        return self._layer("SeparableConv*")(self._count(), 3, padding="same", depth_multiplier=2)(x)

    def grouped(self, x):
        return self._conv(self._conv(self._conv(x, 12, 1), 18, groups=3), size=1)

    def depthwise_as_groups(self, x):
        return self._conv(self._conv(x, 6, 1), 12, groups=6)

    def residual(self, x):
        return layers.Add()([x, self._conv(self.conv_norm(x), x.shape[-1])])

    def merges(self, x):
        for merge in (layers.Subtract, layers.Average, layers.Maximum, layers.Minimum):
            x = merge()([x, self._conv(x, x.shape[-1], 1)])
        return x

    def concat(self, x):
        return layers.BatchNormalization()(layers.Concatenate()([self._conv(x), x, self._conv(x, size=1)]))

    def concat_self(self, x):
        return self._conv(layers.Concatenate()([x, x]), size=1)

    def concat_then_add(self, x):
        left = layers.Concatenate()([self._conv(x, 4), self._conv(x, 8)])
        return left + ops.concatenate([self._conv(x, 7), self._conv(x, 5)], axis=-1)

    def squeeze_excite(self, x):
        gate = layers.Dense(self._count(), activation="relu")(self._layer("GlobalAveragePooling*")()(x))
        gate = layers.Dense(x.shape[-1], activation="sigmoid")(gate)
        return layers.Multiply()([x, layers.Reshape((*[1] * self._rank, x.shape[-1]))(gate)])

    def gate_with_ops(self, x):
        gate = self._conv(ops.mean(x, axis=list(range(1, self._rank + 1)), keepdims=True), x.shape[-1], 1)
        return x * (ops.relu6(gate + 3.0) * (1 / 6))

    def spatial_attention(self, x):
        return layers.Multiply()([x, self._conv(x, 1, activation="sigmoid")])

    def channel_attention(self, x):
        return layers.Multiply()([x, layers.Softmax()(self._conv(x, x.shape[-1], 1))])

    def shared(self, x):
        layer, norm = self._layer("Conv*")(self._count(), 3, padding="same"), layers.BatchNormalization()
        return layers.Concatenate()([norm(layer(self._conv(x, 9, 1))), layer(self._conv(x, 9, 1))])

    def nested(self, x):
        inner = keras.Input(x.shape[1:])
        stack = keras.Sequential([self._layer("Conv*")(self._count(), 1), layers.BatchNormalization()])
        return keras.Model(inner, stack(self.residual(inner)))(x)

    def layer_norm(self, x):
        return layers.Dense(self._count(), activation="gelu")(layers.LayerNormalization()(self._conv(x, 12)))

    def activations(self, x):
        x = layers.PReLU(shared_axes=list(range(1, self._rank + 1)))(self._conv(x))
        return layers.Activation("tanh")(layers.ELU()(layers.LeakyReLU()(x)))

    def noise(self, x):
        for layer in (layers.Dropout, self._layer("SpatialDropout*"), layers.AlphaDropout):
            x = layer(0.1)(x)
        x = layers.GaussianDropout(0.1)(layers.GaussianNoise(0.1)(x))
        return layers.Rescaling(0.5, 0.1)(layers.Identity()(layers.ActivityRegularization(l2=1e-4)(x)))

    def down_and_up(self, x):
        low = self._conv(self._layer("MaxPooling*")(2)(x))
        up = self._layer("Conv*Transpose")(self._count(), 3, strides=2, padding="same")(low)
        return layers.Concatenate()([x, up, self._layer("UpSampling*")(2)(low)])

    def pad_and_crop(self, x):
        x = self._layer("AveragePooling*")(3, 1)(self._layer("ZeroPadding*")(2)(x))
        return self._layer("Cropping*")(1)(x)

    def resizing(self, x):
        if self._rank == 1:
            return self._conv(x, strides=1)
        return layers.Resizing(*x.shape[1:3])(self._conv(x, strides=2))

    def unknown(self, x):
        return self._conv(layers.Lambda(lambda t: ops.flip(t, -1))(self._conv(x)))


BLOCKS = [name for name in vars(_Blocks) if not name.startswith("_")]
SEEDS = range(14)
"""Together these use every block, on images and on signals."""


def random_model(seed, classes=5, without=()):
    """Four blocks and a head of logits. Odd seeds take signals `(12, 2)`, even ones images `(8, 12, 3)`."""
    random = np.random.default_rng(seed)
    rank = 1 if seed % 2 else 2
    blocks = _Blocks(random, rank)
    order = np.random.default_rng(seed // len(SEEDS) * 2 + rank).permutation(BLOCKS)
    inputs = keras.Input((12, 2) if rank == 1 else (8, 12, 3))
    x = blocks.conv_norm(inputs)
    for name in np.roll(order, -4 * (seed // 2))[:4]:
        x = x if name in without else getattr(blocks, name)(x)
    head = ("Flatten", "GlobalAveragePooling*", "GlobalMaxPooling*")[seed // 2 % 3]
    x = layers.BatchNormalization()(layers.Dense(10)(blocks._layer(head)()(x)))
    return randomize(keras.Model(inputs, layers.Dense(classes)(x)), seed)
