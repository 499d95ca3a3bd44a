"""Running one network at several input sizes."""

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import keras
from keras import layers, ops, tree

from ..data import resize, resize_on_device
from ..graph import Call, Graph, Shape, Tensor, copy_layer, substitute
from .analysis import Network, norms_in

type Resolution = int | Sequence[int] | None
"""An input size as users write it: an int, or `(height, width)`."""

type Size = tuple[int, ...]
"""An input size with a value for each spatial axis."""

_SIZERS = (layers.Resizing, layers.CenterCrop, layers.RandomCrop)
_LARGEST_SIDE = 1_000_000
_PIXELS_PER_BATCH = 64 * 128 * 128


def batch_size_for(size: Size) -> int:
    """A batch that is large enough for good statistics and small enough for memory."""
    return min(max(_PIXELS_PER_BATCH // math.prod(size), 32), 256)


class Sizing:
    """How a network follows the resolution.

    The graph falls into a *preamble* (leading augmentation, resizing and crops), which runs once a
    training step, and a *body*, which runs once for each sub-network.

    Args:
        network: The network.
        resolutions: The sizes that it is trained at. Default: the one that it was built for.
    """

    def __init__(self, network: Network, resolutions: Sequence[Resolution] | None = None) -> None:
        self.network = network
        graph = network.graph
        lead = next((tensor for tensor in graph.inputs if len(tensor.shape) in (3, 4)), None)
        self._built: Shape = lead.shape[1:-1] if lead else ()
        self.follows = tuple(
            lead is not None and tensor.shape[1:-1] == self._built for tensor in graph.inputs
        )
        self._preambles = tuple(_preamble(graph, tensor) for tensor in graph.inputs)
        self._shapes: dict[Size, Mapping[Tensor, Shape]] = {}
        self._adapted: dict[tuple[Call, Size], keras.Operation] = {}

        sizers = [
            call for preamble in self._preambles for call in preamble if type(call.operation) in _SIZERS
        ]
        if resolutions is None:
            resolutions = [self._native(sizers)]
        elif isinstance(resolutions, numbers.Integral):
            resolutions = [int(resolutions)]
        if len(resolutions) == 0:
            raise ValueError("`resolutions` is empty. Give at least one, or leave it out.")
        self.sizes = tuple(sorted({self.size(each) for each in resolutions}, key=_area, reverse=True))
        self.top = self.sizes[0]
        # At the size that the model was built for it stays as it is; otherwise a crop or a
        # Resizing yields the resolution itself.
        self._reference = self.top if self.top == self._built or not sizers else _target(sizers[-1])
        for size in self.sizes:
            self.shapes(size)

    @classmethod
    def for_data(cls, network: Network, x: Any) -> Sizing:
        """At the size that the model was built for, or that of the images `x` if it takes any."""
        lead = next(
            (at for at, tensor in enumerate(network.graph.inputs) if len(tensor.shape) in (3, 4)), None
        )
        if lead is None or None not in (built := network.graph.inputs[lead].shape[1:-1]):
            return cls(network)
        return cls(network, [_flat_inputs(network.graph, x)[lead].shape[1 : len(built) + 1]])

    def _native(self, sizers: list[Call]) -> Any:
        if None not in self._built:
            return self._built
        if sizers:
            return _target(sizers[-1])
        raise ValueError(
            f"Model '{self.network.graph.name}' takes inputs of any size, so say which to use: "
            "pass `resolutions=` (or `resolution=`)."
        )

    def size(self, resolution: Resolution) -> Size:
        """Checks a resolution and spells it out. None is the top one."""
        if resolution is None:
            return self.top if self._built else ()
        sides: Any = (
            (resolution,) * max(len(self._built), 1) if isinstance(resolution, numbers.Real) else resolution
        )
        if not self._built and len(sides):
            raise ValueError("This model's input has no spatial axes, so it has no resolution. Leave it out.")
        if len(sides) != len(self._built) or not all(
            isinstance(side, numbers.Integral) and 1 <= int(side) <= _LARGEST_SIDE for side in sides
        ):
            raise ValueError(
                f"A resolution is a whole number from 1 to {_LARGEST_SIDE:,}, or "
                f"{len(self._built)} of them. Received: {resolution!r}"
            )
        return tuple(int(side) for side in sides)

    @staticmethod
    def resolution(size: Size) -> int | tuple[int, ...] | None:
        """A size as users write it."""
        return None if not size else size[0] if len(set(size)) == 1 else size

    @cached_property
    def body(self) -> Graph:
        graph = self.network.graph
        leading = {call for preamble in self._preambles for call in preamble}
        ends = [
            chain[-1].outputs[0] if chain else x
            for x, chain in zip(graph.inputs, self._preambles, strict=True)
        ]
        return replace(graph, input_structure=ends, calls=tuple(c for c in graph.calls if c not in leading))

    @cached_property
    def needs_static_sizes(self) -> bool:
        """Whether the body runs a user's own code on maps, which may read their size while being traced."""
        return any(
            call not in self.network.sites
            and any(len(tensor.shape) > 2 for tensor in call.inputs)
            and (
                isinstance(call.operation, layers.Lambda)
                or not type(call.operation).__module__.startswith("keras.")
            )
            for call in self.body.calls
        )

    def scale(self, x: Any) -> tuple[float, ...]:
        """The size of the images `x` over the top resolution, per axis."""
        if not self.top:
            return ()
        given = _flat_inputs(self.network.graph, x)[self.follows.index(True)].shape[1 : len(self.top) + 1]
        return tuple((side or top) / top for side, top in zip(given, self.top, strict=True))

    def input_shapes(self, size: Size) -> list[Shape]:
        return [
            (None, *size, tensor.shape[-1]) if follows else (None, *tensor.shape[1:])
            for tensor, follows in zip(self.network.graph.inputs, self.follows, strict=True)
        ]

    def changes(self, call: Call, inputs: Sequence[Shape], channels: int, size: Size) -> dict[str, Any]:
        """The entries of a layer's config that differ at this size and channel count."""
        if any(call in preamble for preamble in self._preambles):
            if type(call.operation) not in _SIZERS:
                return {}
            sides = zip(("height", "width"), _target(call), size, self._reference, strict=True)
            return {key: max(1, round(own * side / reference)) for key, own, side, reference in sides}
        site = self.network.sites.get(call)
        return site.rule.resize(call, inputs, channels) if site else {}

    def shapes(self, size: Size) -> Mapping[Tensor, Shape]:
        """Every tensor's shape at full width. Raises if the network cannot run at this size."""
        if size not in self._shapes:
            graph = self.network.graph
            shapes = dict(zip(graph.inputs, self.input_shapes(size), strict=True))

            def infer(call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
                inputs = [shapes[tensor] for tensor in call.inputs]
                outputs = self._infer(call, inputs, args, kwargs, size)
                shapes.update(zip(call.outputs, outputs, strict=True))
                return [keras.KerasTensor(shapes[tensor], tensor.dtype) for tensor in call.outputs]

            graph.run([keras.KerasTensor(shapes[tensor], tensor.dtype) for tensor in graph.inputs], infer)
            self._shapes[size] = shapes
        return self._shapes[size]

    def _infer(
        self, call: Call, inputs: list[Shape], args: Any, kwargs: dict[str, Any], size: Size
    ) -> list[Shape]:
        operation, is_sizer = call.operation, type(call.operation) in _SIZERS
        if not is_sizer and [shape[1:] for shape in inputs] == [tensor.shape[1:] for tensor in call.inputs]:
            return [(None, *tensor.shape[1:]) for tensor in call.outputs]
        problem = (
            f"{call} cannot run at resolution {self.resolution(size)}, where it gets {_describe(inputs)}"
        )
        if isinstance(operation, layers.PReLU) and set(operation.alpha.shape[:-1]) - {1}:
            raise ValueError(f"{problem}: it has a slope for each position. Give it `shared_axes=[1, 2]`.")
        if not call.weights and (changes := self.changes(call, inputs, call.outputs[0].shape[-1] or 0, size)):
            operation = self._adapted[call, size] = copy_layer(operation, changes)
        kwargs.pop("training", None)
        try:
            shapes = [
                tuple(spec.shape) for spec in tree.flatten(operation.compute_output_spec(*args, **kwargs))
            ]
        except ValueError as error:
            raise ValueError(
                f"{problem}. Use resolutions at which the maps fit (multiples of the network's total stride "
                f"usually do), or replace the layer with one that takes any size. Keras says: {error}"
            ) from None
        if any(side is not None and side < 1 for shape in shapes for side in shape):
            raise ValueError(f"{problem}: nothing is left of the map. Use a larger resolution.")
        for shape, tensor in zip(shapes, call.outputs, strict=True):
            if shape[-1] != tensor.shape[-1] and self._feeds_fixed_size(tensor):
                raise ValueError(
                    f"{problem}: it would give {shape[-1]} features to layers built for {tensor.shape[-1]}. "
                    "Replace it with GlobalAveragePooling2D (or 1D), or use only the resolution that the "
                    "model was built for."
                )
        return shapes

    def _feeds_fixed_size(self, tensor: Tensor) -> bool:
        readers = self.network.graph.consumers[tensor]
        return bool(tensor.shape[-1]) and any(call.weights or call in self.network.sites for call in readers)

    def conform(self, x: Any) -> list[Any]:
        """The user's inputs as a flat list of tensors of the model's ranks."""
        graph = self.network.graph
        inputs = []
        for value, tensor, follows in zip(_flat_inputs(graph, x), graph.inputs, self.follows, strict=True):
            value = ops.convert_to_tensor(value)
            if len(value.shape) == len(tensor.shape) - 1 and tensor.shape[-1] == 1:
                value = ops.expand_dims(value, -1)
            channels = {value.shape[-1], tensor.shape[-1]} - {None}
            if len(value.shape) != len(tensor.shape) or (len(tensor.shape) > 1 and len(channels) > 1):
                raise ValueError(
                    f"The model takes batches of shape {tensor.shape}, but the data has shape "
                    f"{tuple(value.shape)}. Check the channels, and that a dataset is batched."
                )
            inputs.append(ops.cast(value, "float32" if follows else tensor.dtype))
        return inputs

    def prepare(self, x: Any, size: Size) -> list[Any]:
        """The body's inputs for inference at `size`."""
        self.shapes(size)
        inputs = []
        for value, preamble, follows in zip(self.conform(x), self._preambles, self.follows, strict=True):
            value = resize(value, size) if follows else value
            for call in preamble:
                value = _apply(call, self._adapted.get((call, size), call.operation), value, training=False)
            inputs.append(value)
        return inputs

    def augment(self, x: Any) -> list[Any]:
        """Runs the preamble as in training, on the data at its own size."""
        shapes = self.shapes(self.top)
        inputs = []
        for value, preamble in zip(self.conform(x), self._preambles, strict=True):
            for call in preamble:
                is_fixed_sizer = type(call.operation) in (layers.Resizing, layers.CenterCrop)
                if not (is_fixed_sizer and shapes[call.inputs[0]] == shapes[call.outputs[0]]):
                    value = _apply(call, call.operation, value, training=True)
            inputs.append(value)
        return inputs

    def resize_augmented(self, inputs: Sequence[Any], sizes: Sequence[Size], choice: Any = 0) -> list[Any]:
        """The body's inputs at `sizes[choice]`, where `choice` may be a tensor."""
        resized = []
        for value, tensor, follows in zip(inputs, self.body.inputs, self.follows, strict=True):
            if follows:
                options: Any = [self.shapes(size)[tensor][1:-1] for size in sizes]
                if len(sizes) == 1:
                    value = resize(value, options[0])
                else:
                    value = resize_on_device(value, ops.take(options, choice, axis=0))
            resized.append(value)
        return resized


def _flat_inputs(graph: Graph, x: Any) -> list[Any]:
    if (
        isinstance(x, dict)
        and not isinstance(graph.input_structure, dict)
        and set(graph.input_names) <= set(x)
    ):
        x = [x[name] for name in graph.input_names]
    if len(given := tree.flatten(x)) != len(graph.inputs):
        raise ValueError(
            f"The model has {len(graph.inputs)} input(s), but the data has {len(given)}. "
            "Pass labelled data as a tuple, `(x, y)`."
        )
    return given


def _apply(call: Call, operation: keras.Operation, value: Any, training: bool) -> Any:
    args, kwargs = substitute((call.args, call.kwargs), lambda _: value)
    return operation(*args, **({"training": training} if isinstance(operation, keras.Layer) else {}) | kwargs)


def _preamble(graph: Graph, tensor: Tensor) -> tuple[Call, ...]:
    """The calls from an input up to the last leading augmentation, resizing or crop."""
    chain: list[Call] = []
    length = 0
    while len(graph.consumers[tensor]) == 1 and len(tensor.shape) > 2:
        call = graph.consumers[tensor][0]
        layer = call.operation
        is_fixed = not call.weights or isinstance(layer, layers.Normalization)
        if not is_fixed or norms_in(layer) or len(call.inputs) != 1 or len(call.outputs) != 1:
            break
        before, tensor = tensor, call.outputs[0]
        changes_size = tensor.shape[1:-1] != before.shape[1:-1] and not isinstance(
            layer, layers.ZeroPadding2D
        )
        if len(tensor.shape) != len(before.shape) or tensor in graph.outputs:
            break
        if changes_size and type(layer) not in _SIZERS:
            break
        chain.append(call)
        is_random = "training" in getattr(layer, "call_signature_parameters", ())
        if is_random or type(layer) in _SIZERS:
            length = len(chain)
    return tuple(chain[:length])


def _target(sizer: Call) -> Size:
    return (sizer.operation.height, sizer.operation.width)


def _area(size: Size) -> tuple[int, Size]:
    return (size[0] * size[-1] if size else 0, size)


def _describe(shapes: Sequence[Shape]) -> str:
    return " and ".join("x".join(map(str, shape[1:])) for shape in shapes)
