"""One way to train and to score, for every side of a comparison."""

import math
import time
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import keras_mutualnet as kmn
from keras_mutualnet.datasets import Split

from .lab import Record

BATCH_SIZE = 64
CROSS_ENTROPY = "sparse_categorical_crossentropy"
_ENDLESS = 10**6
_WARM_UP = 0.1


def endless(split: Split, seed: int, batch_size: int = BATCH_SIZE) -> tf.data.Dataset:
    return split.batches(batch_size, shuffle=True, seed=seed, epochs=_ENDLESS)


def shifted(split: Split, seed: int = 0, batch_size: int = BATCH_SIZE) -> tf.data.Dataset:
    """Endless batches, mirrored at random and moved by up to 2 pixels."""
    side = split.x.shape[1]

    def shift(step: Any, batch: Any) -> Any:
        x, y = batch
        draws = tf.random.stateless_uniform(
            (3, tf.shape(x)[0], 1), [seed, tf.cast(step, tf.int32)], 0, 10, tf.int32
        )
        rows, columns = tf.unstack(tf.clip_by_value(tf.range(side) + draws[:2] // 2 - 2, 0, side - 1))
        columns = tf.where(draws[2] < 5, columns, side - 1 - columns)
        return tf.gather(tf.gather(x, rows, batch_dims=1), columns, axis=2, batch_dims=1), y

    return endless(split, seed, batch_size).enumerate().map(tf.autograph.experimental.do_not_convert(shift))


def plain(model: keras.Model) -> kmn.MutualNet:
    """Ordinary training of a copy, on the same kernels as the other side: one width, one resolution."""
    return kmn.MutualNet(model, width_range=(1.0, 1.0))


class _Cosine(keras.callbacks.Callback):
    """Warms the rate up and lets it fall, and stops at the end of the steps or of the CPU seconds."""

    def __init__(self, peak: float, steps: float, seconds: float) -> None:
        super().__init__()
        self._peak, self._steps, self._seconds = peak, steps, seconds
        self._start = time.process_time()
        self.done = 0

    @property
    def spent(self) -> float:
        return time.process_time() - self._start

    def _progress(self) -> float:
        return max(self.done / self._steps, self.spent / self._seconds)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        progress = min(self._progress(), 1)
        rising = 0.04 + 0.96 * progress / _WARM_UP
        falling = (1 + math.cos(math.pi * (progress - _WARM_UP) / (1 - _WARM_UP))) / 2
        self.model.optimizer.learning_rate = self._peak * (rising if progress < _WARM_UP else falling)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.done += 1
        self.model.stop_training = self._progress() >= 1


def train(
    net: kmn.MutualNet,
    batches: tf.data.Dataset,
    calibration_data: Any,
    rate: float,
    *,
    steps: float = math.inf,
    seconds: float = math.inf,
    optimizer: keras.Optimizer | None = None,
    loss: Any = CROSS_ENTROPY,
) -> Record:
    """Trains for some steps, or for some seconds of CPU time. The default optimizer is AdamW."""
    schedule = _Cosine(rate, steps, seconds)
    net.compile(optimizer or keras.optimizers.AdamW(weight_decay=0.05), loss)
    net.fit(batches, calibration_data=calibration_data, callbacks=[schedule], shuffle=False, verbose=0)
    return {"steps": schedule.done, "seconds": round(schedule.spent, 1)}


def accuracy(model: keras.Model, split: Split) -> float:
    """Of a plain model in stock Keras, on images resized by the package's rule."""
    size = model.inputs[0].shape[1:3]
    run = tf.function(lambda x: model(tf.image.resize(x, size, antialias=True)), reduce_retracing=True)
    return round(float(np.concatenate([np.argmax(run(x), 1) == y for x, y in split.batches(128)]).mean()), 4)


def scored(model: keras.Model, validation: Split, test: Split) -> Record:
    return {
        "macs": kmn.count_cost(model).macs,
        "validation": accuracy(model, validation),
        "test": accuracy(model, test),
    }


def answers(table: kmn.QueryTable, budgets: Sequence[int], test: Split) -> list[Record]:
    """For each limit on MACs that can be met: the row that validation chooses, and its test accuracy."""
    chosen = {budget: table.best(max_macs=budget) for budget in budgets if budget >= table[0].macs}
    rows = {row.name: row for row in chosen.values()}
    tested = {name: accuracy(table.extract(row), test) for name, row in rows.items()}
    return [
        {
            "budget": budget,
            "width": row.width,
            "resolution": row.resolution,
            "macs": row.macs,
            "validation": round(row.accuracy, 4),
            "test": tested[row.name],
        }
        for budget, row in chosen.items()
    ]
