"""A TFLite model as linked Python objects, which rewrites and the quantizer edit."""

import collections
import copy
import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

FLOAT = np.dtype(np.float32)

_ACTIVATION_NAMES = {code: name for name, code in vars(schema.ActivationFunctionType).items()}


@dataclasses.dataclass(frozen=True)
class Grid:
    """The real values that integers stand for: `scale * (integer - zero_point)`.

    Weights may have a scale for each slice along `axis`.
    """

    scales: tuple[float, ...]
    zero_point: int = 0
    axis: int = 0

    @property
    def scale(self) -> float:
        (only,) = self.scales
        return only


@dataclasses.dataclass(eq=False)
class Tensor:
    """An activation or, with `data`, a constant that belongs to one op."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype = FLOAT
    data: np.ndarray | None = None
    grid: Grid | None = None
    is_variable: bool = False

    @property
    def is_float_activation(self) -> bool:
        return self.data is None and self.dtype == FLOAT

    @property
    def values(self) -> np.ndarray:
        assert self.data is not None, f"{self.name} is not a constant"
        return self.data

    @property
    def byte_count(self) -> int:
        return int(np.prod(self.shape)) * self.dtype.itemsize


ABSENT = Tensor("", (0,), np.dtype(np.int32), np.zeros(0, np.int32))
"""Stands for an optional input that an op goes without."""


def constant(data: Any, dtype: Any = FLOAT, grid: Grid | None = None) -> Tensor:
    array = np.asarray(data, dtype)
    return Tensor("", array.shape, array.dtype, array, grid)


@dataclasses.dataclass(eq=False)
class Op:
    """One builtin op. `kind` is its name in the TFLite schema, and `layer` the Keras layer behind it."""

    kind: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    options: Any = None
    version: int = 1
    layer: str = ""

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def activation(self) -> str:
        """The fused activation: "NONE", "RELU", "RELU6" and so on."""
        return _ACTIVATION_NAMES[getattr(self.options, "fusedActivationFunction", 0)]

    @property
    def float_inputs(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor.is_float_activation]


@dataclasses.dataclass(eq=False)
class Program:
    """Ops in the order in which they run. `branches` are the bodies of loops and conditions."""

    inputs: list[Tensor]
    outputs: list[Tensor]
    ops: list[Op]
    branches: list[Program] = dataclasses.field(default_factory=list)

    def activations(self) -> list[Tensor]:
        return [*self.inputs, *(tensor for op in self.ops for tensor in op.outputs)]

    def readers(self) -> dict[Tensor, list[Op]]:
        """The ops that read each tensor; an empty list for one that none reads."""
        readers = collections.defaultdict(list)
        for op in self.ops:
            for tensor in dict.fromkeys(op.inputs):
                readers[tensor].append(op)
        return readers

    def copy(self) -> Program:
        """A program with ops of its own. Tensors are shared: replace them, never edit them."""
        ops = [
            dataclasses.replace(op, inputs=[*op.inputs], outputs=[*op.outputs], options=copy.copy(op.options))
            for op in self.ops
        ]
        return Program([*self.inputs], [*self.outputs], ops, self.branches)

    def up_to_logits(self) -> Program:
        """The same ops, without a softmax or sigmoid that ends the program."""
        readers = self.readers()
        last = {
            op.output: op
            for op in self.ops
            if op.kind in ("SOFTMAX", "LOGISTIC") and op.output in self.outputs and not readers[op.output]
        }
        outputs = [last[tensor].inputs[0] if tensor in last else tensor for tensor in self.outputs]
        ops = [op for op in self.ops if op.output not in last]
        return Program(self.inputs, list(dict.fromkeys(outputs)), ops, self.branches)

    def redirect(self, old: Tensor, new: Tensor) -> None:
        """Makes every op that reads `old` read `new`."""
        for op in self.ops:
            op.inputs = [new if tensor is old else tensor for tensor in op.inputs]


def layer_names(ops: Iterable[Op]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(op.layer or op.kind for op in ops))


def describe(ops: Iterable[Op]) -> str:
    return ", ".join(dict.fromkeys(f"{op.kind} (layer '{op.layer}')" for op in ops))
