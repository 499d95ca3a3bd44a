"""Torch-Pruning's cut of a small Keras ResNet, brought back to Keras so that both sides train alike."""

import copy
from typing import Any

import keras
import numpy as np
import torch
import torch_pruning
from torch import nn
from torch.nn import functional

import keras_mutualnet as kmn
from keras_mutualnet.graph import Call, Graph, rebuild, trace

RANKINGS = {
    "even": {},
    "global": {"global_pruning": True},
}


class Twin(nn.Module):
    """The same network in PyTorch, up to its softmax."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.calls = lambda: graph  # A function, so that copies share the graph.
        self.parts = nn.ModuleDict({call.name: _module(call) for call in graph.calls if call.weights})

    def forward(self, images: Any) -> Any:
        return self.calls().run([images], self._apply_call)

    def _apply_call(self, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        layer, x = call.operation, args[0]
        match type(layer).__name__:
            case "Conv2D":
                # TensorFlow's SAME padding puts the odd pixel last.
                total = max(layer.kernel_size[0] - layer.strides[0], 0)
                return self.parts[call.name](functional.pad(x, (total // 2, total - total // 2) * 2))
            case "BatchNormalization" | "Dense":
                return self.parts[call.name](x)
            case "Activation":
                return functional.relu(x)
            case "Add":
                return x[0] + x[1]
            case "AveragePooling2D":
                return functional.avg_pool2d(x, layer.pool_size)
            case "Flatten":
                return x.flatten(1)
        raise ValueError(f"{call} has no PyTorch twin here.")

    def to_keras(self) -> keras.Model:
        graph, values = self.calls(), {}
        for call in (call for call in graph.calls if call.weights):
            for weight, tensor in zip(call.weights, _tensors(self.parts[call.name]), strict=True):
                values[id(weight)] = tensor.detach().numpy().copy()

        def changes(call: Call, _: Any) -> dict[str, int]:
            is_convolution = isinstance(call.operation, keras.layers.Conv2D)
            return {"filters": self.parts[call.name].out_channels} if is_convolution else {}

        return rebuild(graph, changes=changes, values=values)


def _module(call: Call) -> nn.Module:
    layer, inputs = call.operation, call.inputs[0].shape[-1]
    if isinstance(layer, keras.layers.Conv2D):
        module = nn.Conv2d(inputs, layer.filters, layer.kernel_size, layer.strides)
    elif isinstance(layer, keras.layers.Dense):
        module = nn.Linear(inputs, layer.units)
    else:
        module = nn.BatchNorm2d(inputs, layer.epsilon)
    for weight, tensor in zip(call.weights, _tensors(module), strict=True):
        tensor.copy_(torch.from_numpy(weight.numpy()))
    return module


def _tensors(module: nn.Module) -> list[Any]:
    """Views of a module's weights, in Keras's order and layout."""
    weight, bias = module.weight.data, module.bias.data
    if isinstance(module, nn.BatchNorm2d):
        return [weight, bias, module.running_mean, module.running_var]
    return [weight.permute(2, 3, 1, 0) if weight.ndim == 4 else weight.T, bias]


def cut(model: keras.Model, ranking: str, ratio: float, divisor: int) -> keras.Model:
    """One step of `MagnitudePruner` with group L2 importance."""
    twin = Twin(trace(model)).eval()
    images = np.random.default_rng(0).uniform(0, 255, (4, *model.input_shape[1:])).astype("float32")
    inputs = torch.from_numpy(images).permute(0, 3, 1, 2)
    pruned = copy.deepcopy(twin)
    torch_pruning.pruner.MagnitudePruner(
        pruned,
        inputs,
        torch_pruning.importance.GroupMagnitudeImportance(p=2),
        pruning_ratio=ratio,
        round_to=divisor,
        ignored_layers=[part for part in pruned.parts.values() if isinstance(part, nn.Linear)],
        **RANKINGS[ranking],
    ).step()
    result = pruned.to_keras()
    for theirs, ours in ((twin, model), (pruned, result)):
        np.testing.assert_allclose(theirs(inputs).softmax(-1).detach(), ours(images), atol=1e-3)
    return result


def cut_to_budget(model: keras.Model, ranking: str, max_macs: float, divisor: int) -> keras.Model:
    """The largest of its cuts that fits, as `count_cost` counts, over ratios in steps of 0.01."""
    cuts = (cut(model, ranking, percent / 100, divisor) for percent in range(30, 71))
    fitting = [each for each in cuts if kmn.count_cost(each).macs <= max_macs]
    return max(fitting, key=lambda each: kmn.count_cost(each).macs)
