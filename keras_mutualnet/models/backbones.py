"""The papers' backbones, untrained, as plain Functional models that run at any resolution."""

import re
from collections.abc import Callable
from typing import Any

import keras
from keras import KerasTensor, layers

from keras_mutualnet.models.classifier import BATCH_NORM_MOMENTUM, ImageShape, class_layer, image_input

# Applies one layer of a `keras.applications` network, given as its class and a config to change at will.
type _LayerEdit = Callable[[type[keras.Layer], dict[str, Any], Any], KerasTensor]

_CIFAR_FORM_BELOW = 64


def mobilenet_v1(
    classes: int = 1000,
    input_shape: ImageShape = (224, 224, 3),
    *,
    width: float = 1.0,
    cifar_form: bool | None = None,
    classifier_activation: str | None = "softmax",
) -> keras.Model:
    """Returns MobileNetV1 (Howard et al., 2017).

    Args:
        classes: The number of outputs.
        input_shape: `(height, width, channels)`.
        width: Multiplies every channel count; at least 1/32.
        cifar_form: Whether to leave out the first two strides. By default, when a side is under 64 px.
        classifier_activation: The last layer's activation, or `None` for logits.
    """
    image, head = image_input(input_shape), class_layer(classes, classifier_activation)
    unstrided = ("conv1", "conv_dw_2") if _is_cifar_form(cifar_form, image) else ()
    features = _mobilenet_features(keras.applications.MobileNet, image, width, unstrided)
    return keras.Model(image, head(features), name="mobilenet_v1")


def mobilenet_v2(
    classes: int = 1000,
    input_shape: ImageShape = (224, 224, 3),
    *,
    width: float = 1.0,
    cifar_form: bool | None = None,
    classifier_activation: str | None = "softmax",
) -> keras.Model:
    """Returns MobileNetV2 (Sandler et al., 2018).

    Args:
        classes: The number of outputs.
        input_shape: `(height, width, channels)`.
        width: Multiplies channel counts, to multiples of 8. The last convolution never goes under 1,280.
        cifar_form: Whether to leave out the first two strides. By default, when a side is under 64 px.
        classifier_activation: The last layer's activation, or `None` for logits.
    """
    image, head = image_input(input_shape), class_layer(classes, classifier_activation)
    unstrided = ("Conv1", "block_1_depthwise") if _is_cifar_form(cifar_form, image) else ()
    features = _mobilenet_features(keras.applications.MobileNetV2, image, width, unstrided)
    return keras.Model(image, head(features), name="mobilenet_v2")


def resnet50(
    classes: int = 1000,
    input_shape: ImageShape = (224, 224, 3),
    *,
    width: float = 1.0,
    cifar_form: bool | None = None,
    classifier_activation: str | None = "softmax",
) -> keras.Model:
    """Returns ResNet-50 (He et al., 2016) as PyTorch has it: strides on the 3x3 convolutions, no biases.

    Args:
        classes: The number of outputs.
        input_shape: `(height, width, channels)`.
        width: Multiplies every channel count; at least 1/64.
        cifar_form: Whether the stem is one 3x3 convolution with no stride or pooling. By default, when a
            side is under 64 px.
        classifier_activation: The last layer's activation, or `None` for logits.
    """
    image, head = image_input(input_shape), class_layer(classes, classifier_activation)
    _check_width(width, smallest=1 / 64)
    cifar_form = _is_cifar_form(cifar_form, image)

    def edit(kind: type[keras.Layer], config: dict[str, Any], x: Any) -> KerasTensor:
        name = config["name"]
        if kind is layers.MaxPooling2D and cifar_form:
            return x
        if kind is layers.Conv2D:
            config.update(filters=round(config["filters"] * width), use_bias=False)
        if name == "conv1_conv" and cifar_form:
            config.update(kernel_size=3, strides=1)
        if position := re.fullmatch(r"conv[345]_block1_([12])_conv", name):
            config["strides"] = 2 if position[1] == "2" else 1
        return kind.from_config(config)(x)

    features = _replay(keras.applications.ResNet50(include_top=False, weights=None), image, edit)
    return keras.Model(image, head(features), name="resnet50")


def vgg16(
    classes: int = 1000,
    input_shape: ImageShape = (224, 224, 3),
    *,
    width: float = 1.0,
    cifar_form: bool | None = None,
    classifier_activation: str | None = "softmax",
) -> keras.Model:
    """Returns VGG16 (Simonyan and Zisserman, 2015), with global pooling in place of `Flatten`.

    The original flattens a 7x7 map, which ties it to 224 px. Here the first hidden `Dense` reads the 512
    pooled channels, so the model has 37.7M parameters where the original has 138.4M.

    Args:
        classes: The number of outputs.
        input_shape: `(height, width, channels)`.
        width: Multiplies every channel and hidden unit count; at least 1/64.
        cifar_form: Whether to use batch norm, and one hidden layer of 512 units in place of two of 4,096.
            By default, when a side is under 64 px.
        classifier_activation: The last layer's activation, or `None` for logits.
    """
    image, head = image_input(input_shape), class_layer(classes, classifier_activation)
    _check_width(width, smallest=1 / 64)
    cifar_form = _is_cifar_form(cifar_form, image)

    def edit(kind: type[keras.Layer], config: dict[str, Any], x: Any) -> KerasTensor:
        if kind is layers.Conv2D:
            config["filters"] = round(config["filters"] * width)
            if cifar_form:
                config.update(activation=None, use_bias=False)
                return _norm_relu(kind.from_config(config)(x), config["name"])
        return kind.from_config(config)(x)

    x = _replay(keras.applications.VGG16(include_top=False, weights=None), image, edit)
    if cifar_form:
        x = _norm_relu(layers.Dense(round(512 * width), use_bias=False, name="fc1")(x), "fc1")
    else:
        for name in ("fc1", "fc2"):
            x = layers.Dense(round(4096 * width), activation="relu", name=name)(x)
            x = layers.Dropout(0.5, name=f"{name}_dropout")(x)
    return keras.Model(image, head(x), name="vgg16")


