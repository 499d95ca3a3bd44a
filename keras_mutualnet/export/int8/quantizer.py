"""Turns a float program and the ranges of its tensors into an int8 program."""

import dataclasses
from collections.abc import Collection, Mapping

import numpy as np

from ..program import FLOAT, Grid, Op, Program, Tensor, constant
from .calibration import Range
from .ops import INT8_OPS, Weights, can_quantize, filter_axis, has_kernel, set_weights

_INT8, _UINT8 = np.dtype(np.int8), np.dtype(np.uint8)
_LARGEST_BIAS = 2**30
# XNNPACK takes rescaling factors from 2**-32 to 256.
_SMALLEST_FACTOR, _LARGEST_FACTOR = 2**-30, 128


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Everything that decides an int8 file.

    Attributes:
        program: The float program.
        ranges: The range to represent, for each of its float activations.
        means: The mean of each channel, for the activations whose readers correct their bias.
        float_ops: Ops to leave in float, besides those that have no int8 kernel.
    """

    program: Program
    ranges: Mapping[Tensor, Range]
    means: Mapping[Tensor, np.ndarray] = dataclasses.field(default_factory=dict)
    float_ops: Collection[Op] = ()

    def is_int8(self, op: Op) -> bool:
        return can_quantize(op) and op not in self.float_ops


def quantize(recipe: Recipe, target: str) -> Program:
    """Micro files take and give int8. Android ones take uint8. All other ends stay float."""
    return _Quantizer(recipe).run({"micro": _INT8, "android": _UINT8}.get(target, FLOAT))


def activation_grids(recipe: Recipe) -> dict[Tensor, Grid]:
    """The grid on which the int8 program first holds each activation."""
    quantizer = _Quantizer(recipe)
    quantizer.run(_INT8)
    return {tensor: forms[0].grid for tensor, forms in quantizer.forms.items() if forms[0].grid}


def grid_for(low: float, high: float, smallest_scale: float = 0) -> Grid:
    """256 levels over a range, widened so that zero, which padding needs, is one of them."""
    low, high = min(low, 0), max(high, 0)
    scale = float(np.float32(max((high - low) / 255, smallest_scale, 1e-12)))
    return Grid((scale,), int(np.clip(round(-128 - low / scale), -128, 127)))


class _Quantizer:
    """Walks the ops once. A tensor is converted to another type or grid when a reader needs that."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.ranges = _with_shared_ranges(recipe)
        self.forms: dict[Tensor, list[Tensor]] = {}
        self.ops: list[Op] = []

    def run(self, input_type: np.dtype) -> Program:
        program = self.recipe.program
        inputs = [self._input(tensor, input_type) for tensor in program.inputs]
        for op in program.ops:
            twin = dataclasses.replace(op, inputs=[*op.inputs])
            if self.recipe.is_int8(op):
                self._quantize_op(twin)
            else:
                twin.inputs = [self._as_float(tensor, op.layer) for tensor in op.inputs]
            self.ops.append(twin)

        as_output = self._as_int8 if input_type == _INT8 else self._as_float
        outputs = [as_output(tensor, tensor.name) for tensor in program.outputs]
        for tensor, end in zip((*program.inputs, *program.outputs), (*inputs, *outputs), strict=True):
            end.name = tensor.name
        return Program(inputs, outputs, self.ops, program.branches)

    def _input(self, tensor: Tensor, dtype: np.dtype) -> Tensor:
        if tensor.dtype != FLOAT or dtype == FLOAT:
            return tensor
        grid = grid_for(*self.recipe.ranges[tensor])
        if dtype == _UINT8:
            grid = Grid(grid.scales, grid.zero_point + 128)
        return self._new_form(tensor, dtype, grid)

    def _new_form(self, tensor: Tensor, dtype: np.dtype, grid: Grid | None) -> Tensor:
        form = Tensor(f"{tensor.name}:{dtype}", tensor.shape, dtype, grid=grid)
        self.forms.setdefault(tensor, []).append(form)
        return form

    def _as_float(self, tensor: Tensor, layer: str) -> Tensor:
        forms = self.forms.get(tensor, [tensor])
        for form in forms:
            if form.dtype == tensor.dtype:
                return form
        self.ops.append(Op("DEQUANTIZE", forms[:1], [self._new_form(tensor, FLOAT, None)], None, 2, layer))
        return self.ops[-1].output

    def _as_int8(self, tensor: Tensor, layer: str, grid: Grid | None = None) -> Tensor:
        if tensor.dtype != FLOAT:
            return tensor
        if tensor.data is not None:
            return _int8_constant(tensor.data, grid)
        forms = self.forms.setdefault(tensor, [tensor])
        for form in forms:
            if form.dtype == _INT8 and grid in (None, form.grid):
                return form
        converted = self._new_form(tensor, _INT8, grid or grid_for(*self.recipe.ranges[tensor]))
        self.ops.append(Op("QUANTIZE", forms[:1], [converted], layer=layer))
        return converted

    def _quantize_op(self, op: Op) -> None:
        rule = INT8_OPS[op.kind]
        op.version = max(op.version, rule.version)
        if has_kernel(op):
            grid = self._quantize_kernel_op(op)
        elif rule.shares_grid:
            sole = op.float_inputs[0] if _float_operand_count(op) == len(op.float_inputs) == 1 else None
            grid = _grid(self._as_int8(sole, op.layer)) if sole else grid_for(*self.ranges[op.output])
            op.inputs = [self._as_int8(tensor, op.layer, grid) for tensor in op.inputs]
        else:
            op.inputs = [self._as_int8(tensor, op.layer) for tensor in op.inputs]
            scales = [tensor.grid.scale for tensor in op.inputs if tensor.grid]
            step = np.prod(scales) if op.kind in ("MUL", "BATCH_MATMUL") else max(scales)
            grid = rule.output_grid or grid_for(*self.ranges[op.output], step / _LARGEST_FACTOR)
            if op.kind == "MUL" and step >= grid.scale:
                op.version = max(op.version, 3)
        op.outputs = [self._new_form(tensor, _INT8, grid) for tensor in op.outputs]

    def _quantize_kernel_op(self, op: Op) -> Grid:
        """Rounds the weights, and returns the output's grid."""
        weights, source = Weights.of(op), op.float_inputs[0]
        op.inputs[op.inputs.index(source)] = quantized_source = self._as_int8(source, op.layer)
        input_scale = _grid(quantized_source).scale

        scales = np.abs(weights.kernel).max((1, 2)).astype(np.float64) / 127
        grid = grid_for(*self.ranges[op.output], input_scale * scales.max() / _LARGEST_FACTOR)
        # The bias shares the scale of the products, so a filter that is nearly zero would overflow it.
        smallest = (
            np.maximum(np.abs(weights.bias) / _LARGEST_BIAS, grid.scale * _SMALLEST_FACTOR) / input_scale
        )
        scales = np.maximum(scales, smallest).astype(np.float32)
        if op.kind == "FULLY_CONNECTED":
            # Older runtimes read only the first of several scales, and say nothing.
            scales = scales.max(keepdims=True)
        kernel = np.rint(weights.kernel / scales[:, None, None])

        bias = weights.bias.astype(np.float64)
        if source in self.recipe.means and op.kind != "TRANSPOSE_CONV":
            rounding = (kernel * scales[:, None, None] - weights.kernel).sum(1, keepdims=True)
            bias -= (rounding * self.recipe.means[source][weights.channels]).sum((1, 2))
        bias_scales = scales * np.float32(input_scale)
        grids = Grid(tuple(scales.tolist()), 0, filter_axis(op)), Grid(tuple(bias_scales.tolist()))
        set_weights(op, kernel, np.rint(bias / bias_scales).clip(-(2**31) + 1, 2**31 - 1), grids)
        return grid


def _with_shared_ranges(recipe: Recipe) -> dict[Tensor, Range]:
    """Has the makers of tensors that will be joined use one grid, so that none needs converting."""
    ranges = dict(recipe.ranges)
    joined: set[Tensor] = set()
    for op in reversed(recipe.program.ops):
        shares_grid = recipe.is_int8(op) and INT8_OPS[op.kind].shares_grid
        if shares_grid and (_float_operand_count(op) > 1 or op.output in joined):
            members = [*op.float_inputs, op.output]
            lows, highs = zip(*(ranges[tensor] for tensor in members), strict=True)
            ranges.update(dict.fromkeys(members, (min(lows), max(highs))))
            joined.update(members)
    return ranges


def _float_operand_count(op: Op) -> int:
    return sum(tensor.dtype == FLOAT for tensor in op.inputs)


def _int8_constant(values: np.ndarray, grid: Grid | None) -> Tensor:
    grid = grid or grid_for(float(values.min()), float(values.max()))
    return constant(np.clip(np.rint(values / grid.scale) + grid.zero_point, -128, 127), _INT8, grid)


def _grid(tensor: Tensor) -> Grid:
    assert tensor.grid is not None
    return tensor.grid
