"""After a cut, solving each layer's weights by least squares so that it gives its old output again."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops, tree

from ..channels import Selection
from ..data import Examples
from ..graph import Call, Graph, Tensor, substitute
from ..network import select_weights
from .consumers import Mixer, Replay
from .least_squares import Goal, least_squares
from .readings import small_batches
from .sequels import Sequel, sequel_of
from .survey import Survey, affordable

_HELD_BYTES = 2**30
"""The sample is capped so that the maps which wait between two layers fit in this."""

_ROWS_PER_UNKNOWN, _MOST_VALUES = 8, 2**26
"""The size of one layer's equations."""

_CHEAP_ROWS, _CHEAP_GOALS = 2**14, 2**20
"""A small layer gets more rows than it needs, up to these."""


def refit(survey: Survey, selection: Selection, examples: Examples) -> dict[int, np.ndarray]:
    """The weights of the selected sub-network, by `id(variable)`, with its mixing layers refitted.

    First each removed channel's weights go to the survivors that imitate it. Then the old and the new
    network advance side by side, once. Each layer is solved, with a ridge towards those weights, for
    the new network's own input, so that it also makes up for the errors before it.
    """
    return _Refit(survey, selection).run(examples)


class _Run:
    """One network, part of the way through all batches."""

    def __init__(self, graph: Graph, replay: Replay, batches: Sequence[Sequence[Any]]) -> None:
        self.replay = replay
        self.batches = [dict(zip(graph.inputs, inputs, strict=True)) for inputs in batches]
        self._unread = [Counter(x for call in graph.calls for x in call.inputs) for _ in batches]

    def advance(self, index: int, calls: Sequence[Call]) -> dict[Tensor, Any]:
        values = self.batches[index]
        for call in calls:
            self.finish(
                index, call, self.replay(call, *substitute((call.args, call.kwargs), values.__getitem__))
            )
        return values

    def finish(self, index: int, call: Call, outputs: Any) -> None:
        values, unread = self.batches[index], self._unread[index]
        values.update(zip(call.outputs, tree.flatten(outputs), strict=True))
        unread.subtract(call.inputs)
        for tensor in {*call.inputs, *call.outputs}:
            if not unread[tensor]:
                del values[tensor]


