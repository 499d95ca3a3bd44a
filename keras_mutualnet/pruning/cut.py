"""The settings of one cut, checked, and the selection of channels that follows from them."""

import math
import numbers
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from ..channels import Counts, Selection
from ..data import Data, Examples, sample
from ..network import Sizing, analyse, extract
from .budget import Limits, fits, require_reachable, share_by_error, share_evenly
from .criteria import CRITERIA, SIMILARITY_CRITERIA, Question, Rankings, selection_of
from .damage import output_errors
from .refit import refit
from .survey import Survey, probe_size
from .trials import Trials, repaired_errors

_METHODS: dict[str, dict[str, Any]] = {
    "default": {"criterion": "survivors", "refit": True, "share": "error", "divisor": 8},
    "paper": {"criterion": "fcs", "refit": False, "share": "even", "divisor": 1},
}
_FEWEST_EXAMPLES = 4
_WIDEST_TRIAL = 0.6
"""A slighter trial cut would be lost in the noise."""


@dataclass(frozen=True)
class Amount:
    """How much a cut removes. See `prune`."""

    ratio: float | None = None
    threshold: float | None = None
    max_macs: float | None = None
    max_params: float | None = None

    def __post_init__(self) -> None:
        if self.ratio is not None and not (is_number(self.ratio) and 0 <= self.ratio < 1):
            raise ValueError(
                f"`ratio` is the share to remove, at least 0 and below 1. Received: {self.ratio!r}"
            )
        if self.threshold is not None and not (is_number(self.threshold) and 0 < self.threshold <= 1):
            raise ValueError(f"`threshold` is a cosine, above 0 and at most 1. Received: {self.threshold!r}")
        for name, limit in self.limits.items():
            if not (is_number(limit) and limit > 0):
                raise ValueError(f"`max_{name}` must be a positive number. Received: {limit!r}")
        if (self.ratio is not None) + (self.threshold is not None) + bool(self.limits) != 1:
            raise ValueError(
                "Say how much to remove in exactly one way: `ratio`, `threshold`, or a budget "
                f"(`max_macs`, `max_params` or both). Received: {self}"
            )

    @property
    def limits(self) -> Limits:
        given = {"macs": self.max_macs, "params": self.max_params}
        return {name: limit for name, limit in given.items() if limit is not None}


@dataclass(frozen=True)
class Cutter:
    """How channels are chosen and removed. See `prune`."""

    criterion: str
    refit: bool
    share: str
    divisor: int
    keep: tuple[str, ...] = ()
    sample_size: int = 2048
    seed: int = 0

    @classmethod
    def of(cls, method: str, keep: Collection[str], **options: Any) -> Cutter:
        """Fills in the options that are None from `method`."""
        require_choice("method", method, _METHODS)
        given = {name: value for name, value in options.items() if value is not None}
        return cls(keep=(keep,) if isinstance(keep, str) else tuple(keep), **_METHODS[method] | given)

    def __post_init__(self) -> None:
        require_choice("criterion", self.criterion, CRITERIA)
        require_choice("share", self.share, ("error", "even"))
        require_count("divisor", self.divisor, 1)
        require_count("sample_size", self.sample_size, _FEWEST_EXAMPLES)
        require_count("seed", self.seed, 0)

    def check(self, amount: Amount) -> None:
        if amount.threshold is not None and self.criterion not in SIMILARITY_CRITERIA:
            raise ValueError(
                f"`threshold` is a similarity, which criterion {self.criterion!r} does not measure. "
                f"Use one of {SIMILARITY_CRITERIA}, or give a `ratio` or a budget."
            )

    def prepare(self, model: keras.Model, data: Data, warn: bool = True) -> tuple[Sizing, Examples]:
        """The model's network and a sample of the data, both checked."""
        network = analyse(model, self.keep)
        network.require_slimmable(warn)
        examples = sample(data, self.sample_size, self.seed)
        if examples.size < _FEWEST_EXAMPLES:
            raise ValueError(
                f"Channels cannot be compared on {examples.size} example(s). Pass at least "
                f"{_FEWEST_EXAMPLES}; hundreds are better."
            )
        sizing = Sizing.for_data(network, examples.x)
        sizing.conform(examples.take(slice(1)).x)
        return sizing, examples

    def __call__(
        self, sizing: Sizing, examples: Examples, amount: Amount, loss: Any
    ) -> tuple[keras.Model, Counts]:
        """The smaller model, and how many channels each group keeps in it."""
        survey, selection = self.select(sizing, examples, amount, loss)
        counts = np.array([len(kept) for kept in selection])
        is_cut = (counts < sizing.network.full_counts).any()
        values = refit(survey, selection, examples) if self.refit and is_cut else None
        return extract(sizing.network, selection, values=values), counts

    def select(
        self, sizing: Sizing, examples: Examples, amount: Amount, loss: Any
    ) -> tuple[Survey, Selection]:
        """The channels to keep, in their old order, and the survey that chose them."""
        network, limits = sizing.network, amount.limits
        self.check(amount)
        counts = None
        if amount.ratio is not None:
            counts = network.counts(1 - amount.ratio, self.divisor)
        elif limits and fits(sizing, network.full_counts, limits):
            counts = network.full_counts
        elif limits:
            require_reachable(sizing, limits, self.divisor)
            counts = share_evenly(sizing, limits, self.divisor) if self.share == "even" else None

        held_out = min(probe_size(sizing, fewest=64), examples.size // 4) if limits and counts is None else 0
        survey = Survey(sizing, examples.take(slice(held_out, None)), self.seed)
        fewest = network.counts(0, self.divisor) if counts is None else counts
        rankings: Rankings = {}
        if (fewest < network.full_counts).any():
            rankings = CRITERIA[self.criterion](Question(survey, fewest, amount.threshold, loss))
        if held_out:
            counts = self._share_by_error(survey, rankings, examples.take(slice(held_out)), limits)
        elif counts is None:
            counts = network.full_counts.copy()
            for group, ranking in rankings.items():  # Rounded up: only similar channels may go.
                step, needed = network.groups[group].step(self.divisor), counts[group] - ranking.similar
                counts[group] = min(counts[group], step * math.ceil(max(needed, 1) / step))
        return survey, selection_of(rankings, counts)

    def _share_by_error(self, survey: Survey, rankings: Rankings, probe: Examples, limits: Limits) -> Counts:
        errors = output_errors(survey, rankings, probe, self.refit)
        sizing = survey.sizing
        if not self.refit:
            return share_by_error(sizing, limits, self.divisor, errors)
        trials, even = Trials(survey, rankings, probe), share_evenly(sizing, limits, self.divisor)
        errors = repaired_errors(
            trials, errors, np.minimum(even, survey.network.counts(_WIDEST_TRIAL, self.divisor))
        )
        # The estimates are noisy and leave out how cuts add up, so last trials choose between them, their
        # squares (which spread the damage more evenly) and an even cut.
        squares = {group: error**2 for group, error in errors.items()}
        shared = (share_by_error(sizing, limits, self.divisor, each) for each in (errors, squares))
        return min({counts.tobytes(): counts for counts in (*shared, even)}.values(), key=trials.error)


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def require_choice(name: str, value: Any, options: Collection[str]) -> None:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"`{name}` must be one of {', '.join(map(repr, options))}. Received: {value!r}")


def require_count(name: str, value: Any, least: int) -> None:
    if not (is_number(value) and isinstance(value, numbers.Integral) and int(value) >= least):
        raise ValueError(f"`{name}` must be a whole number, at least {least}. Received: {value!r}")
