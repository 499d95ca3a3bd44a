"""From a `Graph` to a new Functional model that shares nothing with the traced one."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
from keras import tree

from .copying import Values, copy_layer
from .structure import Call, Graph, Shape

type Changes = Callable[[Call, list[Shape]], Mapping[str, Any]]


def rebuild(
    graph: Graph,
    *,
    input_shapes: Sequence[Shape] | None = None,
    changes: Changes | None = None,
    values: Values | None = None,
    kinds: Mapping[type, type] | None = None,
) -> keras.Model:
    """Builds a flat Functional model from copies of the graph's layers.

    Args:
        graph: What to build.
        input_shapes: A shape, with the batch axis, for each input. Default: the graph's.
        changes: Given a call and its new input shapes, the config entries to replace.
        values: Weights to use in place of the originals'.
        kinds: Layer classes to build in place of others.
    """
    shapes = input_shapes or [tensor.shape for tensor in graph.inputs]
    inputs = [
        keras.Input(batch_shape=shape, dtype=tensor.dtype, name=name)
        for shape, tensor, name in zip(shapes, graph.inputs, graph.input_names, strict=True)
    ]
    memo: dict[int, Any] = {}
    uses: Counter[str] = Counter()

    def apply(call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        shapes = [tuple(x.shape) for x in tree.flatten((args, kwargs)) if isinstance(x, keras.KerasTensor)]
        # Without weights there is nothing to share, and each call may need its own config.
        repeat = 0 if call.weights else uses[call.name]
        uses[call.name] += 1
        layer = copy_layer(
            call.operation,
            {
                **(changes(call, shapes) if changes else {}),
                "name": call.name + f"_call{repeat}" * bool(repeat),
            },
            input_shape=shapes[0] if len(shapes) == 1 else None,
            values=values,
            kind=(kinds or {}).get(type(call.operation)),
            memo=memo if call.weights else None,
        )
        return layer(*args, **kwargs)

    outputs = tree.flatten(graph.run(inputs, apply))
    if isinstance(graph.output_structure, list | tuple):
        # Losses and metrics find listed outputs by name, and a nested model's name is gone.
        for index, (tensor, name) in enumerate(zip(graph.outputs, graph.output_names, strict=True)):
            if name not in uses and graph.output_names.count(name) == 1 and tensor in graph.producer:
                outputs[index] = keras.layers.Identity(name=name, dtype=tensor.dtype)(outputs[index])
    return keras.Model(
        tree.pack_sequence_as(graph.input_structure, inputs),
        tree.pack_sequence_as(graph.output_structure, outputs),
        name=graph.name,
    )
