"""Feature-channel similarity, the paper's criterion: of two similar maps, the weaker one goes."""

from typing import NamedTuple

import numpy as np
from scipy.cluster import vq

_BINS = 3
_RESTARTS = 50


class Pair(NamedTuple):
    """A channel that goes, the one that stays in its place, and how similar they are."""

    weaker: int
    stronger: int
    similarity: float


def bins_of(norms: np.ndarray, seed: int = 0) -> np.ndarray:
    """Each channel's K-Means bin, numbered from the smallest norms up.

    >>> bins_of(np.array([9.0, 1.0, 5.0, 1.2, 5.1]))
    array([2, 0, 1, 0, 1])
    """
    points = norms.astype(np.float64)[:, None] / (norms.max() or 1)
    centres = np.unique(points)[:, None]
    if len(centres) > _BINS:
        centres = np.sort(vq.kmeans(points, _BINS, iter=_RESTARTS, rng=seed)[0], axis=0)
    return vq.vq(points, centres)[0].astype(int)


def similar_pairs(norms: np.ndarray, cosines: np.ndarray, bins: np.ndarray, skip: np.ndarray) -> list[Pair]:
    """Removes channels in order of falling similarity, until each bin has one left.

    A channel that stands in for others goes only in favour of one that is as similar to all of
    them. So wherever the list is cut, each removed channel has a survivor that similar to it.

    Args:
        norms: Each channel's L1 norm.
        cosines: Each pair's similarity.
        bins: Each channel's bin.
        skip: Channels that are gone already.
    """
    strength = np.argsort(np.lexsort((-np.arange(len(norms)), norms)))  # Of equals, the first stays.
    scores = np.where((strength[:, None] < strength) & (bins[:, None] == bins), cosines, -np.inf)
    scores[skip] = scores[:, skip] = -np.inf
    partner, rows = scores.argmax(axis=1), np.arange(len(norms))
    pairs = []
    while (best := scores[rows, partner]).max() > -np.inf:
        weaker = int(best.argmax())
        stronger = int(partner[weaker])
        pairs.append(Pair(weaker, stronger, float(best[weaker])))
        scores[stronger] = np.minimum(scores[stronger], scores[weaker])
        scores[weaker] = scores[:, weaker] = -np.inf
        stale = ((partner == weaker) & (best > -np.inf)) | (rows == stronger)
        partner[stale] = scores[stale].argmax(axis=1)
    return pairs
