"""One image file to pixels, as a person sees it."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from keras_mutualnet.datasets.shapes import MAX_PIXELS, Size, as_size, check_channels
from keras_mutualnet.files import PathLike

# Pillow knows more, but some of those start other programs (EPS), and others have no signature.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
_GRAY_MODES = {"1", "L", "LA", "I", "I;16", "I;16L", "I;16B"}
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)
_DRAFT_MARGIN = 4
"""A large JPEG is decoded at a reduced scale, of at least this many times the wanted size."""


class BadImageError(ValueError):
    """A file that cannot be used as an image. The message names the file, the cause and the cure."""


def read_image(path: PathLike, size: Size | None = None, channels: int = 3) -> np.ndarray:
    """Reads one image exactly as `load` does: upright, on white where transparent, resized with no crop.

    Args:
        path: A JPEG, PNG, WebP, BMP, GIF, TIFF or PNM file, whatever its extension.
        size: An int or `(height, width)`. `None` keeps the image's own.
        channels: 3 for RGB, or 1 for grayscale.

    Returns:
        Raw pixels, uint8 `(height, width, channels)`.

    Raises:
        BadImageError: A `ValueError`, if the file is missing, damaged, no image or past `MAX_PIXELS`.
    """
    check_channels(channels)
    return decode(path, None if size is None else as_size(size), channels).copy()


def decode(path: PathLike, size: tuple[int, int] | None, channels: int) -> np.ndarray:
    """`read_image` for checked arguments; the result is read-only."""
    with _opened(path) as source:
        # Asking for a square suits either orientation.
        draft = source.draft(None, (_DRAFT_MARGIN * max(size),) * 2) if size else None
        source.load()
        orientation = _orientation(source)
        image = _opaque(source, "RGB" if channels == 3 else "L")
        if size:
            height, width = size[::-1] if orientation in _SIDEWAYS else size
            # Pillow's bilinear filter is antialiased: it is `data.resize`, to within rounding.
            image = image.resize((width, height), Image.Resampling.BILINEAR, draft[1] if draft else None)
        if orientation in _UPRIGHT:
            image = image.transpose(_UPRIGHT[orientation])
        return np.frombuffer(image.tobytes(), np.uint8).reshape(image.height, image.width, channels)


def header_shape(path: PathLike) -> tuple[int, int, int] | None:
    """The upright `(height, width, channels)` of an image, or `None` if the file is not one."""
    try:
        with _opened(path) as image:
            # A PNG has to be decoded to find its EXIF block, unless that came in the header.
            sideways = "exif" in image.info and _orientation(image) in _SIDEWAYS
            height, width = image.size if sideways else image.size[::-1]
            return height, width, 1 if image.mode in _GRAY_MODES else 3
    except BadImageError:
        return None


@contextmanager
def _opened(path: PathLike) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except MemoryError:
        raise
    except Exception as error:  # On damaged files Pillow's parsers raise a dozen unrelated types.
        raise BadImageError(f"{os.fspath(path)!r} {_explain(error)}") from error


def _explain(error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError | Image.DecompressionBombWarning):
        return f"is past the limit of {MAX_PIXELS:,} pixels. Scale it down or remove it."
    if isinstance(error, UnidentifiedImageError):
        return "is not a JPEG, PNG, WebP, BMP, GIF, TIFF or PNM image. Convert it to one or remove it."
    if isinstance(error, OSError) and error.strerror:
        return f"cannot be read ({error.strerror}). Check its path and permissions."
    return f"cannot be decoded: {error}. Replace it with a good copy or remove it."


def _orientation(image: Image.Image) -> int:
    try:
        return image.getexif().get(ExifTags.Base.Orientation, 1)
    except SyntaxError, struct.error:  # A viewer shows an image with a damaged EXIF block as it is stored.
        return 1


def _opaque(image: Image.Image, mode: str) -> Image.Image:
    if image.mode == "F":
        raise ValueError("its pixels are floating-point, with no fixed range; use 8 or 16 bits")
    if image.mode.startswith("I"):
        # `convert` would clip 16 bits at 255 instead of scaling them.
        image = Image.fromarray(((np.asarray(image, np.int32).clip(0, 65535) + 128) // 257).astype(np.uint8))
    elif image.has_transparency_data:
        layer = image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    return image if image.mode == mode else image.convert(mode)
