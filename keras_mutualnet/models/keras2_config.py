"""Rewrites the model config of a Keras 2 `.h5` file into one that Keras 3 reads, with the same outputs.

Every layer stays one layer in the same place, because the file's weights are matched by order.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

type Config = dict[str, Any]

# Keras 2 saved these arguments of a base class; they have no effect, and Keras 3 rejects them.
_KERNEL_ARGUMENTS = ("groups", "kernel_initializer", "kernel_regularizer", "kernel_constraint")
_UNUSED_ARGUMENTS = {
    "DepthwiseConv1D": _KERNEL_ARGUMENTS,
    "DepthwiseConv2D": _KERNEL_ARGUMENTS,
    "SeparableConv1D": _KERNEL_ARGUMENTS,
    "SeparableConv2D": _KERNEL_ARGUMENTS,
    "Conv1DTranspose": ("groups",),
    "Conv2DTranspose": ("groups",),
    "Conv3DTranspose": ("groups",),
    "SpatialDropout1D": ("trainable", "noise_shape"),
    "SpatialDropout2D": ("trainable", "noise_shape"),
    "SpatialDropout3D": ("trainable", "noise_shape"),
}

# Keyed by the TensorFlow symbol that a `TFOpLambda` node records.
_ARITHMETIC = {
    "__operators__.add": "Add",
    "math.add": "Add",
    "math.subtract": "Subtract",
    "math.multiply": "Multiply",
    "math.truediv": "Divide",
    "math.divide": "Divide",
}
_ACTIVATIONS = {
    "nn.relu": "relu",
    "nn.relu6": "relu6",
    "math.sigmoid": "sigmoid",
    "math.tanh": "tanh",
    "identity": "linear",
}
_CONSTANT = "_CONSTANT_VALUE"


def upgrade(layer: Config) -> Config:
    """Returns the Keras 3 form of a serialized Keras 2 model or layer, reusing parts of the argument.

    Args:
        layer: A dict with `class_name` and `config`.

    Raises:
        ValueError: If a node has no equal among the stock layers.
    """
    # Some nested layers carry a `module`, which would send them past Keras 3's own reader of old configs.
    kind, config = layer.get("registered_name") or layer["class_name"], layer["config"]
    layer = {"class_name": kind, "config": config, "inbound_nodes": layer.get("inbound_nodes", [])}
    config["name"] = _valid_name(config["name"])
    if kind == "TFOpLambda":
        return _op_as_layer(layer)
    if kind in ("SlicingOpLambda", "TensorFlowOpLayer"):
        raise _unsupported(config["name"], f"a TensorFlow operation ({kind})")
    if config.get("recurrent_activation") == "hard_sigmoid":
        raise _unsupported(config["name"], "a recurrent layer with Keras 2's hard_sigmoid")

    _upgrade_arguments(kind, config)
    if "layers" in config:
        _upgrade_model(config)
    if config.get("activation") == "hard_sigmoid":
        return _with_keras2_hard_sigmoid(layer)
    return layer


def _upgrade_arguments(kind: str, config: Config) -> None:
    for argument in ("rng_type", *_UNUSED_ARGUMENTS.get(kind, ())):
        config.pop(argument, None)
    if kind == "LeakyReLU":
        config["negative_slope"] = config.pop("alpha")
    if isinstance(config.get("dtype"), dict):  # A mixed-precision policy.
        config["dtype"] = config["dtype"]["config"]["name"]
    for argument, value in config.items():
        if argument.endswith("_initializer") and isinstance(value, dict):
            value["config"].pop("dtype", None)


def _upgrade_model(model: Config) -> None:
    # Keras 2 orders a model's weights by its layers' flags alone; Keras 3 does so only if it is trainable.
    model.pop("trainable", None)
    if any(layer["class_name"] == "InputLayer" for layer in model["layers"]):
        for layer in model["layers"]:
            if layer["class_name"] != "InputLayer":
                layer["config"].pop("batch_input_shape", None)
    model["layers"] = [upgrade(layer) for layer in model["layers"]]
    if "output_layers" not in model:
        return

    if len({layer["config"]["name"] for layer in model["layers"]}) < len(model["layers"]):
        raise ValueError(
            "Two layers' names differ only by '/' for '_'. Rename one in Keras 2 and save again."
        )
    for layer in model["layers"]:
        layer["name"] = layer["config"]["name"]
    links = [model["input_layers"], model["output_layers"], *(x["inbound_nodes"] for x in model["layers"])]
    for reference in _references(links):
        reference[0] = _valid_name(reference[0])
    _renumber_nested_calls(model)
    # Keras 2 wraps a lone tensor in a list, which Keras 3 would then expect from every caller.
    for end in ("input_layers", "output_layers"):
        if isinstance(model[end], list) and len(model[end]) == 1:
            model[end] = model[end][0]


def _valid_name(name: str) -> str:
    return name.replace("/", "_")


def _renumber_nested_calls(model: Config) -> None:
    """Keras 2 numbers the calls of most nested models from 1, and Keras 3 from 0."""
    inputs = list(_references([layer["inbound_nodes"] for layer in model["layers"]]))
    outputs = list(_references(model["output_layers"]))
    for layer in model["layers"]:
        if "layers" not in layer["config"]:
            continue
        uses = [reference for reference in inputs + outputs if reference[0] == layer["name"]]
        first = min((reference[1] for reference in uses), default=0)
        for reference in uses:
            reference[1] -= first
        # The one place where Keras 3 still counts from 1.
        if layer["class_name"] != "Sequential":
            for reference in outputs:
                if reference[0] == layer["name"]:
                    reference[1] += 1


def _is_reference(value: Any) -> bool:
    """Whether `value` is `[layer name, call index, output index]`, perhaps followed by call arguments."""
    return (
        isinstance(value, list)
        and len(value) in (3, 4)
        and isinstance(value[0], str)
        and isinstance(value[1], int)
        and value[0] != _CONSTANT
    )


def _references(value: Any) -> Iterator[list[Any]]:
    if _is_reference(value):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _references(item)


def _with_keras2_hard_sigmoid(layer: Config) -> Config:
    """Keras 2's hard sigmoid has a slope of 1/5 and Keras 3's of 1/6, so the input is scaled by 6/5."""
    name = layer["config"]["name"]
    steps = [
        _layer(layer["class_name"], **{**layer["config"], "name": f"{name}_linear", "activation": "linear"}),
        _layer("Rescaling", name=f"{name}_slope", scale=6 / 5, offset=0.0),
        _layer("Activation", name=f"{name}_hard_sigmoid", activation="hard_sigmoid"),
    ]
    return {**layer, **_layer("Sequential", name=name, layers=steps)}


def _op_as_layer(op: Config) -> Config:
    name, symbol = op["config"]["name"], op["config"]["function"]
    # Keras 2 makes a new node for each use of an operation, so there is one call.
    (call,) = op["inbound_nodes"]
    firsts = call if isinstance(call[0], list) else [call]
    arguments = firsts[0][3]
    operands = [first[2] if first[0] == _CONSTANT else first[:3] for first in firsts]
    if "y" in arguments:
        operands.append(arguments["y"])
    tensors = [operand for operand in operands if _is_reference(operand)]

    replacement = None
    if symbol in _ARITHMETIC:
        replacement = _arithmetic_as_layer(_ARITHMETIC[symbol], *operands)
    elif symbol in _ACTIVATIONS:
        replacement = _layer("Activation", activation=_ACTIVATIONS[symbol])
    elif symbol == "concat" and tensors == operands:
        replacement = _layer("Concatenate", axis=arguments["axis"])
    if replacement is None:
        raise _unsupported(name, f"a use of the TensorFlow operation tf.{symbol}")
    replacement["config"]["name"] = name
    return {**replacement, "inbound_nodes": [tensors]}


def _arithmetic_as_layer(operation: str, left: Any, right: Any) -> Config | None:
    if _is_reference(left) and _is_reference(right):
        return None if operation == "Divide" else _layer(operation)
    tensor_is_left = _is_reference(left)
    constant = np.asarray(right if tensor_is_left else left)
    if constant.dtype.kind not in "if" or constant.ndim > 1:
        return None
    match operation, tensor_is_left:
        case "Add", _:
            return _rescaling(offset=constant)
        case "Multiply", _:
            return _rescaling(scale=constant)
        case "Subtract", True:
            return _rescaling(offset=-constant)
        case "Subtract", False:
            return _rescaling(scale=-1.0, offset=constant)
        case "Divide", True:
            return _rescaling(scale=1 / constant)
    return None


def _rescaling(scale: np.ndarray | float = 1.0, offset: np.ndarray | float = 0.0) -> Config:
    return _layer("Rescaling", scale=np.asarray(scale).tolist(), offset=np.asarray(offset).tolist())


def _layer(class_name: str, /, **config: Any) -> Config:
    return {"class_name": class_name, "config": config}


def _unsupported(name: str, what: str) -> ValueError:
    return ValueError(
        f"Layer {name!r} is {what} that has no equal among Keras 3's layers. Build the model in Keras 3 "
        "and call its `load_weights` on this file."
    )
