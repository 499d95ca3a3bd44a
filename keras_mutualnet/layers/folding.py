"""Batch norm as part of the convolution before it, which saves its trips through memory."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
from keras import ops

from . import kernels, narrow
from .narrow import Weights

# Past these, the covariance of a 1x1 convolution's inputs costs more than a batch norm of its outputs.
_MOST_INPUTS = 64
_LEAST_EXPANSION = 4


@dataclass(frozen=True)
class Pending:
    """A convolution without activation that has not run yet.

    Attributes:
        layer: Its layer.
        x: Its input.
        weights: Its kernel and bias.
        run: Gives its output for other weights.
    """

    layer: keras.Layer
    x: Any
    weights: Weights
    run: Callable[[Weights], Any]


def batch_normalization(
    norm: keras.Layer, source: Any, weights: Weights, moments: tuple[Any, Any] | None = None
) -> tuple[Any, Any, Any]:
    """`narrow.batch_normalization` of a tensor, or of a `Pending` convolution's output."""
    if not isinstance(source, Pending):
        return narrow.batch_normalization(norm, source, weights, moments)
    if moments is None and not _is_cheap_expansion(source.layer):
        return narrow.batch_normalization(norm, source.run(source.weights), weights)
    kernel, bias = source.weights["kernel"], source.weights.get("bias", 0.0)
    mean, variance = moments or _moments_of_product(source.x, kernel, bias)
    scale = ops.rsqrt(variance + norm.epsilon) * weights.get("gamma", 1.0)
    shift = (bias - mean) * scale + weights.get("beta", 0.0)
    if hasattr(source.layer, "depth_multiplier"):
        scale = ops.reshape(scale, (-1, source.layer.depth_multiplier))
    return source.run({"kernel": kernel * scale, "bias": shift}), mean, variance


def _is_cheap_expansion(layer: keras.Layer) -> bool:
    if hasattr(layer, "depth_multiplier") or not narrow.is_pointwise(layer):
        return False
    inputs, outputs = layer.kernel.shape[-2:]
    return inputs <= _MOST_INPUTS and outputs >= _LEAST_EXPANSION * inputs


def _moments_of_product(x: Any, kernel: Any, bias: Any) -> tuple[Any, Any]:
    """The batch's mean and variance of `x @ kernel + bias`, from the mean and covariance of `x`."""
    inputs = ops.shape(kernel)[-2]
    rows, matrix = ops.reshape(ops.cast(x, "float32"), (-1, inputs)), ops.reshape(kernel, (inputs, -1))
    mean, covariance = kernels.covariance(rows)
    return (mean @ matrix)[0] + bias, ops.relu(ops.sum(matrix * (covariance @ matrix), axis=0))
