"""One figure for how good a network's outputs are on labelled data, with or without `compile`."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import tree

from ..data import Examples
from ..losses import as_loss, copy_metric, head_activation, kind_of, per_output
from .objective import aligned, label_losses
from .resolution import Sizing


class Scorer:
    """Top-1 accuracy, or a metric or a loss of the user's.

    Args:
        sizing: The network.
        examples: Some of the labelled data.
        metric: A Keras metric, its name or a function; for several outputs, a list or a dict.
        loss: A loss to score by, if there is no `metric`.
        compiled_loss: The loss that the network trains with. It says which outputs are classes, and is
            the score if none is.
        higher_is_better: The direction of `metric`, for one that does not know its own.

    Attributes:
        name: What the score is.
        higher_is_better: Its direction.
        losses: For each output, the loss against labels that goes with the score, or None.
    """

    def __init__(
        self,
        sizing: Sizing,
        examples: Examples,
        *,
        metric: Any = None,
        loss: Any = None,
        compiled_loss: Any = None,
        higher_is_better: bool | None = None,
    ) -> None:
        if examples.y is None:
            raise ValueError(
                "Scoring needs labels. Pass `validation_data` as `(x, y)` or a labelled dataset."
            )
        self._sizing, graph = sizing, sizing.network.graph
        labels = per_output(graph, examples.y, "`y`")
        given = compiled_loss if loss is None else loss
        self.losses: list[Any]
        if given is None and metric is not None:
            self.losses = [None if each is None else "mse" for each in labels]
        elif given is None:
            self.losses = label_losses(sizing, None, examples.y)
        else:
            self.losses = per_output(graph, given, "`loss`")

        self._makers: dict[int, Callable[[], keras.Metric]]
        if metric is not None:
            metrics = {at: each for at, each in enumerate(per_output(graph, metric, "`metric`")) if each}
            self._makers = {at: self._metric_maker(at, each) for at, each in metrics.items()}
            first = next(iter(self._makers.values()))()
            self.name, self.higher_is_better = first.name, getattr(first, "_direction", None) != "down"
        elif loss is None and (
            classes := [at for at in range(len(labels)) if self._is_class(at, labels[at])]
        ):
            self._makers = {at: self._metric_maker(at, "accuracy") for at in classes}
            self.name, self.higher_is_better = "accuracy", True
        else:
            self._makers = {at: _loss_maker(each) for at, each in enumerate(self.losses) if each is not None}
            self.name, self.higher_is_better = "loss", False
        if higher_is_better is not None:
            self.higher_is_better = higher_is_better

    def tally(self) -> Tally:
        """An empty running score."""
        return Tally(self._sizing, {at: make() for at, make in self._makers.items()})

    def _is_class(self, at: int, labels: Any) -> bool:
        if labels is None or self.losses[at] is None:
            return False
        kind = kind_of(self.losses[at])[0]
        if kind is None and not self._head(at):
            output = self._sizing.network.graph.outputs[at]
            return (
                labels.dtype.kind in "iu" and labels.ndim == len(output.shape) - 1 and output.shape[-1] != 1
            )
        if kind is None and self._head(at) == "sigmoid":  # It may just bound a number, such as a box's size.
            return bool(np.isin(labels, (0, 1)).all())
        return kind != "regression"

    def _head(self, at: int) -> str | None:
        graph = self._sizing.network.graph
        return head_activation(graph, graph.outputs[at])

    def _metric_maker(self, at: int, identifier: Any) -> Callable[[], keras.Metric]:
        if identifier in ("accuracy", "acc"):
            kind, takes_probabilities = kind_of(self.losses[at] or "mse")
            threshold = 0.5 if self._head(at) or takes_probabilities else 0.0
            return lambda: _TopOne("sigmoid" in (kind, self._head(at)), threshold)
        metric = keras.metrics.get(identifier)
        if not isinstance(metric, keras.Metric):
            return lambda: keras.metrics.MeanMetricWrapper(metric, name=getattr(metric, "__name__", "metric"))
        return lambda: copy_metric(metric)


class Tally:
    """The score of the batches so far; with several outputs, the mean of theirs.

    Attributes:
        count: How many examples it has seen.
    """

    def __init__(self, sizing: Sizing, metrics: dict[int, Any]) -> None:
        self._sizing, self._metrics = sizing, metrics
        self.count = 0

    def add(self, outputs: Any, batch: Examples) -> None:
        sizing, graph = self._sizing, self._sizing.network.graph
        outputs = tree.flatten(aligned(sizing, outputs, batch.y, sizing.scale(batch.x)))
        labels, weights = (
            per_output(graph, batch.y, "`y`"),
            per_output(graph, batch.weights, "`sample_weight`"),
        )
        for at, metric in self._metrics.items():
            metric.update_state(labels[at], keras.ops.cast(outputs[at], "float32"), weights[at])
        self.count += batch.size

    def result(self) -> float:
        return float(np.mean([np.mean(metric.result()) for metric in self._metrics.values()]))


class _Mean:
    """A Keras metric's interface in NumPy: a table updates thousands of these, and eager ops are slow."""

    def __init__(self) -> None:
        self._total = self._count = 0.0

    def _add(self, values: np.ndarray, weights: np.ndarray | None) -> None:
        weights = np.ones(()) if weights is None else np.asarray(weights, np.float64)
        shape: Sequence[int] = (*weights.shape, *[1] * values.ndim)[: values.ndim]
        weights = np.broadcast_to(weights.reshape(shape), values.shape)
        self._total += float((values * weights).sum())
        self._count += float(weights.sum())

    def result(self) -> float:
        return self._total / self._count if self._count else 0.0


class _TopOne(_Mean):
    name = "accuracy"

    def __init__(self, is_binary: bool, threshold: float) -> None:
        super().__init__()
        self._is_binary, self._threshold = is_binary, threshold

    def update_state(self, labels: np.ndarray, outputs: Any, weights: np.ndarray | None) -> None:
        scores = np.asarray(outputs)
        is_dense = labels.size == scores.size
        if is_dense and (self._is_binary or scores.shape[-1] == 1):
            return self._add((scores > self._threshold) == (labels.reshape(scores.shape) > 0.5), weights)
        classes = labels.argmax(-1) if is_dense else labels.reshape(scores.shape[:-1])
        if classes.max() >= scores.shape[-1] and scores.ndim == 2:
            raise ValueError(f"A label is {classes.max():g}, but the model has {scores.shape[-1]} classes.")
        return self._add(scores.argmax(-1) == classes, weights)


class _MeanLoss(_Mean):
    def __init__(self, loss: keras.losses.Loss) -> None:
        super().__init__()
        self._loss = loss

    def update_state(self, labels: np.ndarray, outputs: Any, weights: np.ndarray | None) -> None:
        self._add(np.full(len(labels), np.mean(self._loss(labels, outputs, weights))), None)


def _loss_maker(identifier: Any) -> Callable[[], Any]:
    return lambda: _MeanLoss(as_loss(identifier))
