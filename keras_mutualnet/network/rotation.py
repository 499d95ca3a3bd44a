"""A better basis for linear bottlenecks, such as those of MobileNetV2 and EfficientNet.

No activation touches their channels, so any invertible mix of them can be undone by the layers that read
it. In the basis of balanced truncation, the leading channels at every width carry most of what is read.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
from keras import ops
from scipy import linalg

from ..graph import Call
from ..layers import kernels
from ..rules import BatchNorm
from ..rules.linear import Convolution
from .analysis import Network

_RIDGE = 1e-3
"""As a share of the mean variance. It bounds how far the new basis can magnify rounding."""

_DEAD = 1e-12
"""A column whose mean square is below this share of the largest holds rounding alone."""


@dataclass(frozen=True)
class Bottleneck:
    """A group that is only made, added up and read by plain convolutions, each with a batch norm.

    Attributes:
        norms: The batch norms that its channels come from.
        readers: The convolutions that read them.
    """

    norms: list[Call] = field(default_factory=list)
    readers: list[Call] = field(default_factory=list)


class Moments:
    """Of a call's input: its mean, its covariance, and the second moments of the loss's slope there."""

    def __init__(self) -> None:
        self._examples = 0
        self.mean = self.covariance = self.slopes = np.zeros(1)

    def add(self, examples: int, *batch: Any) -> None:
        """Takes in the `batch_moments` of so many more examples."""
        mean, covariance, slopes = (np.asarray(each, np.float64) for each in batch)
        self._examples += examples
        share, shift = examples / self._examples, mean - self.mean
        self.mean = self.mean + share * shift
        self.covariance = self.covariance + share * (covariance - self.covariance)
        self.covariance += share * (1 - share) * np.outer(shift, shift)
        self.slopes = self.slopes + slopes * examples**2  # The loss was a mean over them.


def batch_moments(x: Any, slope: Any) -> tuple[Any, Any, Any]:
    x, slope = (ops.reshape(each, (-1, x.shape[-1])) for each in (x, slope))
    mean, covariance = kernels.covariance(x)
    return mean[0], covariance, ops.transpose(slope) @ slope


def bottlenecks(network: Network) -> dict[int, Bottleneck]:
    """By group."""
    graph = network.graph
    uses = Counter(id(weight) for call in graph.calls for weight in call.weights)
    found: dict[int, Bottleneck] = defaultdict(Bottleneck)
    ruled_out: set[int] = set()

    def is_plain(call: Call, rule: type) -> bool:
        return (
            call in network.sites
            and type(network.sites[call].rule) is rule
            and call.operation.compute_dtype == "float32"
            and not call.kwargs.get("training")
            and all(uses[id(weight)] == 1 and weight.constraint is None for weight in call.weights)
        )

    def norm_after(call: Call | None) -> Call | None:
        if call is None or not is_plain(call, Convolution) or call.operation.groups > 1:
            return None
        readers = graph.consumers[call.outputs[0]]
        is_direct = len(readers) == 1 and call.operation.activation is keras.activations.linear
        return readers[0] if is_direct and is_plain(readers[0], BatchNorm) else None

    for call in graph.calls:
        for tensor in call.inputs:
            layout = network.layouts[tensor]
            if not layout.is_one_group:
                ruled_out.update(layout.members)
                continue
            group, maker = int(layout.group[0]), graph.producer.get(tensor)
            if norm_after(maker) is call and call.operation.scale and call.operation.center:
                found[group].norms.append(call)
            elif maker and maker.weights and not is_plain(maker, BatchNorm):
                ruled_out.add(group)
            elif norm_after(call):
                found[group].readers.append(call)
            elif not _commutes(call):
                ruled_out.add(group)
    return {
        group: each
        for group, each in found.items()
        if group not in ruled_out and network.groups[group].is_free and each.readers
    }


def _commutes(call: Call) -> bool:
    """Whether the call is linear, and does the same to every channel."""
    operation = call.operation
    if type(operation) is keras.layers.Dropout:
        return bool(operation.noise_shape) and operation.noise_shape[-1] == 1
    if type(operation).__name__ == "Add":
        operands = [each for each in keras.tree.flatten((call.args, call.kwargs)) if each is not None]
        return len(operands) == len(call.inputs) and len({each.shape[-1] for each in call.inputs}) == 1
    return type(operation) in (keras.layers.Identity, keras.layers.ZeroPadding1D, keras.layers.ZeroPadding2D)


def rotated(
    network: Network, found: Sequence[Bottleneck], moments: Mapping[Call, Moments]
) -> dict[int, np.ndarray]:
    """The weights that change, by `id`, when these bottlenecks get their new basis. The outputs do not."""
    values: dict[int, np.ndarray] = {}

    def read(weight: keras.Variable) -> np.ndarray:
        return values.get(id(weight), weight.numpy()).astype(np.float64)

    for bottleneck in found:
        kernels = [call.operation.kernel for call in bottleneck.readers]
        forth, back = _basis([moments[call] for call in bottleneck.readers])
        # Adam moves every weight about as far, so the new kernels keep the size of the old.
        reading = np.concatenate(
            [np.moveaxis(read(each), -2, 0).reshape(len(back), -1) for each in kernels], 1
        )
        scale = _to_usual_size((back @ reading).T, reading.T)
        forth, back = forth / scale, back * scale[:, None]
        values |= {id(kernel): back @ read(kernel) for kernel in kernels}
        for call in bottleneck.norms:
            norm, seen = call.operation, moments[call]
            layer = network.graph.producer[call.inputs[0]].operation
            gamma, beta, mean, variance = map(read, norm.weights)
            mix = (gamma / np.sqrt(variance + norm.epsilon))[:, None] * forth
            offset = beta @ forth + (seen.mean - mean) @ mix
            scale = _to_usual_size(read(layer.kernel) @ mix, read(layer.kernel))
            mix *= scale
            variance = np.maximum(np.sum(mix * (seen.covariance @ mix), 0), 0)
            affine = (np.sqrt(variance + norm.epsilon) / scale, offset, seen.mean @ mix, variance)
            values |= {id(weight): read(weight) @ mix for weight in layer.weights}
            values |= dict(zip(map(id, norm.weights), affine, strict=True))
    return {key: value.astype(np.float32) for key, value in values.items()}


def _basis(readings: Sequence[Moments]) -> tuple[np.ndarray, np.ndarray]:
    """To uncorrelated channels, ordered by how much the loss feels them, and back."""
    channels = len(readings[0].mean)
    covariance, slopes = np.zeros((2, channels, channels))
    for each in readings:
        if spread := np.trace(each.covariance):
            covariance += each.covariance / spread * np.sum(each.covariance * each.slopes)
            slopes += each.slopes * spread
    covariance /= np.trace(covariance) or 1
    root = linalg.cholesky(covariance + _RIDGE / channels * np.eye(channels), lower=True)
    back = (root @ linalg.eigh(-root.T @ slopes @ root)[1]).T
    return linalg.inv(back), back


def _to_usual_size(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """The factors that give each column of `new` the mean square of `old`."""
    squares = np.square(new).reshape(-1, new.shape[-1]).mean(0)
    is_alive = squares > _DEAD * squares.max()
    return np.sqrt(np.divide(np.square(old).mean(), squares, out=np.ones_like(squares), where=is_alive))
