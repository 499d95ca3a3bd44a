"""From a run's settings and data to a compiled network, with the choices that the user left open."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np

from keras_mutualnet_runtime import Budget

from ..data import sample
from ..datasets import Splits
from ..graph import rebuild, sublayers, trace
from ..models import RECIPES
from ..network import Sizing, analyse, sort_channels
from ..network.objective import label_losses
from ..search import plan
from ..training import MutualNet
from . import fitting, heads
from .settings import RunSettings
from .starting import Start

_STEPS = {True: 1350, False: 10_000}
"""About how long to train a network that is trained already, and one that is not."""
_EPOCHS = {True: (3, 30), False: (20, 100)}
_SMALL_SIDE = 64


def classifier(start: Start, splits: Splits, seed: int) -> keras.Model:
    """The starting model, for the data's classes, with every layer trainable."""
    model = start.build(len(splits.labels), splits.image_shape)
    is_imagenet = start.is_trained and start.loaded is None
    if is_imagenet or heads.class_count(model) != len(splits.labels):
        examples = sample((splits.train.x, splits.train.y), heads.SAMPLE_SIZE, seed)
        model = heads.with_new_head(model, len(splits.labels), examples)
    for layer in (model, *sublayers(model)):  # Keras skips the inner layers if the outer flag is set already.
        layer.trainable = True
    return model


def prepare(
    settings: RunSettings, start: Start, splits: Splits, budgets: Sequence[Budget]
) -> tuple[MutualNet, RunSettings]:
    """The network to train, and the settings with nothing left open."""
    keras.utils.set_random_seed(settings.seed)
    model, train = classifier(start, splits, settings.seed), (splits.train.x, splits.train.y)
    if None in model.inputs[0].shape[1:]:
        model = rebuild(trace(model), input_shapes=[(None, *splits.image_shape)])
    settings = settings.with_defaults(
        keep=(),
        batch_size=64 if _is_small(splits) else 32,
        learning_rate=0.002 if start.is_trained else 0.005,
        flip=default_flip(settings.data),
        crop=default_crop(splits),
    )
    low = settings.min_width or (None if budgets else 0.35 if start.is_trained else 0.25)
    planned = plan(
        model,
        budgets,
        width_range=None if low is None else (low, 1.0),
        resolutions=settings.resolutions,
        divisor=settings.divisor,
        keep=settings.keep or (),
    )
    if unmet := next((budget for budget, widths in planned.fits.items() if not widths), None):
        raise ValueError(f"Nothing would fit {unmet}. Lower --min_width or --resolutions, or leave them out.")
    steps = fitting.steps_of(settings, splits)
    epochs = int(np.clip(round(_STEPS[start.is_trained] / steps), *_EPOCHS[start.is_trained]))
    settings = settings.with_defaults(epochs=epochs, min_width=planned.width_range[0])
    settings = dataclasses.replace(settings, resolutions=planned.resolutions)  # type: ignore[arg-type]

    if start.is_trained:
        model = sort_channels(model, train, sample_size=512)
    if settings.mixed_precision:
        model = _in_mixed_precision(model, settings.mixed_precision)
    loss = label_losses(Sizing(analyse(model)), None, splits.train.y)[0]
    net = MutualNet(
        model,
        planned.width_range,
        planned.resolutions,
        divisor=settings.divisor,
        keep=settings.keep or (),
        uneven=settings.uneven,
        narrow_weight=RECIPES[settings.recipe].narrow_weight if settings.recipe else None,
        seed=settings.seed,
        dtype=settings.mixed_precision,
    )
    net.compile(fitting.optimizer_for(settings, steps), loss, metrics=[_accuracy(loss)])
    return net, settings


def default_flip(data: str) -> bool:
    """SVHN's digits, by name or as its official files, must not be mirrored."""
    return not re.search("svhn|_32x32", Path(data).name.lower())


def default_crop(splits: Splits) -> float:
    return 0.7 if _is_small(splits) else 0.4


def _is_small(splits: Splits) -> bool:
    return max(splits.image_shape[:2]) <= _SMALL_SIDE


def _accuracy(loss: keras.losses.Loss | None) -> keras.Metric:
    if isinstance(loss, keras.losses.BinaryCrossentropy):
        # Keras wants a threshold inside (0, 1), and a logit's is 0.
        return keras.metrics.BinaryAccuracy("accuracy", threshold=1e-9 if loss.from_logits else 0.5)
    return keras.metrics.SparseCategoricalAccuracy("accuracy")


def _in_mixed_precision(model: keras.Model, policy: str) -> keras.Model:
    """Between the first and the last layer with weights: pixels and probabilities need float32."""
    graph = trace(model)
    weighted = [index for index, call in enumerate(graph.calls) if call.weights]
    inner = {
        call for call in graph.calls[weighted[0] : weighted[-1]] if isinstance(call.operation, keras.Layer)
    }
    return rebuild(graph, changes=lambda call, _: {"dtype": policy} if call in inner else {})
