"""Input: whatever `fit` takes, as batches or as a sample; and the one rule for resizing."""

from .examples import Data, Examples, batches, head, peek, sample
from .resizing import resize, resize_on_device

__all__ = ["Data", "Examples", "batches", "head", "peek", "resize", "resize_on_device", "sample"]
