"""The interface of a rule."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from keras import ops, tree

from ..channels import Ids, IdSpace
from ..graph import Call, Shape


@dataclass(frozen=True)
class Wiring:
    """How one call connects channels.

    Attributes:
        output: The ids on the last axis of its output.
        weights: For each of its weights, by attribute name, the ids on each channel axis.
    """

    output: Ids
    weights: Mapping[str, Mapping[int, Ids]] = field(default_factory=dict)


class Rule(ABC):
    """Everything that slimming, sorting, pruning and counting know about one kind of layer."""

    @abstractmethod
    def connect(self, call: Call, inputs: Sequence[Ids], space: IdSpace) -> Wiring | None:
        """Wires the ids of the call's input tensors to its output and weights.

        Return None, before touching `space`, for settings that the rule does not cover. The layer
        then counts as unknown.
        """

    def resize(self, call: Call, inputs: Sequence[Shape], channels: int) -> dict[str, Any]:
        """The config entries that change for these input shapes and this many output channels."""
        return {}

    def macs(self, inputs: Sequence[Shape], output: Shape, weights: Mapping[str, tuple[int, ...]]) -> int:
        """Multiply-accumulates for one example, given the shapes of inputs, output and weights."""
        return 0

    def run(
        self, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any], weights: Mapping[str, Any]
    ) -> Any:
        """Computes the call with `weights`, which may be slices, in place of the layer's own.

        Channel counts and sizes may be known only at run time.
        """
        layer = call.operation
        if not weights:
            return layer(*args, **kwargs)
        dtype = layer.compute_dtype
        view = object.__new__(type(layer))
        vars(view).update(vars(layer), **{name: ops.cast(weight, dtype) for name, weight in weights.items()})
        if "training" not in layer.call_signature_parameters:
            kwargs = {name: value for name, value in kwargs.items() if name != "training"}
        return view.call(*tree.map_structure(lambda x: ops.cast(x, dtype), args), **kwargs)
