"""TensorFlow kernels for tensors whose sizes are known only at run time.

`keras.ops` compiles convolutions with XLA when it cannot see that channel counts agree, which
costs several times the speed.
"""

from typing import Any

import keras
import tensorflow as tf


def convolve(layer: keras.Layer, x: Any, kernel: Any, groups: int = 1) -> Any:
    """A convolution with the strides, padding and dilation of `layer`."""
    if groups > 1:
        pieces = zip(tf.split(x, groups, -1), tf.split(kernel, groups, -1), strict=True)
        return tf.concat([convolve(layer, *piece) for piece in pieces], -1)
    padding = layer.padding.upper()
    if padding == "CAUSAL":
        x, padding = (
            tf.pad(x, [[0, 0], [layer.dilation_rate[0] * (layer.kernel_size[0] - 1), 0], [0, 0]]),
            "VALID",
        )
    if max(layer.dilation_rate) == 1:
        return tf.nn.convolution(x, kernel, layer.strides, padding)
    # What `dilations=` does, except that it wants the kernel's whole shape to be static.
    return tf.nn.with_space_to_batch(
        x,
        layer.dilation_rate,
        padding,
        lambda tiles, _, padding: tf.nn.convolution(tiles, kernel, padding=padding),
        filter_shape=(*layer.kernel_size, 1, 1),
    )


def convolve_pointwise(x: Any, kernel: Any, bias: Any | None) -> Any:
    """As a matrix product, which costs less to set up for each new shape than a convolution."""
    shape, matrix = tf.shape(x), tf.squeeze(kernel, [*range(len(kernel.shape) - 2)])
    leading, channels = tf.split(shape, [-1, 1])
    rows = tf.reshape(x, tf.concat([[-1], channels], 0))
    y = tf.reshape(add_bias(tf.matmul(rows, matrix), bias), tf.concat([leading, [-1]], 0))
    y.set_shape([*x.shape[:-1], kernel.shape[-1]])
    return y


def convolve_depthwise(layer: keras.Layer, x: Any, kernel: Any) -> Any:
    """A depthwise convolution; `kernel` is `(*window, channels, multiplier)`."""
    strides, dilations = tuple(layer.strides), tuple(layer.dilation_rate)
    is_1d = len(strides) == 1
    if is_1d:
        x, kernel, strides, dilations = x[:, None], kernel[None], strides * 2, (1, *dilations)
    y = tf.nn.depthwise_conv2d(x, kernel, (1, *strides, 1), layer.padding.upper(), dilations=dilations)
    return y[:, 0] if is_1d else y


def convolve_transposed(layer: keras.Layer, x: Any, kernel: Any) -> Any:
    """A transposed convolution; `kernel` is `(*window, filters, channels)`."""
    # The output's size is affine in the input's, so Keras's own answer for one size gives all.
    probe = 8
    rank = len(layer.strides)
    probed = layer.compute_output_shape((1, *[probe] * rank, 1))[1:-1]
    batch, *sizes, _ = keras.ops.shape(x)
    sizes = [
        (size - probe) * stride + at for size, stride, at in zip(sizes, layer.strides, probed, strict=True)
    ]
    shape = tf.stack([batch, *sizes, keras.ops.shape(kernel)[-2]])
    return tf.nn.conv_transpose(
        x, kernel, shape, layer.strides, layer.padding.upper(), dilations=layer.dilation_rate
    )


def covariance(rows: Any) -> tuple[Any, Any]:
    """The mean of a matrix's rows, as one row, and their covariance."""
    count = tf.cast(tf.shape(rows)[0], rows.dtype)
    mean = tf.reduce_sum(rows, 0) / count
    centred = tf.nn.bias_add(rows, -mean)
    return mean[None], tf.matmul(centred, centred, transpose_a=True) / count


def add_bias(x: Any, bias: Any | None) -> Any:
    return x if bias is None else tf.nn.bias_add(x, bias)
