"""From a Keras model to a `Graph`, through public API and without touching the model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import keras
from keras import tree

from .structure import Call, Graph, Tensor, substitute


def is_traceable(layer: Any) -> bool:
    """Whether `layer` is a model that does exactly what its graph of layers says."""
    if not isinstance(layer, keras.Model) or not type(layer).call.__module__.startswith("keras."):
        return False
    return bool(getattr(layer, "inputs", None))


def trace(model: keras.Model) -> Graph:
    """Returns the calls of a Functional or Sequential model, with nested models spliced in."""
    if not isinstance(model, keras.Model):
        raise TypeError(
            f"Expected a Keras 3 model. Received: {type(model).__module__}.{type(model).__name__}"
        )
    if isinstance(model, keras.Sequential) and not getattr(model, "inputs", None):
        raise ValueError(
            f"Sequential model '{model.name}' has no input shape yet. Start it with keras.Input(shape)."
        )
    if not is_traceable(model):
        raise ValueError(
            f"Model '{model.name}' is a subclassed model ({type(model).__name__}), so its layers' "
            "connections are hidden in its `call` method. Make it Functional: "
            "`x = keras.Input(shape); keras.Model(x, model.call(x))`."
        )
    functional = _as_functional(model)
    inputs = tree.map_structure(lambda x: Tensor(tuple(x.shape), x.dtype), functional.input)
    recorder = _Recorder()
    outputs = recorder.splice(functional, tree.flatten(inputs), {})
    if isinstance(outputs, list | tuple) and len(outputs) == 1:
        outputs = outputs[0]  # As Keras does when the model is called.
    return Graph(
        name=model.name,
        input_structure=inputs,
        output_structure=outputs,
        calls=_with_unique_names(recorder.calls, taken={x.name for x in functional.inputs}),
        input_names=tuple(x.name for x in functional.inputs),
        output_names=tuple(functional.output_names),
    )


def _as_functional(model: keras.Model) -> keras.Model:
    """A plain, uncompiled view of the model's graph, which `clone_model` can walk."""
    if isinstance(model, keras.Sequential):
        return keras.Model(model.inputs[0], model.outputs[0] if len(model.outputs) == 1 else model.outputs)
    return keras.Model(model.input, model.output)


class _Placeholder(keras.Operation):
    """Stands in for every operation: calling the real ones would add nodes to the user's layers."""

    def compute_output_spec(self, inputs: Any, like: list[Tensor]) -> list[keras.KerasTensor]:
        return [keras.KerasTensor(tensor.shape, tensor.dtype) for tensor in like]


class _Recorder:
    def __init__(self) -> None:
        self.calls: list[Call] = []

    def splice(self, functional: keras.Model, inputs: Sequence[Tensor], context: dict[str, Any]) -> Any:
        """Records the model's calls on `inputs`, and returns its outputs."""
        pairs = zip(inputs, functional.inputs, strict=True)
        symbols = [keras.Input(batch_shape=x.shape, dtype=x.dtype, name=own.name) for x, own in pairs]
        tensors = dict(zip(map(id, symbols), inputs, strict=True))
        placeholder = _Placeholder()

        def resolve(structure: Any) -> Any:
            return tree.map_structure(lambda leaf: tensors.get(id(leaf), leaf), structure)

        def record(operation: keras.Operation, *args: Any, **kwargs: Any) -> list[keras.KerasTensor]:
            outputs = self._apply(operation, resolve(args), resolve(kwargs), context)
            made = placeholder(symbols, like=outputs)
            tensors.update(zip(map(id, made), outputs, strict=True))
            return made

        clone = keras.models.clone_model(
            functional,
            input_tensors=tree.pack_sequence_as(functional.input, symbols),
            clone_function=lambda operation: operation,
            call_function=record,
        )
        return resolve(clone.output)

    def _apply(
        self, operation: keras.Operation, args: Any, kwargs: dict[str, Any], context: dict[str, Any]
    ) -> list[Tensor]:
        if kwargs.get("training") is not None:
            context = {"training": kwargs["training"]}
        if type(operation) is keras.layers.Pipeline and isinstance(args[0], Tensor):
            for layer in operation.layers:
                args = self._apply(layer, tuple(args), {}, context)
            return list(args)
        if is_traceable(operation) and len(args) == 1 and (inputs := self._adapt(operation, args[0])):
            outputs = tree.flatten(self.splice(_as_functional(operation), inputs, context))
            for index, call in enumerate(self.calls):
                if call.outputs[0] in outputs:
                    self.calls[index] = replace(call, aliases=(*call.aliases, operation.name))
            return outputs
        kwargs = {name: value for name, value in kwargs.items() if name != "training" or value is not None}
        specs = substitute((args, kwargs), lambda tensor: keras.KerasTensor(tensor.shape, tensor.dtype))
        results = tree.flatten(operation.compute_output_spec(*specs[0], **_without_training(specs[1])))
        outputs = [Tensor(tuple(result.shape), result.dtype) for result in results]
        if isinstance(operation, keras.Layer):
            kwargs |= context
        self.calls.append(Call(operation, operation.name, tuple(args), kwargs, tuple(outputs)))
        return outputs

    def _adapt(self, model: keras.Model, given: Any) -> list[Tensor] | None:
        """The inputs of a nested model as it converts them; None if it would also reshape them."""
        if isinstance(given, dict) and not isinstance(getattr(model, "input", None), dict):
            given = [given[expected.name] for expected in model.inputs]
        inputs = []
        for tensor, expected in zip(tree.flatten(given), model.inputs, strict=True):
            if len(tensor.shape) != len(expected.shape):
                return None
            if tensor.dtype != expected.dtype and "float" not in tensor.dtype:
                raw = keras.Input(batch_shape=tensor.shape, dtype=tensor.dtype)
                tensor = self.splice(keras.Model(raw, keras.ops.cast(raw, expected.dtype)), [tensor], {})
            inputs.append(tensor)
        return inputs


def _without_training(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in kwargs.items() if name != "training"}


def _with_unique_names(calls: Sequence[Call], taken: set[str]) -> tuple[Call, ...]:
    """Layers of different nested models may share a name; the later ones get a number."""
    reserved = taken | {call.name for call in calls}
    names: dict[int, str] = {}
    for call in calls:
        if id(call.operation) not in names:
            name, number = call.name, 1
            while name in taken or (number > 1 and name in reserved):
                number += 1
                name = f"{call.name}_{number}"
            taken.add(name)
            names[id(call.operation)] = name
    return tuple(replace(call, name=names[id(call.operation)]) for call in calls)
