"""A Keras model as a flat, immutable list of calls: tracing, rewriting and rebuilding."""

from .copying import Values, copy_layer, sublayers
from .digest import unordered_digest
from .padding import Window, fold_padding, same_padding_windows
from .pooling import globalize_pooling
from .rebuilding import rebuild
from .structure import Call, Graph, Shape, Tensor, substitute
from .tracing import trace

__all__ = [
    "Call",
    "Graph",
    "Shape",
    "Tensor",
    "Values",
    "Window",
    "copy_layer",
    "fold_padding",
    "globalize_pooling",
    "rebuild",
    "same_padding_windows",
    "sublayers",
    "substitute",
    "trace",
    "unordered_digest",
]
