"""From a width to a channel count."""


def round_count(size: int, width: float, divisor: int) -> int:
    """The number of a layer's `size` channels that run at `width`.

    It is the nearest multiple of `divisor`, at least one divisor, and one divisor more if rounding
    lost over 10%. It never passes `size`, and is `size` at width 1.

    >>> [round_count(32, width, 8) for width in (0.1, 0.3, 0.35, 1.0)]
    [8, 16, 16, 32]
    """
    if width >= 1:
        return size
    target = round(size * width, 6)  # 0.7 * 40 must not fall just short of 28.
    count = max(divisor, int(target / divisor + 0.5) * divisor)
    if count < 0.9 * target:
        count += divisor
    return min(count, size)
