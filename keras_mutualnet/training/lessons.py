"""What sub-networks learn at each output."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras

from ..losses import Distillation, as_loss, distillation_for, head_activation, per_output
from .family import Family


@dataclass(frozen=True)
class Lesson:
    """One output's term in a narrow pass's loss: from the full network (`teaching`), or from labels."""

    index: int
    weight: float
    teaching: Distillation | None
    label_loss: keras.losses.Loss | None
    follows_resolution: bool

    def target(self, teacher: Sequence[Any]) -> Any:
        """What to match, from the full network's flat outputs."""
        return self.teaching and self.teaching.values(teacher[self.index])

    def distil(self, target: Any, student: Sequence[Any], sample_weight: Any = None) -> Any:
        assert self.teaching is not None
        return self.teaching(target, student[self.index], sample_weight, resized=self.follows_resolution)


def lessons_for(family: Family, loss: Any, loss_weights: Any, distillation: Any) -> list[Lesson]:
    """The lessons that follow from the arguments of `compile` and the `distillation` setting."""
    sizing, graph = family.sizing, family.network.graph
    choices = per_output(graph, distillation, "`distillation`")
    if isinstance(distillation, dict):
        choices = ["auto" if each is None else each for each in choices]
    lessons = []
    outputs = zip(graph.outputs, choices, per_output(graph, loss, "`loss`"), strict=True)
    for index, (output, choice, label_loss) in enumerate(outputs):
        if choice == "none" or (label_loss is None and choice in ("auto", "labels")):
            continue
        shapes = {sizing.shapes(size)[output] for size in sizing.sizes}
        if len(shapes) > 1 and (len(output.shape) != len(sizing.top) + 2 or len({s[-1] for s in shapes}) > 1):
            raise ValueError(
                f"Output '{graph.output_names[index]}' changes its length with the resolution but is not "
                "a map, so its entries cannot be matched between resolutions. Return each level's map "
                "without reshaping it, or train at one resolution."
            )
        weight = per_output(graph, loss_weights, "`loss_weights`")[index]
        head = head_activation(graph, output)
        teaching = (
            None if choice == "labels" else distillation_for(choice, label_loss, head, output.shape[-1])
        )
        from_labels = as_loss(label_loss) if choice == "labels" else None
        lessons.append(
            Lesson(index, 1.0 if weight is None else weight, teaching, from_labels, len(shapes) > 1)
        )
    return lessons
