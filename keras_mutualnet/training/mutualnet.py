"""One set of weights for every width and resolution."""

import warnings
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..data import Data, sample
from ..layers import SlimmableBatchNormalization
from ..network import (
    CALIBRATION_SIZE,
    Network,
    Resolution,
    Sizing,
    SubNetwork,
    Summary,
    Width,
    analyse,
    full_pass,
    narrow_pass,
    standardize,
    summarize,
)
from ..network.objective import aligned
from .distributed import DistributedModel
from .family import Family
from .freshness import FreshFamily, fit_with
from .sandwich import SubPasses, after, dense
from .settings import Settings
from .steps import check_format, record_loss, traced_once

_FORMAT = 2


@keras.saving.register_keras_serializable(package="keras_mutualnet")
class MutualNet(DistributedModel):
    """Trains a copy of a CNN so that it runs at any width and resolution.

    Each step runs the full network at the top resolution against the labels. Then the smallest
    width and two random ones, each at a random resolution, learn to match its output. The
    optimizer takes one step for all four. `predict` and `evaluate` use the full network; `extract`
    gives the others.

    Example:

    >>> net = MutualNet(keras.applications.MobileNet(weights=None), resolutions=(224, 160, 128))
    >>> net.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    >>> net.resolutions
    (224, 160, 128)

    Args:
        model: A Functional or Sequential CNN, trained or not. It is not changed.
        width_range: The smallest fraction of each layer's channels to train, and 1.0.
        resolutions: Input sizes, each an int or `(height, width)`. Default: the model's own.
        divisor: Channel counts are rounded to multiples of it.
        keep: Names of layers whose outputs stay whole.
        widths: A fixed list of widths in place of `width_range`. All train in every step, each
            with its own batch-norm weights (S-Net).
        random_widths: How many random widths join the smallest and the full one in a step.
        uneven: Whether the random widths differ from group to group, which prepares the network for
            `QueryTable.search`.
        shared_resolution: Whether the sub-networks of a step share one random resolution.
        distillation: What sub-networks learn at an output: `"auto"` (follows the output's loss),
            `"softmax"`, `"sigmoid"`, any Keras loss against the full network's output, `"labels"`
            or `"none"`. For several outputs, a list or a dict. Default: `"auto"`, or `"labels"`
            with `widths`.
        narrow_weight: The weight of each narrow pass's loss. Default: 1, as in the paper, for a
            trained model or with `widths`. From scratch, where that slows learning, one over their number.
        seed: Fixes the widths and resolutions that are drawn.

    Reference: Yang et al., "MutualNet: Adaptive ConvNet via Mutual Learning from Network Width
    and Resolution", ECCV 2020.
    """

    def __init__(
        self,
        model: keras.Model,
        width_range: Sequence[float] = (0.25, 1.0),
        resolutions: Sequence[Resolution] | None = None,
        *,
        divisor: int = 8,
        keep: Sequence[str] = (),
        widths: Sequence[float] | None = None,
        random_widths: int = 2,
        uneven: bool = False,
        shared_resolution: bool = False,
        distillation: Any = None,
        narrow_weight: float | None = None,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        is_loaded = kwargs.pop("_is_loaded", False)
        super().__init__(**{"autocast": False, **kwargs})
        fixed = None if widths is None else tuple(sorted({float(width) for width in widths}))
        keep = (keep,) if isinstance(keep, str) else tuple(keep)
        copy, keep = (model, keep) if is_loaded else standardize(model, keep)
        settings = Settings(
            width_range=(fixed[0], 1.0)
            if fixed
            else tuple(np.atleast_1d(width_range).astype(float).tolist()),
            divisor=divisor,
            keep=keep,
            widths=fixed,
            random_widths=random_widths,
            uneven=uneven,
            shared_resolution=shared_resolution,
            distillation=("labels" if fixed else "auto") if distillation is None else distillation,
            narrow_weight=1.0 if narrow_weight is None else narrow_weight,
            seed=seed,
        )
        network = analyse(copy, keep)
        if narrow_weight is None and not fixed and not _is_trained(network):
            settings = replace(settings, narrow_weight=1 / (1 + random_widths))
        network.require_slimmable(warn=not is_loaded)
        _refuse_opaque_norms(network.norms)
        low = settings.width_range[0]
        if low < 1 and not is_loaded and np.array_equal(network.counts(low, divisor), network.full_counts):
            warnings.warn(
                f"With divisor={divisor}, width {low} keeps every channel. Lower the divisor or the width.",
                stacklevel=2,
            )
        self.model = copy
        self.family = Family(
            Sizing(network, resolutions), settings, self._add_private_norms(network.norms, fixed)
        )
        self.output_names = list(copy.output_names)
        self.supports_jit = False  # Shapes change from step to step.
        self.built = True

    def _add_private_norms(
        self, norms: Sequence[keras.Layer], widths: Sequence[float] | None
    ) -> dict[int, Any]:
        private = {}
        # By name: a loaded graph may list parallel branches in another order.
        for norm in sorted(norms, key=lambda norm: norm.name) if widths else ():
            for weight in (norm.gamma, norm.beta):
                if weight is not None:
                    rows = np.tile(weight.numpy(), (len(widths or ()) - 1, 1))
                    private[id(weight)] = self.add_weight(
                        rows.shape,
                        "zeros",
                        "float32",
                        trainable=weight.trainable,
                        autocast=False,
                        name=weight.name,
                    )
                    private[id(weight)].assign(rows)
        return private

    @property
    def width_range(self) -> tuple[float, float]:
        return self.family.settings.width_range

    @property
    def resolutions(self) -> tuple[Resolution, ...]:
        """From the largest to the smallest."""
        return tuple(Sizing.resolution(size) for size in self.family.sizing.sizes)

    @property
    def divisor(self) -> int:
        return self.family.settings.divisor

    def channel_summary(self) -> Summary:
        """The channel groups, what keeps some of them whole, and the range of cost. Print it."""
        return summarize(self.family.sizing, self.family.smallest().counts)

    def extract(
        self, width: Width = 1.0, resolution: Resolution = None, calibration_data: Data = None
    ) -> keras.Model:
        """Returns a sub-network as a new model of stock layers.

        Args:
            width: A width in the trained range, or one for each group that can be slimmed.
            resolution: The new model's input size. Default: the top resolution.
            calibration_data: Training images, from which the sub-network's batch-norm statistics
                are measured. Only the full width at the top resolution can do without.
        """
        family = self.family
        sub = family.member(width, resolution)
        if calibration_data is not None:
            examples = sample(calibration_data, CALIBRATION_SIZE)
            sub = family.calibrate(sub, family.inference.prepare(examples, sub.size))
        elif family.network.norms and not family.is_whole(sub):
            raise ValueError(
                f"Width {width} at resolution {Sizing.resolution(sub.size)} needs its own batch-norm "
                "statistics. Pass some training images as `calibration_data`."
            )
        return family.extract(sub)

    def call(
        self, inputs: Any, training: bool = False, sub: SubNetwork | None = None, augmented: bool = False
    ) -> Any:
        sizing = self.family.sizing
        if sub is not None:
            inputs = sizing.prepare(inputs, sub.size)
            return narrow_pass(
                sizing, inputs, sub.counts, training=False, statistics=sub.statistics, private=sub.private
            )
        if not training:
            return full_pass(sizing, sizing.prepare(inputs, sizing.top), False)
        inputs = inputs if augmented else sizing.augment(inputs)
        return full_pass(sizing, sizing.resize_augmented(inputs, [sizing.top]), True)

    def fit(self, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        """As in Keras. Validation also logs `val_smallest_*`, and `val_mean_*` for both ends together.

        After each epoch, batch-norm statistics are measured on a sample of the training data, or of
        the extra argument `calibration_data`.
        """
        if self.compiled:
            self._refuse_frozen_kernels()
            self._sub_passes()  # Checks the outputs before anything is traced.
        return fit_with(super().fit, partial(FreshFamily, self.family), args, kwargs)

    @traced_once()
    def train_step(self, data: Any) -> dict[str, Any]:
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        sizing, variables = self.family.sizing, self.trainable_weights
        inputs, scale = sizing.augment(x), sizing.scale(x)
        with tf.GradientTape() as tape:
            outputs = self(inputs, training=True, augmented=True)
            y_pred = aligned(sizing, outputs, y, scale)
            loss = self.compute_loss(x, y, y_pred, sample_weight, training=True)
            scaled = self.optimizer.scale_loss(loss)
        passes = [(loss, dense(tape.gradient(scaled, variables)))]
        with after(passes):
            passes += self._sub_passes().gradients(
                self.optimizer.iterations,
                inputs,
                outputs,
                (y, sample_weight, scale),
                variables,
                self.optimizer.scale_loss,
            )
        losses, gradients = zip(*passes, strict=True)
        summed = [[part for part in parts if part is not None] for parts in zip(*gradients, strict=True)]
        self.optimizer.apply([tf.add_n(parts) if parts else None for parts in summed], variables)
        record_loss(self, tf.add_n([tf.cast(each, tf.float32) for each in losses]), x)
        return self.compute_metrics(x, y, y_pred, sample_weight)

    def test_step(self, data: Any) -> dict[str, Any]:
        return self.score_batch(data, None)

    def score_batch(self, data: Any, sub: SubNetwork | None) -> dict[str, Any]:
        """Adds a batch to the metrics, for a calibrated sub-network or the full one."""
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        sizing = self.family.sizing
        y_pred = aligned(sizing, self(x, training=False, sub=sub), y, sizing.scale(x))
        record_loss(self, self.compute_loss(x, y, y_pred, sample_weight, training=False), x)
        return self.compute_metrics(x, y, y_pred, sample_weight)

    def _sub_passes(self) -> SubPasses:
        return SubPasses(self.family, self.loss, self._compile_config.config["loss_weights"])

    def _refuse_frozen_kernels(self) -> None:
        network, narrowest = self.family.network, self.family.smallest().counts
        frozen = [
            call.name
            for call, site in network.sites.items()
            for name, weight in site.weights.items()
            if "kernel" in name
            and not weight.trainable
            and network.weight_shape(weight, narrowest) != weight.shape
        ]
        if frozen:
            raise ValueError(
                f"Narrow widths cannot adapt, because {len(frozen)} layer(s) to be slimmed are frozen "
                f"('{frozen[0]}' is the first). Before wrapping the model, set `trainable = True` on the "
                "backbone or layers that you froze (batch norm may stay frozen), or name them in `keep`."
            )

    def get_config(self) -> dict[str, Any]:
        settings = {field.name: getattr(self.family.settings, field.name) for field in fields(Settings)}
        own = {"format": _FORMAT, "model": self.model, "resolutions": self.family.sizing.sizes, **settings}
        return {"name": self.name, **keras.saving.serialize_keras_object(own)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> MutualNet:
        config = dict(config)
        check_format(cls, config.pop("format"), _FORMAT)
        config.setdefault("narrow_weight", 1.0)  # Format 1 has none, and was trained on the sum.
        return cls(**keras.saving.deserialize_keras_object(config), _is_loaded=True)


def _is_trained(network: Network) -> bool:
    """Moving means start at zero, and so do biases, which must tell if there is no batch norm."""
    biases = (weight for weight in network.graph.weights if weight.name == "bias")
    return any(weight.numpy().any() for weight in [norm.moving_mean for norm in network.norms] or biases)


def _refuse_opaque_norms(norms: Sequence[keras.Layer]) -> None:
    for norm in norms:
        if type(norm).call not in (keras.layers.BatchNormalization.call, SlimmableBatchNormalization.call):
            raise ValueError(
                f"Batch norm '{norm.name}' ({type(norm).__name__}) has a `call` of its own, so sub-networks "
                "cannot be given their own statistics. Use keras.layers.BatchNormalization."
            )
