"""Labelled images from folders, `.npz` files and public data sets, as splits of raw pixels."""

from .loading import DEMO, load
from .splits import Split, Splits

__all__ = ["DEMO", "Split", "Splits", "load"]
