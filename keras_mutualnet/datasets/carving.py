"""Drawing the validation and test splits that a data set lacks from its training split."""

import numpy as np

from keras_mutualnet.datasets.sources import Part


def carve(parts: dict[str, Part], fractions: dict[str, float], seed: int) -> dict[str, Part]:
    """Returns `parts` in the order train, validation, test, with each missing one of `fractions` added.

    Every class gives that share of its images, and at least one, but always keeps one to train on.
    """
    train = parts["train"]
    wanted = {split: share for split, share in fractions.items() if share and split not in parts}
    drawn = {split: np.zeros(len(train.y), bool) for split in wanted}
    shuffled = np.random.default_rng(seed).permutation(len(train.y))
    by_class = shuffled[np.argsort(train.y[shuffled], kind="stable")]
    for members in np.split(by_class, np.cumsum(np.bincount(train.y))[:-1]):
        start = 0
        for split, share in wanted.items():
            stop = min(start + max(1, round(share * len(members))), len(members) - 1)
            drawn[split][members[start:stop]] = True
            start = stop

    parts = parts | {split: train.take(chosen) for split, chosen in drawn.items() if chosen.any()}
    if "validation" not in parts:
        raise ValueError("Every class has a single image, which leaves none to validate on. Add more images.")
    if drawn:
        parts["train"] = train.take(~np.any(list(drawn.values()), axis=0))
    return {split: parts[split] for split in ("train", "validation", "test") if split in parts}
