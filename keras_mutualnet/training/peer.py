"""One member of a `MutualLearning`: how it runs, and how it is scored against labels."""

from collections.abc import Hashable, Mapping
from typing import Any

import keras
from keras import tree

from ..graph import Call
from ..losses import copy_metric
from ..network import Inference, Sizing, analyse, full_pass


class Peer:
    """A model, with what it takes to run it fast. Keras does not track it, so nothing here is saved.

    Attributes:
        model: The model.
        is_frozen: Whether it only teaches.
        graph: Its calls.
        judge: Once compiled, a model without layers that holds this peer's loss and metrics.
    """

    def __init__(self, model: keras.Model, is_frozen: bool) -> None:
        self.model, self.is_frozen = model, is_frozen
        self._network = analyse(model)
        self.graph = self._network.graph
        self.judge: Any = None
        self._runners: dict[Any, tuple[Sizing, Inference]] = {}

    def compile(self, arguments: Mapping[str, Any]) -> None:
        """Takes the arguments of `Model.compile`."""
        self.judge = _Judge()
        self.judge.output_names = list(self.graph.output_names)
        metrics = {
            name: tree.map_structure(_own_metric, arguments[name]) for name in ("metrics", "weighted_metrics")
        }
        self.judge.compile(None, arguments["loss"], arguments["loss_weights"], jit_compile=False, **metrics)

    def runner(self, x: Any) -> tuple[Sizing, Inference]:
        """The network at the size that it was built for, or at that of the images `x` if it takes any."""
        shapes = tuple(tuple(each.shape[1:]) for each in tree.flatten(x))
        if shapes not in self._runners:
            sizing = Sizing.for_data(self._network, x)
            self._runners[shapes] = (sizing, Inference(sizing))
        return self._runners[shapes]

    def __call__(self, x: Any, training: bool, augmented: dict[Hashable, Any]) -> Any:
        """Its outputs. Peers with the same leading layers share one augmented batch through `augmented`."""
        sizes = [size for each in tree.flatten(x) for size in each.shape[1:]]
        if None in sizes and any(None in tensor.shape[1:] for tensor in self.graph.inputs):
            return self.model(
                x, training=training and not self.is_frozen
            )  # The size changes between batches.
        sizing, _ = self.runner(x)
        if not training:
            return full_pass(sizing, sizing.prepare(x, sizing.top), False)
        body = set(sizing.body.calls)
        key = (sizing.top, *(_behaviour(call) for call in self.graph.calls if call not in body))
        if key not in augmented:
            if self.is_frozen:
                return self(x, False, augmented)
            augmented[key] = sizing.resize_augmented(sizing.augment(x), [sizing.top])
        return full_pass(sizing, augmented[key], not self.is_frozen)


class _Judge(keras.Model):
    """Never called: only its `compute_loss` and `compute_metrics` are."""


def _own_metric(metric: Any) -> Any:
    return copy_metric(metric) if isinstance(metric, keras.Metric) else metric


def _behaviour(call: Call) -> tuple[Any, ...]:
    """Equal for two leading layers that do the same to an image."""
    layer = call.operation
    if isinstance(layer, keras.layers.Lambda) or not type(layer).__module__.startswith("keras."):
        return type(layer), call.name, getattr(layer, "function", None)
    config = {key: value for key, value in layer.get_config().items() if key not in ("name", "trainable")}
    is_normalization = isinstance(layer, keras.layers.Normalization)  # Adapted values are not in its config.
    return type(layer), repr(config), call.name if is_normalization else None
