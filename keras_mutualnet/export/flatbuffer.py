"""Reads and writes the TFLite file format."""

from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from keras_mutualnet_runtime import TFLiteModel

from .program import ABSENT, Grid, Op, Program, Tensor

_SCHEMA_VERSION = 3
_BUFFER_ALIGNMENT = 16
_OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


def read(content: bytes) -> Program:
    """Parses a model. Its metadata and signatures are dropped."""
    model = flatbuffer_utils.read_model_from_bytearray(content)
    main, *branches = (_read_subgraph(model, subgraph) for subgraph in model.subgraphs)
    main.branches = branches
    return main


def write(program: Program, *, compact: bool = False, metadata: Mapping[str, bytes] | None = None) -> bytes:
    """Serializes a model.

    Args:
        program: What to write.
        compact: Leave out what only tools read: the signature and the names of inner tensors.
        metadata: Named blobs to store beside the graph.
    """
    writer = _Writer(compact)
    model = schema.ModelT(version=_SCHEMA_VERSION)
    model.subgraphs = [writer.subgraph(part) for part in (program, *program.branches)]
    if metadata:
        model.metadata = [schema.MetadataT(name, writer.buffer(blob)) for name, blob in metadata.items()]
    if not compact:
        model.signatureDefs = [_signature(model.subgraphs[0])]
    model.operatorCodes = [_operator_code(*op) for op in op_versions(program).items()]
    model.buffers = [_AlignedBuffer(blob) for blob in writer.buffers]
    kinds = list(op_versions(program))
    for part, subgraph in zip((program, *program.branches), model.subgraphs, strict=True):
        for op, operator in zip(part.ops, subgraph.operators, strict=True):
            operator.opcodeIndex = kinds.index(op.kind)

    builder = flatbuffers.Builder(sum(map(len, writer.buffers)) + 2**19)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def run(program: Program, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The program's answers in LiteRT."""
    return TFLiteModel(write(program, compact=True)).run(inputs)


def op_versions(program: Program) -> dict[str, int]:
    """Each kind of op, in alphabetical order, with the version that a runtime must have."""
    versions: dict[str, int] = {}
    for part in (program, *program.branches):
        for op in part.ops:
            versions[op.kind] = max(op.version, versions.get(op.kind, 1))
    return dict(sorted(versions.items()))


def _read_subgraph(model: Any, subgraph: Any) -> Program:
    activations: dict[int, Tensor] = {}

    def tensors(indices: list[int] | None) -> list[Tensor]:
        found = []
        for index in indices or []:
            tensor = ABSENT if index < 0 else _read_tensor(model, subgraph.tensors[index])
            found.append(activations.setdefault(index, tensor) if tensor.data is None else tensor)
        return found

    ops = []
    for operator in subgraph.operators or []:
        code = model.operatorCodes[operator.opcodeIndex]
        kind = _OP_NAMES[flatbuffer_utils.get_builtin_code_from_operator_code(code)]
        options = operator.builtinOptions or operator.builtinOptions2
        ops.append(Op(kind, tensors(operator.inputs), tensors(operator.outputs), options, code.version))
    return Program(tensors(subgraph.inputs), tensors(subgraph.outputs), ops)


def _read_tensor(model: Any, stored: Any) -> Tensor:
    dtype = np.dtype(flatbuffer_utils.type_to_name(stored.type).lower())
    name, shape = (stored.name or b"").decode(), tuple(stored.shape or ())
    tensor = Tensor(name, shape, dtype, is_variable=stored.isVariable)
    blob = model.buffers[stored.buffer].data
    if blob is not None:
        tensor.data = np.frombuffer(blob, dtype).reshape(shape)
    grid = stored.quantization
    if grid is not None and grid.scale is not None and len(grid.scale):
        tensor.grid = Grid(tuple(map(float, grid.scale)), int(grid.zeroPoint[0]), grid.quantizedDimension)
    return tensor


class _Writer:
    """Numbers tensors and buffers, storing equal constants once."""

    def __init__(self, compact: bool) -> None:
        self.compact = compact
        self.buffers = {b"": 0}

    def buffer(self, blob: bytes) -> int:
        return self.buffers.setdefault(blob, len(self.buffers))

    def subgraph(self, program: Program) -> Any:
        subgraph = schema.SubGraphT(tensors=[], operators=[])
        numbers: dict[object, int] = {}
        ends = {*program.inputs, *program.outputs}

        def number(tensor: Tensor) -> int:
            if tensor is ABSENT:
                return -1
            buffer = 0 if tensor.data is None else self.buffer(tensor.data.tobytes())
            key = (buffer, tensor.shape, tensor.dtype, tensor.grid) if buffer else tensor
            if key not in numbers:
                numbers[key] = len(numbers)
                subgraph.tensors.append(_stored_tensor(tensor, buffer, tensor in ends or not self.compact))
            return numbers[key]

        subgraph.inputs = [number(tensor) for tensor in program.inputs]
        for op in program.ops:
            operator = schema.OperatorT(inputs=[*map(number, op.inputs)], outputs=[*map(number, op.outputs)])
            _attach_options(operator, op.options)
            subgraph.operators.append(operator)
        subgraph.outputs = [number(tensor) for tensor in program.outputs]
        return subgraph


def _stored_tensor(tensor: Tensor, buffer: int, named: bool) -> Any:
    stored = schema.TensorT(shape=list(tensor.shape), buffer=buffer, isVariable=tensor.is_variable)
    stored.type = getattr(schema.TensorType, tensor.dtype.name.upper())
    if named:
        stored.name = tensor.name
    if tensor.grid is not None:
        stored.quantization = schema.QuantizationParametersT(
            scale=np.array(tensor.grid.scales, np.float32),
            zeroPoint=np.full(len(tensor.grid.scales), tensor.grid.zero_point, np.int64),
            quantizedDimension=tensor.grid.axis,
        )
    return stored


def _attach_options(operator: Any, options: Any) -> None:
    if options is None:
        return
    name = type(options).__name__.removesuffix("T")
    if hasattr(schema.BuiltinOptions, name):
        operator.builtinOptionsType, operator.builtinOptions = getattr(schema.BuiltinOptions, name), options
    else:
        operator.builtinOptions2Type = getattr(schema.BuiltinOptions2, name)
        operator.builtinOptions2 = options


def _operator_code(kind: str, version: int) -> Any:
    code = getattr(schema.BuiltinOperator, kind)
    # Runtimes from before TensorFlow 2.4 read only the one-byte field.
    short_code = min(code, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
    return schema.OperatorCodeT(deprecatedBuiltinCode=short_code, builtinCode=code, version=version)


def _signature(subgraph: Any) -> Any:
    inputs, outputs = (
        [schema.TensorMapT(subgraph.tensors[index].name, index) for index in indices]
        for indices in (subgraph.inputs, subgraph.outputs)
    )
    return schema.SignatureDefT(inputs, outputs, "serving_default")


class _AlignedBuffer:
    """A buffer that honours the schema's `force_align: 16`, which the generated Python ignores."""

    def __init__(self, blob: bytes) -> None:
        self.blob = blob

    def Pack(self, builder: flatbuffers.Builder) -> int:
        if not self.blob:
            return schema.BufferT().Pack(builder)
        builder.Prep(_BUFFER_ALIGNMENT, len(self.blob))
        return schema.BufferT(np.frombuffer(self.blob, np.uint8)).Pack(builder)
