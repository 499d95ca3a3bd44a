"""The traced form of a model."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import keras
from keras import tree

type Shape = tuple[int | None, ...]


@dataclass(frozen=True, eq=False)
class Tensor:
    """An edge of the graph. Its shape includes the batch axis."""

    shape: Shape
    dtype: str


def substitute(structure: Any, lookup: Callable[[Tensor], Any]) -> Any:
    """Returns `structure` with `lookup(tensor)` in place of each `Tensor`."""
    return tree.map_structure(lambda leaf: lookup(leaf) if isinstance(leaf, Tensor) else leaf, structure)


@dataclass(frozen=True, eq=False)
class Call:
    """One application of a layer or a `keras.ops` node. A shared layer has several.

    Attributes:
        operation: The layer or op. It belongs to the traced model: never change it, and never
            call it on symbolic tensors.
        name: The operation's name, made unique across nested models.
        args: Positional arguments, with a `Tensor` wherever the graph supplies the value.
        kwargs: Keyword arguments, likewise.
        outputs: What it returns, flattened.
        aliases: Other names for its output: the nested models that end in it.
    """

    operation: keras.Operation
    name: str
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    outputs: tuple[Tensor, ...]
    aliases: tuple[str, ...] = ()

    @cached_property
    def inputs(self) -> tuple[Tensor, ...]:
        return tuple(leaf for leaf in tree.flatten((self.args, self.kwargs)) if isinstance(leaf, Tensor))

    @cached_property
    def weights(self) -> tuple[keras.Variable, ...]:
        return tuple(getattr(self.operation, "weights", ()))

    def __str__(self) -> str:
        return f"{type(self.operation).__name__} '{self.name}'"


type Apply = Callable[[Call, tuple[Any, ...], dict[str, Any]], Any]


@dataclass(frozen=True, eq=False)
class Graph:
    """Calls in an order in which they can run.

    Attributes:
        name: The model's name.
        input_structure: The model's inputs as `Tensor`s, nested as the model takes them.
        output_structure: Its outputs, nested as it returns them.
        calls: Every call, with those of nested models spliced in.
        input_names: A name for each of `inputs`.
        output_names: A name for each of `outputs`.
    """

    name: str
    input_structure: Any
    output_structure: Any
    calls: tuple[Call, ...]
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]

    @cached_property
    def inputs(self) -> tuple[Tensor, ...]:
        return tuple(tree.flatten(self.input_structure))

    @cached_property
    def outputs(self) -> tuple[Tensor, ...]:
        return tuple(tree.flatten(self.output_structure))

    @cached_property
    def producer(self) -> Mapping[Tensor, Call]:
        """The call that makes each tensor; the graph's inputs have none."""
        return {tensor: call for call in self.calls for tensor in call.outputs}

    @cached_property
    def consumers(self) -> Mapping[Tensor, Sequence[Call]]:
        """The calls that read each tensor."""
        readers = defaultdict(list)
        for call in self.calls:
            for tensor in dict.fromkeys(call.inputs):
                readers[tensor].append(call)
        return readers

    @cached_property
    def weights(self) -> tuple[keras.Variable, ...]:
        return tuple({id(weight): weight for call in self.calls for weight in call.weights}.values())

    def is_shared(self, call: Call) -> bool:
        """Whether the call's operation is applied elsewhere too."""
        return sum(other.operation is call.operation for other in self.calls) > 1

    def run(self, inputs: Sequence[Any], apply: Apply) -> Any:
        """Replays the graph on flat `inputs`, with `apply(call, args, kwargs)` doing each call.

        A value is dropped after its last use, so an eager run holds little memory.
        """
        values = dict(zip(self.inputs, inputs, strict=True))
        for call in self.calls:
            args, kwargs = substitute((call.args, call.kwargs), values.__getitem__)
            values.update(zip(call.outputs, tree.flatten(apply(call, args, kwargs)), strict=True))
            for tensor in set(call.inputs).difference(self.outputs):
                if self.consumers[tensor][-1] is call:
                    del values[tensor]
        return substitute(self.output_structure, values.__getitem__)

    def rewrite(
        self, swap: Mapping[Call, keras.Operation] | None = None, bypass: Collection[Call] = ()
    ) -> Graph:
        """Returns a graph with other operations in some calls, and without some calls.

        Whatever read a bypassed call's output reads its first input instead.
        """
        swap = swap or {}
        source: dict[Tensor, Tensor] = {}

        def resolve(tensor: Tensor) -> Tensor:
            return source.get(tensor, tensor)

        calls = []
        for call in self.calls:
            if call in bypass:
                source[call.outputs[0]] = resolve(call.inputs[0])
                continue
            args, kwargs = substitute((call.args, call.kwargs), resolve)
            calls.append(replace(call, operation=swap.get(call, call.operation), args=args, kwargs=kwargs))
        return replace(self, calls=tuple(calls), output_structure=substitute(self.output_structure, resolve))
