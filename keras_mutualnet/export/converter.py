"""The one call to TensorFlow's TFLite converter."""

import re

import tensorflow as tf

from . import flatbuffer
from .errors import ExportError
from .freezing import FrozenGraph
from .interface import Interface
from .program import Op, Program, Tensor, constant

_MESSAGE_CHARACTERS = 1200


def convert(frozen: FrozenGraph, interface: Interface, weights: str | None = None) -> Program:
    """Converts to builtin ops, with the interface's names, and each op knowing its Keras layer.

    Args:
        frozen: The graph to convert.
        interface: The names for its inputs and outputs.
        weights: "float16" or "dynamic" to have the converter shrink the weights.
    """
    graph_def = tf.compat.v1.GraphDef.FromString(frozen.graph_def)
    with tf.Graph().as_default() as graph:
        tf.graph_util.import_graph_def(graph_def, name="")
    inputs, outputs = ([*map(graph.get_tensor_by_name, names)] for names in (frozen.inputs, frozen.outputs))
    # The version 1 converter takes a graph as it is; version 2 would save and load it first.
    converter = tf.compat.v1.lite.TFLiteConverter(graph_def, inputs, outputs)
    if weights:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.target_spec.supported_types = [tf.float16] if weights == "float16" else []
        # A scale for each unit would need FULLY_CONNECTED version 12, which older runtimes lack.
        converter._experimental_disable_per_channel_quantization_for_dense_layers = True
    try:
        program = flatbuffer.read(bytes(converter.convert()))
    except Exception as error:
        raise _explain(str(error), frozen) from None
    for end, identity in zip(program.outputs, outputs, strict=True):
        end.name = identity.op.inputs[0].name  # Unlike the identity's own, it says which layer made it.
    _name(program, frozen, interface)
    return program


def _explain(message: str, frozen: FrozenGraph) -> ExportError:
    layers = frozen.layers_in(message)
    missing = sorted(set(re.findall(r"'tf\.(\w+)' op is neither", message)))
    if missing:
        return ExportError(
            f"TFLite has no builtin op for {', '.join(missing)}, used by {', '.join(map(repr, layers))}. "
            "Replace those layers, or move that step out of the model.",
            layers,
        )
    return ExportError(f"The TFLite converter failed: {message[:_MESSAGE_CHARACTERS]}", layers)


def _name(program: Program, frozen: FrozenGraph, interface: Interface) -> None:
    """Replaces the converter's long names. The program is new, so its tensors may be edited."""
    previous = ""
    for op in program.ops:
        # A fused op carries the names of all its parts, and is named after the first.
        named = frozen.layers_in(";".join(tensor.name for tensor in op.outputs))
        op.layer = previous = (*named, previous)[0]
    for op in program.ops:
        for tensor in (*op.inputs, *op.outputs):
            if tensor.data is not None:
                tensor.name = ""
        for tensor in op.outputs:
            tensor.name = f"{op.layer}/{op.kind}"
    for tensor, name in zip(program.inputs, interface.input_names, strict=True):
        tensor.name = name
    for index, (tensor, name) in enumerate(zip(program.outputs, interface.output_names, strict=True)):
        if tensor in program.inputs or tensor in program.outputs[:index]:
            program.outputs[index] = twin = Tensor(name, tensor.shape, tensor.dtype)
            program.ops.append(Op("RESHAPE", [tensor, constant(tensor.shape, "int32")], [twin], layer=name))
        program.outputs[index].name = name
