"""From a Keras model to a TensorFlow graph of constants."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf
from keras import tree

from ..graph import Call, Graph, copy_layer, fold_padding, sublayers
from .errors import ExportError
from .interface import Interface

type Step = Callable[[Sequence[Any]], list[Any]]

_SCOPE = re.compile(r"keras_call_(\d+)/")
_BEFORE_LAYER = "(pixel scaling)"
_AFTER_LAYER = "(probabilities)"


@dataclasses.dataclass(frozen=True)
class FrozenGraph:
    """A serialized GraphDef, which unlike a Keras model can always be sent to another process.

    Attributes:
        layers: The layer that each numbered name scope stands for.
    """

    graph_def: bytes
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    layers: tuple[str, ...]

    def layers_in(self, text: str) -> tuple[str, ...]:
        """The layers that a tensor's name, or a message from the converter, refers to, in order."""
        return tuple(dict.fromkeys(self.layers[index] for index in sorted(map(int, _SCOPE.findall(text)))))


def freeze(
    graph: Graph, interface: Interface, *, batch_size: int | None, before: Step = list, after: Step = list
) -> FrozenGraph:
    """Traces the model in inference mode and in float32.

    Args:
        graph: The model.
        interface: The shapes and types of the frozen graph's inputs.
        batch_size: The size of their first axis.
        before: Makes the model's inputs from the frozen graph's.
        after: Makes the frozen graph's outputs from the model's.
    """
    graph = _in_float32(fold_padding(_without_idle_resizing(graph)))
    values = [(weight, weight.numpy()) for weight in graph.weights]
    layers: list[str] = []

    def scope(layer: str) -> Any:
        layers.append(layer)
        return tf.name_scope(f"keras_call_{len(layers) - 1}")

    def apply(call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if isinstance(call.operation, keras.Layer):
            kwargs = {**kwargs, "training": False}
        with scope(call.name):
            if _repeats_pixels(call):
                return _upsample(call.operation, *args)
            return call.operation(*args, **kwargs)

    def serve(*inputs: tf.Tensor) -> list[tf.Tensor]:
        with scope(_BEFORE_LAYER):
            converted = before(inputs)
        # Weights enter as constants, which is several times faster than freezing variables afterwards.
        with keras.StatelessScope(values):
            outputs = tree.flatten(graph.run(converted, apply))
        with scope(_AFTER_LAYER):
            return after(outputs)

    pairs = zip(interface.input_shapes, interface.input_dtypes, strict=True)
    specs = [tf.TensorSpec((batch_size, *shape), dtype) for shape, dtype in pairs]
    function = tf.function(serve, autograph=False).get_concrete_function(*specs)
    return FrozenGraph(
        graph_def=_with_captures_inlined(function.graph).SerializeToString(),
        inputs=tuple(tensor.name for tensor in function.inputs[: len(specs)]),
        outputs=tuple(tensor.name for tensor in function.outputs),
        layers=tuple(layers),
    )


def _repeats_pixels(call: Call) -> bool:
    layer = call.operation
    return (
        type(layer) is keras.layers.UpSampling2D
        and (layer.interpolation, layer.data_format) == ("nearest", "channels_last")
        and len(call.args) == 1
    )


def _upsample(layer: keras.Layer, images: tf.Tensor) -> tf.Tensor:
    """One op that every runtime has. Keras tiles and reshapes, and TFLite Micro cannot tile."""
    size = [side * factor for side, factor in zip(images.shape[1:3], layer.size, strict=True)]
    return tf.image.resize(tf.cast(images, layer.compute_dtype), size, "nearest")


def _without_idle_resizing(graph: Graph) -> Graph:
    """Antialiased resizing has no TFLite op, even when it changes nothing."""
    resizings = [call for call in graph.calls if type(call.operation) is keras.layers.Resizing]
    return graph.rewrite(bypass={call for call in resizings if call.inputs[0].shape == call.outputs[0].shape})


def _in_float32(graph: Graph) -> Graph:
    swap = {}
    for call in graph.calls:
        if is_low_precision(call):
            swap[call] = twin = copy_layer(call.operation)
            for layer in (twin, *sublayers(twin)):
                layer.dtype_policy = "float32"
    return graph.rewrite(swap)


def is_low_precision(call: Call) -> bool:
    layers = (call.operation, *sublayers(call.operation))
    return any(getattr(layer, "compute_dtype", None) in ("float16", "bfloat16") for layer in layers)


def _with_captures_inlined(graph: Any) -> Any:
    """Tensors that layers hold outside their weights become constants too."""
    graph_def = graph.as_graph_def()
    captured = {placeholder.op.name: value for value, placeholder in graph.captures}
    for node in graph_def.node:
        if (value := captured.get(node.name)) is None:
            continue
        if value.dtype == tf.resource:
            raise ExportError(
                "A layer uses a variable or a lookup table that is not among the model's weights, as "
                "when a Lambda calls another layer. Make it a Layer subclass that owns what it uses."
            )
        node.op = "Const"
        node.ClearField("attr")
        node.attr["dtype"].type = value.dtype.as_datatype_enum
        node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value.numpy()))
    return graph_def
