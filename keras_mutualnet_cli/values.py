"""Flag values as people write them."""

import re
from collections.abc import Callable
from typing import Any

from absl import flags

_QUANTITY = re.compile(r"(\d[\d_]*(?:,\d{3})*\.?\d*(?:e\+?\d+)?|\.\d+)\s*(.*)")
_PREFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}
_COUNTS = {prefix + unit: value for prefix, value in _PREFIXES.items() for unit in ("", "mac", "macs")}
_BYTES = {prefix + unit: value for prefix, value in _PREFIXES.items() for unit in ("", "b")}
_BYTES |= {"kib": 2**10, "mib": 2**20, "gib": 2**30}


def _quantity(text: str, units: dict[str, Any], examples: str) -> float:
    match = _QUANTITY.fullmatch(text.strip().casefold().replace("μ", "u"))
    if not match or match[2] not in units or not (number := float(match[1].replace(",", ""))):
        raise ValueError(f"write an amount above 0, such as {examples}")
    return round(number * units[match[2]], 9)


def count(text: str) -> float:
    """
    >>> count("20M"), count("1.5e6"), count("20,000")
    (20000000.0, 1500000.0, 20000.0)
    """
    return _quantity(text, _COUNTS, "20M, 500k or 1.5e6")


def size(text: str) -> float:
    """
    >>> size("256kB"), size("256 KiB"), size("1MB")
    (256000.0, 262144.0, 1000000.0)
    """
    return _quantity(text, _BYTES, "256kB, 256KiB or 1MB")


def milliseconds(text: str) -> float:
    return _quantity(text, {"": 1, "ms": 1, "us": 1e-3, "s": 1e3}, "20ms or 500us")


def share(text: str) -> float:
    """
    >>> share("85%"), share("0.85")
    (0.85, 0.85)
    """
    value = _quantity(text, {"": 1, "%": 0.01}, "0.85 or 85%")
    if value > 1:
        raise ValueError("write a share of at most 1, such as 0.85 or 85%")
    return value


def resolutions(text: str) -> tuple[Any, ...]:
    """
    >>> resolutions("128, 96x64")
    (128, (96, 64))
    """
    if not re.fullmatch(r"([1-9]\d*(x[1-9]\d*)?,)+", text.replace(" ", "") + ","):
        raise ValueError("write sizes in pixels, such as 128,96,64 or 96x128,48x64")
    sizes = [tuple(map(int, part.split("x"))) for part in text.split(",")]
    return tuple(sides if len(sides) > 1 else sides[0] for sides in sizes)


def value_range(text: str) -> tuple[float, float]:
    match = re.fullmatch(r"(-?\d+\.?\d*),(-?\d+\.?\d*)", text.replace(" ", ""))
    if not match or not float(match[1]) < float(match[2]):
        raise ValueError("write the values of a black and a white pixel, such as 0,255 or -1,1")
    return float(match[1]), float(match[2])


def names(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(",") if name.strip())


class Parser(flags.ArgumentParser):
    """Lets absl call one of the functions above."""

    def __init__(self, function: Callable[[str], Any]) -> None:
        self._function = function

    def parse(self, argument: Any) -> Any:
        return self._function(argument) if isinstance(argument, str) else argument
