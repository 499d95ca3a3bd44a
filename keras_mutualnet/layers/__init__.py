"""Layers that run at any width, and the arithmetic that every narrow pass shares."""

from .slimmable import (
    STOCK_TWINS,
    SlimmableBatchNormalization,
    SlimmableConv2D,
    SlimmableDense,
    SlimmableDepthwiseConv2D,
)

__all__ = [
    "STOCK_TWINS",
    "SlimmableBatchNormalization",
    "SlimmableConv2D",
    "SlimmableDense",
    "SlimmableDepthwiseConv2D",
]
