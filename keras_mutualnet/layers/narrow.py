"""What stock layers compute, given weights that may be slices of their own.

Each function takes the layer for its settings, the input, and the weights by attribute name.
"""

from collections.abc import Mapping
from typing import Any

import keras
from keras import ops

from . import kernels, norm_kernels

type Weights = Mapping[str, Any]


def _cast(layer: keras.Layer, x: Any, weights: Weights) -> tuple[Any, dict[str, Any]]:
    dtype = layer.compute_dtype
    return ops.cast(x, dtype), {name: ops.cast(weight, dtype) for name, weight in weights.items()}


def _finish(layer: keras.Layer, y: Any, weights: Weights) -> Any:
    y = kernels.add_bias(y, weights.get("bias"))
    return y if layer.activation is None else layer.activation(y)


def is_depthwise(convolution: keras.Layer) -> bool:
    """Whether a grouped convolution has one input channel in each group."""
    return convolution.groups > 1 and convolution.kernel.shape[-2] == 1


def is_pointwise(convolution: keras.Layer) -> bool:
    return max(*convolution.kernel_size, *convolution.strides, convolution.groups) == 1


def convolution(layer: keras.Layer, x: Any, weights: Weights) -> Any:
    x, weights = _cast(layer, x, weights)
    if is_pointwise(layer):
        return _finish(layer, kernels.convolve_pointwise(x, weights["kernel"], weights.get("bias")), {})
    if is_depthwise(layer):
        kernel = ops.reshape(weights["kernel"], (*layer.kernel_size, -1, layer.filters // layer.groups))
        return _finish(layer, kernels.convolve_depthwise(layer, x, kernel), weights)
    return _finish(layer, kernels.convolve(layer, x, weights["kernel"], layer.groups), weights)


def depthwise_convolution(layer: keras.Layer, x: Any, weights: Weights) -> Any:
    x, weights = _cast(layer, x, weights)
    return _finish(layer, kernels.convolve_depthwise(layer, x, weights["kernel"]), weights)


def separable_convolution(layer: keras.Layer, x: Any, weights: Weights) -> Any:
    x, weights = _cast(layer, x, weights)
    x = kernels.convolve_depthwise(layer, x, weights["depthwise_kernel"])
    return _finish(layer, kernels.convolve_pointwise(x, weights["pointwise_kernel"], weights.get("bias")), {})


def transposed_convolution(layer: keras.Layer, x: Any, weights: Weights) -> Any:
    x, weights = _cast(layer, x, weights)
    return _finish(layer, kernels.convolve_transposed(layer, x, weights["kernel"]), weights)


def dense(layer: keras.Layer, x: Any, weights: Weights) -> Any:
    x, weights = _cast(layer, x, weights)
    return _finish(layer, ops.matmul(x, weights["kernel"]), weights)


def batch_normalization(
    layer: keras.Layer, x: Any, weights: Weights, moments: tuple[Any, Any] | None = None
) -> tuple[Any, Any, Any]:
    """Normalises by `moments`, or else by the batch's. Returns the result, the mean and the variance."""
    x = ops.cast(x, layer.compute_dtype)
    is_last = layer.axis % len(x.shape) == len(x.shape) - 1
    x = x if is_last else ops.moveaxis(x, layer.axis, -1)
    y, mean, variance = norm_kernels.batch_norm(
        x, weights.get("gamma"), weights.get("beta"), layer.epsilon, moments
    )
    return y if is_last else ops.moveaxis(y, -1, layer.axis), mean, variance


def layer_normalization(layer: keras.Layer, x: Any, weights: Weights) -> Any:
    x = ops.cast(x, "float32")
    mean, variance = ops.moments(x, axes=[-1], keepdims=True)
    y = (x - mean) * ops.rsqrt(variance + layer.epsilon) * weights.get("gamma", 1.0) + weights.get(
        "beta", 0.0
    )
    return ops.cast(y, layer.compute_dtype)
