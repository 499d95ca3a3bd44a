"""Batch-norm statistics for any sub-network, and its outputs under them."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops

from ..channels import Counts
from ..data import Examples
from .forward import Statistics, moving_statistics, narrow_pass
from .resolution import Size, Sizing, batch_size_for

CALIBRATION_SIZE = 2048
"""The most examples that statistics are taken from; more data is sampled at random."""

_TRACING = threading.RLock()
"""Rows run on threads, and a trace borrows the `call` of some layers."""

type Inputs = Sequence[Any]
"""One batch for a network's body."""


@dataclass(frozen=True, eq=False)
class SubNetwork:
    """One width and resolution of a network.

    Attributes:
        counts: The channels that each group keeps.
        size: The input size.
        private: Its own values for some weights, at full size, by `id(variable)`.
        statistics: Its batch-norm statistics, once it is calibrated.
    """

    counts: Counts
    size: Size
    private: Mapping[int, Any] = field(default_factory=dict)
    statistics: Statistics | None = None


class Inference:
    """Calibrates and runs the sub-networks of a network, with one trace for all widths and resolutions."""

    def __init__(self, sizing: Sizing) -> None:
        self._sizing = sizing
        self._traced: dict[Any, Any] = {}

    def prepare(self, examples: Examples, size: Size) -> list[Inputs]:
        """Resizes and batches examples, so that every width can share the work."""
        return [self._sizing.prepare(batch.x, size) for batch in examples.split(batch_size_for(size))]

    def calibrate(
        self, sub: SubNetwork, batches: Iterable[Inputs], frozen: tuple[bool, ...] = ()
    ) -> Statistics:
        """The mean and variance at each batch norm, over all of `batches`, which must be shuffled.

        Args:
            sub: The sub-network.
            batches: From `prepare`.
            frozen: For each batch norm, whether it normalises by its moving statistics meanwhile.
        """
        norms = self._sizing.network.norms
        sums: dict[int, np.ndarray] = {}
        for inputs in batches if norms else ():
            for index, samples, mean, variance in self._call(
                frozen, partial(self._moments, frozen), sub, inputs
            ):
                mean, variance = np.asarray(mean, np.float64), np.asarray(variance, np.float64)
                # Second moments about zero carry the variance between batches too.
                moments = float(samples) * np.stack([np.ones_like(mean), mean, variance + mean**2])
                sums[int(index)] = sums.get(int(index), 0) + moments
        statistics = []
        for index, norm in enumerate(norms):
            if index not in sums:  # It sits in an unknown layer that never calls it.
                statistics.append((norm.moving_mean.numpy(), norm.moving_variance.numpy()))
                continue
            mean, square = sums[index][1:] / sums[index][0]
            statistics.append((mean.astype(np.float32), np.maximum(square - mean**2, 0).astype(np.float32)))
        return statistics

    def predictor(self, sub: SubNetwork) -> Callable[[Inputs], Any]:
        """From a prepared batch to a sub-network's outputs; if uncalibrated, by batch statistics."""
        statistics = tf.nest.map_structure(tf.constant, list(sub.statistics or ()))
        return lambda inputs: self._call(
            ("outputs", bool(statistics)), self._outputs, sub, inputs, statistics
        )

    def _moments(self, frozen: tuple[bool, ...], inputs: Any, counts: Any, private: Any) -> Any:
        seen = []

        def observe(index: int, x: Any, mean: Any, variance: Any) -> None:
            seen.append((index, tf.size(x, tf.int64) // tf.size(mean, tf.int64), mean, variance))

        norms = self._sizing.network.norms
        held = [
            moving_statistics(norm) if is_frozen else None
            for norm, is_frozen in zip(norms, frozen, strict=False)
        ]
        narrow_pass(
            self._sizing,
            inputs,
            counts,
            training=False,
            statistics=held or None,
            observe=observe,
            private=private,
        )
        return seen

    def _outputs(self, inputs: Any, counts: Any, private: Any, statistics: Any) -> Any:
        return narrow_pass(
            self._sizing, inputs, counts, training=False, statistics=statistics or None, private=private
        )

    def _call(
        self, name: Any, function: Callable[..., Any], sub: SubNetwork, inputs: Inputs, *rest: Any
    ) -> Any:
        sizing = self._sizing
        private = {key: ops.convert_to_tensor(value) for key, value in sub.private.items()}
        args = (list(inputs), tf.constant(sub.counts, tf.int32), private, *rest)
        key = (name, bool(private), sub.size if sizing.needs_static_sizes else None)
        with _TRACING:
            if key not in self._traced:
                specs = []
                for x, follows in zip(inputs, sizing.follows, strict=True):
                    shape = [None, *x.shape[1:]]
                    if follows and not sizing.needs_static_sizes:
                        shape[1:-1] = [None] * len(sub.size)
                    specs.append(tf.TensorSpec(shape, x.dtype))
                vectors = tf.nest.map_structure(lambda x: tf.TensorSpec([None], x.dtype), args[3:])
                fixed = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), args[1:3])
                self._traced[key] = tf.function(function, autograph=False).get_concrete_function(
                    specs, *fixed, *vectors
                )
        return self._traced[key](*args)
