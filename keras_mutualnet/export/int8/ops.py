"""Which TFLite ops have int8 kernels, and what each demands of its tensors' grids.

The constraints are those of LiteRT's 8-bit quantization specification, and the versions those of
TensorFlow's `op_version.cc`.
"""

import dataclasses

import numpy as np

from ..program import ABSENT, FLOAT, Grid, Op, Tensor, constant


@dataclasses.dataclass(frozen=True)
class Int8Op:
    """One op's int8 kernel.

    Attributes:
        version: The first version of the op that takes int8.
        micro_name: Its name in TFLite Micro's resolver; None if Micro has no int8 kernel.
        shares_grid: It moves or picks values, so its inputs and outputs need one grid.
        output_grid: The grid that its kernel always writes.
    """

    version: int
    micro_name: str | None
    shares_grid: bool = False
    output_grid: Grid | None = None


_PROBABILITY = Grid((1 / 256,), -128)
_SIGNED_UNIT = Grid((1 / 128,), 0)

INT8_OPS = {
    "ABS": Int8Op(2, "Abs"),
    "ADD": Int8Op(2, "Add"),
    "AVERAGE_POOL_2D": Int8Op(2, "AveragePool2D", shares_grid=True),
    "BATCH_MATMUL": Int8Op(2, "BatchMatMul"),
    "CONCATENATION": Int8Op(2, "Concatenation", shares_grid=True),
    "CONV_2D": Int8Op(3, "Conv2D"),
    "DEPTH_TO_SPACE": Int8Op(2, "DepthToSpace", shares_grid=True),
    "DEPTHWISE_CONV_2D": Int8Op(3, "DepthwiseConv2D"),
    "ELU": Int8Op(1, "Elu"),
    "EXPAND_DIMS": Int8Op(1, "ExpandDims", shares_grid=True),
    "FULLY_CONNECTED": Int8Op(4, "FullyConnected"),
    "GATHER": Int8Op(2, "Gather", shares_grid=True),
    "GELU": Int8Op(2, None),
    "HARD_SWISH": Int8Op(1, "HardSwish"),
    "L2_NORMALIZATION": Int8Op(2, "L2Normalization", output_grid=_SIGNED_UNIT),
    "LEAKY_RELU": Int8Op(1, "LeakyRelu"),
    "LOG_SOFTMAX": Int8Op(2, "LogSoftmax", output_grid=Grid((1 / 16,), 127)),
    "LOGISTIC": Int8Op(2, "Logistic", output_grid=_PROBABILITY),
    "MAX_POOL_2D": Int8Op(2, "MaxPool2D", shares_grid=True),
    "MAXIMUM": Int8Op(2, "Maximum", shares_grid=True),
    "MEAN": Int8Op(2, "Mean"),
    "MINIMUM": Int8Op(2, "Minimum", shares_grid=True),
    "MIRROR_PAD": Int8Op(2, "MirrorPad", shares_grid=True),
    "MUL": Int8Op(2, "Mul"),
    "PACK": Int8Op(2, "Pack", shares_grid=True),
    "PAD": Int8Op(2, "Pad", shares_grid=True),
    "PADV2": Int8Op(2, "PadV2", shares_grid=True),
    "PRELU": Int8Op(1, "Prelu"),
    "QUANTIZE": Int8Op(1, "Quantize"),
    "REDUCE_MAX": Int8Op(2, "ReduceMax", shares_grid=True),
    "RELU": Int8Op(2, "Relu", shares_grid=True),
    "RELU6": Int8Op(2, "Relu6", shares_grid=True),
    "RESHAPE": Int8Op(1, "Reshape", shares_grid=True),
    "RESIZE_BILINEAR": Int8Op(2, "ResizeBilinear", shares_grid=True),
    "RESIZE_NEAREST_NEIGHBOR": Int8Op(2, "ResizeNearestNeighbor", shares_grid=True),
    "RSQRT": Int8Op(2, "Rsqrt"),
    "SLICE": Int8Op(2, "Slice", shares_grid=True),
    "SOFTMAX": Int8Op(2, "Softmax", output_grid=_PROBABILITY),
    "SPACE_TO_DEPTH": Int8Op(2, "SpaceToDepth", shares_grid=True),
    "SPLIT": Int8Op(2, "Split", shares_grid=True),
    "SPLIT_V": Int8Op(2, "SplitV", shares_grid=True),
    "SQUARED_DIFFERENCE": Int8Op(2, "SquaredDifference"),
    "SQUEEZE": Int8Op(1, "Squeeze", shares_grid=True),
    "STRIDED_SLICE": Int8Op(2, "StridedSlice", shares_grid=True),
    "SUB": Int8Op(2, "Sub"),
    "SUM": Int8Op(2, "Sum"),
    "TANH": Int8Op(2, "Tanh", output_grid=_SIGNED_UNIT),
    "TILE": Int8Op(3, None, shares_grid=True),
    "TRANSPOSE": Int8Op(2, "Transpose", shares_grid=True),
    "TRANSPOSE_CONV": Int8Op(3, "TransposeConv"),
    "UNPACK": Int8Op(2, "Unpack", shares_grid=True),
}

