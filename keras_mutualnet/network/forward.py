"""One pass through a network's body, at full width or with sliced weights."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from ..channels import Layout
from ..graph import Call
from ..layers.folding import Pending, batch_normalization
from ..rules import BatchNorm
from ..rules.linear import Convolution, DepthwiseConvolution
from .analysis import Network, norms_in
from .resolution import Sizing

type Statistics = Sequence[tuple[Any, Any]]
"""A mean and a variance for each of `Network.norms`."""

type Normalize = Callable[[keras.Layer, Any, Mapping[str, Any], bool], Any]
"""Does a batch norm, given the layer, its input (perhaps `Pending`), its gamma and beta, and `training`."""

type Tap = Callable[[Call, Any], Any]
"""Sees a call's first argument, and returns what the call is to get."""


def full_pass(sizing: Sizing, inputs: Sequence[Any], training: bool, tap: Tap | None = None) -> Any:
    """What the model itself computes, moving statistics included, with faster kernels."""
    return _run(sizing, inputs, None, training, _as_stock, {}, tap)


def narrow_pass(
    sizing: Sizing,
    inputs: Sequence[Any],
    counts: Any,
    *,
    training: bool,
    statistics: Sequence[tuple[Any, Any] | None] | None = None,
    observe: Callable[[int, Any, Any, Any], None] | None = None,
    private: Mapping[int, Any] | None = None,
) -> Any:
    """Runs the sub-network that keeps `counts` channels. It never touches the moving statistics.

    Args:
        sizing: The network.
        inputs: The body's inputs.
        counts: A count per group; may be a tensor, so that one trace serves every width.
        training: Whether dropout and its like are on.
        statistics: What batch norm normalises by. Where it or an entry is None, the batch's own moments.
        observe: Gets each batch norm's index, output, mean and variance.
        private: Tensors to use in place of some weights, by `id(variable)`, before slicing.
    """
    index = {id(layer): position for position, layer in enumerate(sizing.network.norms)}

    def normalize(layer: keras.Layer, x: Any, weights: Mapping[str, Any], training: bool) -> Any:
        moments = None if statistics is None else statistics[index[id(layer)]]
        y, mean, variance = batch_normalization(layer, x, weights, moments)
        if observe:
            observe(index[id(layer)], y, mean, variance)
        return y

    return _run(sizing, inputs, counts, training, normalize, private or {}, None)


def moving_statistics(norm: keras.Layer) -> tuple[Any, Any]:
    return ops.cast(norm.moving_mean, "float32"), ops.cast(norm.moving_variance, "float32")


def _as_stock(layer: keras.Layer, x: Any, weights: Mapping[str, Any], training: bool) -> Any:
    if not (training and layer.trainable):
        return batch_normalization(layer, x, weights, moving_statistics(layer))[0]
    y, *moments = batch_normalization(layer, x, weights)
    for variable, moment in zip((layer.moving_mean, layer.moving_variance), moments, strict=True):
        variable.assign_sub((variable - moment) * (1 - layer.momentum))
    return y


