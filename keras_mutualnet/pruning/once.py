"""One cut, with no training."""

import warnings
from collections.abc import Collection
from typing import Any

import keras
import numpy as np

from ..data import Data
from .cut import Amount, Cutter


def prune(
    model: keras.Model,
    data: Data,
    ratio: float | None = None,
    *,
    threshold: float | None = None,
    max_macs: float | None = None,
    max_params: float | None = None,
    method: str = "default",
    criterion: str | None = None,
    refit: bool | None = None,
    share: str | None = None,
    divisor: int | None = None,
    keep: Collection[str] = (),
    sample_size: int = 2048,
    loss: Any = None,
    seed: int = 0,
) -> keras.Model:
    """Returns a plain, physically smaller copy of a trained model. It trains nothing.

    Give the amount in one way: `ratio`, `threshold`, or a budget.

    Example:

    >>> layers = keras.layers
    >>> model = keras.Sequential([keras.Input((8,)), layers.Dense(32, "relu"), layers.Dense(3)])
    >>> prune(model, np.random.normal(size=(256, 8)), ratio=0.5).layers[1].units
    16

    Args:
        model: A Functional or Sequential CNN. It is not changed.
        data: Training data in the model's own units. Only `"taylor"` uses labels, if there are any.
        ratio: The share of every group's channels to remove.
        threshold: Removes the channels whose similarity reaches this cosine.
        max_macs: The most multiply-accumulates that the result may have, as `count_cost` counts them.
        max_params: The most parameters.
        method: Sets the next four options where they are not given. `"default"`: `"survivors"`, refit,
            `"error"` and 8. `"paper"`: `"fcs"`, no refit, `"even"` and 1.
        criterion: Which channels go: `"survivors"` (those that a mix of the others imitates best), `"fcs"`
            (the weaker of two similar maps), `"kernel_l1"`, `"feature_norm"`, `"taylor"` or `"random"`.
        refit: Whether the following layers are solved by least squares to give their old outputs.
        share: How groups share a budget's cut: by output `"error"` per unit saved, or `"even"`.
        divisor: Channel counts are multiples of it.
        keep: Names of layers whose outputs stay whole.
        sample_size: The most examples to use.
        loss: For `"taylor"`. Default: the one that `model` was compiled with, or else cross-entropy.
        seed: Of the sample, and of every other random choice.

    Raises:
        ValueError: If the budget cannot be met, or nothing in the model can be pruned.

    Reference: pruning by feature-channel similarity, Applied Intelligence 2022,
    doi 10.1007/s10489-022-03403-9.
    """
    amount = Amount(ratio, threshold, max_macs, max_params)
    cutter = Cutter.of(
        method,
        keep,
        criterion=criterion,
        refit=refit,
        share=share,
        divisor=divisor,
        sample_size=sample_size,
        seed=seed,
    )
    cutter.check(amount)
    sizing, examples = cutter.prepare(model, data)
    pruned, counts = cutter(sizing, examples, amount, getattr(model, "loss", None) if loss is None else loss)
    if (ratio or threshold) and np.array_equal(counts, sizing.network.full_counts):
        cure = "Raise `ratio`" if ratio else "Lower `threshold`"
        warnings.warn(
            f"No channel was removed. {cure}, or lower `divisor`: counts are multiples of {cutter.divisor}.",
            stacklevel=2,
        )
    return pruned
