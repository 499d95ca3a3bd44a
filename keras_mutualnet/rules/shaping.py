"""Layers that move values about: joining, flattening, reshaping, padding and resizing."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from keras import ops

from ..channels import Ids, IdSpace
from ..graph import Call, Shape, Window
from .base import Rule, Wiring
from .elementwise import Channelwise


class Concatenate(Rule):
    def connect(self, call: Call, inputs: Sequence[Ids], space: IdSpace) -> Wiring | None:
        rank = len(call.outputs[0].shape)
        if call.operation.axis is None:
            return None
        if call.operation.axis % rank != rank - 1:
            return Wiring(space.merge(*inputs)) if len(inputs) == len(call.args[0]) else None
        joined = np.concatenate(inputs)
        return Wiring(joined) if len(joined) == call.outputs[0].shape[-1] else None


class Reshape(Rule):
    """`Flatten`, and a `Reshape` that leaves whole rows of channels on the last axis."""

    def connect(self, call: Call, inputs: Sequence[Ids], space: IdSpace) -> Wiring | None:
        rows, rest = divmod(call.outputs[0].shape[-1] or 0, len(inputs[0]))
        return Wiring(np.tile(inputs[0], rows)) if rows and not rest else None

    def resize(self, call: Call, inputs: Sequence[Shape], channels: int) -> dict[str, Any]:
        if not hasattr(call.operation, "target_shape"):
            return {}
        return {"target_shape": (*self._leading(call, inputs[0]), channels)}

    def run(
        self, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any], weights: Mapping[str, Any]
    ) -> Any:
        shape = ops.shape(args[0])
        rows = (call.outputs[0].shape[-1] or 0) // (call.inputs[0].shape[-1] or 1)
        return ops.reshape(args[0], (shape[0], *self._leading(call, shape), shape[-1] * rows))

    @staticmethod
    def _leading(call: Call, shape: Sequence[Any]) -> tuple[Any, ...]:
        """The output's axes between batch and channels, for an input of `shape`."""
        asked = getattr(call.operation, "target_shape", (-1,))[:-1]
        if -1 in asked:
            return tuple(asked)
        before, after = call.inputs[0].shape[1:-1], call.outputs[0].shape[1:-1]
        moved = [(size, now) for size, now in zip(before, shape[1:-1], strict=True) if size != 1]
        wide = [size for size in after if size != 1]
        if wide == [size for size, _ in moved]:  # Only axes of length 1 come or go.
            sizes = (now for _, now in moved)
            return tuple(1 if size == 1 else next(sizes) for size in after)
        return tuple(-1 if len(wide) == 1 and size != 1 else size for size in after)


class SamePadding(Channelwise):
    """Zero padding that gives its readers what SAME would, at every resolution."""

    def __init__(self, window: Window) -> None:
        super().__init__()
        self._window = window

    def resize(self, call: Call, inputs: Sequence[Shape], channels: int) -> dict[str, Any]:
        pairs = self._window.same_padding([size or 1 for size in inputs[0][1:-1]])
        return {"padding": pairs[0] if len(pairs) == 1 else pairs}

    def run(
        self, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any], weights: Mapping[str, Any]
    ) -> Any:
        pairs = self._window.same_padding(ops.shape(args[0])[1:-1])
        return ops.pad(args[0], [(0, 0), *pairs, (0, 0)])


class Resizing(Channelwise):
    """A `Resizing` inside the network: its target grows and shrinks with its input."""

    def __init__(self) -> None:
        super().__init__(
            lambda call: not (call.operation.crop_to_aspect_ratio or call.operation.pad_to_aspect_ratio)
        )

    def resize(self, call: Call, inputs: Sequence[Shape], channels: int) -> dict[str, Any]:
        return dict(zip(("height", "width"), self._target(call, inputs[0]), strict=True))

    def run(
        self, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any], weights: Mapping[str, Any]
    ) -> Any:
        layer = call.operation
        size = self._target(call, ops.shape(args[0]))
        resized = ops.image.resize(args[0], size, layer.interpolation, antialias=layer.antialias)
        return ops.cast(resized, layer.compute_dtype)

    @staticmethod
    def _target(call: Call, shape: Sequence[Any]) -> tuple[Any, ...]:
        sizes = zip(call.inputs[0].shape[1:-1], call.outputs[0].shape[1:-1], shape[1:-1], strict=True)
        return tuple(
            after if before is None else (now * after + before - 1) // before for before, after, now in sizes
        )
