"""The size and channels that images are brought to."""

import math
import statistics
from collections.abc import Sequence
from numbers import Integral

type Size = int | Sequence[int]
type Shape = tuple[int, int, int]

MAX_PIXELS = 80_000_000
"""An image with more is refused from its header, before any memory is set aside for it."""

_LARGEST_NATIVE_SIDE = 512
_DEFAULT_SIDE = 128


def as_size(size: Size) -> tuple[int, int]:
    """Checks an int or `(height, width)`, and returns `(height, width)`."""
    sides = tuple(size) if isinstance(size, Sequence) else (size, size)
    if len(sides) == 2 and all(isinstance(side, Integral) for side in sides):
        height, width = map(int, sides)
        if min(height, width) > 0 and height * width <= MAX_PIXELS:
            return height, width
    raise ValueError(
        f"size must be a positive int or (height, width), of at most {MAX_PIXELS:,} pixels. "
        f"Received: size={size!r}"
    )


def check_channels(channels: int) -> None:
    if channels not in (1, 3):
        raise ValueError(f"channels must be 1 (grayscale) or 3 (RGB). Received: channels={channels!r}")


def default_size(sizes: Sequence[tuple[int, int]]) -> tuple[int, int]:
    """The size that `sizes` share, unless it is a camera's; or else a square, not far past their median."""
    if len(set(sizes)) == 1 and max(sizes[0]) <= _LARGEST_NATIVE_SIDE:
        return sizes[0]
    median = statistics.median([math.sqrt(height * width) for height, width in sizes] or [_DEFAULT_SIDE])
    side = min(_DEFAULT_SIDE, 8 * math.ceil(median / 8))
    return side, side
