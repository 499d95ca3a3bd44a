"""The training settings of the MutualNet and FCS-MLFT papers."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any

import keras


@keras.saving.register_keras_serializable(package="keras_mutualnet")
class CoupledSGD(keras.optimizers.SGD):
    """SGD whose weight decay is added to the gradient, as in PyTorch and the papers.

    Keras's own `weight_decay` bypasses the momentum, so at momentum 0.9 the same number decays a tenth as
    fast. Its exclusions also name variable objects, and are lost when a model is copied or saved.

    Only kernels decay, and not those with a last axis of 1, which is the shape of a depthwise kernel.

    Args:
        l2: Each decayed weight's gradient gains `l2 * weight`.
        **kwargs: The arguments of `keras.optimizers.SGD`.
    """

    def __init__(self, l2: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.l2 = l2

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        """Takes SGD's step for one variable, with the decay added to its gradient."""
        is_kernel = "kernel" in variable.name and len(variable.shape) > 1
        is_depthwise = len(variable.shape) > 2 and variable.shape[-1] == 1
        if is_kernel and not is_depthwise:
            gradient = keras.ops.add(gradient, keras.ops.multiply(variable, self.l2))
        super().update_step(gradient, variable, learning_rate)

    def get_config(self) -> dict[str, Any]:
        """Returns the constructor's arguments."""
        return {**super().get_config(), "l2": self.l2}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings of one training run. Vary one with `dataclasses.replace`.

    Args:
        epochs: The length of the run.
        batch_size: The global batch size that `learning_rate` is meant for.
        learning_rate: The rate at the first step.
        weight_decay: The L2 coefficient, in PyTorch's convention.
        resolutions: For `MutualNet`. The first is the model's input size.
        width_range: For `MutualNet`.
        keep: For `MutualNet`: the layers of this package's backbone that are never slimmed.
        narrow_weight: For `MutualNet`. The paper sums the passes.
        final_learning_rate: Where the cosine ends.
        momentum: The Nesterov momentum.
    """

    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    resolutions: tuple[int, ...]
    width_range: tuple[float, float] = (1.0, 1.0)
    keep: tuple[str, ...] = ()
    narrow_weight: float = 1.0
    final_learning_rate: float = 0.0
    momentum: float = 0.9

    def __post_init__(self) -> None:
        for name in ("epochs", "batch_size", "learning_rate"):
            _check_positive(name, getattr(self, name))

    def optimizer(self, steps_per_epoch: int) -> CoupledSGD:
        """Returns a new Nesterov SGD whose rate falls along a cosine over the whole run.

        Args:
            steps_per_epoch: The number of batches in the training set.
        """
        _check_positive("steps_per_epoch", steps_per_epoch)
        schedule = keras.optimizers.schedules.CosineDecay(
            self.learning_rate,
            decay_steps=self.epochs * steps_per_epoch,
            alpha=self.final_learning_rate / self.learning_rate,
        )
        return CoupledSGD(self.weight_decay, learning_rate=schedule, momentum=self.momentum, nesterov=True)


def _check_positive(name: str, value: float) -> None:
    if not value > 0:
        raise ValueError(f"`{name}` must be positive. Received: {name}={value!r}")


_IMAGENET = Recipe(
    epochs=250, batch_size=1024, learning_rate=0.5, weight_decay=1e-4, resolutions=(224, 192, 160, 128)
)
# Only the rates and epochs are the FCS-MLFT paper's; the rest is the usual choice for CIFAR.
_FCS = Recipe(
    epochs=200,
    batch_size=128,
    learning_rate=1e-2,
    final_learning_rate=1e-4,
    weight_decay=5e-4,
    resolutions=(32,),
)

RECIPES: Mapping[str, Recipe] = MappingProxyType(
    {
        "mobilenet_v1": replace(_IMAGENET, width_range=(0.25, 1.0)),
        "mobilenet_v2": replace(_IMAGENET, width_range=(0.7, 1.0), keep=("Conv_1",)),
        "resnet50": replace(_IMAGENET, width_range=(0.9, 1.0), epochs=120, batch_size=512, learning_rate=0.2),
        "wide_resnet": Recipe(
            epochs=200,
            batch_size=128,
            learning_rate=0.1,
            weight_decay=5e-4,
            resolutions=(32, 28, 24, 20),
            width_range=(0.9, 1.0),
        ),
        "fcs_cifar": _FCS,
        "fcs_svhn": replace(_FCS, epochs=20),
        "mlft_cifar": replace(_FCS, epochs=40),
        "mlft_svhn": replace(_FCS, epochs=10),
    }
)
