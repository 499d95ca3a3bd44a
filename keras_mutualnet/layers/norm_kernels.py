"""Batch norm in TensorFlow's kernels. `keras.ops` has no fused one, and takes several times as long."""

import functools
from typing import Any

import keras
import numpy as np
import tensorflow as tf

_POINTWISE = {"strides": [1] * 4, "padding": "VALID"}


def batch_norm(
    x: Any, gamma: Any | None, beta: Any | None, epsilon: float, moments: tuple[Any, Any] | None = None
) -> tuple[Any, Any, Any]:
    """Normalises the last axis by `moments`, or else by the batch's. Returns it, the mean and variance."""
    rank = len(x.shape)
    shape = tf.shape(x)
    maps = x if rank == 4 else tf.reshape(x, [shape[0], 1, -1, keras.ops.shape(x)[-1]])
    gamma = tf.ones(shape[-1:]) if gamma is None else tf.cast(gamma, tf.float32)
    beta = tf.zeros(shape[-1:]) if beta is None else tf.cast(beta, tf.float32)
    if moments is None and x.dtype == tf.float32 and has_slow_fused_norm():
        y, mean, variance = _streamed(maps, gamma, beta, epsilon)
    else:
        y, mean, variance = _fused(maps, gamma, beta, epsilon, moments)
    return y if rank == 4 else tf.ensure_shape(tf.reshape(y, shape), x.shape), mean, variance


@functools.cache
def has_slow_fused_norm() -> bool:
    """With AVX2, oneDNN writes half a cache line at a time, and takes as long as ten passes over the maps."""
    extensions = np.show_config("dicts")["SIMD Extensions"].get("found", ())
    return "X86_V3" in extensions and "X86_V4" not in extensions and not tf.config.get_visible_devices("GPU")


def _fused(maps: Any, gamma: Any, beta: Any, epsilon: float, moments: tuple[Any, Any] | None) -> Any:
    mean, variance = moments or (tf.constant([]), tf.constant([]))
    y, mean, variance, *_ = tf.raw_ops.FusedBatchNormV3(
        x=maps,
        scale=gamma,
        offset=beta,
        mean=mean,
        variance=variance,
        epsilon=epsilon,
        is_training=not moments,
    )
    if moments:
        return y, *moments
    # The kernel reports the unbiased variance, and Keras keeps the biased one.
    samples = tf.cast(tf.size(maps) // tf.size(gamma), tf.float32)
    return y, mean, variance * tf.math.divide_no_nan(samples - 1, samples)


def _streamed(maps: Any, gamma: Any, beta: Any, epsilon: float) -> Any:
    """`_fused` by the batch's moments, from ops that go through memory in order. Its gradient stays fused."""
    moments = []

    @tf.custom_gradient
    def normalize(maps: Any, gamma: Any, beta: Any) -> Any:
        samples = tf.cast(tf.size(maps) / tf.size(gamma), tf.float32)
        mean = tf.raw_ops.BiasAddGrad(out_backprop=maps) / samples
        centred = tf.nn.bias_add(maps, -mean)
        kernel = tf.reshape(gamma, (1, 1, -1, 1))
        # A 1x1 depthwise filter's gradient is each channel's sum of products, with no map in between.
        squares = tf.nn.depthwise_conv2d_backprop_filter(centred, tf.shape(kernel), centred, **_POINTWISE)
        spread = squares / samples
        kernel *= tf.math.rsqrt(spread + epsilon)
        variance = tf.squeeze(spread, (0, 1, 3))
        moments.extend([mean, variance])

        def gradient(upstream: Any) -> Any:
            return tf.raw_ops.FusedBatchNormGradV3(
                y_backprop=upstream,
                x=centred,
                scale=gamma,
                reserve_space_1=tf.zeros_like(mean),
                reserve_space_2=variance,
                reserve_space_3=variance,
                epsilon=epsilon,
            )[:3]

        scaled = tf.raw_ops.DepthwiseConv2dNative(input=centred, filter=kernel, **_POINTWISE)
        return tf.nn.bias_add(scaled, beta), gradient

    return normalize(maps, gamma, beta), *moments
