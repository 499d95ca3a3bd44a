"""The fine-tuning that follows a cut."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from ..data import Data, Examples, batches
from ..training import MutualLearning
from .cut import is_number, require_choice, require_count

_METHODS: dict[str, dict[str, Any]] = {
    "default": {"fine_tuning": "distill", "optimizer": "adam"},
    "paper": {"fine_tuning": "mlft", "optimizer": "sgd"},
}
_RATES = {"adam": 3e-3, "sgd": 1e-2}
_LAST_RATE = 0.01
"""As a share of the peak: the paper goes from 1e-2 to 1e-4."""

_WARM_UP = 0.05


@dataclass(frozen=True)
class Tuner:
    """How a round trains. See `Rounds`."""

    fine_tuning: str
    optimizer: str | Callable[[Any], keras.Optimizer]
    epochs_per_round: int
    batch_size: int
    learning_rate: float | None = None
    steps_per_epoch: int | None = None

    @classmethod
    def of(cls, method: str, **options: Any) -> Tuner:
        """Fills in the options that are None from `method`."""
        return cls(**_METHODS[method] | {name: value for name, value in options.items() if value is not None})

    def __post_init__(self) -> None:
        require_choice("fine_tuning", self.fine_tuning, ("distill", "mlft", "tft"))
        if isinstance(self.optimizer, keras.Optimizer):
            raise ValueError(
                "Each round needs an optimizer of its own. Pass a function of the learning-rate schedule, "
                "such as `optimizer=lambda rate: keras.optimizers.AdamW(rate)`."
            )
        if not callable(self.optimizer):
            require_choice("optimizer", self.optimizer, _RATES)
        require_count("epochs_per_round", self.epochs_per_round, 0)
        require_count("batch_size", self.batch_size, 1)
        if self.steps_per_epoch is not None:
            require_count("steps_per_epoch", self.steps_per_epoch, 1)
        if self.learning_rate is not None and not (is_number(self.learning_rate) and self.learning_rate > 0):
            raise ValueError(f"`learning_rate` must be a positive number. Received: {self.learning_rate!r}")

    @property
    def has_peers(self) -> bool:
        """Whether the earlier models join the new one."""
        return self.fine_tuning != "tft" and self.epochs_per_round > 0

    def __call__(
        self, models: Sequence[keras.Model], data: Data, losses: dict[str, Any], verbose: Any
    ) -> list[keras.Model]:
        """Trains copies of `models`, of which the last is the new one. `losses` goes to `compile`."""
        if not self.epochs_per_round:
            return list(models)
        peers = MutualLearning(models, range(len(models) - 1) if self.fine_tuning == "distill" else ())
        peers.compile(self._optimizer(self.epochs_per_round * self.steps(data)), **losses)
        if isinstance(data, tuple):
            given = dict(zip(("x", "y", "sample_weight"), data, strict=False), batch_size=self.batch_size)
        else:
            given = {"x": data, "shuffle": not isinstance(data, tf.data.Dataset)}
        history = peers.fit(
            **given, epochs=self.epochs_per_round, steps_per_epoch=self.steps_per_epoch, verbose=verbose
        )
        if not math.isfinite(history.history["loss"][-1]):
            raise FloatingPointError(
                "Fine-tuning diverged. Lower `learning_rate`, and check the data for NaN."
            )
        return list(peers.models)

    def steps(self, data: Data) -> int:
        """The steps of one epoch, which the learning-rate schedule must know."""
        if self.steps_per_epoch:
            return self.steps_per_epoch
        if isinstance(data, tuple):
            return math.ceil(Examples.of(data).size / self.batch_size)
        count = int(data.cardinality()) if isinstance(data, tf.data.Dataset) else data.num_batches
        if count in (None, tf.data.INFINITE_CARDINALITY):
            raise ValueError("`train_data` never ends. Pass `steps_per_epoch`.")
        return sum(1 for _ in batches(data)) if count == tf.data.UNKNOWN_CARDINALITY else count

    def _optimizer(self, steps: int) -> keras.Optimizer:
        peak = self.learning_rate or _RATES["sgd" if self.optimizer == "sgd" else "adam"]
        warm_up = int(steps * _WARM_UP)
        rate = keras.optimizers.schedules.CosineDecay(
            peak * _LAST_RATE, steps - warm_up, _LAST_RATE, warmup_target=peak, warmup_steps=warm_up
        )
        if callable(self.optimizer):
            return self.optimizer(rate)
        return keras.optimizers.Adam(rate) if self.optimizer == "adam" else keras.optimizers.SGD(rate, 0.9)


def rereadable(name: str, data: Data) -> Data:
    """Checks that labelled data can be read again in every round."""
    if isinstance(data, Iterator):
        raise ValueError(
            f"`{name}` is read in every round, which a generator does not allow. "
            "Pass arrays, a tf.data.Dataset or a PyDataset."
        )
    data = tuple(data) if isinstance(data, list) else data
    if data is None or next(batches(data, steps=1)).y is None:
        raise ValueError(f"`{name}` needs labels. Pass `(x, y)`, or a dataset that yields them.")
    return data
