import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from keras_mutualnet import data, datasets
from tests.datasets.pictures import FORMS, picture, save, turned


def difference(a, b):
    assert a.shape == b.shape
    return np.abs(np.asarray(a, float) - np.asarray(b, float))


@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_read_as_a_person_sees_it(tmp_path, form):
    seen = FORMS[form](tmp_path / "a", picture(0))
    (path,) = tmp_path.iterdir()
    image = datasets.read_image(path)
    assert image.dtype == np.uint8
    assert difference(image, seen).mean() < 2.5
    gray = seen @ [[0.299], [0.587], [0.114]]
    assert (
        difference(datasets.read_image(path, (24, 16), 1), data.resize(gray[None], (24, 16))[0]).mean() < 2.5
    )


@pytest.mark.parametrize("size", [(16, 16), (13, 29), (90, 70), (40, 56)])
def test_resizing_is_the_projects_one_rule(tmp_path, size):
    noise = np.random.default_rng(0).integers(0, 256, (40, 56, 3), np.uint8)
    image = datasets.read_image(save(tmp_path / "a.png", noise), size)
    assert difference(image, data.resize(noise[None], size)[0]).max() <= 1.01


@pytest.mark.parametrize("orientation", [1, 6, 7])
def test_a_large_jpeg_decoded_at_a_reduced_scale_stays_near_the_rule(tmp_path, orientation):
    blocks = np.random.default_rng(0).integers(0, 256, (41, 55, 3), np.uint8)
    pixels = blocks.repeat(19, axis=0).repeat(19, axis=1)  # Sharp edges, and no multiple of 8.
    turned(orientation)(tmp_path / "a", pixels)
    error = difference(
        datasets.read_image(tmp_path / "a.jpg", (20, 24)), data.resize(pixels[None], (20, 24))[0]
    )
    assert error.mean() < 0.7
    assert error.max() < 6


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [9_000, 12_000, 60_000])
def test_an_image_past_the_limit_is_refused_from_its_header(tmp_path, side):
    path = save(tmp_path / "huge.png", picture(0))
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
    with pytest.raises(datasets.BadImageError, match=r"huge\.png.*limit of 80,000,000 pixels.*Scale it down"):
        datasets.read_image(path, 32)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".bmp", ".gif"])
def test_a_truncated_image_is_refused(tmp_path, suffix):
    path = save(tmp_path / f"cut{suffix}", picture(0, 200, 200))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(datasets.BadImageError, match=rf"cut\{suffix}.*remove it"):
        datasets.read_image(path, 16)


def test_other_bad_files_are_named(tmp_path):
    with pytest.raises(ValueError, match=r"gone\.jpg.*No such file"):
        datasets.read_image(tmp_path / "gone.jpg")
    with pytest.raises(ValueError, match="is not a JPEG"):
        datasets.read_image(save(tmp_path / "a.jpg", picture(0), format="EPS"))
    with pytest.raises(ValueError, match="floating-point"):
        datasets.read_image(save(tmp_path / "a.tif", Image.new("F", (4, 4), 0.5)))
