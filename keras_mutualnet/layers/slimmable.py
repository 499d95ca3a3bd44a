"""Stock layers with a `width` call argument, for networks written by hand."""

from typing import Any

import keras
from keras import layers

from ..channels import round_count
from . import narrow

_register = keras.saving.register_keras_serializable(package="keras_mutualnet")


class _Slimmable(keras.Layer):
    """Takes the leading channels of its input's full width, however many of them arrive."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if getattr(self, "data_format", "channels_last") != "channels_last":
            raise ValueError(f"{type(self).__name__} needs data_format='channels_last'.")

    def build(self, input_shape: Any) -> None:
        super().build(input_shape)
        self.input_spec = keras.InputSpec(ndim=len(input_shape))
        self._full_inputs = input_shape[getattr(self, "axis", -1)]

    def _arriving(self, inputs: Any) -> int:
        channels = inputs.shape[getattr(self, "axis", -1)]
        if channels > self._full_inputs:
            raise ValueError(
                f"Layer '{self.name}' has {self._full_inputs} input channels. Received: {channels}"
            )
        return channels

    def _with_bias(self, kernel: Any, outputs: int) -> dict[str, Any]:
        return {"kernel": kernel} | ({"bias": self.bias[:outputs]} if self.use_bias else {})


def _count(size: int, width: float, divisor: int) -> int:
    if not 0 < width <= 1:
        raise ValueError(f"`width` must be above 0 and at most 1. Received: width={width}")
    return round_count(size, width, divisor)


@_register
class SlimmableConv2D(_Slimmable, layers.Conv2D):
    """A `Conv2D` that can compute only its leading filters. It takes `Conv2D`'s arguments.

    Call arguments:
        inputs: The leading channels of the input that the layer was built for.
        width: The fraction of the filters to compute. Leave it at 1 in a model for `MutualNet`.
        divisor: The number of filters is rounded to a multiple of it.

    >>> layer = SlimmableConv2D(32, 3)
    >>> tuple(layer(keras.ops.ones((1, 8, 8, 3)), width=0.5).shape)
    (1, 6, 6, 16)
    """

    def call(self, inputs: Any, width: float = 1.0, divisor: int = 8) -> Any:
        channels, filters = self._arriving(inputs), _count(self.filters, width, divisor)
        if self.groups > 1 and (channels, filters) != (self._full_inputs, self.filters):
            raise ValueError(
                f"Layer '{self.name}' has groups, so its leading channels are not a sub-network. "
                "Wrap the model in `MutualNet`, which slims every group alike."
            )
        return narrow.convolution(
            self, inputs, self._with_bias(self.kernel[..., :channels, :filters], filters)
        )

    def compute_output_spec(self, inputs: Any, width: float = 1.0, divisor: int = 8) -> keras.KerasTensor:
        shape = self.compute_output_shape((*inputs.shape[:-1], self._full_inputs))
        return keras.KerasTensor((*shape[:-1], _count(self.filters, width, divisor)), self.compute_dtype)


@_register
class SlimmableDepthwiseConv2D(_Slimmable, layers.DepthwiseConv2D):
    """A `DepthwiseConv2D` that is as wide as its input. It takes `DepthwiseConv2D`'s arguments."""

    def call(self, inputs: Any) -> Any:
        channels = self._arriving(inputs)
        weights = self._with_bias(self.kernel[:, :, :channels], channels * self.depth_multiplier)
        return narrow.depthwise_convolution(self, inputs, weights)


@_register
class SlimmableDense(_Slimmable, layers.Dense):
    """A `Dense` that can compute only its leading units. It takes `Dense`'s arguments.

    It has the call arguments of `SlimmableConv2D`. Pool before it: the leading channels of a
    flattened map are not its leading features. (`MutualNet` handles `Flatten` itself.)
    """

    def call(self, inputs: Any, width: float = 1.0, divisor: int = 8) -> Any:
        units = _count(self.units, width, divisor)
        return narrow.dense(
            self, inputs, self._with_bias(self.kernel[: self._arriving(inputs), :units], units)
        )

    def compute_output_spec(self, inputs: Any, width: float = 1.0, divisor: int = 8) -> keras.KerasTensor:
        return keras.KerasTensor((*inputs.shape[:-1], _count(self.units, width, divisor)), self.compute_dtype)


@_register
class SlimmableBatchNormalization(_Slimmable, layers.BatchNormalization):
    """A `BatchNormalization` that is as wide as its input. It takes `BatchNormalization`'s arguments.

    The moving statistics belong to the full width. With fewer channels, or with `width` below 1,
    the layer uses the batch's statistics and leaves the moving ones alone.
    """

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None, width: float = 1.0) -> Any:
        channels = self._arriving(inputs)
        if channels == self._full_inputs and width == 1:
            return super().call(inputs, training=training, mask=mask)
        weights = {"gamma": self.gamma, "beta": self.beta}
        sliced = {name: weight[:channels] for name, weight in weights.items() if weight is not None}
        return narrow.batch_normalization(self, inputs, sliced)[0]

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape


STOCK_TWINS: dict[type, type] = {
    SlimmableConv2D: layers.Conv2D,
    SlimmableDepthwiseConv2D: layers.DepthwiseConv2D,
    SlimmableDense: layers.Dense,
    SlimmableBatchNormalization: layers.BatchNormalization,
}
