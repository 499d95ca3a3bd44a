"""Independent copies of layers, also of those that `from_config` cannot rebuild."""

import types
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from .structure import Shape
from .tracing import is_traceable

type Values = Mapping[int, np.ndarray]
"""Values to use in place of some variables' own, by `id(variable)`."""

# A layer's ties to the graphs that it was called in, and a wrapper bound to the original.
_NOT_COPIED = {"_inbound_nodes", "_outbound_nodes", "build"}


def sublayers(layer: keras.Operation) -> list[keras.Layer]:
    """Every layer inside `layer`, at any depth, once."""
    found: dict[int, keras.Layer] = {}
    pending = [layer]
    while pending:
        parent = pending.pop()
        members = parent.layers if isinstance(parent, keras.Model) else getattr(parent, "_layers", ())
        for child in members:
            if id(child) not in found:
                found[id(child)] = child
                pending.append(child)
    return list(found.values())


def copy_layer(
    layer: keras.Operation,
    changes: Mapping[str, Any] | None = None,
    *,
    input_shape: Shape | list[Shape] | None = None,
    values: Values | None = None,
    kind: type[keras.Layer] | None = None,
    memo: dict[int, Any] | None = None,
) -> keras.Operation:
    """Returns a copy of a layer or op, with its weights.

    Args:
        layer: What to copy.
        changes: Entries of its config to replace.
        input_shape: The shape to build a layer with weights for. Default: as the original was.
        values: Weights to use in place of the original's. They may have other shapes.
        kind: The class of the copy, if not the original's.
        memo: Shared between calls, it keeps layers that are shared in the originals shared.
    """
    changes, values = dict(changes or {}), values or {}
    memo = {} if memo is None else memo
    weights = getattr(layer, "weights", [])
    resized = any(id(weight) in values and values[id(weight)].shape != weight.shape for weight in weights)
    if id(layer) in memo or not (_is_stock(kind or type(layer), layer) or resized or set(changes) - {"name"}):
        twin = _copy_in_memory(layer, values, memo)
        twin.name = changes.get("name", twin.name)
        return twin

    twin = (kind or type(layer)).from_config(_live_config(layer) | changes)
    if weights:
        if input_shape is None:
            twin.build_from_config(layer.get_build_config())
        else:
            twin.build(input_shape)
        twin.set_weights(
            [values[id(weight)] if id(weight) in values else weight.numpy() for weight in weights]
        )
        for new, old in zip(twin.weights, weights, strict=True):
            new.trainable = old.trainable
        if isinstance(twin, keras.layers.Normalization):
            twin.finalize_state()
        memo[id(layer)] = twin
    return twin


def _is_stock(kind: type, layer: keras.Operation) -> bool:
    """Whether the config is known to say everything about the layer."""
    return (
        issubclass(kind, keras.Layer)
        and kind.__module__.startswith("keras.")
        and kind is not keras.layers.Lambda
        and not sublayers(layer)
    )


def _live_config(layer: keras.Layer) -> dict[str, Any]:
    """The config, with activations, regularisers and the like as objects: they may not be registered."""
    config = layer.get_config()
    for key in config:
        if callable(value := getattr(layer, key, None)):
            config[key] = _copy_in_memory(value, {}, {})
    return config


def _copy_in_memory(original: Any, values: Values, memo: dict[int, Any]) -> Any:
    """Copies layers, their state and the containers that hold them. Everything else is shared."""

    def copy(value: Any) -> Any:
        if id(value) in memo:
            return memo[id(value)]
        twin: Any
        if isinstance(value, keras.Variable):
            twin = _copy_variable(value, values)
        elif is_traceable(value):
            twin = keras.models.clone_model(value, clone_function=copy)
        elif isinstance(value, keras.Operation | keras.random.SeedGenerator) or _is_tracker(value):
            twin = memo[id(value)] = object.__new__(type(value))
            vars(twin).update(_inbound_nodes=[], _outbound_nodes=[])
            vars(twin).update(
                {key: copy(item) for key, item in vars(value).items() if key not in _NOT_COPIED}
            )
        elif isinstance(value, types.MethodType):
            return types.MethodType(value.__func__, copy(value.__self__))
        elif isinstance(value, list):
            twin = [copy(item) for item in value]
        elif isinstance(value, dict):
            twin = {key: copy(item) for key, item in value.items()}
        elif isinstance(value, set):
            twin = set(value)
        elif isinstance(value, tuple):
            items = [copy(item) for item in value]
            return value.__class__(*items) if hasattr(value, "_fields") else tuple(items)
        else:
            return value
        memo[id(value)] = twin
        return twin

    return copy(original)


def _is_tracker(value: Any) -> bool:
    """Keras's record of a layer's variables, which shares its lists with the layer."""
    return type(value).__name__ == "Tracker" and type(value).__module__.startswith("keras.")


def _copy_variable(variable: keras.Variable, values: Values) -> keras.Variable:
    twin = keras.Variable(
        values[id(variable)] if id(variable) in values else variable.numpy(),
        dtype=variable.dtype,
        trainable=variable.trainable,
        autocast=variable._autocast,
        aggregation=variable.aggregation,
        name=variable.name,
    )
    twin.regularizer, twin.constraint = variable.regularizer, variable.constraint
    return twin
