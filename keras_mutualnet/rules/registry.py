"""Which rule a layer has. Types match exactly: a subclass may do anything."""

import keras
from keras import layers

from ..layers import STOCK_TWINS
from . import elementwise, linear, normalization, shaping
from .base import Rule
from .elementwise import Channelwise, PerChannel

_RULES: dict[type, Rule] = {}
_UNEXPORTED: dict[str, Rule] = {}
"""For `keras.ops` nodes and the layers inside `keras.applications`, whose classes have no public name."""


def register(kind: type[keras.Operation], rule: Rule) -> None:
    """Gives a layer class a rule, so that the channels that it touches can be slimmed and pruned.

    Register before building or loading a network that uses the layer.

    Args:
        kind: The class. Its subclasses need their own registration.
        rule: `Channelwise()`, `PerChannel(...)`, or an instance of your own subclass of `Rule`.
    """
    if not (isinstance(kind, type) and issubclass(kind, keras.Operation) and isinstance(rule, Rule)):
        raise TypeError(f"Expected a layer class and a Rule instance. Received: {kind!r}, {rule!r}")
    _RULES[kind] = rule


def rule_for(kind: type) -> Rule | None:
    """The rule of a class of layer or op, or None if it is unknown."""
    kind = STOCK_TWINS.get(kind, kind)
    if kind in _RULES:
        return _RULES[kind]
    module = kind.__module__
    if module.startswith("keras.") and (".applications." in module or not issubclass(kind, keras.Layer)):
        return _UNEXPORTED.get(kind.__name__)
    return None


def _layers(rule: Rule, names: str) -> None:
    """Registers Keras's layers by name; `*` stands for both `1D` and `2D`."""
    for name in names.split():
        for variant in {name.replace("*", "1D"), name.replace("*", "2D")}:
            register(getattr(layers, variant), rule)


def _unexported(rule: Rule, names: str) -> None:
    _UNEXPORTED.update(dict.fromkeys(names.split(), rule))


_layers(linear.Dense(), "Dense")
_layers(linear.Convolution(), "Conv*")
_layers(linear.DepthwiseConvolution(), "DepthwiseConv*")
_layers(linear.SeparableConvolution(), "SeparableConv*")
_layers(linear.TransposedConvolution(), "Conv*Transpose")
_layers(normalization.BatchNorm(), "BatchNormalization")
_layers(normalization.LayerNorm(), "LayerNormalization")
_layers(PerChannel("alpha"), "PReLU")
_layers(shaping.Concatenate(), "Concatenate")
_layers(shaping.Reshape(), "Flatten Reshape")
_layers(shaping.Resizing(), "Resizing")
_layers(elementwise.Activation(), "Activation Softmax")
_layers(Channelwise(elementwise.has_free_noise_shape), "Dropout SpatialDropout* AlphaDropout")
_layers(Channelwise(elementwise.has_scalar_rescaling), "Rescaling")
_layers(Channelwise(), "ReLU LeakyReLU ELU Identity ActivityRegularization GaussianNoise GaussianDropout")
_layers(Channelwise(), "Add Subtract Multiply Average Maximum Minimum")
_layers(Channelwise(), "MaxPooling* AveragePooling* GlobalMaxPooling* GlobalAveragePooling*")
_layers(Channelwise(), "ZeroPadding* Cropping* UpSampling*")

_unexported(Channelwise(), "StochasticDepth CustomScaleLayer")
_unexported(PerChannel("gamma", size_key="projection_dim"), "LayerScale")
_unexported(elementwise.Activation(), "Softmax LogSoftmax")
_unexported(shaping.Concatenate(), "Concatenate")
_unexported(Channelwise(elementwise.spares_channel_axis), "Mean Sum Max Min Squeeze ExpandDims")
_unexported(Channelwise(elementwise.indexes_other_axes), "GetItem")
_unexported(
    Channelwise(elementwise.has_scalar_constants),
    "Add Subtract Multiply Divide TrueDivide Maximum Minimum Power Negative Abs Absolute Square Sqrt Exp "
    "Clip Cast Relu Relu6 LeakyRelu Elu Selu Gelu Silu HardSilu Sigmoid HardSigmoid Tanh Softplus Softsign",
)
