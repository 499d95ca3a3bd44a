"""All the sub-networks that one set of weights holds."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from ..channels import leading
from ..graph import unordered_digest
from ..network import (
    Cost,
    Inference,
    Resolution,
    Sizing,
    SubNetwork,
    Width,
    cost_of,
    extract,
    select_weights,
)
from ..network.calibration import Inputs
from .settings import Settings


class Family:
    """Picks, costs, calibrates and extracts sub-networks.

    Args:
        sizing: The network and its resolutions.
        settings: Its widths.
        private: For fixed widths: by `id` of a gamma or beta, a variable with a row for each narrow width.
    """

    def __init__(self, sizing: Sizing, settings: Settings, private: Mapping[int, keras.Variable]) -> None:
        self.sizing, self.settings, self.private = sizing, settings, private
        self.network = sizing.network
        self.inference = Inference(sizing)

    def member(self, width: Width = 1.0, resolution: Resolution = None) -> SubNetwork:
        """The sub-network at a trained width, not yet calibrated."""
        self.settings.check(width)
        size = self.sizing.size(resolution)
        self.sizing.shapes(size)
        private: Mapping[int, Any] = {}
        if self.settings.widths is not None and not np.isclose(width, 1):
            private = self.private_row(int(np.isclose(self.settings.widths, width).argmax()))
        return SubNetwork(self.network.counts(width, self.settings.divisor), size, private)

    def smallest(self) -> SubNetwork:
        return self.member(self.settings.width_range[0], self.sizing.sizes[-1])

    def count_table(self, step: float) -> np.ndarray:
        """The counts at each width of `Settings.grid(step)`, a row for each."""
        return np.stack(
            [self.network.counts(each, self.settings.divisor) for each in self.settings.grid(step)]
        )

    def private_row(self, row: Any) -> dict[int, Any]:
        return {key: variable[row] for key, variable in self.private.items()}

    def is_whole(self, sub: SubNetwork) -> bool:
        """Whether this is the network that the moving statistics belong to."""
        return (
            sub.size == self.sizing.top
            and not sub.private
            and np.array_equal(sub.counts, self.network.full_counts)
        )

    def cost(self, sub: SubNetwork) -> Cost:
        return cost_of(self.network, self.sizing.shapes(sub.size), sub.counts)

    def calibrate(self, sub: SubNetwork, batches: Iterable[Inputs]) -> SubNetwork:
        statistics = self.inference.calibrate(sub, batches)
        for norm, moments in zip(self.network.norms, statistics, strict=True):
            if not np.isfinite(moments).all():
                raise FloatingPointError(
                    f"The input of batch norm '{norm.name}' is not finite. "
                    "Check the data for NaN and infinity, and that training did not diverge."
                )
        return replace(sub, statistics=statistics)

    def extract(self, sub: SubNetwork) -> keras.Model:
        selection = leading(sub.counts)
        values = select_weights(
            self.network, selection, {key: np.asarray(row) for key, row in sub.private.items()}
        )
        return extract(
            self.network, selection, (self.sizing, sub.size), statistics=sub.statistics, values=values
        )

    def digest(self) -> str:
        """Identifies the weights that sub-networks are made of. Moving statistics are not among them."""
        moving = {
            id(each) for norm in self.network.norms for each in (norm.moving_mean, norm.moving_variance)
        }
        weights = [weight for weight in self.network.graph.weights if id(weight) not in moving]
        return unordered_digest(weight.numpy().tobytes() for weight in (*weights, *self.private.values()))
