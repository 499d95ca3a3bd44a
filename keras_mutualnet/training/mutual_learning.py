"""Several models that learn from the labels and from each other."""

import inspect
from collections.abc import Hashable, Sequence
from typing import Any

import keras
import tensorflow as tf
from keras import ops, tree

from ..graph import rebuild, trace
from ..losses import Distillation, distillation_for, head_activation, per_output
from .distributed import DistributedModel
from .freshness import FreshStatistics, fit_with
from .peer import Peer
from .steps import check_format, record_loss, traced_once

_FORMAT = 1


@keras.saving.register_keras_serializable(package="keras_mutualnet")
class MutualLearning(DistributedModel):
    """Trains copies of several models together, each also matching the others' outputs.

    Of Q peers, peer k minimises `loss(y, p_k) + 1/(Q-1) * sum over l != k of KL(p_l || p_k)`, with
    the others held constant. `compile` takes the loss and metrics that you would give one of the
    models. The logs have them for each peer, as `peer0_loss`, `peer0_accuracy` and so on, and `loss`
    is the sum of what the learning peers minimise. `predict` returns a list, with each peer's outputs.

    Example:

    >>> large = keras.Sequential([keras.Input((8,)), keras.layers.Dense(32), keras.layers.Dense(3)])
    >>> small = keras.Sequential([keras.Input((8,)), keras.layers.Dense(3)])
    >>> peers = MutualLearning([large, small], frozen=[0])
    >>> peers.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    >>> peers.models[1].count_params()
    27

    Args:
        models: Functional or Sequential models with the same inputs and outputs. They are not changed.
        frozen: Indices of peers that teach and do not learn.
        distillation: How peers match at an output: `"auto"` (follows the output's loss), `"softmax"`,
            `"sigmoid"`, any Keras loss, or `"none"`. For several outputs, a list or a dict.

    Attributes:
        models: The copies, which `fit` trains.

    Reference: Zhang et al., "Deep Mutual Learning", CVPR 2018.
    """

    def __init__(
        self,
        models: Sequence[keras.Model],
        frozen: Sequence[int] = (),
        *,
        distillation: Any = "auto",
        **kwargs: Any,
    ) -> None:
        is_loaded = kwargs.pop("_is_loaded", False)
        super().__init__(**{"autocast": False, **kwargs})
        if not isinstance(models, list | tuple) or not models:
            raise ValueError(f"`models` must be a list of one or more Keras models. Received: {models!r}")
        teachers = _teachers(frozen, len(models))
        self.models = [model if is_loaded else rebuild(trace(model)) for model in models]
        for index in teachers:
            self.models[index].trainable = False
        self._peers = tuple(Peer(model, index in teachers) for index, model in enumerate(self.models))
        _require_alike(self._peers)
        self._distillation = distillation
        self.built = True

    @property
    def frozen(self) -> tuple[int, ...]:
        return tuple(index for index, peer in enumerate(self._peers) if peer.is_frozen)

    def call(self, inputs: Any, training: bool = False) -> list[Any]:
        augmented: dict[Hashable, Any] = {}
        # Learners go first, so that teachers find the batch that those saw.
        order = sorted(self._peers, key=lambda peer: peer.is_frozen)
        outputs = {peer: peer(inputs, training, augmented) for peer in order}
        return [outputs[peer] for peer in self._peers]

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """As in Keras, with the loss and the metrics of one peer."""
        bound = inspect.signature(super().compile).bind(*args, **kwargs)
        bound.apply_defaults()
        if bound.arguments["loss"] is None:
            raise ValueError("Peers need a loss against the labels. Pass `loss` to `compile`.")
        super().compile(*args, **kwargs)
        for peer in self._peers:
            peer.compile(bound.arguments)
        self._lessons(self._peers[0])  # Checks `distillation` before anything is traced.

    def compile_from_config(self, config: dict[str, Any]) -> None:
        # Keras's own skips a model that overrides `compile`.
        self.compile(**keras.saving.deserialize_keras_object(config))
        self.optimizer.build(self.trainable_variables)

    def fit(self, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        """As in Keras. After each epoch, the learning peers' batch-norm statistics are measured afresh."""
        if not self.trainable_weights:
            raise ValueError(
                "No peer has a trainable weight. Set `model.trainable = True` before wrapping it."
            )
        learners = [peer for peer in self._peers if not peer.is_frozen]

        def fresh(arguments: dict[str, Any]) -> FreshStatistics:
            return FreshStatistics(lambda x: dict(peer.runner(x) for peer in learners), arguments)

        return fit_with(super().fit, fresh, args, kwargs)

    @traced_once()
    def train_step(self, data: Any) -> dict[str, Any]:
        return super().train_step(data)

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Any:
        """The sum of the learning peers' losses. Each term has a gradient for its own peer only."""
        replicas = tf.distribute.get_strategy().num_replicas_in_sync
        terms = []
        for peer, outputs in zip(self._peers, y_pred, strict=True):
            label_loss = peer.judge.compute_loss(x, y, outputs, sample_weight)
            record_loss(peer.judge, label_loss, x)
            if not peer.is_frozen:
                terms += [label_loss, *self._mutual_terms(peer, y_pred, sample_weight)]
                terms += [ops.sum(penalty) / replicas for penalty in peer.model.losses]
        return tf.add_n([ops.cast(term, "float32") for term in terms])

    def _mutual_terms(self, student: Peer, y_pred: Sequence[Any], sample_weight: Any) -> list[Any]:
        outputs = {peer: tree.flatten(each) for peer, each in zip(self._peers, y_pred, strict=True)}
        weights = per_output(student.graph, sample_weight, "`sample_weight`")
        scales = per_output(student.graph, self._compile_config.config["loss_weights"], "`loss_weights`")
        others = {peer: self._lessons(peer) for peer in self._peers if peer is not student}
        return [
            lesson(theirs[at].values(outputs[teacher][at]), outputs[student][at], weights[at])
            * ((1.0 if scales[at] is None else scales[at]) / len(others))
            for at, lesson in self._lessons(student).items()
            for teacher, theirs in others.items()
        ]

    def _lessons(self, peer: Peer) -> dict[int, Distillation]:
        """How the peer is matched at each output that takes part."""
        graph, given = peer.graph, self._distillation
        choices = ["auto" if each is None else each for each in per_output(graph, given, "`distillation`")]
        losses = per_output(graph, self.loss, "`loss`")
        return {
            at: distillation_for(choices[at], losses[at], head_activation(graph, output), output.shape[-1])
            for at, output in enumerate(graph.outputs)
            if choices[at] != "none" and not (choices[at] == "auto" and losses[at] is None)
        }

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> dict[str, Any]:
        for peer, outputs in zip(self._peers, y_pred, strict=True):
            peer.judge.compute_metrics(x, y, outputs, sample_weight)
        return self.get_metrics_result()

    def get_metrics_result(self) -> dict[str, Any]:
        # The peers' judges hold the compiled metrics; this model's own are never built.
        results = {metric.name: metric.result() for metric in self.metrics if metric.name == "loss"}
        for index, peer in enumerate(self._peers if self.compiled else ()):
            results |= {f"peer{index}_{name}": each for name, each in peer.judge.get_metrics_result().items()}
        return results

    def reset_metrics(self) -> None:
        super().reset_metrics()
        for peer in self._peers if self.compiled else ():
            peer.judge.reset_metrics()

    def get_config(self) -> dict[str, Any]:
        own = {"format": _FORMAT, "models": list(self.models), "frozen": list(self.frozen)}
        own["distillation"] = self._distillation
        return {"name": self.name, **keras.saving.serialize_keras_object(own)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> MutualLearning:
        config = dict(config)
        check_format(cls, config.pop("format"), _FORMAT)
        return cls(**keras.saving.deserialize_keras_object(config), _is_loaded=True)


def _teachers(frozen: Sequence[int], count: int) -> set[int]:
    if not isinstance(frozen, list | tuple | set | range) or any(
        isinstance(index, bool) or index not in range(-count, count) for index in frozen
    ):
        raise ValueError(f"`frozen` must be a list of indices into the {count} models. Received: {frozen!r}")
    teachers = {int(index) % count for index in frozen}
    if len(teachers) == count:
        raise ValueError("Every peer is frozen, so none can learn. Leave at least one out of `frozen`.")
    return teachers


def _require_alike(peers: Sequence[Peer]) -> None:
    def interface(peer: Peer) -> dict[str, list[Any]]:
        return {
            "input channels": [tensor.shape[1:][-1:] for tensor in peer.graph.inputs],
            "output shapes": [tensor.shape[1:] for tensor in peer.graph.outputs],
            "output activations": [head_activation(peer.graph, tensor) for tensor in peer.graph.outputs],
        }

    for index, peer in enumerate(peers):
        for what, own in interface(peer).items():
            if own != (first := interface(peers[0])[what]):
                raise ValueError(
                    f"Peers share their data and their loss, so they need the same {what}. "
                    f"Model 0 has {first}, and model {index} has {own}."
                )
