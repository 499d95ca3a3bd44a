"""The sub-networks of a training step: which are drawn, and their gradients."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras import ops, tree

from ..losses import fit_to_labels, per_output
from ..network import narrow_pass
from .family import Family
from .lessons import Lesson, lessons_for

WIDTH_STEP = 0.025
"""Random widths are multiples of this. Few distinct shapes let the kernels' caches hit."""


_KNOTS = 4
_JITTER = 0.25


class Draw(NamedTuple):
    """A sub-network: an index into `Settings.grid(WIDTH_STEP)` per group, and one into the sizes."""

    widths: Any
    resolution: Any


def draw(family: Family, step: Any) -> list[Draw]:
    """The sub-networks of a step. They depend only on the seed and `step`, so replicas and reruns agree."""
    settings, resolutions = family.settings, len(family.sizing.sizes)
    widths, groups = len(settings.grid(WIDTH_STEP)), len(family.network.groups)
    if widths == resolutions == 1:
        return []
    fixed = range(widths - 1) if settings.widths else range(1)
    passes = len(fixed) + (0 if settings.widths else settings.random_widths)
    seed = tf.stack([tf.constant(settings.seed, tf.int64), tf.cast(step, tf.int64)])
    uniform = tf.random.stateless_uniform((2, passes), seed, 0, widths * resolutions, tf.int32)
    # One tensor for all: a constant width would get a copy of the pass that is optimised for it alone.
    rows = tf.where(np.arange(passes) < len(fixed), tf.range(passes), uniform[0] % widths)
    draws = []
    for index in range(passes):
        chosen = tf.fill([groups], rows[index])
        if settings.uneven and index not in fixed:
            profile = _uneven_profile(family, tf.random.fold_in(seed, index))
            chosen = tf.cast(tf.round(profile * (widths - 1)), tf.int32)
        draws.append(Draw(chosen, uniform[1, 0 if settings.shared_resolution else index] % resolutions))
    return draws


def _uneven_profile(family: Family, seed: Any) -> Any:
    """A value from 0 to 1 per group: a random curve along the depth, plus noise.

    Independent draws would average out, and never give the thin start or thin end that RAM and flash ask for.
    """
    is_free = [group.is_free for group in family.network.groups]
    depth = np.clip((np.cumsum(is_free) - 1) / max(sum(is_free) - 1, 1), 0, 1) * (_KNOTS - 1)
    interpolation = np.maximum(1 - np.abs(depth[:, None] - np.arange(_KNOTS)), 0).astype(np.float32)
    uniform = tf.random.stateless_uniform([_KNOTS + len(depth)], seed)
    curve = tf.linalg.matvec(interpolation, uniform[:_KNOTS] ** 2)
    return tf.clip_by_value(curve + _JITTER * (2 * uniform[_KNOTS:] - 1), 0, 1)


class SubPasses:
    """The narrow passes of a step, as one graph that takes the width and resolution as tensors.

    Args:
        family: The sub-networks.
        loss: As given to `compile`.
        loss_weights: Likewise.
    """

    def __init__(self, family: Family, loss: Any, loss_weights: Any) -> None:
        self._family = family
        self._lessons = lessons_for(family, loss, loss_weights, family.settings.distillation)
        self._table = family.count_table(WIDTH_STEP).T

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
        targets = {each.index: each.target(tree.flatten(teacher)) for each in self._lessons}

        def learn(lesson: Lesson, students: list[Any]) -> Any:
            at = lesson.index
            if lesson.label_loss is None:
                return lesson.distil(targets[at], students, weights[at])
            top = sizing.shapes(sizing.top)[graph.outputs[at]][1:-1]
            return lesson.label_loss(
                labels[at], fit_to_labels(students[at], labels[at], top, scale), weights[at]
            )

        def run(widths: Any, sizes: Any, choice: Any = 0) -> tuple[Any, list[Any]]:
            resized = sizing.resize_augmented(inputs, sizes, choice)
            with tf.GradientTape() as tape:
                counts, private = tf.gather(self._table, widths, batch_dims=1), family.private_row(widths[0])
                students = tree.flatten(narrow_pass(sizing, resized, counts, training=True, private=private))
                terms = [each.weight * ops.cast(learn(each, students), "float32") for each in self._lessons]
                loss = family.settings.narrow_weight * tf.add_n(terms)
                scaled = scale_loss(loss)
            return loss, dense(tape.gradient(scaled, variables))

        # Traced and optimised once, and called for each draw, so the graph is built in the time of one pass.
        @tf.function(autograph=False, experimental_attributes={"_noinline": True})
        def sub_pass(widths: Any, resolution: Any) -> tuple[Any, list[Any]]:
            if sizing.needs_static_sizes:
                return tf.switch_case(resolution, [partial(run, widths, [size]) for size in sizing.sizes])
            return run(widths, sizing.sizes, resolution)

        if tf.executing_eagerly():
            return [run(each.widths, [sizing.sizes[int(each.resolution)]]) for each in draw(family, step)]
        with tf.device("CPU:0"):  # Shapes are read on the host.
            draws = draw(family, step)
        passes: list[tuple[Any, list[Any]]] = []
        for each in draws:
            with after(passes[-1:]):
                passes.append(sub_pass(*each))
        return passes


def after(results: Any) -> Any:
    """A scope whose ops wait for `results`. Passes that ran together would hold all their maps at once."""
    return tf.control_dependencies([part for part in tree.flatten(results) if part is not None])


def dense(gradients: Sequence[Any]) -> list[Any]:
    """Gathering from a weight gives it a sparse gradient, which cannot be summed with others as it is."""
    return [None if gradient is None else tf.convert_to_tensor(gradient) for gradient in gradients]