_KERNEL_OPS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")


def can_quantize(op: Op) -> bool:
    if op.kind not in INT8_OPS or any(tensor.dtype != FLOAT for tensor in op.outputs):
        return False
    return len(op.float_inputs) == 1 and op.inputs[1].data is not None if has_kernel(op) else True


def has_kernel(op: Op) -> bool:
    return op.kind in _KERNEL_OPS


@dataclasses.dataclass(frozen=True)
class Weights:
    """The kernel and bias of a convolution or a Dense op, in one layout for all of them.

    Attributes:
        kernel: Shaped (filters, taps, inputs that each filter reads).
        bias: One value a filter.
        channels: For each filter, the input channels that it reads: (filters, 1, inputs).
    """

    kernel: np.ndarray
    bias: np.ndarray
    channels: np.ndarray

    @classmethod
    def of(cls, op: Op) -> Weights:
        stored = np.moveaxis(op.inputs[1].values, filter_axis(op), 0)
        filters, reach = stored.shape[0], stored.shape[-1] if op.kind != "DEPTHWISE_CONV_2D" else 1
        biases = [tensor.values.ravel() for tensor in op.inputs[bias_index(op) :] if tensor is not ABSENT]
        channel_count = op.float_inputs[0].shape[-1]
        if op.kind == "FULLY_CONNECTED":
            channels = np.broadcast_to(np.arange(reach) % channel_count, (filters, reach))
        else:
            group = np.arange(filters) // (filters * reach // channel_count)
            channels = group[:, None] * reach + np.arange(reach)
        bias = np.broadcast_to(biases[0] if biases else 0, filters).astype(np.float32)
        return cls(stored.reshape(filters, -1, reach), bias, channels[:, None])


def filter_axis(op: Op) -> int:
    return 3 if op.kind == "DEPTHWISE_CONV_2D" else 0


def set_weights(op: Op, kernel: np.ndarray, bias: np.ndarray, grids: tuple[Grid, Grid] | None = None) -> None:
    """Gives `op` a kernel in the layout of `Weights`, and a bias. With `grids`, they are integers."""
    kernel_grid, bias_grid = grids or (None, None)
    shape = op.inputs[1].shape
    stored = kernel.reshape(len(kernel), -1).T if filter_axis(op) else kernel
    op.inputs[1] = constant(stored.reshape(shape), np.int8 if grids else FLOAT, kernel_grid)
    biases: list[Tensor] = [constant(bias, np.int32 if grids else FLOAT, bias_grid)]
    op.inputs[bias_index(op) :] = biases
    if op.kind == "TRANSPOSE_CONV":
        op.version = max(op.version, 3)  # The first with a bias.


def bias_index(op: Op) -> int:
    return 3 if op.kind == "TRANSPOSE_CONV" else 2
