"""The orders in which channels go."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..channels import Counts, Selection
from ..network import taylor_importance
from .consumers import mixers_of
from .fcs import Pair, bins_of, similar_pairs
from .survey import Survey
from .survivors import eliminate, exact_copies


class Ranking(NamedTuple):
    """A group's channels from the first to go to the last, and how many of them pass the threshold."""

    order: np.ndarray
    similar: int = 0


@dataclass(frozen=True)
class Question:
    """What a criterion is asked.

    Attributes:
        survey: The network and its data.
        fewest: No group will keep fewer channels, so the order of its last ones does not matter.
        threshold: The similarity from which a channel goes, if that is how the amount is given.
        loss: The loss against labels, if one was named.
    """

    survey: Survey
    fewest: Counts
    threshold: float | None
    loss: Any


type Rankings = dict[int, Ranking]


def selection_of(rankings: Rankings, counts: Counts) -> Selection:
    """The last `counts` channels to go, in their old order."""
    return [
        np.sort(rankings[group].order[-count:]) if group in rankings else np.arange(count)
        for group, count in enumerate(counts)
    ]


def _survivors(question: Question) -> Rankings:
    survey, rankings = question.survey, {}
    for group, by_reading in survey.covariances.items():
        size, covariances = survey.network.groups[group].size, list(by_reading.values())
        free = _first(survey.constant_channels(group), exact_copies(covariances))[: size - 1]
        order, steps = eliminate(
            covariances,
            [survey.sensitivities[group][reading] for reading in by_reading],
            np.setdiff1d(np.arange(size), free),
            size - len(free) - question.fewest[group],
            question.threshold,
        )
        rankings[group] = Ranking(_first(free, order), len(free) + steps)
    return rankings


def fcs_pairs(survey: Survey, group: int) -> tuple[np.ndarray, list[Pair]]:
    """A group's bins, and its pairs in order of falling similarity."""
    constant, maps = survey.constant_channels(group), survey.maps[group]
    bins = bins_of(maps.norms, survey.seed)
    return bins, similar_pairs(maps.norms, maps.cosines, bins, constant)


def _fcs(question: Question) -> Rankings:
    survey, rankings = question.survey, {}
    for group in survey.network.free:
        constant, pairs = survey.constant_channels(group), fcs_pairs(survey, group)[1]
        weaker = np.array([pair.weaker for pair in pairs], int)
        order = _first(constant, weaker, np.argsort(survey.maps[group].norms, kind="stable"))
        similar = sum(pair.similarity >= (question.threshold or np.inf) for pair in pairs)
        rankings[group] = Ranking(order, len(constant) + similar)
    return rankings


def _kernel_l1(question: Question) -> Rankings:
    network = question.survey.network
    scores = {group: np.zeros(each.size) for group, each in enumerate(network.groups)}
    for call, mixer in {call.operation: (call, mixer) for call, mixer in mixers_of(network).items()}.values():
        kernel = mixer.inputs_first(network.sites[call].weights[mixer.kernel_name].numpy())
        norms = np.abs(kernel).reshape(-1, kernel.shape[-1]).sum(axis=0)
        for group, table in network.layouts[call.outputs[0]].members.items():
            scores[group] += norms[table].sum(axis=1)
    return _lowest_first(question.survey, scores)


def _feature_norm(question: Question) -> Rankings:
    return _lowest_first(question.survey, {group: maps.norms for group, maps in question.survey.maps.items()})


def _taylor(question: Question) -> Rankings:
    survey = question.survey
    return _lowest_first(
        survey, dict(enumerate(taylor_importance(survey.sizing, survey.examples, question.loss)))
    )


def _random(question: Question) -> Rankings:
    network, random = question.survey.network, np.random.default_rng(question.survey.seed)
    return {group: Ranking(random.permutation(network.groups[group].size)) for group in network.free}


def _lowest_first(survey: Survey, scores: Mapping[int, np.ndarray]) -> Rankings:
    return {
        group: Ranking(_first(survey.constant_channels(group), np.argsort(scores[group], kind="stable")))
        for group in survey.network.free
    }


def _first(*orders: np.ndarray) -> np.ndarray:
    """The orders one after another, with each channel where it first occurs."""
    return np.array(list(dict.fromkeys(np.concatenate(orders).tolist())), int)


CRITERIA: Mapping[str, Callable[[Question], Rankings]] = {
    "survivors": _survivors,
    "fcs": _fcs,
    "kernel_l1": _kernel_l1,
    "feature_norm": _feature_norm,
    "taylor": _taylor,
    "random": _random,
}
SIMILARITY_CRITERIA = ("survivors", "fcs")
