"""What `fit` does between epochs: fresh statistics, and a score for the smallest sub-network."""

import inspect
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import tree

from ..data import Examples, batches, head, peek, sample
from ..network import CALIBRATION_SIZE, Inference, Sizing, SubNetwork
from .distributed import unconverted
from .family import Family

_SAMPLED_PIXELS = 2**23
_FEWEST_SAMPLED = 128


def fit_with(
    fit: Callable[..., Any],
    first: Callable[[dict[str, Any]], keras.callbacks.Callback],
    args: Any,
    kwargs: Any,
) -> keras.callbacks.History:
    """Calls `fit` with the callback `first(arguments)` ahead of the user's."""
    calibration_data = kwargs.pop("calibration_data", None)
    bound = inspect.signature(fit).bind(*args, **kwargs)
    bound.apply_defaults()
    arguments = {**bound.arguments, "calibration_data": calibration_data}
    given = arguments["callbacks"]
    if isinstance(given, keras.callbacks.CallbackList):
        given = given.callbacks
    in_order = sorted(tree.flatten(given or []), key=lambda callback: getattr(callback, "runs_last", False))
    arguments["callbacks"] = [first(arguments), *in_order]
    del arguments["calibration_data"]
    return fit(**arguments)


class FreshStatistics(keras.callbacks.Callback):
    """Runs ahead of the user's callbacks, so that they see fresh statistics.

    A moving average lags by hundreds of steps (thousands, at MobileNetV2's momentum), so after
    each epoch the full width's statistics are measured again on a sample of the training data.

    Args:
        networks: Given some inputs, the networks that are being fitted, each with what runs it.
        arguments: Those of `fit`, by name. Generators in it are replaced by unread twins.
    """

    def __init__(
        self, networks: Callable[[Any], Mapping[Sizing, Inference]], arguments: dict[str, Any]
    ) -> None:
        super().__init__()
        self._is_fresh = True

        data = arguments["x"] if arguments["y"] is None else (arguments["x"], arguments["y"])
        if isinstance(data, tuple) and arguments["y"] is None:
            data = (data,)  # Several inputs, and no labels.
        self._validation = _fork(arguments, "validation_data")
        if isinstance(self._validation, list):
            self._validation = tuple(self._validation)
        if arguments["validation_split"] and self._validation is None and isinstance(data, tuple):
            data, self._validation = _split(arguments)
        if isinstance(data, tf.distribute.DistributedDataset) and arguments["calibration_data"] is None:
            raise ValueError(
                "A distributed dataset cannot be sampled. Also pass `calibration_data` to `fit`."
            )
        source = "x" if arguments["calibration_data"] is None else "calibration_data"
        data = data if source == "x" else arguments[source]
        self._networks = networks(peek(_fork(arguments, source) if isinstance(data, Iterator) else data)[0].x)
        pixels = max(math.prod(sizing.top) for sizing in self._networks)
        limit = int(np.clip(_SAMPLED_PIXELS // pixels, _FEWEST_SAMPLED, CALIBRATION_SIZE))
        self._sample = (
            head(_fork(arguments, source), limit) if isinstance(data, Iterator) else sample(data, limit)
        )
        for sizing in self._networks:
            sizing.conform(self._sample.take(slice(1)).x)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._is_fresh = False

    def on_test_begin(self, logs: Any = None) -> None:
        self._refresh()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._refresh()

    def on_train_end(self, logs: Any = None) -> None:
        # With `use_ema`, Keras has just swapped the averaged weights in.
        self._is_fresh = not getattr(self.model.optimizer, "use_ema", False)
        self._refresh()

    def _refresh(self) -> None:
        if not self._is_fresh:
            for sizing, inference in self._networks.items():
                self._calibrate(sizing, inference)
        self._is_fresh = True

    def _calibrate(self, sizing: Sizing, inference: Inference) -> None:
        network = sizing.network
        frozen = network.frozen_norms()
        if all(frozen):
            return
        whole = SubNetwork(network.full_counts, sizing.top)
        prepared = inference.prepare(self._sample, whole.size)
        statistics = inference.calibrate(whole, prepared, frozen if any(frozen) else ())
        for norm, is_frozen, (mean, variance) in zip(network.norms, frozen, statistics, strict=True):
            if not is_frozen:
                norm.moving_mean.assign(mean)
                norm.moving_variance.assign(variance)


class FreshFamily(FreshStatistics):
    """Also logs `val_smallest_*` and `val_mean_*`."""

    def __init__(self, family: Family, arguments: dict[str, Any]) -> None:
        super().__init__(lambda x: {family.sizing: family.inference}, arguments)
        self._family = family
        self._steps = arguments["validation_steps"]
        self._batch_size = arguments["validation_batch_size"] or arguments["batch_size"] or 32
        self._score: Any = None

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        super().on_epoch_end(epoch, logs)
        if "val_loss" in logs:
            for name, value in self._score_smallest().items():
                logs[f"val_smallest_{name}"] = value
                logs[f"val_mean_{name}"] = (logs[f"val_{name}"] + value) / 2

    def _score_smallest(self) -> dict[str, Any]:
        family, model = self._family, self.model
        smallest = family.smallest()
        statistics = family.inference.calibrate(
            smallest, family.inference.prepare(self._sample, smallest.size)
        )
        if self._score is None:

            def score(batch: Any, statistics: Any) -> None:
                sub = replace(family.smallest(), statistics=statistics)
                model.distribute_strategy.run(unconverted(lambda: model.score_batch(batch, sub)))

            self._score = (
                score if model.run_eagerly else tf.function(score, reduce_retracing=True, autograph=False)
            )
        statistics = tree.map_structure(tf.constant, statistics)
        model.reset_metrics()
        for batch in batches(self._validation, self._batch_size, self._steps):
            self._score(tuple(batch), statistics)
        return {
            name: np.asarray(value) if np.ndim(value) else float(value)
            for name, value in model.get_metrics_result().items()
        }


def _fork(arguments: dict[str, Any], name: str) -> Any:
    """The argument, or a twin of it if reading would use it up."""
    if not isinstance(arguments[name], Iterator):
        return arguments[name]
    theirs, ours = itertools.tee(arguments[name])
    arguments[name] = (batch for batch in theirs)
    return ours


def _split(arguments: dict[str, Any]) -> tuple[Examples, Examples]:
    """Keras validates on the last rows."""
    parts = (arguments["x"], arguments["y"], arguments["sample_weight"])
    examples = Examples.of(parts)
    edge = math.floor(examples.size * (1 - arguments["validation_split"]))
    return examples.take(slice(edge)), examples.take(slice(edge, None))