def wide_resnet(
    depth: int = 28,
    widen: float = 10,
    classes: int = 10,
    input_shape: ImageShape = (32, 32, 3),
    *,
    classifier_activation: str | None = "softmax",
) -> keras.Model:
    """Returns WRN-`depth`-`widen` (Zagoruyko and Komodakis, 2016), a network for 32 px images.

    Args:
        depth: `6 * n + 4`, for `n` blocks in each of the three stages.
        widen: Multiplies the stages' 16, 32 and 64 channels. It may be a fraction, from 1/16.
        classes: The number of outputs.
        input_shape: `(height, width, channels)`.
        classifier_activation: The last layer's activation, or `None` for logits.
    """
    image, head = image_input(input_shape), class_layer(classes, classifier_activation)
    _check_width(widen, smallest=1 / 16, argument="widen")
    blocks, remainder = divmod(depth - 4, 6)
    if blocks < 1 or remainder:
        raise ValueError(f"`depth` must be 6n + 4: 10, 16, 22, 28 and so on. Received: depth={depth!r}")

    x = _conv(image, 16, size=3, stride=1, name="stem")
    for stage, channels in enumerate((16, 32, 64), start=1):
        for block in range(1, blocks + 1):
            stride = 2 if stage > 1 and block == 1 else 1
            x = _wide_block(x, round(channels * widen), stride, f"stage{stage}_block{block}")
    features = layers.GlobalAveragePooling2D(name="global_pool")(_norm_relu(x, "last"))
    return keras.Model(image, head(features), name="wide_resnet")


def _wide_block(x: KerasTensor, filters: int, stride: int, name: str) -> KerasTensor:
    activated = _norm_relu(x, f"{name}_input")
    if stride > 1 or x.shape[-1] != filters:
        x = _conv(activated, filters, size=1, stride=stride, name=f"{name}_shortcut")
    residual = _conv(activated, filters, size=3, stride=stride, name=f"{name}_conv1")
    residual = _conv(_norm_relu(residual, f"{name}_conv1"), filters, size=3, stride=1, name=f"{name}_conv2")
    return layers.Add(name=f"{name}_add")([x, residual])


def _conv(x: KerasTensor, filters: int, size: int, stride: int, name: str) -> KerasTensor:
    return layers.Conv2D(
        filters, size, stride, padding="same", use_bias=False, kernel_initializer="he_normal", name=name
    )(x)


def _norm_relu(x: KerasTensor, name: str) -> KerasTensor:
    x = layers.BatchNormalization(momentum=BATCH_NORM_MOMENTUM, epsilon=1e-5, name=f"{name}_bn")(x)
    return layers.ReLU(name=f"{name}_relu")(x)


def _mobilenet_features(
    application: Callable[..., keras.Model], image: KerasTensor, width: float, unstrided: tuple[str, ...]
) -> KerasTensor:
    _check_width(width, smallest=1 / 32)

    def edit(kind: type[keras.Layer], config: dict[str, Any], x: Any) -> KerasTensor:
        if config["name"] in unstrided:
            config["strides"] = 1
        return kind.from_config(config)(x)

    return _replay(application(alpha=width, include_top=False, weights=None), image, edit)


def _replay(source: keras.Model, image: KerasTensor, edit: _LayerEdit) -> KerasTensor:
    """Applies edited, freshly initialised copies of the layers of `source`, then global pooling."""

    def call(layer: keras.Layer, x: Any) -> KerasTensor:
        # Explicit padding suits one parity of the map size; "same" suits all, and exports as one op.
        if isinstance(layer, layers.ZeroPadding2D):
            return x
        config = layer.get_config()
        shared = {"padding": "same", "momentum": BATCH_NORM_MOMENTUM, "kernel_initializer": "he_normal"}
        config.update({key: value for key, value in shared.items() if key in config})
        return edit(type(layer), config, x)

    trunk = keras.models.clone_model(source, image, clone_function=lambda layer: layer, call_function=call)
    return layers.GlobalAveragePooling2D(name="global_pool")(trunk.outputs[0])


def _is_cifar_form(cifar_form: bool | None, image: KerasTensor) -> bool:
    if cifar_form is not None:
        return cifar_form
    return any(side is not None and side < _CIFAR_FORM_BELOW for side in image.shape[1:3])


def _check_width(width: float, smallest: float, argument: str = "width") -> None:
    if not width >= smallest:
        raise ValueError(
            f"`{argument}` must be at least {smallest}, so that every layer has a channel. "
            f"Received: {argument}={width!r}"
        )
