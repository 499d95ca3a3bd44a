"""Pruning in rounds, from `model.fit`."""

import warnings
from typing import Any

import keras

from ..data import Data
from ..pruning import PruningResult, Round, Rounds


class FCSPruning(keras.callbacks.Callback):
    """When `fit` ends, prunes and fine-tunes copies of the model in turns. The model stays as `fit` left it.

    List it after callbacks that restore weights, such as `EarlyStopping`.

    Example:

    >>> import numpy as np
    >>> x, y = np.random.normal(size=(256, 8)), np.random.randint(3, size=256)
    >>> layers = keras.layers
    >>> model = keras.Sequential([keras.Input((8,)), layers.Dense(64, "relu"), layers.Dense(3, "softmax")])
    >>> model.compile("adam", "sparse_categorical_crossentropy")
    >>> fcs = FCSPruning((x, y), (x, y), max_macs=400, epochs_per_round=1, verbose=0)
    >>> _ = model.fit(x, y, callbacks=[fcs], verbose=0)
    >>> fcs.rounds[-1].macs
    352

    Args:
        train_data: The data to fine-tune on. A callback does not see that of `fit`.
        validation_data: The data that scores each round.
        **options: Those of `kmn.pruning.Rounds`: when to stop (`max_macs`, `max_params`,
            `max_accuracy_drop`, `max_rounds`), `epochs_per_round`, `method`, `checkpoint_dir` and more.

    Attributes:
        pruned_model: The last accepted round's model. None until `fit` ends.
        rounds: A `Round` for each, with its model and figures.
        result: The whole `PruningResult`.
    """

    def __init__(self, train_data: Data, validation_data: Data, **options: Any) -> None:
        super().__init__()
        self._rounds = Rounds(train_data, validation_data, **options)
        self.result: PruningResult | None = None

    @property
    def pruned_model(self) -> keras.Model | None:
        return self.result.model if self.result else None

    @property
    def rounds(self) -> list[Round]:
        return self.result.rounds if self.result else []

    def on_train_begin(self, logs: Any = None) -> None:
        self.result = None
        self._rounds.check(self.model)  # Before hours of training, not after.

    def on_train_end(self, logs: Any = None) -> None:
        # A script that is run again after a crash trains again, and seldom reaches the very same weights.
        checkpoints = self._rounds.checkpoints
        original = checkpoints.other_original(self.model) if checkpoints else None
        if checkpoints and original:
            warnings.warn(
                f"Resuming the rounds in {checkpoints.folder}, which began from an earlier `fit`. "
                "To prune the weights of this one, choose another `checkpoint_dir`.",
                stacklevel=2,
            )
        with self.model.distribute_strategy.scope():
            self.result = self._rounds.run(self.model, original)
