"""A run's `fit`: a checkpoint after each epoch, from which it goes on exactly as it would have."""

import dataclasses
import math
import shutil
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tqdm.auto import tqdm

from ..datasets import Splits
from ..files import replacing
from ..models import RECIPES
from ..training import MutualNet
from .augmentation import augmented
from .folder import RunFolder
from .settings import RunSettings

MONITOR = "val_mean_accuracy"
_WARM_UP = 0.1
_WEIGHT_DECAY = 0.05


def steps_of(settings: RunSettings, splits: Splits) -> int:
    assert settings.batch_size
    whole = splits.train.steps(settings.batch_size, replicas=_replicas())
    return min(whole, settings.steps_per_epoch or whole)


def _replicas() -> int:
    return tf.distribute.get_strategy().num_replicas_in_sync


def optimizer_for(settings: RunSettings, steps_per_epoch: int) -> keras.Optimizer:
    assert settings.epochs and settings.learning_rate
    if settings.recipe:
        return dataclasses.replace(
            RECIPES[settings.recipe], epochs=settings.epochs, learning_rate=settings.learning_rate
        ).optimizer(steps_per_epoch)
    steps = settings.epochs * steps_per_epoch
    warm_up = math.ceil(_WARM_UP * steps)
    schedule = keras.optimizers.schedules.CosineDecay(
        settings.learning_rate / 25,
        max(steps - warm_up, 1),
        warmup_target=settings.learning_rate,
        warmup_steps=warm_up,
    )
    return keras.optimizers.AdamW(schedule, weight_decay=_WEIGHT_DECAY)


def checkpoint(folder: RunFolder, epochs_done: int) -> Path:
    return folder.path / "checkpoints" / f"epoch_{epochs_done}.keras"


def best_epoch(history: list[dict[str, float]]) -> int:
    """The number of the epoch with the best mean of both ends; of equals, the latest."""
    return max(range(len(history)), key=lambda index: (history[index][MONITOR], index)) + 1


def fit(net: MutualNet, splits: Splits, settings: RunSettings, folder: RunFolder, progress: bool) -> None:
    """Trains from the folder's last epoch to the end, and leaves the best epoch as `model.keras`."""
    assert settings.epochs and settings.batch_size and settings.crop
    done, steps = len(folder.record["history"]), steps_of(settings, splits)
    if done < settings.epochs:
        whole = splits.train.steps(settings.batch_size, replicas=_replicas())
        first, skipped = divmod(done * steps, whole)
        epochs = math.ceil((skipped + (settings.epochs - done) * steps) / whole)
        batches = splits.train.batches(
            settings.batch_size, True, settings.seed, first, epochs=epochs, replicas=_replicas()
        ).skip(skipped)
        with tqdm(
            None, "Training", settings.epochs * steps, initial=done * steps, unit="step", disable=not progress
        ) as bar:
            net.fit(
                augmented(batches, done * steps, settings.seed, bool(settings.flip), settings.crop),
                calibration_data=splits.train.x,
                validation_data=splits.validation.batches(max(settings.batch_size, 64)),
                initial_epoch=done,
                epochs=settings.epochs,
                steps_per_epoch=steps,
                callbacks=[_Keeper(folder, settings.seed, bar)],
                shuffle=False,
                verbose=0,
            )
    with replacing(folder.path / "model.keras") as scratch:
        shutil.copyfile(checkpoint(folder, best_epoch(folder.record["history"])), scratch)
    shutil.rmtree(folder.path / "checkpoints")


class _Keeper(keras.callbacks.Callback):
    """Shows progress, stops at a loss that is not finite, and records each epoch."""

    def __init__(self, folder: RunFolder, seed: int, bar: tqdm) -> None:
        super().__init__()
        self._folder, self._seed, self._bar = folder, seed, bar

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        # Dropout's generators are not saved, so each epoch gives them a state of its own.
        weights = {id(weight) for weight in self.model.weights}
        states = [each for each in self.model.model.variables if id(each) not in weights]
        for index, state in enumerate(states):
            state.assign([np.random.default_rng([self._seed, epoch, index]).integers(2**30), 0])

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._require_finite(logs["loss"])
        self._bar.update()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._require_finite(logs["val_loss"])
        folder, scores = self._folder, {name: float(value) for name, value in logs.items()}
        history = [*folder.record["history"], scores]
        with replacing(checkpoint(folder, epoch + 1)) as scratch:
            self.model.save(scratch)
        folder.update(history=history)
        # The epoch before stays too: another worker may not have saved this one yet.
        wanted = {len(history), len(history) - 1, best_epoch(history), best_epoch(history[:-1] or history)}
        for number in set(range(1, len(history))) - wanted:
            checkpoint(folder, number).unlink(missing_ok=True)
        _log(folder.path / "logs", scores, epoch + 1)
        self._bar.set_postfix(
            largest=f"{logs['val_accuracy']:.1%}", smallest=f"{logs['val_smallest_accuracy']:.1%}"
        )

    def _require_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            done = len(self._folder.record["history"])
            kept = f"The last good checkpoint is {checkpoint(self._folder, done)}. " if done else ""
            raise FloatingPointError(
                f"The loss stopped being finite in epoch {done + 1}. {kept}Try a lower --learning_rate"
                f"{' with another --out' * bool(done)}."
            )


def _log(folder: Path, scores: dict[str, float], epoch: int) -> None:
    """Writes TensorBoard events. `tf.summary.scalar` would need TensorBoard itself installed."""
    summary = tf.compat.v1.Summary(
        value=[{"tag": name, "simple_value": value} for name, value in scores.items()]
    )
    writer = tf.summary.create_file_writer(str(folder))
    with writer.as_default():
        tf.summary.experimental.write_raw_pb(summary.SerializeToString(), epoch)
    writer.close()
