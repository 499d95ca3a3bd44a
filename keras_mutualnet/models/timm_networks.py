"""Rebuilds timm's networks from stock Keras layers. Channel counts come from the checkpoint."""

from collections.abc import Iterator, Mapping, Sequence

import keras
import numpy as np
from keras import KerasTensor, layers

from keras_mutualnet.models.classifier import BATCH_NORM_MOMENTUM


class Checkpoint:
    """A PyTorch state dict, whose modules can be applied to Keras tensors as layers.

    A layer takes its module's name, with underscores for the dots.

    Args:
        tensors: The state dict, as NumPy arrays.
    """

    def __init__(self, tensors: Mapping[str, np.ndarray]) -> None:
        self._tensors = tensors

    def __contains__(self, module: str) -> bool:
        return any(key.startswith(f"{module}.") for key in self._tensors)

    def blocks(self, stage: str, stride: int) -> Iterator[tuple[str, int]]:
        """Yields the module name and stride of each block of a stage; only the first one strides."""
        index = 0
        while f"{stage}.{index}" in self:
            yield f"{stage}.{index}", stride if index == 0 else 1
            index += 1

    def dense_weights(self, module: str) -> list[np.ndarray]:
        """Returns a linear module, or a 1x1 convolution, as the kernel and bias of a `Dense`."""
        weight, bias = self._get(module, "weight", "bias")
        return [weight.reshape(len(weight), -1).T, bias]

    def conv(self, x: KerasTensor, module: str, stride: int = 1) -> KerasTensor:
        """Applies a plain or depthwise convolution."""
        weight, *bias = self._get(module, "weight", "bias")
        filters, inputs_per_filter, size, _ = weight.shape
        name = _layer_name(module)
        # With a stride, "same" pads more after than before, where PyTorch pads both sides alike.
        padded = stride > 1 and size > 1
        if padded:
            x = layers.ZeroPadding2D(size // 2, name=f"{name}_pad")(x)
        options = {
            "kernel_size": size,
            "strides": stride,
            "padding": "valid" if padded else "same",
            "use_bias": bool(bias),
            "name": name,
        }
        if inputs_per_filter == 1:
            return _apply(layers.DepthwiseConv2D(**options), x, [weight.transpose(2, 3, 0, 1), *bias])
        return _apply(layers.Conv2D(filters, **options), x, [weight.transpose(2, 3, 1, 0), *bias])

    def conv_norm(
        self, x: KerasTensor, conv: str, norm: str, activation: str | None, stride: int = 1
    ) -> KerasTensor:
        """Applies a convolution, its batch norm and, unless it is `None`, an activation."""
        layer = layers.BatchNormalization(momentum=BATCH_NORM_MOMENTUM, epsilon=1e-5, name=_layer_name(norm))
        weights = self._get(norm, "weight", "bias", "running_mean", "running_var")
        x = _apply(layer, self.conv(x, conv, stride), weights)
        return _activate(x, activation, norm) if activation else x

    def _get(self, module: str, *parts: str) -> list[np.ndarray]:
        return [self._tensors[key] for part in parts if (key := f"{module}.{part}") in self._tensors]


def resnet_features(checkpoint: Checkpoint, x: KerasTensor) -> KerasTensor:
    """Returns the pooled features of a ResNet, of basic or bottleneck blocks."""
    x = checkpoint.conv_norm(x, "conv1", "bn1", "relu", stride=2)
    # Zeros serve as padding for the maximum, since a ReLU's output is never below them.
    x = layers.ZeroPadding2D(1, name="maxpool_pad")(x)
    x = layers.MaxPooling2D(3, strides=2, name="maxpool")(x)
    for stage, stage_stride in enumerate((1, 2, 2, 2), start=1):
        for block, stride in checkpoint.blocks(f"layer{stage}", stage_stride):
            x = _residual_block(checkpoint, x, block, stride)
    return layers.GlobalAveragePooling2D(name="global_pool")(x)


def mobilenet_v2_features(checkpoint: Checkpoint, x: KerasTensor) -> KerasTensor:
    """Returns the pooled features of MobileNetV2."""
    x = checkpoint.conv_norm(x, "conv_stem", "bn1", "relu6", stride=2)
    x = _mobile_stages(checkpoint, x, [(stride, "relu6") for stride in (1, 2, 2, 2, 1, 2, 1)])
    x = checkpoint.conv_norm(x, "conv_head", "bn2", "relu6")
    return layers.GlobalAveragePooling2D(name="global_pool")(x)


def mobilenet_v3_small_features(checkpoint: Checkpoint, x: KerasTensor) -> KerasTensor:
    """Returns the pooled features of MobileNetV3-Small."""
    x = checkpoint.conv_norm(x, "conv_stem", "bn1", "hard_silu", stride=2)
    stages = [(2, "relu"), (2, "relu"), (2, "hard_silu"), (1, "hard_silu"), (2, "hard_silu")]
    x = _mobile_stages(checkpoint, x, stages)
    x = checkpoint.conv_norm(x, "blocks.5.0.conv", "blocks.5.0.bn1", "hard_silu")
    x = layers.GlobalAveragePooling2D(name="global_pool")(x)
    kernel, bias = checkpoint.dense_weights("conv_head")
    x = _apply(layers.Dense(len(bias), name="conv_head"), x, [kernel, bias])
    return _activate(x, "hard_silu", "conv_head")


def _residual_block(checkpoint: Checkpoint, x: KerasTensor, block: str, stride: int) -> KerasTensor:
    shortcut = x
    strides = (1, stride, 1) if f"{block}.conv3" in checkpoint else (stride, 1)
    for index, conv_stride in enumerate(strides, start=1):
        activation = "relu" if index < len(strides) else None
        x = checkpoint.conv_norm(x, f"{block}.conv{index}", f"{block}.bn{index}", activation, conv_stride)
    if (projection := f"{block}.downsample") in checkpoint:
        shortcut = checkpoint.conv_norm(shortcut, f"{projection}.0", f"{projection}.1", None, stride)
    return _activate(layers.Add(name=_layer_name(f"{block}.add"))([shortcut, x]), "relu", block)


def _mobile_stages(checkpoint: Checkpoint, x: KerasTensor, stages: Sequence[tuple[int, str]]) -> KerasTensor:
    for stage, (stage_stride, activation) in enumerate(stages):
        for block, stride in checkpoint.blocks(f"blocks.{stage}", stage_stride):
            x = _mobile_block(checkpoint, x, block, stride, activation)
    return x


def _mobile_block(
    checkpoint: Checkpoint, x: KerasTensor, block: str, stride: int, activation: str
) -> KerasTensor:
    shortcut = x
    # A network's first block has no expansion, and there `conv_pw` is the projection.
    expands = f"{block}.conv_pwl" in checkpoint
    norms = (f"{block}.bn{index}" for index in (1, 2, 3))
    if expands:
        x = checkpoint.conv_norm(x, f"{block}.conv_pw", next(norms), activation)
    x = checkpoint.conv_norm(x, f"{block}.conv_dw", next(norms), activation, stride)
    if f"{block}.se" in checkpoint:
        x = _squeeze_excite(checkpoint, x, f"{block}.se")
    x = checkpoint.conv_norm(x, f"{block}.conv_pwl" if expands else f"{block}.conv_pw", next(norms), None)
    if stride == 1 and x.shape[-1] == shortcut.shape[-1]:
        return layers.Add(name=_layer_name(f"{block}.add"))([shortcut, x])
    return x


def _squeeze_excite(checkpoint: Checkpoint, x: KerasTensor, module: str) -> KerasTensor:
    gate = layers.GlobalAveragePooling2D(keepdims=True, name=_layer_name(f"{module}.pool"))(x)
    gate = _activate(checkpoint.conv(gate, f"{module}.conv_reduce"), "relu", module)
    gate = _activate(checkpoint.conv(gate, f"{module}.conv_expand"), "hard_sigmoid", module)
    return layers.Multiply(name=_layer_name(f"{module}.scale"))([x, gate])


def _activate(x: KerasTensor, activation: str, module: str) -> KerasTensor:
    return layers.Activation(activation, name=_layer_name(f"{module}.{activation}"))(x)


def _apply(layer: keras.Layer, x: KerasTensor, weights: list[np.ndarray]) -> KerasTensor:
    output = layer(x)
    layer.set_weights(weights)
    return output


def _layer_name(module: str) -> str:
    return module.replace(".", "_")
