"""A quick judgement of a sub-network: how closely it follows the full one on a few training examples."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import tree

from ..data import Examples
from ..network import Size, SubNetwork
from ..training.family import Family
from ..training.lessons import lessons_for


class Judge:
    """Gives a sub-network's distillation loss, which is far less noisy than an accuracy on so few examples.

    Each batch is normalised by its own statistics, which saves calibrating every candidate.
    """

    def __init__(self, family: Family, examples: Examples, losses: Sequence[Any]) -> None:
        self._family, self._examples = family, examples
        self._prepared: dict[Size, Any] = {}
        self._lessons = [each for each in lessons_for(family, list(losses), None, "auto") if each.teaching]
        self._teacher = self._outputs(family.member())

    def __call__(self, sub: SubNetwork) -> float:
        outputs = self._outputs(sub)
        return sum(float(each.distil(each.target(self._teacher), outputs)) for each in self._lessons)

    def _outputs(self, sub: SubNetwork) -> list[Any]:
        inference = self._family.inference
        if sub.size not in self._prepared:
            self._prepared[sub.size] = inference.prepare(self._examples, sub.size)
        predict = inference.predictor(sub)
        per_batch = [tree.flatten(predict(inputs)) for inputs in self._prepared[sub.size]]
        return [np.concatenate(parts) for parts in zip(*per_batch, strict=True)]
