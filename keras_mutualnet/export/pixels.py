"""How raw pixels from 0 to 255 relate to the units that a model expects."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

type PerChannel = float | Sequence[float]

# Augmentation can push pixels some way out of range. Wrong units push them much further.
_OVERSHOOT = 100
_UNIT_RANGE_LIMIT = 1.5


def is_image(shape: Sequence[int | None]) -> bool:
    """Whether a shape, without its batch axis, is that of a grey or colour image."""
    return len(shape) == 3 and shape[-1] in (1, 3)


@dataclasses.dataclass(frozen=True)
class PixelMap:
    """The model expects `(pixel - mean) / std`. `is_stated` is False if nobody said so."""

    mean: np.ndarray
    std: np.ndarray
    is_stated: bool

    @classmethod
    def from_arguments(
        cls, input_range: Sequence[float] | None, mean: PerChannel | None, std: PerChannel | None
    ) -> PixelMap:
        if input_range is not None:
            if mean is not None or std is not None:
                raise ValueError("Pass either input_range, or mean and std, but not both.")
            if np.shape(input_range) != (2,) or not -np.inf < input_range[0] < input_range[1] < np.inf:
                raise ValueError(
                    f"input_range must be (lowest, highest), as in (-1, 1). Received: {input_range}"
                )
            std = 255 / (input_range[1] - input_range[0])
            mean = -input_range[0] * std
        elif (mean is None) != (std is None):
            raise ValueError(f"Pass both mean and std, or neither. Received: mean={mean}, std={std}")
        elif std is not None and not np.all(np.asarray(std) >= 1):
            raise ValueError(
                "mean and std apply to pixels from 0 to 255. If yours are for values from 0 to 1, "
                f"multiply them by 255. Received: mean={mean}, std={std}"
            )
        if mean is None or std is None:
            return cls(np.zeros(1, np.float32), np.ones(1, np.float32), is_stated=False)
        if not np.isfinite(np.append(mean, std)).all():
            raise ValueError(f"mean and std must be finite. Received: mean={mean}, std={std}")
        return cls(np.array(mean, np.float32).ravel(), np.array(std, np.float32).ravel(), is_stated=True)

    def to_model(self, pixels: Any) -> Any:
        return (pixels - self.mean) / self.std

    def to_pixels(self, values: np.ndarray) -> np.ndarray:
        return values * self.std + self.mean

    def check_channels(self, count: int) -> None:
        if {len(self.mean), len(self.std)} - {1, count}:
            raise ValueError(
                f"mean and std need one value, or one for each of the input's {count} channels. "
                f"Received: mean={self.mean.tolist()}, std={self.std.tolist()}"
            )

    def check_units(self, images: np.ndarray, argument: str) -> None:
        """Raises `ValueError` if `images` cannot be pixels that went through this map."""
        pixels = self.to_pixels(images)
        low, high, slack = pixels.min(), pixels.max(), _OVERSHOOT * self.is_stated
        if low >= -slack - 1e-3 and _UNIT_RANGE_LIMIT < high <= 255 + _OVERSHOOT:
            return
        seen = f"{argument} runs from {images.min():.3g} to {images.max():.3g}"
        if self.is_stated:
            darkest, brightest = self.to_model(0).min(), self.to_model(255).max()
            raise ValueError(
                f"{seen}, but the model is said to expect {darkest:.3g} to {brightest:.3g}. Pass the data "
                "as you would to `model.predict`, or correct input_range (or mean and std)."
            )
        raise ValueError(
            f"{seen}, so the model does not seem to take raw pixels from 0 to 255, as the file will. "
            "Say what it expects with input_range=(0, 1) or the like, or with mean= and std=. "
            "If the input is not an image, pass pixels=False."
        )
