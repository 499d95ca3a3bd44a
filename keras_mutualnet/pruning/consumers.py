"""The layers that mix channels, split into what they read and the linear map that mixes it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from ..graph import Call
from ..layers import kernels, narrow
from ..layers.narrow import Weights
from ..network import Network
from ..rules import BatchNorm, linear

_MIXERS = (linear.Dense, linear.Convolution, linear.SeparableConvolution, linear.TransposedConvolution)


@dataclass(frozen=True)
class Mixer:
    """A call of Dense or of a convolution that is not depthwise.

    A separable convolution counts as its pointwise half, which reads the depthwise half's output.
    """

    call: Call
    rule: linear.Linear

    @property
    def is_separable(self) -> bool:
        return isinstance(self.rule, linear.SeparableConvolution)

    @property
    def is_transposed(self) -> bool:
        return isinstance(self.rule, linear.TransposedConvolution)

    @property
    def kernel_name(self) -> str:
        return "pointwise_kernel" if self.is_separable else "kernel"

    @property
    def groups(self) -> int:
        return self.call.operation.groups if isinstance(self.rule, linear.Convolution) else 1

    def read(self, x: Any, weights: Weights) -> Any:
        """What the kernel mixes, given the call's input."""
        layer = self.call.operation
        x = ops.cast(x, layer.compute_dtype)
        if not self.is_separable:
            return x
        return kernels.convolve_depthwise(
            layer, x, ops.cast(weights["depthwise_kernel"], layer.compute_dtype)
        )

    def mix(self, features: Any, weights: Weights) -> Any:
        """The output before the activation."""
        layer = self.call.operation
        kernel, bias = (
            ops.cast(weights[name], layer.compute_dtype) if name in weights else None
            for name in (self.kernel_name, "bias")
        )
        if isinstance(self.rule, linear.Dense):
            return kernels.add_bias(ops.matmul(features, kernel), bias)
        if self.is_separable:
            return kernels.convolve_pointwise(features, kernel, bias)
        if self.is_transposed:
            return kernels.add_bias(kernels.convolve_transposed(layer, features, kernel), bias)
        return kernels.add_bias(kernels.convolve(layer, features, kernel, self.groups), bias)

    def activate(self, mixed: Any) -> Any:
        activation = self.call.operation.activation
        return mixed if activation is None else activation(mixed)

    def taps(self, size: tuple[int, ...]) -> np.ndarray:
        """For each output position, the input positions under the kernel; -1 is padding."""
        numbers = np.arange(np.prod(size, dtype=int))
        if isinstance(self.rule, linear.Dense) or self.is_separable:
            return numbers[:, None]
        # The layer's own arithmetic, on a map of position numbers, covers every stride and padding.
        layer = self.call.operation
        count = int(np.prod(layer.kernel_size))
        image = (numbers + 1).reshape(1, *size, 1).astype(np.float32)
        one_hot = np.eye(count, dtype=np.float32).reshape(*layer.kernel_size, 1, count)
        with tf.device("CPU"):  # A GPU may multiply with too few bits.
            if self.is_transposed:
                found = kernels.convolve_transposed(
                    layer, tf.constant(image), tf.constant(one_hot.swapaxes(-1, -2))
                )
            else:
                found = kernels.convolve(layer, image, one_hot)
        return np.rint(found).astype(int).reshape(-1, count) - 1

    def inputs_first(self, kernel: np.ndarray) -> np.ndarray:
        """The kernel as `(*window, inputs, outputs)`. Applied again, it restores the layer's order."""
        return kernel.swapaxes(-1, -2) if self.is_transposed else kernel


def mixers_of(network: Network) -> dict[Call, Mixer]:
    return {
        call: Mixer(call, site.rule)
        for call, site in network.sites.items()
        if isinstance(site.rule, _MIXERS) and site.rule.mixes(call)
    }


class Replay:
    """Runs single calls of a network in inference mode, with any weights.

    Args:
        network: The network.
        values: Weights of any size to use in place of the layers' own, by `id(variable)`.
    """

    def __init__(self, network: Network, values: Mapping[int, Any] | None = None) -> None:
        self._network, self._values = network, values or {}
        self._tensors: dict[int, tuple[Any, Any]] = {}
        self.mixers = mixers_of(network)

    def weights(self, call: Call) -> dict[str, Any]:
        return {name: self._tensor(each) for name, each in self._network.sites[call].weights.items()}

    def _tensor(self, weight: keras.Variable) -> Any:
        """Converted once, and again if its entry in `values` is replaced."""
        value = self._values.get(id(weight), weight)
        if self._tensors.get(id(weight), (None,))[0] is not value:
            self._tensors[id(weight)] = value, ops.convert_to_tensor(value)
        return self._tensors[id(weight)][1]

    def __call__(
        self,
        call: Call,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        tap: Callable[[Any], Any] | None = None,
    ) -> Any:
        """Computes the call. `tap` gets what it reads, and returns what it is to read."""
        layer, site, tap = call.operation, self._network.sites.get(call), tap or (lambda x: x)
        if mixer := self.mixers.get(call):
            weights = self.weights(call)
            return mixer.activate(mixer.mix(tap(mixer.read(args[0], weights)), weights))
        if isinstance(layer, keras.Layer):
            kwargs = kwargs | {"training": False}
        if site is None:
            return layer(*args, **kwargs)
        x, weights = tap(args[0]), self.weights(call)
        if isinstance(site.rule, BatchNorm):
            moments = (weights["moving_mean"], weights["moving_variance"])
            return narrow.batch_normalization(layer, x, weights, moments)[0]
        return site.rule.run(call, (x, *args[1:]), kwargs, weights)
