"""Pictures for tests, and every form that one can take on disk."""

import numpy as np
from PIL import ExifTags, Image


def picture(seed, height=40, width=56):
    """Smooth, so that lossy formats keep it, and without symmetry, so that a wrong turn shows."""
    coarse = np.random.default_rng(seed).integers(0, 256, (3, 4, 3), np.uint8)
    return np.array(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def make_folder(root, counts, seed=0, **size):
    """Writes `counts[folder]` different PNG files into each folder."""
    for number, (folder, count) in enumerate(counts.items()):
        (root / folder).mkdir(parents=True)
        for index in range(count):
            save(root / folder / f"{index:03}.png", picture([seed, number, index], **size))
    return root


# Each form writes `pixels` to `stem` plus a suffix, and returns the RGB pixels that a person would see.

_JPEG = {"format": "JPEG", "quality": 97, "subsampling": 0}


def _named(stem, suffix):
    return stem.with_name(stem.name + suffix)


def _plain(suffix, mode="RGB", **options):
    def write(stem, pixels):
        save(_named(stem, suffix), Image.fromarray(pixels).convert(mode), **options)
        return pixels

    return write


def _gray(suffix, factor=1, dtype=np.uint8, **options):
    def write(stem, pixels):
        save(_named(stem, suffix), (pixels[..., 0].astype(int) * factor).astype(dtype), **options)
        return pixels[..., [0, 0, 0]]

    return write


def _alpha(suffix, colors=(0, 1, 2), **options):
    def write(stem, pixels):
        alpha = np.tile(np.linspace(0, 255, pixels.shape[1]).astype(np.uint8), (len(pixels), 1))[..., None]
        color = pixels[..., list(colors)]
        save(_named(stem, suffix), np.dstack([color, alpha]), **options)
        seen = color * (alpha / 255) + (255 - alpha)
        return np.broadcast_to(seen.round().astype(np.uint8), pixels.shape)

    return write


def _palette(suffix, transparent=False):
    def write(stem, pixels):
        indices = pixels[..., 0] // 32
        colors = np.random.default_rng(0).integers(0, 256, (8, 3), np.uint8)
        image = Image.fromarray(indices)
        image.putpalette(colors.tobytes())
        clear = int(indices[20, 20])
        save(_named(stem, suffix), image, **({"transparency": clear} if transparent else {}))
        return np.where((indices == clear)[..., None] & transparent, np.uint8(255), colors[indices])

    return write


# How a camera stores an upright scene under each EXIF orientation.
STORED = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a),
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def turned(orientation, suffix=".jpg", options=_JPEG):
    def write(stem, pixels):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        save(_named(stem, suffix), STORED[orientation](pixels), exif=exif, **options)
        return pixels

    return write


FORMS = {
    "upper-case JPG": _plain(".JPG", **_JPEG),
    "jpeg": _plain(".jpeg", **_JPEG),
    "progressive": _plain(".jpg", progressive=True, **_JPEG),
    "CMYK": _plain(".jpg", "CMYK", **_JPEG),
    "damaged EXIF": _plain(".png", exif=b"Exif\0\0nonsense"),
    "WebP": _plain(".webp", quality=97),
    "BMP": _plain(".bmp"),
    "TIFF": _plain(".tif"),
    "PPM": _plain(".ppm"),
    "PNG named jpg": _plain(".jpg", format="PNG"),
    "JPEG named dat": _plain(".dat", **_JPEG),
    "no extension": _plain("", format="PNG"),
    "gray PNG": _gray(".png"),
    "gray JPEG": _gray(".jpg", **_JPEG),
    "16-bit PNG": _gray(".png", 257, np.uint16),
    "16-bit TIFF": _gray(".tiff", 257, ">u2"),
    "16-bit PGM": _gray(".pgm", 257, np.uint16),
    "alpha PNG": _alpha(".png"),
    "alpha WebP": _alpha(".webp", lossless=True),
    "gray alpha PNG": _alpha(".png", colors=(0,)),
    "palette PNG": _palette(".png"),
    "palette GIF": _palette(".gif"),
    "transparent palette": _palette(".png", transparent=True),
    **{f"EXIF {orientation}": turned(orientation) for orientation in STORED},
    "EXIF PNG": turned(6, ".png", {}),
    "EXIF WebP": turned(8, ".webp", {"lossless": True}),
    "EXIF TIFF": turned(6, ".tif", {}),
}
