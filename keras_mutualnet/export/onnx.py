"""`to_onnx`: conversion through tf2onnx, checked in ONNX Runtime."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .. import data, files
from ..graph import trace
from . import examples, workers
from .errors import ExportError
from .freezing import FrozenGraph, freeze, is_low_precision
from .interface import Interface
from .scoring import Sample, Score, check_conversion

_CHECKED_EXAMPLES = 1000


@dataclasses.dataclass(frozen=True)
class ONNXResult:
    """A written ONNX file. Every score comes from running it in ONNX Runtime.

    Attributes:
        path: The file.
        size_bytes: Its size.
        opset: The version of the ONNX operator set that it uses.
        input_names: The model's input names, in its order.
        output_names: The same for the outputs.
        sample_count: How many examples it was scored on: random ones, if no data was given.
        agreement: The share of them for which the file names the Keras model's class.
        output_error: The root mean square of the outputs' error, over that of the outputs.
        accuracy: The file's accuracy on them. None without class labels.
    """

    path: Path
    size_bytes: int
    opset: int
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    sample_count: int
    agreement: float
    output_error: float
    accuracy: float | None


def to_onnx(
    model: keras.Model,
    path: files.PathLike,
    *,
    validation_data: data.Data = None,
    opset: int = 17,
    overwrite: bool = False,
) -> ONNXResult:
    """Writes a float32 ONNX file with the model's own inputs and outputs, for batches of any size.

    Args:
        model: A Functional or Sequential model. It is not changed.
        path: Where to write.
        validation_data: Examples as `fit` takes them, of which up to 1,000 check the file. Default: noise.
        opset: The version of the ONNX operator set.
        overwrite: Whether an existing file may be replaced.

    Raises:
        ExportError: The model cannot be converted, or the file does not answer as Keras does.
    """
    files.refuse_existing(path, overwrite)
    graph = trace(model)
    given = None if validation_data is None else data.sample(validation_data, _CHECKED_EXAMPLES)
    interface = Interface.of(graph, None if given is None else given.x)
    with workers.borrow() as worker:
        inputs, labels = (
            examples.noise(interface) if given is None else examples.load(given, interface, "validation_data")
        )
        expected = examples.keras_answers(model, graph, inputs)
        frozen = freeze(graph, interface, batch_size=graph.inputs[0].shape[0])
        content, score = worker.run(
            _build, frozen, interface, opset, Sample("validation", inputs, expected, labels)
        )
    check_conversion(score, any(map(is_low_precision, graph.calls)))
    return ONNXResult(
        path=files.write_atomically(path, content, overwrite=overwrite),
        size_bytes=len(content),
        opset=opset,
        input_names=interface.input_names,
        output_names=interface.output_names,
        sample_count=score.count,
        agreement=score.agreement,
        output_error=score.output_error,
        accuracy=score.accuracy,
    )


def _build(frozen: FrozenGraph, interface: Interface, opset: int, sample: Sample) -> tuple[bytes, Score]:
    import onnxruntime
    import tf2onnx

    names = zip(
        (*frozen.inputs, *frozen.outputs), (*interface.input_names, *interface.output_names), strict=True
    )
    proto, _ = tf2onnx.convert.from_graph_def(
        _without_xla(tf.compat.v1.GraphDef.FromString(frozen.graph_def)),
        input_names=list(frozen.inputs),
        output_names=list(frozen.outputs),
        tensors_to_rename=dict(names),
        opset=opset,
        custom_op_handlers={"Erfc": (_erfc_as_erf, [])},
    )
    content = proto.SerializeToString()
    try:
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    except Exception as error:
        layers = frozen.layers_in(str(error))
        raise ExportError(
            f"ONNX Runtime cannot load the file (layers: {list(layers)}): {error}", layers
        ) from None

    def run(batches: Sequence[np.ndarray]) -> list[np.ndarray]:
        return session.run(None, dict(zip(interface.input_names, batches, strict=True)))

    fixed_size = session.get_inputs()[0].shape[0]
    return content, sample.score(
        examples.in_batches(run, sample.inputs, fixed_size if isinstance(fixed_size, int) else None)
    )


def _without_xla(graph_def: Any) -> Any:
    """Keras wraps a grouped convolution in a compiled function, which tf2onnx would not inline."""
    for holder in (*graph_def.node, *graph_def.library.function):
        for mark in {"_XlaMustCompile", "_noinline"} & set(holder.attr):
            del holder.attr[mark]
    return graph_def


def _erfc_as_erf(graph: Any, node: Any, name: str, _: Any) -> None:
    """GELU uses `erfc(x)`, which ONNX lacks. It is `1 - erf(x)`."""
    one = graph.make_const(f"{name}/one", np.ones((), np.float32))
    erf = graph.make_node("Erf", [*node.input])
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])
