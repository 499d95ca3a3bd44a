"""The peer: slimmable networks and a sandwich step in PyTorch, written from the paper's description."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional


def narrowed(channels: int, width: float) -> int:
    if width >= 1:
        return channels
    count = max(8, int(channels * width / 8 + 0.5) * 8)
    return min(count + 8 * (count < 0.9 * channels * width), channels)


class Conv(nn.Conv2d):
    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> None:
        super().__init__(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)

    def forward(self, x: Any, width: float) -> Any:
        channels = x.shape[1]
        if self.groups > 1:
            return functional.conv2d(x, self.weight[:channels], None, self.stride, self.padding, 1, channels)
        weight = self.weight[: narrowed(self.out_channels, width), :channels]
        return functional.conv2d(x, weight, None, self.stride, self.padding)


class Norm(nn.Module):
    """Batch norm, then an optional clipped ReLU. It keeps statistics only once it is given `moments`."""

    def __init__(self, channels: int, ceiling: float | None = None) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(channels)), nn.Parameter(torch.zeros(channels))
        self.ceiling = ceiling
        self.moments: Any = None
        self.momentum = 0.0

    def forward(self, x: Any, width: float) -> Any:
        channels = x.shape[1]
        mean, variance = (None, None) if self.moments is None else self.moments[:, :channels]
        weight, bias = self.weight[:channels], self.bias[:channels]
        x = functional.batch_norm(x, mean, variance, weight, bias, self.training, self.momentum)
        if self.ceiling is None:
            return x
        return functional.relu6(x, inplace=True) if self.ceiling == 6 else functional.relu(x, inplace=True)


class Chain(nn.Sequential):
    def forward(self, x: Any, width: float) -> Any:
        for layer in self:
            x = layer(x, width)
        return x


class Residual(nn.Module):
    def __init__(self, branch: Chain, shortcut: Chain, relu: bool = False) -> None:
        super().__init__()
        self.branch, self.shortcut, self.relu = branch, shortcut, relu

    def forward(self, x: Any, width: float) -> Any:
        x = self.branch(x, width) + self.shortcut(x, width)
        return functional.relu(x, inplace=True) if self.relu else x


class Head(nn.Linear):
    def forward(self, x: Any, width: float) -> Any:
        return functional.linear(x.mean((2, 3)), self.weight[:, : x.shape[1]], self.bias)


class MaxPool(nn.Module):
    def forward(self, x: Any, width: float) -> Any:
        return functional.max_pool2d(x, 3, 2, 1)


_RELU = float("inf")


def unit(inputs: int, outputs: int, size: int, stride: int, ceiling: float | None, groups: int = 1) -> Chain:
    return Chain(Conv(inputs, outputs, size, stride, groups), Norm(outputs, ceiling))


def mobilenet_v1() -> Chain:
    net, channels = Chain(unit(3, 32, 3, 2, 6)), 32
    for outputs, stride in [
        (64, 1),
        (128, 2),
        (128, 1),
        (256, 2),
        (256, 1),
        (512, 2),
        *[(512, 1)] * 5,
        (1024, 2),
        (1024, 1),
    ]:
        net.extend([unit(channels, channels, 3, stride, 6, channels), unit(channels, outputs, 1, 1, 6)])
        channels = outputs
    return net.append(Head(channels, 1000))


def mobilenet_v2() -> Chain:
    net, channels = Chain(unit(3, 32, 3, 2, 6)), 32
    stages = [
        (1, 16, 1, 1),
        (6, 24, 2, 2),
        (6, 32, 3, 2),
        (6, 64, 4, 2),
        (6, 96, 3, 1),
        (6, 160, 3, 2),
        (6, 320, 1, 1),
    ]
    for expansion, outputs, repeats, stride in stages:
        for index in range(repeats):
            wide = channels * expansion
            block = Chain(*[unit(channels, wide, 1, 1, 6)] * (expansion > 1))
            block.extend(
                [unit(wide, wide, 3, 1 if index else stride, 6, wide), unit(wide, outputs, 1, 1, None)]
            )
            net.append(Residual(block, Chain()) if index else block)
            channels = outputs
    return net.extend([unit(channels, 1280, 1, 1, 6), Head(1280, 1000)])


def resnet50() -> Chain:
    net, channels = Chain(unit(3, 64, 7, 2, _RELU), MaxPool()), 64
    for inner, repeats, first_stride in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]:
        for index in range(repeats):
            stride = 1 if index else first_stride
            branch = Chain(
                unit(channels, inner, 1, 1, _RELU),
                unit(inner, inner, 3, stride, _RELU),
                unit(inner, 4 * inner, 1, 1, None),
            )
            net.append(
                Residual(branch, Chain() if index else unit(channels, 4 * inner, 1, stride, None), relu=True)
            )
            channels = 4 * inner
    return net.append(Head(channels, 1000))


def wide_resnet() -> Chain:
    """WRN-16-4."""
    net, channels = Chain(Conv(3, 16, 3)), 16
    for outputs, stride in [(64, 1), (128, 2), (256, 2)]:
        first = Chain(unit(channels, outputs, 3, stride, _RELU), Conv(outputs, outputs, 3))
        second = Chain(Norm(outputs, _RELU), unit(outputs, outputs, 3, 1, _RELU), Conv(outputs, outputs, 3))
        net.extend(
            [
                Norm(channels, _RELU),
                Residual(first, Chain(Conv(channels, outputs, 1, stride))),
                Residual(second, Chain()),
            ]
        )
        channels = outputs
    return net.extend([Norm(channels, _RELU), Head(channels, 10)])


def step(net: Chain, optimizer: Any, x: Any, y: Any, draws: Sequence[Sequence[float]]) -> float:
    """One step: the full network on labels, then each drawn `(width, resolution)` on its outputs."""
    optimizer.zero_grad()
    logits = net(x, 1.0)
    loss = functional.cross_entropy(logits, y)
    loss.backward()
    teacher = functional.softmax(logits.detach(), 1)
    for width, side in draws:
        resized = x if side == x.shape[-1] else functional.interpolate(x, int(side), mode="bilinear")
        student = functional.log_softmax(net(resized, width), 1)
        functional.kl_div(student, teacher, reduction="batchmean").backward()
    optimizer.step()
    return float(loss.detach())


@torch.inference_mode()
def calibrate_and_score(net: Chain, width: float, calibration: Any, validation: Any, labels: Any) -> float:
    """One row of a table, from batches that are already resized."""
    norms = [module for module in net.modules() if isinstance(module, Norm)]
    for norm in norms:
        norm.moments = torch.zeros(2, len(norm.weight))
    net.train()
    for count, batch in enumerate(calibration, 1):
        for norm in norms:
            norm.momentum = 1 / count
        net(batch, width)
    net.eval()
    return float((torch.cat([net(batch, width).argmax(1) for batch in validation]) == labels).float().mean())
