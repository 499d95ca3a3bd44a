"""From a selection of channels to a plain, physically smaller model."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from ..channels import Selection
from ..graph import Call, Shape, Values, rebuild
from ..layers import STOCK_TWINS
from .analysis import Network
from .forward import Statistics
from .resolution import Size, Sizing


def select_weights(
    network: Network, selection: Selection, source: Values | None = None
) -> dict[int, np.ndarray]:
    """Every weight with only the selected channels, by `id(variable)`; `source` replaces full-size ones."""
    values = {}
    positions: dict[Any, np.ndarray] = {}
    for weight in network.graph.weights:
        value = source[id(weight)] if source and id(weight) in source else weight.numpy()
        for axis, layout in network.axes.get(id(weight), {}).items():
            if layout not in positions:
                positions[layout] = layout.positions(selection)
            value = np.take(value, positions[layout], axis)
        values[id(weight)] = value
    return values


def extract(
    network: Network,
    selection: Selection,
    at: tuple[Sizing, Size] | None = None,
    *,
    statistics: Statistics | None = None,
    values: Values | None = None,
) -> keras.Model:
    """Builds the selected sub-network.

    Args:
        network: The full network.
        selection: The channels to keep.
        at: The resolution to build for. Default: the model's own input shape.
        statistics: Moving statistics for the sub-network. Default: slices of the full network's.
        values: Its weights. Default: `select_weights(network, selection)`.
    """
    counts = np.array([len(kept) for kept in selection])
    weights = dict(values or select_weights(network, selection))
    if statistics is not None:
        for norm, (mean, variance) in zip(network.norms, statistics, strict=True):
            weights[id(norm.moving_mean)], weights[id(norm.moving_variance)] = mean, variance

    def changes(call: Call, inputs: list[Shape]) -> Mapping[str, Any]:
        channels = network.layouts[call.outputs[0]].length(counts)
        if at:
            return at[0].changes(call, inputs, channels, at[1])
        return network.sites[call].rule.resize(call, inputs, channels) if call in network.sites else {}

    shapes = at[0].input_shapes(at[1]) if at else None
    return rebuild(network.graph, input_shapes=shapes, changes=changes, values=weights, kinds=STOCK_TWINS)
