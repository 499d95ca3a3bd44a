"""Batch and layer normalisation."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..channels import Ids, IdSpace
from ..graph import Call
from ..layers import narrow
from .base import Wiring
from .elementwise import PerChannel


def _on_channel_axis(call: Call) -> bool:
    rank = len(call.inputs[0].shape)
    return [axis % rank for axis in np.atleast_1d(call.operation.axis)] == [rank - 1]


class BatchNorm(PerChannel):
    """Has no `run`: which statistics apply is the business of the pass."""

    def __init__(self) -> None:
        super().__init__("gamma", "beta", "moving_mean", "moving_variance")

    def connect(self, call: Call, inputs: Sequence[Ids], space: IdSpace) -> Wiring | None:
        is_plain = len(inputs) == 1 and _on_channel_axis(call) and not call.operation.renorm
        return super().connect(call, inputs, space) if is_plain else None


class LayerNorm(PerChannel):
    """Normalises over the channels that are kept."""

    def __init__(self) -> None:
        super().__init__("gamma", "beta")

    def connect(self, call: Call, inputs: Sequence[Ids], space: IdSpace) -> Wiring | None:
        is_plain = _on_channel_axis(call) and not call.operation.rms_scaling
        return super().connect(call, inputs, space) if is_plain else None

    def run(
        self, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any], weights: Mapping[str, Any]
    ) -> Any:
        return narrow.layer_normalization(call.operation, args[0], weights)
