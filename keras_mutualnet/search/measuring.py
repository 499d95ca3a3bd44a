"""Calibrating and scoring many sub-networks, with the work that they share done once."""

import hashlib
import itertools
import operator
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from keras_mutualnet_runtime import Row

from ..data import Data, Examples, batches
from ..network import Resolution, Scorer, Size, Sizing, SubNetwork, Width
from ..network.resolution import batch_size_for
from ..training.family import Family
from .footprint import Footprint
from .judging import Judge

WIDTH_STEP = 0.05
ESTIMATED_COSTS = ("macs", "params", "flash_bytes", "ram_bytes")
_SCREENING_SIZE = 128
_ROWS_AT_ONCE = 2
"""One row's small ops leave cores idle."""


@dataclass(frozen=True)
class Measured:
    """Rows, their calibrated sub-networks in the same order, and what scored them."""

    rows: list[Row]
    subs: list[SubNetwork]
    scorer: Scorer


def grid(
    family: Family, widths: Sequence[Width] | None, resolutions: Sequence[Resolution] | None
) -> list[tuple[Width, Size]]:
    """Every width at every resolution. Of widths that keep the same channels, one stands for all."""
    distinct: dict[Any, Width] = {}
    for width in family.settings.grid(WIDTH_STEP) if widths is None else widths:
        sub = family.member(width)
        key = (sub.counts.tobytes(), width if family.settings.widths else None)
        if key not in distinct or np.all(np.equal(width, 1)):
            distinct[key] = width
    sizes = (
        family.sizing.sizes if resolutions is None else dict.fromkeys(map(family.sizing.size, resolutions))
    )
    if not distinct or not sizes:
        raise ValueError("`widths` or `resolutions` is empty. Give at least one, or leave it out.")
    return [(width, size) for size in sizes for width in distinct.values()]


def promising(
    family: Family, members: Sequence[tuple[Width, Size]], examples: Examples, scorer: Scorer, cost: str
) -> list[tuple[Width, Size]]:
    """The members that follow the full network more closely than every member that costs no more."""
    judge, footprint = (
        Judge(family, examples.take(slice(_SCREENING_SIZE)), scorer.losses),
        Footprint(family.sizing),
    )
    subs = [family.member(*member) for member in members]
    judged = [(footprint.costs(sub.counts, sub.size)[cost], judge(sub), at) for at, sub in enumerate(subs)]
    kept, least = [], np.inf
    for _, loss, at in sorted(judged):
        if not loss >= least:  # A loss that is not a number goes on, to the error that calibration gives.
            kept.append(at)
            least = loss
    return [members[at] for at in sorted(kept)]


def measure(
    family: Family,
    members: Sequence[tuple[Width, Size]],
    calibration: Examples,
    validation: Data,
    scoring: dict[str, Any],
    progress: bool,
) -> Measured:
    """Measures `members`, which are grouped by size. The validation data is read once, as a stream."""
    stream: Iterator[Examples] = batches(validation, batch_size_for(family.sizing.top))
    first = next(stream)
    family.sizing.conform(first.x)
    scorer = Scorer(family.sizing, first, **scoring)

    with ThreadPoolExecutor(_ROWS_AT_ONCE) as pool:
        calibrated = _calibrate(family, members, calibration, pool)
        subs = list(tqdm(calibrated, "Calibrating", len(members), False, unit="row", disable=not progress))
        runs = [(sub.size, family.inference.predictor(sub), scorer.tally()) for sub in subs]
        for batch in tqdm(
            itertools.chain([first], stream), "Scoring", unit="batch", disable=not progress, leave=False
        ):
            for size, alike in itertools.groupby(runs, key=lambda run: run[0]):
                _, predictors, tallies = zip(*alike, strict=True)
                inputs = itertools.repeat(family.sizing.prepare(batch.x, size))
                for tally, outputs in zip(tallies, pool.map(operator.call, predictors, inputs), strict=True):
                    tally.add(outputs, batch)

    footprint = Footprint(family.sizing)
    rows = [
        Row(
            name=_name(width, sub.size),
            width=tuple(np.asarray(width, float).tolist())
            if np.ndim(width)
            else np.asarray(width, float).item(),
            resolution=Sizing.resolution(sub.size),
            accuracy=tally.result(),
            sample_count=tally.count,
            **{name: int(value) for name, value in footprint.costs(sub.counts, sub.size).items()},  # type: ignore[arg-type]
        )
        for (width, _), sub, (_, _, tally) in zip(members, subs, runs, strict=True)
    ]
    return Measured(rows, subs, scorer)


def _calibrate(
    family: Family, members: Sequence[tuple[Width, Size]], examples: Examples, pool: ThreadPoolExecutor
) -> Iterator[SubNetwork]:
    for size, group in itertools.groupby(members, key=lambda member: member[1]):
        calibrate = partial(_calibrated, family, family.inference.prepare(examples, size))
        yield from pool.map(calibrate, [family.member(width, size) for width, _ in group])


def _calibrated(family: Family, prepared: Sequence[Any], sub: SubNetwork) -> SubNetwork:
    """With frozen batch norm, the full network was trained on its moving statistics, and keeps them."""
    norms = family.network.norms
    if family.is_whole(sub) and any(family.network.frozen_norms()):
        return replace(sub, statistics=[(n.moving_mean.numpy(), n.moving_variance.numpy()) for n in norms])
    return family.calibrate(sub, prepared)


def _name(width: Width, size: Size) -> str:
    """Such as `w050_r96`: it must serve as a file's stem and as a C identifier."""
    percent = np.asarray(width, float) * 100
    if percent.ndim:
        name = "mixed_" + hashlib.sha256(percent.round(4).tobytes()).hexdigest()[:6]
    else:
        name = "w" + f"{percent:g}".replace(".", "p").zfill(3)
    return name + "_r" * bool(size) + "x".join(map(str, dict.fromkeys(size)))
