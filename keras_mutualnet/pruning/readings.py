"""The places where channels are read, and passes over the data that watch them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from ..channels import Layout
from ..data import Examples
from ..graph import Call, Tensor
from ..network import Network, Sizing
from ..network.sorting import output_objective
from .consumers import Replay, mixers_of

_PIXELS_PER_BATCH = 24 * 128 * 128
"""The maps of such a batch are small enough for the allocator to reuse their memory."""


@dataclass(frozen=True, eq=False)
class Reading:
    """A tensor as some calls read it.

    Attributes:
        calls: Its readers.
        layout: Its last axis.
        groups: The groups in it that can lose channels.
    """

    calls: tuple[Call, ...]
    layout: Layout
    groups: tuple[int, ...]

    def of_group(self, values: Any, group: int) -> Any:
        """A group's share of the values, in float32, with the last axis split into occurrence and rank."""
        values = tf.cast(values, tf.float32)
        if self.layout.is_one_group:
            return values[..., None, :]
        return tf.gather(values, self.layout.members[group].T, axis=-1)


def consumer_readings(network: Network) -> list[Reading]:
    """What each consumer mixes. Consumers of one tensor share a reading."""
    mixers = mixers_of(network)
    readers: dict[Any, list[Call]] = {}
    layouts = {}
    for call in network.consumers:
        key: Any = call.inputs[0]
        layout = network.layouts[key]
        if call in mixers and mixers[call].is_separable:
            kernel = network.sites[call].weights["pointwise_kernel"]
            key, layout = call, network.axes[id(kernel)][len(kernel.shape) - 2]
        readers.setdefault(key, []).append(call)
        layouts[key] = layout
    return [_reading(network, calls, layouts[key]) for key, calls in readers.items()]


def map_readings(network: Network) -> list[Reading]:
    """The feature maps that consumers read; where one reads a pooled or flattened map, that map."""
    found: dict[Tensor, Call] = {}
    for consumer in network.consumers:
        call: Call | None = consumer
        while call and set(call.inputs[0].shape[1:-1]) <= {1}:
            call = network.graph.producer.get(call.inputs[0])
            if call not in network.sites or call is None or call.weights or len(call.inputs) != 1:
                call = None
        call = call or consumer
        found.setdefault(call.inputs[0], call)
    # A separable convolution is only seen after its depthwise half.
    seen = {call: reading.layout for reading in consumer_readings(network) for call in reading.calls}
    return [_reading(network, [call], seen.get(call, network.layouts[x])) for x, call in found.items()]


def _reading(network: Network, calls: Sequence[Call], layout: Layout) -> Reading:
    return Reading(
        tuple(calls), layout, tuple(group for group in layout.members if network.groups[group].is_free)
    )


def small_batches(sizing: Sizing, examples: Examples, share: float = 1.0) -> Iterator[list[Any]]:
    """The examples as inputs for the network's body."""
    size = int(np.clip(share * _PIXELS_PER_BATCH // math.prod(sizing.top), 1, 256))
    return (sizing.prepare(batch.x, sizing.top) for batch in examples.split(size))


def watch(sizing: Sizing, examples: Examples, watchers: Mapping[Reading, Callable[[Any], None]]) -> None:
    """Runs the network, and shows each watcher every batch of its reading."""

    def show(watcher: Callable[[Any], None], x: Any) -> Any:
        watcher(x)
        return x

    taps = {reading.calls[0]: partial(show, watcher) for reading, watcher in watchers.items()}
    replay = Replay(sizing.network)
    for inputs in small_batches(sizing, examples):
        sizing.body.run(inputs, lambda call, args, kwargs: replay(call, args, kwargs, taps.get(call)))


def gradients(
    sizing: Sizing, examples: Examples, readings: Sequence[Reading]
) -> Iterator[dict[Reading, Any]]:
    """For each batch and reading: the values, and how far each moves the outputs through its readers."""
    objective, replay = output_objective(sizing), Replay(sizing.network)
    reading_of = {call: reading for reading in readings for call in reading.calls}

    def differentiate(inputs: list[Any], seed: int) -> dict[Reading, Any]:
        values: dict[Reading, Any] = {}

        def fork(reading: Reading, x: Any) -> Any:
            if reading not in values:
                values[reading] = tf.identity(x)  # Leaves out the paths that bypass the readers.
                tape.watch(values[reading])
            return values[reading]

        def apply(call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            return replay(call, args, kwargs, partial(fork, reading_of[call]) if call in reading_of else None)

        with tf.GradientTape(watch_accessed_variables=False) as tape:
            total = objective(sizing.body.run(inputs, apply), None, tf.constant([seed, 0])) * len(inputs[0])
        slopes = tape.gradient(total, list(values.values()), unconnected_gradients="zero")
        return dict(zip(values, zip(values.values(), slopes, strict=True), strict=True))

    for seed, inputs in enumerate(small_batches(sizing, examples, share=0.5)):
        yield differentiate(inputs, seed)