def _run(
    sizing: Sizing,
    inputs: Sequence[Any],
    counts: Any,
    training: bool,
    normalize: Normalize,
    private: Mapping[int, Any],
    tap: Tap | None,
) -> Any:
    network = sizing.network
    slicer = _Slicer(network, counts, private)

    def apply(call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        layer, site = call.operation, network.sites.get(call)
        if tap and args:
            args = (tap(call, args[0]), *args[1:])
        if not isinstance(layer, keras.Layer):
            return site.rule.run(call, args, kwargs, {}) if site else layer(*args, **kwargs)
        # A layer that the model calls with training=True stays on in training only.
        kwargs["training"] = kwargs.get("training", training) and (training or counts is None)
        if counts is None and (site is None or _needs_stock(layer)):
            return layer(*args, **kwargs)
        if site is None:
            with _normalizing(norms_in(layer), normalize, slicer):
                return layer(*args, **kwargs)
        if isinstance(site.rule, BatchNorm):
            return normalize(layer, args[0], slicer.affine(layer), kwargs["training"])
        weights = {name: slicer(weight) for name, weight in site.weights.items()}
        run = partial(site.rule.run, call, args, kwargs)
        return Pending(layer, args[0], weights, run) if not tap and _can_fold(sizing, call) else run(weights)

    return sizing.body.run(inputs, apply)


def _needs_stock(layer: keras.Layer) -> bool:
    return layer.activity_regularizer is not None or getattr(layer, "synchronized", False)


def _can_fold(sizing: Sizing, call: Call) -> bool:
    """Whether the call is a float32 convolution whose output goes to one batch norm and nowhere else."""
    sites, readers = sizing.network.sites, sizing.body.consumers[call.outputs[0]]
    if type(sites[call].rule) not in (Convolution, DepthwiseConvolution) or len(readers) != 1:
        return False
    layer, norm = call.operation, readers[0].operation
    return (
        readers[0] in sites
        and isinstance(sites[readers[0]].rule, BatchNorm)
        and not _needs_stock(norm)
        and layer.activation is keras.activations.linear
        and layer.compute_dtype == norm.compute_dtype == "float32"
        and call.outputs[0] not in sizing.body.outputs
    )


class _Slicer:
    """Cuts weights down to the channels of one pass."""

    def __init__(self, network: Network, counts: Any, private: Mapping[int, Any]) -> None:
        self._axes = {} if counts is None else network.axes
        self._counts = None if counts is None else ops.convert_to_tensor(counts, "int32")
        self._private = private
        self._kept: dict[Layout, Any] = {}
        self._ends: dict[tuple[int | None, ...], Any] = {}
        self._steps: dict[int, Any] = {}

    def __call__(self, weight: keras.Variable) -> Any:
        value = ops.convert_to_tensor(self._private.get(id(weight), weight))
        axes = self._axes.get(id(weight), {})
        if prefixes := {axis: int(each.group[0]) for axis, each in axes.items() if each.is_one_group}:
            value = self._leading(value, tuple(map(prefixes.get, range(len(weight.shape)))))
        for axis, layout in axes.items():
            if not layout.is_one_group:
                value = ops.take(value, self._positions(layout), axis=axis)
        return value

    def affine(self, norm: keras.Layer) -> dict[str, Any]:
        weights = {"gamma": norm.gamma, "beta": norm.beta}
        return {name: self(weight) for name, weight in weights.items() if weight is not None}

    def _leading(self, value: Any, groups: tuple[int | None, ...]) -> Any:
        """The kept channels of these groups, axis by axis. Indexing would add a dozen ops to the graph."""
        if groups not in self._ends:
            self._ends[groups] = tf.gather(self._counts, [group or 0 for group in groups])
        if (rank := len(groups)) not in self._steps:
            self._steps[rank] = tf.constant([1] * rank)
        whole = sum(1 << axis for axis, group in enumerate(groups) if group is None)
        steps = self._steps[rank]
        return tf.raw_ops.StridedSlice(
            input=value,
            begin=steps,
            end=self._ends[groups],
            strides=steps,
            begin_mask=2**rank - 1,
            end_mask=whole,
        )

    def _positions(self, layout: Layout) -> Any:
        if layout not in self._kept:
            is_kept = ops.less(layout.rank.astype("int32"), ops.take(self._counts, layout.group))
            self._kept[layout] = ops.nonzero(is_kept)[0]
        return self._kept[layout]


@contextmanager
def _normalizing(norms: Iterable[keras.Layer], normalize: Normalize, slicer: _Slicer) -> Iterator[None]:
    """Sends the batch norms inside an unknown layer, which we cannot step into, to `normalize`."""

    def call(norm: keras.Layer, inputs: Any, training: bool = False, **_: Any) -> Any:
        return normalize(norm, inputs, slicer.affine(norm), training)

    with intercepting({norm: partial(call, norm) for norm in norms}):
        yield


@contextmanager
def intercepting(calls: Mapping[keras.Layer, Callable[..., Any]]) -> Iterator[None]:
    """Replaces the `call` of some layers for a while."""
    for layer, call in calls.items():
        vars(layer)["call"] = call
    try:
        yield
    finally:
        for layer in calls:
            del vars(layer)["call"]
