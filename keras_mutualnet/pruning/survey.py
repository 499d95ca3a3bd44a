"""What a sample of the data shows about a network's channels. Every statistic streams."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import tensorflow as tf

from ..data import Examples
from ..network import Sizing
from .covariance import Covariance, RunningCovariance, gram
from .readings import Reading, consumer_readings, gradients, map_readings, watch

_ROWS_PER_CHANNEL, _CHEAP_ROWS, _CHEAP_VALUES = 8, 2**15, 2**22
"""How many positions a covariance looks at. A narrow one gets more than it needs."""

_CHEAP_PIXELS = 2**21
_PROBED_PIXELS, _MOST_PROBED = 2**19, 512


def probe_size(sizing: Sizing, fewest: int) -> int:
    """How many examples get a backward pass. Large images have many positions to average over."""
    return int(np.clip(_PROBED_PIXELS // math.prod(sizing.top), fewest, _MOST_PROBED))


def affordable(sizing: Sizing, examples: Examples, share: float) -> int:
    """How many examples a costly pass takes: all if they are few or small, and otherwise a share."""
    return max(
        min(examples.size, _CHEAP_PIXELS // math.prod(sizing.top)),
        int(examples.size * share),
        min(examples.size, 64),
    )


@dataclass(frozen=True)
class MapStatistics:
    """Of a group's feature maps, averaged over examples and readings.

    Attributes:
        norms: Each channel's L1 norm.
        cosines: The cosine similarity of each pair.
    """

    norms: np.ndarray
    cosines: np.ndarray


class Survey:
    """Takes each statistic when it is first asked for.

    Args:
        sizing: The network.
        examples: The sample.
        seed: Of the positions that are looked at, and of any choice that a criterion makes at random.
    """

    def __init__(self, sizing: Sizing, examples: Examples, seed: int) -> None:
        self.sizing, self.examples, self.seed = sizing, examples, seed
        self.network = sizing.network
        self.readings = consumer_readings(self.network)

    @cached_property
    def covariances(self) -> dict[int, dict[Reading, Covariance]]:
        """By group and reading."""
        random = np.random.default_rng(self.seed)
        examples = self.examples.take(slice(affordable(self.sizing, self.examples, 1 / 3)))
        sums = {
            reading: {group: RunningCovariance() for group in reading.groups} for reading in self.readings
        }

        def add(reading: Reading, x: Any) -> None:
            rows = _some_rows(x, examples.size, random)
            for group, running in sums[reading].items():
                running.add(reading.of_group(rows, group))

        watch(self.sizing, examples, {reading: partial(add, reading) for reading in self.readings})
        found: dict[int, dict[Reading, Covariance]] = {group: {} for group in self.network.free}
        for reading, by_group in sums.items():
            for group, running in by_group.items():
                found[group][reading] = running.result()
                _require_finite(found[group][reading].matrix, f"The input of {reading.calls[0]}")
        return found

    @cached_property
    def sensitivities(self) -> dict[int, dict[Reading, np.ndarray]]:
        """By group and reading: `S`, such that a change `d` of the channels moves the outputs by `d S d`."""
        random = np.random.default_rng(self.seed)
        probe = self.examples.take(slice(probe_size(self.sizing, fewest=32)))
        sums: dict[tuple[int, Reading], Any] = defaultdict(float)
        for batch in gradients(self.sizing, probe, self.readings):
            for reading, (_, slopes) in batch.items():
                rows = _some_rows(slopes, probe.size, random)
                share = math.prod(slopes.shape[:-1]) / len(rows) / probe.size
                for group in reading.groups:
                    sums[group, reading] += gram(reading.of_group(rows, group) * share**0.5)
        found: dict[int, dict[Reading, np.ndarray]] = {group: {} for group in self.network.free}
        for (group, reading), total in sums.items():
            found[group][reading] = total.numpy()
            _require_finite(found[group][reading], f"The gradient at {reading.calls[0]}")
        return found

    @cached_property
    def maps(self) -> dict[int, MapStatistics]:
        """By group."""
        readings = map_readings(self.network)
        sums = {reading: {group: _RunningMaps() for group in reading.groups} for reading in readings}

        def add(reading: Reading, x: Any) -> None:
            for group, running in sums[reading].items():
                running.add(reading.of_group(x, group))

        watch(self.sizing, self.examples, {reading: partial(add, reading) for reading in readings})
        found = {}
        for group in self.network.free:
            results = [by_group[group].result() for by_group in sums.values() if group in by_group]
            norms, cosines = (np.mean(each, axis=0) for each in zip(*results, strict=True))
            found[group] = MapStatistics(norms, cosines)
        return found

    def constant_channels(self, group: int) -> np.ndarray:
        """The ranks whose maps never vary at any reading, those nearest to zero first."""
        covariances = self.covariances[group].values()
        ranks = np.flatnonzero(np.all([each.is_constant for each in covariances], axis=0))
        levels = sum(np.abs(each.mean[0, ranks]) for each in covariances)
        return ranks[np.argsort(levels, kind="stable")]


class _RunningMaps:
    def __init__(self) -> None:
        self._norms: Any = 0.0
        self._cosines: Any = 0.0
        self._both_zero: Any = 0.0
        self._count = 0
        self._are_points = False

    def add(self, values: Any) -> None:
        maps = tf.reshape(values, (len(values), -1, values.shape[-1]))
        self._count += len(maps)
        self._norms += tf.reduce_sum(tf.abs(maps), axis=(0, 1))
        self._are_points = maps.shape[1] == 1
        if self._are_points:  # The cosine of two numbers says nothing, so the whole sample is the map.
            self._cosines += gram(maps)
            return
        lengths = tf.norm(maps, axis=1, keepdims=True)
        self._cosines += gram(maps * tf.math.reciprocal_no_nan(lengths))
        self._both_zero += gram(tf.cast(lengths == 0, tf.float32))

    def result(self) -> tuple[np.ndarray, np.ndarray]:
        if self._are_points:
            lengths = tf.sqrt(tf.linalg.diag_part(self._cosines))
            total = lengths * lengths[:, None]
        else:
            total = self._count - self._both_zero  # An example with two empty maps has no cosine.
        return self._norms.numpy() / self._count, tf.math.divide_no_nan(self._cosines, total).numpy()


def _some_rows(x: Any, examples: int, random: np.random.Generator) -> Any:
    """This batch's share of the positions that are drawn from `examples` in all."""
    wanted = max(_ROWS_PER_CHANNEL * x.shape[-1], min(_CHEAP_ROWS, _CHEAP_VALUES // x.shape[-1]))
    rows = tf.reshape(x, (-1, x.shape[-1]))
    count = math.ceil(max(wanted / examples, 1) * len(x))
    return rows if count >= len(rows) else tf.gather(rows, random.choice(len(rows), count, replace=False))


def _require_finite(values: np.ndarray, what: str) -> None:
    if not np.isfinite(values).all():
        raise FloatingPointError(f"{what} is not finite. Check the data for NaN, and its units.")
