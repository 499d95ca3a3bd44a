"""Quantization-aware training of a float program, with tensorflow-model-optimization's quantizers.

Training the converted program, not a twin of the Keras model, puts the simulated rounding exactly
where the file rounds. Importing this module loads Keras 2: only a worker may do so.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_model_optimization as tfmot
import tf_keras

from .. import flatbuffer
from ..errors import ExportError
from ..program import Grid, Op, Program, Tensor, describe, layer_names
from . import tensorflow_ops
from .ops import Weights, bias_index, filter_axis, has_kernel, set_weights
from .quantizer import Recipe, activation_grids
from .training import QuantizationAwareTraining

_quantizers = tfmot.quantization.keras.quantizers

# What the learning rate is a share of, in levels: of the output for a bias, and at least, for a kernel.
_BIAS_UNIT, _LEAST_UNIT = 32, 4


def fine_tune(recipe: Recipe, training: QuantizationAwareTraining) -> Recipe:
    """Returns the recipe with weights that make its int8 program answer as its float program does."""
    program = recipe.program.up_to_logits()
    _check_trainable(recipe, program)
    student = _Student(program, activation_grids(recipe))
    inputs = training.data
    targets = flatbuffer.run(program, inputs)
    batch_size = min(training.batch_size, len(inputs[0]))
    steps = len(inputs[0]) // batch_size
    rate = tf_keras.optimizers.schedules.CosineDecay(training.learning_rate, training.epochs * steps)
    optimizer = tf_keras.optimizers.Adam(rate)
    powers = [float(np.mean(np.square(target))) or 1 for target in targets]

    @tf.function(autograph=False)
    def step(batches: list[Any], wanted: list[Any]) -> None:
        with tf.GradientTape() as tape:
            triples = zip(student.answer(batches), wanted, powers, strict=True)
            loss = sum(tf.reduce_mean(tf.square(got - target)) / power for got, target, power in triples)
        changes = student.trainable_weights
        gradients = tape.gradient(loss, changes, unconnected_gradients="zero")
        optimizer.apply_gradients(zip(gradients, changes, strict=True))

    random = np.random.default_rng(0)
    for _ in range(training.epochs):
        for rows in random.permutation(len(inputs[0]))[: steps * batch_size].reshape(steps, batch_size):
            step([batch[rows] for batch in inputs], [target[rows] for target in targets])

    trained = recipe.program.copy()
    for old, new in zip(recipe.program.ops, trained.ops, strict=True):
        if old in program.ops and has_kernel(old):
            kernel, bias = student.filters[program.ops.index(old)].current()
            set_weights(new, kernel.numpy(), bias.numpy())
    # Training has already made up for the rounding that bias correction would.
    return dataclasses.replace(recipe, program=trained, means={})


def _check_trainable(recipe: Recipe, program: Program) -> None:
    lacking = [
        op
        for op in program.ops
        if op.kind not in tensorflow_ops.FUNCTIONS or not recipe.is_int8(op) or op.output.shape[:1] != (1,)
    ]
    if lacking:
        raise ExportError(
            f"Quantization-aware training cannot simulate {describe(lacking)}. Export without training=.",
            layer_names(lacking),
        )


class _Filters(tf_keras.layers.Layer):
    """An op's kernel and bias. Changes are in units of each filter's size, so one rate suits all."""

    def __init__(self, op: Op, output_grid: Grid) -> None:
        super().__init__()
        start = Weights.of(op)
        self.kernel, self.bias = start.kernel, start.bias
        self.stored_shape, self.filters_are_last = op.inputs[1].shape, bool(filter_axis(op))
        # The median ignores outliers. The floor lets weights that round to zero reach the next level.
        sizes, per_filter = np.abs(self.kernel), op.kind != "FULLY_CONNECTED"
        level = sizes.max((1, 2) if per_filter else None, keepdims=True) / 127
        self.kernel_unit = np.maximum(np.median(sizes, (1, 2), keepdims=True), _LEAST_UNIT * level)
        self.bias_unit = _BIAS_UNIT * output_grid.scale
        self.kernel_change = self.add_weight("kernel", self.kernel.shape, initializer="zeros")
        self.bias_change = self.add_weight("bias", self.bias.shape, initializer="zeros")
        self.quantizer = _quantizers.LastValueQuantizer(
            num_bits=8, per_axis=per_filter, symmetric=True, narrow_range=True
        )
        self.columns = (math.prod(self.kernel.shape[1:]), len(self.kernel))
        self.limits = self.quantizer.build(tf.TensorShape(self.columns), "kernel", self)

    def current(self) -> tuple[tf.Tensor, tf.Tensor]:
        return (
            self.kernel_change * self.kernel_unit + self.kernel,
            self.bias_change * self.bias_unit + self.bias,
        )

    def rounded(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The kernel as the file stores it, and the bias, whose 32 bits need no simulating."""
        kernel, bias = self.current()
        columns = self.quantizer(tf.transpose(tf.reshape(kernel, self.columns[::-1])), True, self.limits)
        return tf.reshape(
            columns if self.filters_are_last else tf.transpose(columns), self.stored_shape
        ), bias


class _Student:
    """The program, with every kernel and activation rounded as in its int8 file."""

    def __init__(self, program: Program, grids: dict[Tensor, Grid]) -> None:
        self.program, self.grids = program, grids
        self.filters = {
            index: _Filters(op, grids[op.output]) for index, op in enumerate(program.ops) if has_kernel(op)
        }
        self.trainable_weights = [w for filters in self.filters.values() for w in filters.trainable_weights]

    def answer(self, batches: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        pairs = zip(self.program.inputs, batches, strict=True)
        values = {tensor: self._rounded(tensor, batch) for tensor, batch in pairs}
        for index, op in enumerate(self.program.ops):
            inputs = [values.get(tensor, tensor.data) for tensor in op.inputs]
            if has_kernel(op):
                kernel, bias = self.filters[index].rounded()
                inputs = [inputs[0], kernel, *inputs[2 : bias_index(op)], bias]
            values[op.output] = self._rounded(op.output, tensorflow_ops.apply(op, inputs))
        return [values[tensor] for tensor in self.program.outputs]

    def _rounded(self, tensor: Tensor, values: tf.Tensor) -> tf.Tensor:
        grid = self.grids[tensor]
        low, high = (grid.scale * (end - grid.zero_point) for end in (-128, 127))
        return _quantizers.FixedQuantizer(8, low, high, narrow_range=False)(values, True, {})
