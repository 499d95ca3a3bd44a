"""TFLite's float ops in TensorFlow, for a batch of any size, so that a program can be trained."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from ..program import Op

_ACTIVATIONS = {
    "NONE": tf.identity,
    "RELU": tf.nn.relu,
    "RELU6": tf.nn.relu6,
    "RELU_N1_TO_1": lambda x: tf.clip_by_value(x, -1, 1),
    "TANH": tf.tanh,
}


def apply(op: Op, inputs: Sequence[Any]) -> tf.Tensor:
    """The output of an op whose kind is in `FUNCTIONS`. `inputs` are laid out as in the file."""
    output = _ACTIVATIONS[op.activation](FUNCTIONS[op.kind](op, *inputs))
    return tf.reshape(output, (-1, *op.output.shape[1:]))


def _window(op: Op) -> dict[str, Any]:
    padding = "SAME" if op.options.padding == schema.Padding.SAME else "VALID"
    return {"strides": (1, op.options.strideH, op.options.strideW, 1), "padding": padding}


def _dilations(op: Op) -> tuple[int, int]:
    return op.options.dilationHFactor, op.options.dilationWFactor


def _convolve(op: Op, x: Any, kernel: Any, bias: Any) -> Any:
    groups = x.shape[-1] // kernel.shape[-1]
    # On a CPU, TensorFlow has no gradient for grouped convolutions.
    parts = zip(tf.split(x, groups, 3), tf.split(tf.transpose(kernel, (1, 2, 3, 0)), groups, 3), strict=True)
    window = _window(op) | {"strides": _window(op)["strides"][1:3], "dilations": _dilations(op)}
    return tf.concat([tf.nn.convolution(*part, **window) for part in parts], 3) + bias


def _convolve_depthwise(op: Op, x: Any, kernel: Any, bias: Any) -> Any:
    kernel = tf.reshape(kernel, (*kernel.shape[1:3], x.shape[-1], -1))
    return tf.nn.depthwise_conv2d(x, kernel, dilations=_dilations(op), **_window(op)) + bias


def _convolve_transposed(op: Op, _: Any, kernel: Any, x: Any, bias: Any) -> Any:
    shape = (tf.shape(x)[0], *op.output.shape[1:])
    return tf.nn.conv2d_transpose(x, tf.transpose(kernel, (1, 2, 0, 3)), shape, **_window(op)) + bias


def _connect_fully(op: Op, x: Any, kernel: Any, bias: Any) -> Any:
    return tf.matmul(tf.reshape(x, (-1, kernel.shape[1])), kernel, transpose_b=True) + bias


def _pool(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda op, x: function(x, (op.options.filterHeight, op.options.filterWidth), **_window(op))


def _resize(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda op, x, size: function(
        x, size, align_corners=op.options.alignCorners, half_pixel_centers=op.options.halfPixelCenters
    )


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda op, *inputs: function(*inputs)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    # `apply` gives every output its shape.
    **dict.fromkeys(("EXPAND_DIMS", "RESHAPE", "SQUEEZE"), lambda op, x, *_: x),
    "ADD": _plain(tf.add),
    "AVERAGE_POOL_2D": _pool(tf.nn.avg_pool2d),
    "CONCATENATION": lambda op, *inputs: tf.concat(inputs, op.options.axis),
    "CONV_2D": _convolve,
    "DEPTHWISE_CONV_2D": _convolve_depthwise,
    "ELU": _plain(tf.nn.elu),
    "FULLY_CONNECTED": _connect_fully,
    "GELU": lambda op, x: tf.nn.gelu(x, op.options.approximate),
    "HARD_SWISH": lambda op, x: x * tf.nn.relu6(x + 3) / 6,
    "LEAKY_RELU": lambda op, x: tf.nn.leaky_relu(x, op.options.alpha),
    "LOGISTIC": _plain(tf.sigmoid),
    "MAX_POOL_2D": _pool(tf.nn.max_pool2d),
    "MAXIMUM": _plain(tf.maximum),
    "MEAN": _plain(tf.reduce_mean),
    "MINIMUM": _plain(tf.minimum),
    "MUL": _plain(tf.multiply),
    "PAD": _plain(tf.pad),
    "REDUCE_MAX": _plain(tf.reduce_max),
    "RELU": _plain(tf.nn.relu),
    "RELU6": _plain(tf.nn.relu6),
    "RESIZE_BILINEAR": _resize(tf.compat.v1.image.resize_bilinear),
    "RESIZE_NEAREST_NEIGHBOR": _resize(tf.compat.v1.image.resize_nearest_neighbor),
    "SOFTMAX": lambda op, x: tf.nn.softmax(op.options.beta * x),
    "SUB": _plain(tf.subtract),
    "TANH": _plain(tf.tanh),
    "TRANSPOSE_CONV": _convolve_transposed,
}
