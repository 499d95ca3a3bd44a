"""From a source to splits."""

import hashlib
from pathlib import Path

import numpy as np

from keras_mutualnet.datasets.splits import Split, Splits

DEMO = "demo"


def load(source: str) -> Splits:
    """Returns the subset of Fashion-MNIST that ships in the package."""
    if source != DEMO:
        raise ValueError(f"No data set is named {source!r}. Choose {DEMO!r}.")
    path = Path(__file__).parent / "fashion_mnist" / "subset.npz"
    with np.load(path) as arrays:
        train, validation = (
            Split(arrays[f"x_{name}"][..., None], arrays[f"y_{name}"].astype(np.int32))
            for name in ("train", "validation")
        )
        labels = tuple(arrays["class_names"].tolist())
    return Splits(train, validation, None, labels, (28, 28, 1), hashlib.sha256(path.read_bytes()).hexdigest())
