"""Reading a model's channel graph: which channels belong together, and which must stay."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import keras
import numpy as np

from ..channels import Counts, Group, Ids, IdSpace, Layout
from ..graph import (
    Call,
    Graph,
    Tensor,
    fold_padding,
    globalize_pooling,
    rebuild,
    same_padding_windows,
    sublayers,
    trace,
)
from ..layers import STOCK_TWINS
from ..rules import Linear, Rule, Wiring, rule_for
from ..rules.shaping import SamePadding

type Width = float | Sequence[float]
"""A fraction of every group's channels, or one for each group that can be slimmed."""

_OUTPUT = "the output"


@dataclass(frozen=True)
class Site:
    """A call that has a rule, with its weights by attribute name."""

    rule: Rule
    weights: Mapping[str, keras.Variable]


@dataclass(frozen=True, eq=False)
class Network:
    """A graph, and what its channels have to do with each other.

    Attributes:
        graph: The calls.
        groups: The channel groups, in the order in which the graph makes them.
        sites: The calls that have a rule. The others are unknown, and pin what they touch.
        layouts: The last axis of every tensor.
        axes: For each weight, by `id`, the layouts of the axes that slimming can shorten.
    """

    graph: Graph
    groups: tuple[Group, ...]
    sites: Mapping[Call, Site]
    layouts: Mapping[Tensor, Layout]
    axes: Mapping[int, Mapping[int, Layout]]

    @cached_property
    def free(self) -> tuple[int, ...]:
        """The indices of the groups that can be slimmed."""
        return tuple(index for index, group in enumerate(self.groups) if group.is_free)

    @cached_property
    def full_counts(self) -> Counts:
        return np.array([group.size for group in self.groups], np.int32)

    @cached_property
    def norms(self) -> tuple[keras.Layer, ...]:
        """Every batch norm, those inside unknown layers too."""
        found = (layer for call in self.graph.calls for layer in norms_in(call.operation))
        return tuple({id(layer): layer for layer in found}.values())

    def frozen_norms(self) -> tuple[bool, ...]:
        """For each of `norms`, whether it uses its moving statistics even while the full network trains."""
        calls = (call for call in self.graph.calls if call.kwargs.get("training") is False)
        held = {id(norm) for call in calls for norm in norms_in(call.operation)}
        return tuple(not norm.trainable or id(norm) in held for norm in self.norms)

    @cached_property
    def consumers(self) -> tuple[Call, ...]:
        """The calls that mix channels which can be slimmed."""
        return tuple(
            call
            for call, site in self.sites.items()
            if isinstance(site.rule, Linear) and site.rule.mixes(call) and self.can_shrink(call.inputs[0])
        )

    @cached_property
    def blockers(self) -> tuple[str, ...]:
        """The unknown layers that keep channels whole which could otherwise be slimmed."""
        reasons = {
            reason
            for group in self.groups
            if group.learned and group.size > 1 and _OUTPUT not in group.pinned_by
            for reason in group.pinned_by
        }
        return tuple(dict.fromkeys(str(call) for call in self.graph.calls if _unknown(call) in reasons))

    def can_shrink(self, tensor: Tensor) -> bool:
        return any(self.groups[group].is_free for group in self.layouts[tensor].members)

    def counts(self, width: Width, divisor: int) -> Counts:
        """How many channels each group keeps at `width`. Training, cost and extraction all ask here."""
        if np.ndim(width) and np.shape(width) != (len(self.free),):
            raise ValueError(
                f"A width per group needs {len(self.free)} values, one for each group that can be slimmed. "
                f"Received: {np.size(width)}"
            )
        counts = self.full_counts.copy()
        for index, fraction in zip(self.free, np.broadcast_to(width, len(self.free)), strict=True):
            counts[index] = self.groups[index].count(float(fraction), divisor)
        return counts

    def weight_shape(self, weight: keras.Variable, counts: Counts) -> tuple[int, ...]:
        axes = self.axes.get(id(weight), {})
        return tuple(
            axes[axis].length(counts) if axis in axes else size for axis, size in enumerate(weight.shape)
        )

    def require_slimmable(self, warn: bool = True) -> None:
        """Raises if no channel can go, and warns of unknown layers that hold some back."""
        cure = "Give such a layer a rule with `kmn.rules.register`, or build it from stock layers."
        if not self.free:
            reasons = dict.fromkeys(why for group in self.groups if group.learned for why in group.pinned_by)
            raise ValueError(
                f"Model '{self.graph.name}' has nothing to slim: it needs a Conv or Dense layer whose "
                "channels only known layers read. Its channels are kept whole by: "
                f"{'; '.join(reasons) or 'unknown layers'}. {cure}"
            )
        if warn and self.blockers:
            warnings.warn(
                f"The channels that these layers touch stay whole, because no rule covers them: "
                f"{', '.join(self.blockers)}. {cure}",
                stacklevel=3,
            )


def norms_in(operation: keras.Operation) -> list[keras.Layer]:
    candidates = (operation, *sublayers(operation))
    return [layer for layer in candidates if isinstance(layer, keras.layers.BatchNormalization)]


