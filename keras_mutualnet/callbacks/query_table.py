"""Measuring the query table when `fit` ends."""

from typing import Any

import keras

from ..data import Data, peek
from ..search import QueryTable
from ..training import MutualNet


class QueryTableCallback(keras.callbacks.Callback):
    """Measures a `QueryTable` on the weights that `fit` ends with, those that `EarlyStopping` restores too.

    Args:
        calibration_data: Training examples.
        validation_data: Labelled examples to score on.
        **options: For `QueryTable.measure`.

    Attributes:
        table: The result, once `fit` has ended.
    """

    runs_last = True

    def __init__(self, calibration_data: Data, validation_data: Data, **options: Any) -> None:
        super().__init__()
        self._arguments = {
            "calibration_data": calibration_data,
            "validation_data": validation_data,
            **options,
        }
        self.table: QueryTable | None = None

    def on_train_begin(self, logs: Any = None) -> None:
        self.table = None
        if not isinstance(self.model, MutualNet):
            raise TypeError("QueryTableCallback needs a MutualNet. Wrap the model: `kmn.MutualNet(model)`.")
        # A small rehearsal, so that a wrong argument shows now and not after hours of training.
        few = {}
        for name in ("calibration_data", "validation_data"):
            few[name], self._arguments[name] = peek(self._arguments[name])
        for width in self._arguments.get("widths") or ():
            self.model.family.member(width)
        QueryTable.measure(self.model, **{**self._arguments, **few, "widths": [1.0], "progress": False})

    def on_train_end(self, logs: Any = None) -> None:
        self.table = QueryTable.measure(
            self.model, **{"progress": self.params["verbose"] != 0, **self._arguments}
        )
