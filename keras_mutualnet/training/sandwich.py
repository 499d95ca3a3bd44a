"""The sub-networks of a training step: which are drawn, what they learn, and their gradients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras import ops, tree

from ..losses import Distillation, as_loss, distillation_for, fit_to_labels, head_activation, per_output
from ..network import narrow_pass
from .family import Family

WIDTH_STEP = 0.025
"""Random widths are multiples of this. Few distinct shapes let the kernels' caches hit."""


class Draw(NamedTuple):
    """One sub-network of a step, as indices into `Settings.grid(WIDTH_STEP)` and `Sizing.sizes`."""

    width: Any
    resolution: Any


def draw(family: Family, step: Any) -> list[Draw]:
    """The sub-networks of a step. They depend only on the seed and `step`, so replicas and reruns agree."""
    settings, resolutions = family.settings, len(family.sizing.sizes)
    widths = len(settings.grid(WIDTH_STEP))
    if widths == resolutions == 1:
        return []
    fixed = range(widths - 1) if settings.widths else range(1)
    passes = len(fixed) + (0 if settings.widths else settings.random_widths)
    seed = tf.stack([tf.constant(settings.seed, tf.int64), tf.cast(step, tf.int64)])
    uniform = tf.random.stateless_uniform((2, passes), seed, 0, widths * resolutions, tf.int32)
    return [
        Draw(
            tf.constant(index) if index in fixed else uniform[0, index] % widths,
            uniform[1, 0 if settings.shared_resolution else index] % resolutions,
        )
        for index in range(passes)
    ]


@dataclass(frozen=True)
class _Lesson:
    """What sub-networks learn at one output: from the full network if `teaching` is set, else from labels."""

    index: int
    weight: float
    teaching: Distillation | None
    label_loss: keras.losses.Loss | None
    follows_resolution: bool


def _lessons(family: Family, loss: Any, loss_weights: Any) -> list[_Lesson]:
    sizing, graph = family.sizing, family.network.graph
    choice = family.settings.distillation
    choices = per_output(graph, choice, "`distillation`")
    if isinstance(choice, dict):
        choices = ["auto" if each is None else each for each in choices]
    lessons = []
    outputs = zip(graph.outputs, choices, per_output(graph, loss, "`loss`"), strict=True)
    for index, (output, choice, label_loss) in enumerate(outputs):
        if choice == "none" or (label_loss is None and choice in ("auto", "labels")):
            continue
        shapes = {sizing.shapes(size)[output] for size in sizing.sizes}
        if len(shapes) > 1 and (len(output.shape) != len(sizing.top) + 2 or len({s[-1] for s in shapes}) > 1):
            raise ValueError(
                f"Output '{graph.output_names[index]}' changes its length with the resolution but is not a map, "
                "so its entries cannot be matched between resolutions. Return each level's map without "
                "reshaping it, or train at one resolution."
            )
        weight = per_output(graph, loss_weights, "`loss_weights`")[index]
        head = head_activation(graph, output)
        teaching = (
            None if choice == "labels" else distillation_for(choice, label_loss, head, output.shape[-1])
        )
        from_labels = as_loss(label_loss) if choice == "labels" else None
        lessons.append(
            _Lesson(index, 1.0 if weight is None else weight, teaching, from_labels, len(shapes) > 1)
        )
    return lessons


class SubPasses:
    """The narrow passes of a step, as one graph that takes the width and resolution as tensors.

    Args:
        family: The sub-networks.
        loss: As given to `compile`.
        loss_weights: Likewise.
    """

    def __init__(self, family: Family, loss: Any, loss_weights: Any) -> None:
        self._family = family
        self._lessons = _lessons(family, loss, loss_weights)
        settings = family.settings
        self._table = np.stack(
            [family.network.counts(each, settings.divisor) for each in settings.grid(WIDTH_STEP)]
        )

    def gradients(
        self,
        step: Any,
        inputs: Sequence[Any],
        teacher: Any,
        labelling: tuple[Any, Any, Sequence[float]],
        variables: Sequence[keras.Variable],
        scale_loss: Callable[[Any], Any],
    ) -> list[tuple[Any, list[Any]]]:
        """The loss and the gradients of each sub-network of a step.

        Args:
            step: The optimizer's step count.
            inputs: The augmented batch.
            teacher: The full pass's outputs.
            labelling: The labels, the sample weights and `Sizing.scale` of the batch.
            variables: What to differentiate by.
            scale_loss: The optimizer's loss scaling.
        """
        if not self._lessons:
            return []
        family, sizing, graph = self._family, self._family.sizing, self._family.network.graph
        y, sample_weight, scale = labelling
        labels, weights = per_output(graph, y, "`y`"), per_output(graph, sample_weight, "`sample_weight`")
        outputs = tree.flatten(teacher)
        targets = {
            each.index: each.teaching.values(outputs[each.index]) for each in self._lessons if each.teaching
        }

        def learn(lesson: _Lesson, student: Any) -> Any:
            at = lesson.index
            if lesson.teaching:
                return lesson.teaching(targets[at], student, weights[at], resized=lesson.follows_resolution)
            top = sizing.shapes(sizing.top)[graph.outputs[at]][1:-1]
            assert lesson.label_loss is not None
            return lesson.label_loss(labels[at], fit_to_labels(student, labels[at], top, scale), weights[at])

        def run(width: Any, sizes: Any, choice: Any = 0) -> tuple[Any, list[Any]]:
            resized = sizing.resize_augmented(inputs, sizes, choice)
            with tf.GradientTape() as tape:
                counts, private = tf.gather(self._table, width), family.private_row(width)
                students = tree.flatten(narrow_pass(sizing, resized, counts, training=True, private=private))
                terms = [
                    each.weight * ops.cast(learn(each, students[each.index]), "float32")
                    for each in self._lessons
                ]
                loss = tf.add_n(terms)
                scaled = scale_loss(loss)
            return loss, dense(tape.gradient(scaled, variables))

        # Traced once and called for each draw, so the graph is built in the time of one pass.
        @tf.function(autograph=False)
        def sub_pass(width: Any, resolution: Any) -> tuple[Any, list[Any]]:
            if sizing.needs_static_sizes:
                return tf.switch_case(resolution, [partial(run, width, [size]) for size in sizing.sizes])
            return run(width, sizing.sizes, resolution)

        if tf.executing_eagerly():
            return [run(each.width, [sizing.sizes[int(each.resolution)]]) for each in draw(family, step)]
        return [sub_pass(*each) for each in draw(family, step)]


def dense(gradients: Sequence[Any]) -> list[Any]:
    """Gathering from a weight gives it a sparse gradient, which cannot be summed with others as it is."""
    return [None if gradient is None else tf.convert_to_tensor(gradient) for gradient in gradients]
