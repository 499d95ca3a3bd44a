"""Input: whatever `fit` takes, as batches or as a sample; and the one rule each for resizing and for grey."""

from .colour import LUMA
from .examples import Data, Examples, batches, head, peek, sample
from .resizing import resize, resize_on_device

__all__ = ["LUMA", "Data", "Examples", "batches", "head", "peek", "resize", "resize_on_device", "sample"]