class _Refit:
    def __init__(self, survey: Survey, selection: Selection) -> None:
        self._survey, self._selection = survey, selection
        self._network, self._body = survey.network, survey.sizing.body
        self._values = select_weights(self._network, selection)
        self._old, self._new = Replay(self._network), Replay(self._network, self._values)  # It sees updates.
        self._random = np.random.default_rng(survey.seed)
        self._uses = Counter(call.operation for call in self._network.graph.calls)
        self._taps: dict[Call, np.ndarray] = {}
        self._shared: dict[Any, tuple[list[Any], list[Any]]] = {}

    def run(self, examples: Examples) -> dict[int, np.ndarray]:
        self._hand_over_weights()
        stages = list(_stages(self._body, self._changed_mixers()))
        count = min(self._holdable(stages), affordable(self._survey.sizing, examples, 1 / 4))
        examples = examples.take(slice(-count, None))  # The covariances took the first ones.
        batches = list(small_batches(self._survey.sizing, examples))
        old, new = _Run(self._body, self._old, batches), _Run(self._body, self._new, batches)
        del batches
        solved: list[Call] = []
        for calls, target in stages:
            mixer, sequel = self._old.mixers[target], sequel_of(self._survey.sizing, target, self._uses)
            features, goals = self._shared.pop(target.operation, ([], []))
            for index in range(len(old.batches)):
                old_values, new_values = old.advance(index, calls), new.advance(index, [*solved, *calls])
                weights = self._old.weights(target)
                mixed = mixer.mix(mixer.read(old_values[target.inputs[0]], weights), weights)
                rows = self._draw_rows(mixer, mixed, len(old.batches))
                features.append(self._patches(mixer, new_values[target.inputs[0]], rows))
                goals.append(self._goal(target, sequel, mixed, old_values, new_values, rows))
                old.finish(index, target, mixer.activate(mixed))
            if self._uses[target.operation] > 1:  # Its next call must not undo this one.
                self._shared[target.operation] = features, goals
            self._solve(mixer, sequel, tf.concat(features, 0), tf.concat(goals, 1))
            solved = [target]
        return self._values

    def _is_cut(self, tensor: Tensor) -> bool:
        members = self._network.layouts[tensor].members
        return any(len(self._selection[group]) < len(table) for group, table in members.items())

    def _changed_mixers(self) -> set[Call]:
        """The mixers that read a tensor which lost channels, or anything computed from one."""
        changed: set[Tensor] = set()
        found = set()
        for call in self._body.calls:
            if any(tensor in changed or self._is_cut(tensor) for tensor in call.inputs):
                changed.update(call.outputs)
                found.add(call)
        return found.intersection(self._old.mixers)

    def _hand_over_weights(self) -> None:
        """Adds each removed channel's weights to those of its stand-ins."""
        kernels: dict[int, np.ndarray] = {}
        done = set()
        for reading in self._survey.readings:
            for group in reading.groups:
                kept = self._selection[group]
                if len(kept) == self._network.groups[group].size:
                    continue
                removed, mixes = self._survey.covariances[group][reading].stand_ins(kept)
                for call in reading.calls:
                    if call not in self._old.mixers or (call.operation, group) in done:
                        continue
                    done.add((call.operation, group))
                    mixer = self._old.mixers[call]
                    weight = self._network.sites[call].weights[mixer.kernel_name]
                    kernel = mixer.inputs_first(kernels.setdefault(id(weight), weight.numpy().copy()))
                    axis = len(weight.shape) - (1 if mixer.is_transposed else 2)
                    table = self._network.axes[id(weight)][axis].members[group]
                    handed = np.tensordot(mixes.astype(kernel.dtype), kernel[..., table[removed], :], (1, -3))
                    kernel[..., table[kept], :] += np.moveaxis(handed, 0, -3)
        self._values.update(select_weights(self._network, self._selection, kernels))

    def _holdable(self, stages: Sequence[tuple[list[Call], Call]]) -> int:
        """How many examples fit in `_HELD_BYTES`."""
        shapes = self._survey.sizing.shapes(self._survey.sizing.top)
        counts = np.array([len(kept) for kept in self._selection])
        unread = Counter(x for call in self._body.calls for x in call.inputs)
        live, peak = set(self._body.inputs), 1

        def floats(tensor: Tensor) -> int:
            layout = self._network.layouts[tensor]
            return math.prod(size or 1 for size in shapes[tensor][1:-1]) * (
                len(layout) + layout.length(counts)
            )

        for calls, target in stages:
            for call in (*calls, target):
                unread.subtract(call.inputs)
                live = {tensor for tensor in (*live, *call.outputs) if unread[tensor]}
            peak = max(peak, sum(map(floats, live)))
        return max(_HELD_BYTES // (4 * peak), 2)

    def _kernel(self, mixer: Mixer) -> keras.Variable:
        return self._network.sites[mixer.call].weights[mixer.kernel_name]

    def _draw_rows(self, mixer: Mixer, mixed: Any, batches: int) -> np.ndarray:
        """Some output positions of one batch, numbered through the batch."""
        unknowns = math.prod(mixer.inputs_first(self._values[id(self._kernel(mixer))]).shape[:-1])
        wanted = max(_ROWS_PER_UNKNOWN * unknowns, min(_CHEAP_ROWS, _CHEAP_GOALS // mixed.shape[-1]))
        wanted = min(wanted, _MOST_VALUES // (unknowns * mixer.groups + mixed.shape[-1]))
        available = math.prod(mixed.shape[:-1])
        return np.sort(
            self._random.choice(available, min(math.ceil(wanted / batches), available), replace=False)
        )

    def _patches(self, mixer: Mixer, x: Any, rows: np.ndarray) -> Any:
        """What lies under the kernel at these positions, as `(rows, taps, channels)`."""
        x = mixer.read(x, self._new.weights(mixer.call))
        if mixer.call not in self._taps:
            self._taps[mixer.call] = mixer.taps(tuple(x.shape[1:-1]))
        taps = self._taps[mixer.call]
        example, position = np.divmod(rows, len(taps))
        found = _rows(x, np.maximum(taps[position], 0) + example[:, None] * math.prod(x.shape[1:-1]))
        return found if taps.min() >= 0 else found * (taps[position] >= 0)[..., None].astype(np.float32)

    def _goal(
        self,
        call: Call,
        sequel: Sequel,
        mixed: Any,
        old: dict[Tensor, Any],
        new: dict[Tensor, Any],
        rows: np.ndarray,
    ) -> Goal:
        """The old output of the kept channels, plus what a residual sum's other terms have lost."""
        kept = self._network.layouts[call.outputs[0]].positions(self._selection)
        goal = tf.gather(_rows(mixed, rows), kept, axis=1)
        if not all(skip in old for skip in sequel.skips):  # Its sibling comes later, and makes up for it.
            return Goal(goal, tf.zeros_like(goal))
        gain, shift, inverse_gain = self._affine(sequel.norm)
        total = goal * gain + shift
        for skip in sequel.skips:
            term = tf.gather(_rows(old[skip], rows), kept, axis=1)
            total += term
            goal += (term - _rows(new[skip], rows)) * inverse_gain
        return Goal(goal, tf.nn.relu(-total) * inverse_gain * float(sequel.is_rectified))

    def _affine(self, norm: keras.Layer | None) -> tuple[Any, Any, Any]:
        """A batch norm's gain and shift, and the gain's inverse, which is damped where the gain is tiny."""
        if norm is None:
            return 1.0, 0.0, 1.0
        own = self._values
        gamma = np.ones(1, np.float32) if norm.gamma is None else own[id(norm.gamma)]
        spread = np.sqrt(own[id(norm.moving_variance)] + norm.epsilon)
        shift = own.get(id(norm.beta), 0.0) - own[id(norm.moving_mean)] * gamma / spread
        return gamma / spread, shift, spread * gamma / (gamma**2 + 0.05 * np.mean(gamma**2) + 1e-3)

    def _solve(self, mixer: Mixer, sequel: Sequel, patches: Any, goal: Any) -> None:
        weight, bias = self._kernel(mixer), self._network.sites[mixer.call].weights.get("bias")
        kernel = mixer.inputs_first(self._values[id(weight)])
        has_offset = bias is not None or sequel.norm is not None
        blocks = zip(
            tf.split(patches, mixer.groups, -1),
            tf.split(goal, mixer.groups, -1),
            np.split(kernel.reshape(-1, kernel.shape[-1]), mixer.groups, -1),
            strict=True,
        )
        solved = [
            least_squares(tf.reshape(x, (len(x), -1)), Goal(*y), prior, has_offset) for x, y, prior in blocks
        ]
        matrix, offset = (np.concatenate(parts, -1) for parts in zip(*solved, strict=True))
        self._values[id(weight)] = np.ascontiguousarray(mixer.inputs_first(matrix.reshape(kernel.shape)))
        if bias is not None:
            self._values[id(bias)] = offset
        elif sequel.norm is not None:
            self._values[id(sequel.norm.moving_mean)] = self._values[id(sequel.norm.moving_mean)] - offset


def _stages(graph: Graph, mixers: Collection[Call]) -> Iterator[tuple[list[Call], Call]]:
    """Each of `mixers`, after all the other calls that can run before it."""
    missing = {call: len(set(call.inputs).difference(graph.inputs)) for call in graph.calls}
    place = {call: index for index, call in enumerate(graph.calls)}
    ready = [call for call, count in missing.items() if not count]
    calls: list[Call] = []
    while ready:
        # Of parallel branches the widest kernel comes last, as it can best make up for the others.
        call = min(
            ready,
            key=lambda call: (
                call in mixers,
                call in mixers and math.prod(call.weights[0].shape),
                place[call],
            ),
        )
        ready.remove(call)
        if call in mixers:
            yield calls, call
            calls = []
        else:
            calls.append(call)
        for tensor in call.outputs:
            for reader in graph.consumers[tensor]:
                missing[reader] -= 1
                if not missing[reader]:
                    ready.append(reader)


def _rows(x: Any, rows: np.ndarray) -> Any:
    return ops.cast(tf.gather(tf.reshape(x, (-1, x.shape[-1])), rows), "float32")
