"""Trial cuts, which tell how much of the first-order damage the refit of later layers repairs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from keras import ops, tree

from ..channels import Counts
from ..data import Examples
from ..graph import Graph
from ..losses import BinaryKL, SoftmaxKL, head_activation, logits_of
from ..network import cost_of
from .consumers import Replay
from .criteria import Rankings, selection_of
from .readings import small_batches
from .refit import refit
from .survey import Survey

_MOST_BANDS, _FEWEST_BANDS = 6, 3
_LARGE_MACS = 1e8


class Trials:
    """Makes real cuts, refitted on a small sample, and measures how far they move the outputs.

    Args:
        survey: The network and its covariances.
        rankings: The order in which channels go.
        probe: Examples that `survey` has not seen.
    """

    def __init__(self, survey: Survey, rankings: Rankings, probe: Examples) -> None:
        self.survey, self._rankings, self._size = survey, rankings, probe.size
        self._batches = list(small_batches(survey.sizing, probe))
        self._old = self._outputs(Replay(survey.network))

    def error(self, counts: Counts) -> float:
        survey = self.survey
        values = refit(survey, selection_of(self._rankings, counts), survey.examples.take(slice(self._size)))
        pairs = zip(self._old, self._outputs(Replay(survey.network, values)), strict=True)
        return sum(_distance(survey.network.graph, *pair) for pair in pairs) / self._size

    def _outputs(self, replay: Replay) -> list[Any]:
        return [self.survey.sizing.body.run(inputs, replay) for inputs in self._batches]


def repaired_errors(
    trials: Trials, errors: Mapping[int, np.ndarray], counts: Counts
) -> dict[int, np.ndarray]:
    """Scales first-order `errors` to what is left after a real refit.

    Every later layer repairs a part of the damage, so an early cut can cost a fifth of its estimate
    while the last one costs all of it. The groups are split by depth into a few bands, which keeps the
    work linear in depth, and each band is cut once.

    Args:
        trials: What measures a cut.
        errors: From `output_errors`.
        counts: How deep the trial cuts go.
    """
    sizing, network = trials.survey.sizing, trials.survey.network
    groups = [group for group in network.free if counts[group] < network.groups[group].size]
    is_large = cost_of(network, sizing.shapes(sizing.top), network.full_counts).macs > _LARGE_MACS
    bands = np.array_split(groups, min(len(groups), _FEWEST_BANDS if is_large else _MOST_BANDS) or 1)
    if len(bands) == 1:
        return dict(errors)

    measured, estimated = [], []
    for band in bands:
        trial = network.full_counts.copy()
        trial[band] = counts[band]
        measured.append(trials.error(trial))
        estimated.append(sum(errors[group][counts[group]] for group in band))
    # A band whose trial does next to no damage says nothing, and gets the factor of all bands together.
    pooled = (1e-3 * max(sum(measured), 1e-12), 1e-3 * max(sum(estimated), 1e-12))
    factors = (np.maximum(measured, 0) + pooled[0]) / (np.array(estimated) + pooled[1])
    nearest = np.searchsorted([band[-1] for band in bands[:-1]], list(errors))
    return {
        group: error * factors[band] for (group, error), band in zip(errors.items(), nearest, strict=True)
    }


def _distance(graph: Graph, old: Any, new: Any) -> float:
    """Summed over a batch: what `output_objective` measures to second order."""
    total = 0.0
    for tensor, *pair in zip(graph.outputs, tree.flatten(old), tree.flatten(new), strict=True):
        head = head_activation(graph, tensor)
        before, after = (logits_of(each, head, True) if head else ops.cast(each, "float32") for each in pair)
        if head == "softmax":
            total += 2 * float(SoftmaxKL(reduction="sum")(before, after))
        elif head == "sigmoid":
            total += 2 * float(BinaryKL(reduction="sum")(before, after)) * before.shape[-1]
        else:
            total += float(ops.sum(ops.square(after - before)))
    return total
