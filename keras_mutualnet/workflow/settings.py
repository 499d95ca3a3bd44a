"""What decides the outcome of a run's training."""

import dataclasses
from typing import Any

from ..models import RECIPES


@dataclasses.dataclass(frozen=True)
class RunSettings:
    """What is left as None is chosen from the model and the data.

    Attributes:
        data: For `datasets.load`: a folder of class folders, an `.npz` file or a name.
        model: A name from `kmn.models`, or a `.keras` or `.h5` file.
        pretrained: Whether a named model starts from ImageNet weights. Default: if it has them.
        input_range: What a model file expects for a black and a white pixel.
        resolutions: For `MutualNet`.
        min_width: The lower end of its `width_range`.
        divisor: For `MutualNet`.
        keep: For `MutualNet`.
        uneven: For `MutualNet`.
        epochs: The length of the training.
        batch_size: Over all replicas.
        learning_rate: The peak of a warmed-up cosine, for AdamW.
        recipe: One of `kmn.models.RECIPES`: its SGD, and its values as the defaults.
        steps_per_epoch: Cuts the epochs short, for a trial.
        flip: Whether augmentation mirrors images. Default: unless the data is SVHN's digits.
        crop: The smallest share of an image's area that augmentation keeps; 1 crops nothing.
        mixed_precision: `"mixed_float16"` or `"mixed_bfloat16"`.
        seed: Fixes the splits, the new weights, the order and the augmentation.
    """

    data: str
    model: str = "mobilenet_v2"
    pretrained: bool | None = None
    input_range: tuple[float, float] | None = None
    resolutions: tuple[int, ...] | None = None
    min_width: float | None = None
    divisor: int = 8
    keep: tuple[str, ...] | None = None
    uneven: bool = False
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    recipe: str | None = None
    steps_per_epoch: int | None = None
    flip: bool | None = None
    crop: float | None = None
    mixed_precision: str | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("epochs", "batch_size", "learning_rate", "steps_per_epoch", "min_width", "crop"):
            value, top = getattr(self, name), 1 if name in ("min_width", "crop") else float("inf")
            if value is not None and not 0 < value <= top:
                raise ValueError(f"{name} must be above 0{' and at most 1' * (top == 1)}. Received: {value}")
        if self.recipe not in (None, *RECIPES):
            raise ValueError(f"There is no recipe {self.recipe!r}. Choose from: {', '.join(RECIPES)}.")
        if self.mixed_precision not in (None, "mixed_float16", "mixed_bfloat16"):
            raise ValueError(
                f"mixed_precision is mixed_float16 or mixed_bfloat16. Received: {self.mixed_precision!r}"
            )

    def with_defaults(self, **defaults: Any) -> RunSettings:
        """These settings, with `defaults` for those that are None."""
        return dataclasses.replace(
            self, **{key: value for key, value in defaults.items() if getattr(self, key) is None}
        )

    def with_recipe(self) -> RunSettings:
        if self.recipe is None:
            return self
        recipe = RECIPES[self.recipe]
        shared = {
            key: getattr(recipe, key)
            for key in ("resolutions", "keep", "epochs", "batch_size", "learning_rate")
        }
        return self.with_defaults(min_width=recipe.width_range[0], pretrained=False, **shared)

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> RunSettings:
        fields: dict[str, Any] = {
            key: tuple(each) if isinstance(each, list) else each for key, each in values.items()
        }
        return cls(**fields)
