"""Both batch-norm kernels against float64 arithmetic, whichever of them this CPU would choose."""

import numpy as np
import pytest
import tensorflow as tf

from keras_mutualnet.layers import norm_kernels
from tests.small import assert_close


def plain_norm(x, gamma, beta):
    mean, variance = tf.nn.moments(x, list(range(x.shape.rank - 1)))
    return (x - mean) / tf.sqrt(variance + 1e-3) * gamma + beta, mean, variance


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("shape", [(8, 24, 24, 16), (5, 3, 4, 7), (6, 9, 8), (4, 3), (1, 1, 1, 8)])
def test_outputs_moments_and_gradients(shape, is_streamed, monkeypatch):
    monkeypatch.setattr(norm_kernels, "has_slow_fused_norm", lambda: is_streamed)
    random = np.random.default_rng(0)
    # A mean far from zero would ruin a variance taken without centring.
    given = [random.normal(100, 2, shape), *random.normal(size=(2, shape[-1]))]
    given, upstream = [each.astype("float32") for each in given], random.normal(size=shape)

    def results(norm, dtype):
        inputs = [tf.constant(each, dtype) for each in given]
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs = norm(*inputs)
        return [*outputs, *tape.gradient(outputs[0], inputs, tf.constant(upstream, dtype))]

    got = results(lambda *inputs: norm_kernels.batch_norm(*inputs, 1e-3), "float32")
    for ours, expected in zip(got, results(plain_norm, "float64"), strict=True):
        assert_close(ours, expected, 1e-3)
