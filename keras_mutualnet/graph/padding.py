"""Explicit zero padding that stands for `padding="same"` at the size the model was built for."""

from dataclasses import dataclass
from typing import Any

from keras import layers

from .copying import copy_layer
from .structure import Call, Graph

_PADS = (layers.ZeroPadding1D, layers.ZeroPadding2D)
_CONVOLUTIONS = (
    layers.Conv1D,
    layers.Conv2D,
    layers.DepthwiseConv1D,
    layers.DepthwiseConv2D,
    layers.SeparableConv1D,
    layers.SeparableConv2D,
)
_POOLS = (layers.MaxPooling1D, layers.MaxPooling2D, layers.AveragePooling1D, layers.AveragePooling2D)


@dataclass(frozen=True)
class Window:
    """The reach and the stride of a convolution or pooling, per spatial axis."""

    extents: tuple[int, ...]
    strides: tuple[int, ...]

    def same_padding(self, sizes: Any) -> tuple[tuple[Any, Any], ...]:
        """What SAME adds before and after each axis. `sizes` may hold ints or scalar tensors."""
        pairs = []
        for size, extent, stride in zip(sizes, self.extents, self.strides, strict=True):
            lack = extent - 1 - (size - 1) % stride
            total = (lack + abs(lack)) // 2
            pairs.append((total // 2, total - total // 2))
        return tuple(pairs)


def _window(call: Call) -> Window | None:
    layer = call.operation
    if type(layer) not in _CONVOLUTIONS + _POOLS or layer.padding != "valid":
        return None
    if type(layer) in _POOLS:
        return Window(tuple(layer.pool_size), tuple(layer.strides))
    extents = (
        (size - 1) * rate + 1 for size, rate in zip(layer.kernel_size, layer.dilation_rate, strict=True)
    )
    return Window(tuple(extents), tuple(layer.strides))


def same_padding_windows(graph: Graph) -> dict[Call, Window]:
    """The padding calls that give all their readers exactly what SAME would, with the readers' window."""
    found = {}
    for call in graph.calls:
        pad = call.operation
        if type(pad) not in _PADS or pad.data_format != "channels_last" or call.outputs[0] in graph.outputs:
            continue
        windows = {_window(reader) for reader in graph.consumers[call.outputs[0]]}
        if len(windows) != 1 or (window := windows.pop()) is None:
            continue
        sizes = call.inputs[0].shape[1:-1]
        if any(size is None and stride > 1 for size, stride in zip(sizes, window.strides, strict=True)):
            continue
        padding = (pad.padding,) if type(pad) is layers.ZeroPadding1D else pad.padding
        if window.same_padding([size or 1 for size in sizes]) == tuple(map(tuple, padding)):
            found[call] = window
    return found


def fold_padding(graph: Graph) -> Graph:
    """Returns an equal graph in which convolutions do such padding themselves."""
    swap, bypass = {}, set()
    for pad in same_padding_windows(graph):
        readers = graph.consumers[pad.outputs[0]]
        if all(type(call.operation) in _CONVOLUTIONS and not graph.is_shared(call) for call in readers):
            bypass.add(pad)
            for call in readers:
                swap[call] = copy_layer(call.operation, {"padding": "same"}, input_shape=pad.inputs[0].shape)
    return graph.rewrite(swap, bypass)
