"""Channel ids while a graph is being read, and the groups that they turn out to form."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from .groups import Group, Layout

type Ids = np.ndarray
"""An id for each position on a channel axis. Positions with the same id stay or go together."""


class IdSpace:
    """Hands out ids, and notes which are the same channel and which must stay."""

    def __init__(self) -> None:
        self._makers: list[tuple[str, bool]] = []
        self._sizes: list[int] = []
        self._total = 0
        self._merged: list[np.ndarray] = [np.empty((2, 0), int)]
        self._pins: list[tuple[Ids, str]] = []

    def new(self, count: int, name: str) -> Ids:
        """Ids for the `count` channels that the layer `name` computes."""
        return self._allocate(count, name, learned=True)

    def fixed(self, count: int, name: str, reason: str) -> Ids:
        """Ids for channels that come from somewhere that cannot be slimmed."""
        ids = self._allocate(count, name, learned=False)
        self.pin(ids, reason)
        return ids

    def merge(self, first: Ids, *others: Ids) -> Ids:
        """Makes equally long axes the same channels, position by position."""
        self._merged += [np.stack([first, other]) for other in others if other is not first]
        return first

    def pin(self, ids: Ids, reason: str) -> None:
        """Keeps these channels whole and in order."""
        self._pins.append((ids, reason))

    def _allocate(self, count: int, name: str, learned: bool) -> Ids:
        self._makers.append((name, learned))
        self._sizes.append(count)
        self._total += count
        return np.arange(self._total - count, self._total)

    def resolve(self, tensors: Iterable[Ids]) -> tuple[tuple[Group, ...], Callable[[Ids], Layout]]:
        """Returns the groups, given the ids of every tensor, and a function that lays out any ids."""
        pairs = np.concatenate(self._merged, axis=1)
        links = sparse.coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(self._total, self._total))
        total, channel = csgraph.connected_components(links, directed=False)

        # Split the channels until those with one label occur equally often in every tensor.
        label, copies, labels = np.zeros(total, np.int64), np.full(total, self._total), 1
        for channels in {channel[ids].tobytes(): channel[ids] for ids in tensors}.values():
            present, times = np.unique(channels, return_counts=True)
            kinds, kind = np.unique(label[present] * (len(channels) + 1) + times, return_inverse=True)
            label[present], labels = labels + kind, labels + len(kinds)
            copies[present] = np.minimum(copies[present], times)

        # Number the groups, and the channels in each, in the order in which their first ids were made.
        first_id = np.unique(channel, return_index=True)[1]
        by_age = np.argsort(first_id)
        _, oldest, labelled = np.unique(label[by_age], return_index=True, return_inverse=True)
        group, rank = np.empty(total, int), np.empty(total, int)
        group[by_age] = np.argsort(np.argsort(oldest))[labelled]
        sizes = np.bincount(group)
        by_group = by_age[np.argsort(group[by_age], kind="stable")]
        starts = np.cumsum(sizes) - sizes
        rank[by_group] = np.arange(total) - np.repeat(starts, sizes)

        reasons: dict[int, dict[str, None]] = defaultdict(dict)
        for ids, reason in self._pins:
            for index in np.unique(group[channel[ids]]):
                reasons[index][reason] = None
        maker = np.repeat(np.arange(len(self._sizes)), self._sizes)
        learned = set(group[channel[np.array([made for _, made in self._makers])[maker]]])
        groups = tuple(
            Group(
                name=self._makers[maker[first_id[first]]][0],
                size=int(sizes[index]),
                copies=int(copies[first]),
                pinned_by=tuple(reasons[index]),
                learned=index in learned,
            )
            for index, first in enumerate(by_group[starts])
        )

        layouts: dict[bytes, Layout] = {}

        def layout(ids: Ids) -> Layout:
            channels = channel[ids]
            if (key := channels.tobytes()) not in layouts:
                layouts[key] = Layout(group[channels], rank[channels])
            return layouts[key]

        return groups, layout
