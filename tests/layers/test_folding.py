"""Batch norm that is folded into its convolution, against the stock layers."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import keras_mutualnet as kmn
from tests.small import assert_close
from tests.topologies import randomize


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("affine", [True, False])
def test_outputs_gradients_and_statistics_equal_the_stock_layers(training, affine):
    convolutions = [
        layers.Conv2D(16, 1, use_bias=affine),
        layers.DepthwiseConv2D(3, depth_multiplier=2),
        layers.Conv2D(64, 3, groups=32),
        layers.Conv2D(8, 1),
    ]
    stack = [keras.Input((8, 8, 3))]
    for each in convolutions:
        stack += [each, layers.BatchNormalization(momentum=0.5, center=affine, scale=affine), layers.ELU()]
    model = randomize(keras.Sequential([*stack, layers.Conv2D(2, 1)]))
    net = kmn.MutualNet(model)
    x = np.random.default_rng(0).normal(5, 2, (6, 8, 8, 3)).astype("float32")

    def observed(each):
        with tf.GradientTape() as tape:
            y = each(x, training=training)
            loss = tf.reduce_sum(tf.sin(y))
        parts = tape.gradient(loss, each.trainable_weights), each.non_trainable_weights
        return y, *(np.concatenate([np.ravel(part) for part in group]) for group in parts)

    for ours, stock in zip(observed(net), observed(model), strict=True):
        assert_close(ours, stock)
