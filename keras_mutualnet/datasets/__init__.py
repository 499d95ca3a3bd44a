"""Labelled images from folders, `.npz` files and public data sets, as splits of raw pixels."""

from .decoding import BadImageError, read_image
from .loading import DEMO, NAMES, load
from .shapes import MAX_PIXELS
from .splits import Split, Splits

__all__ = ["DEMO", "MAX_PIXELS", "NAMES", "BadImageError", "Split", "Splits", "load", "read_image"]