def standardize(model: keras.Model, keep: Collection[str] = ()) -> tuple[keras.Model, tuple[str, ...]]:
    """Returns a flat, equal copy of stock layers that assumes no input size, and `keep` in its names."""
    graph = trace(model)
    for call in graph.calls:
        if type(call.operation) in STOCK_TWINS and call.kwargs.keys() & {"width", "divisor"}:
            raise ValueError(
                f"{call} is called with a width. Leave it out: the network sets each pass's width."
            )
    kept = tuple(dict.fromkeys(call.name for call in _named(graph, keep)))
    if any(type(call.operation) in STOCK_TWINS for call in graph.calls):
        graph = trace(rebuild(graph, kinds=STOCK_TWINS))
    general = globalize_pooling(graph)
    if not {pad.name for pad in same_padding_windows(general)}.intersection(kept):
        general = fold_padding(general)
    return rebuild(general), kept


def analyse(model: keras.Model, keep: Collection[str] = ()) -> Network:
    """Returns the channel graph of `model`, whose layers it refers to and never changes."""
    graph = trace(model)
    space = IdSpace()
    ids = {
        tensor: space.fixed(_channels(tensor), name, "the input")
        for tensor, name in zip(graph.inputs, graph.input_names, strict=True)
    }
    windows = same_padding_windows(graph)
    sites: dict[Call, Site] = {}
    weight_ids: dict[int, dict[int, Ids]] = {}
    for call in graph.calls:
        _refuse_unsupported(call)
        inputs = [ids[tensor] for tensor in call.inputs]
        rule = SamePadding(windows[call]) if call in windows else rule_for(type(call.operation))
        wiring = rule.connect(call, inputs, space) if rule and _has_channel_axes(call) else None
        if rule is None or wiring is None:
            for touched in inputs:
                space.pin(touched, _unknown(call))
            ids |= {
                tensor: space.fixed(_channels(tensor), call.name, _unknown(call)) for tensor in call.outputs
            }
            continue
        sites[call] = Site(rule, _bind_weights(call, wiring, weight_ids, space))
        ids[call.outputs[0]] = wiring.output

    for call in graph.calls:
        # A layer that is also used where no rule applies must keep the shape that it has there.
        for weight in () if call in sites else call.weights:
            for touched in weight_ids.get(id(weight), {}).values():
                space.pin(touched, _unknown(call))
    for tensor in graph.outputs:
        space.pin(ids[tensor], _OUTPUT)
    for call in _named(graph, keep):
        space.pin(ids[call.outputs[0]], f"keep='{call.name}'")

    groups, layout = space.resolve({id(array): array for array in ids.values()}.values())
    axes = {
        key: {
            axis: layout(along)
            for axis, along in by_axis.items()
            if any(groups[group].is_free for group in layout(along).members)
        }
        for key, by_axis in weight_ids.items()
    }
    return Network(graph, groups, sites, {tensor: layout(along) for tensor, along in ids.items()}, axes)


def _bind_weights(
    call: Call, wiring: Wiring, weight_ids: dict[int, dict[int, Ids]], space: IdSpace
) -> dict[str, keras.Variable]:
    """Notes the ids on the call's weights. The calls of a shared layer thereby share their channels."""
    if len(wiring.output) != _channels(call.outputs[0]):
        raise ValueError(
            f"The rule of {call} gives {len(wiring.output)} ids for {_channels(call.outputs[0])} channels."
        )
    weights = {}
    for name, by_axis in wiring.weights.items():
        if (weight := getattr(call.operation, name)) is not None:
            weights[name] = weight
            known = weight_ids.setdefault(id(weight), {})
            for axis, along in by_axis.items():
                space.merge(known.setdefault(axis % len(weight.shape), along), along)
    return weights


def _channels(tensor: Tensor) -> int:
    return (tensor.shape[-1] or 0) if len(tensor.shape) > 1 else 0


def _has_channel_axes(call: Call) -> bool:
    return len(call.outputs) == 1 and bool(call.args) and all(map(_channels, (*call.inputs, *call.outputs)))


def _unknown(call: Call) -> str:
    return f"{call}, which has no rule"


def _refuse_unsupported(call: Call) -> None:
    if getattr(call.operation, "data_format", None) == "channels_first":
        raise ValueError(
            f"{call} is channels-first, which TFLite and slimming do not support. "
            "Build the model with data_format='channels_last'."
        )
    if getattr(call.operation, "compute_dtype", None) == "float64":
        raise ValueError(f"{call} computes in float64. Build the model in float32 or mixed precision.")


def _named(graph: Graph, names: Collection[str]) -> list[Call]:
    found = []
    for name in [names] if isinstance(names, str) else names:
        calls = [call for call in graph.calls if name in (call.name, call.operation.name, *call.aliases)]
        if not calls:
            raise ValueError(f"`keep` names '{name}', but model '{graph.name}' has no such layer.")
        found += calls
    return found
