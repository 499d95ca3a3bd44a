import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from keras_mutualnet import datasets
from keras_mutualnet.datasets import decoding
from tests.datasets.pictures import make_folder, picture, save


@pytest.fixture
def root(tmp_path):
    return make_folder(tmp_path / "d", {"a": 5, "b": 5})


@pytest.fixture
def decoded(monkeypatch):
    """The files that have been decoded."""
    paths, decode = [], decoding.decode
    monkeypatch.setattr(decoding, "decode", lambda path, *rest: paths.append(path) or decode(path, *rest))
    return paths


def arrays(cache_dir):
    return list(cache_dir.rglob("*.npy"))


def test_images_are_decoded_once_even_by_loaders_that_start_together(root, decoded):
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(datasets.load, [root] * 3)
    assert {other.digest for other in others} == {first.digest}
    assert sum(len(y) for _, y in first.train.batches(4, epochs=2)) == 12
    assert len(decoded) == len(set(decoded)) == 10
    assert isinstance(first.train.x, np.memmap)
    assert not first.train.x.flags.writeable


def test_a_replaced_file_with_the_same_size_and_date_is_noticed(root, cache_dir):
    path = save(root / "a" / "x.bmp", picture(1))
    before, status = datasets.load(root), path.stat()
    old_pixels = np.array(before.train.x)
    save(path, picture(2))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size
    assert datasets.load(root).digest != before.digest
    assert len(arrays(cache_dir)) == 1
    np.testing.assert_array_equal(before.train.x, old_pixels)


def test_the_digest_follows_content_and_not_place(root, tmp_path):
    digest = datasets.load(root).digest
    assert datasets.load(shutil.copytree(root, tmp_path / "copy")).digest == digest
    assert datasets.load(root, 16).digest != digest
    (root / "b").rename(root / "c")
    assert datasets.load(root).digest != digest


@pytest.mark.parametrize("kept_bytes", [0, 50, 5000])
def test_a_cache_file_that_was_cut_short_is_written_again(root, cache_dir, kept_bytes):
    expected = np.array(datasets.load(root).test.x)
    os.truncate(*arrays(cache_dir), kept_bytes)
    np.testing.assert_array_equal(datasets.load(root).test.x, expected)


def test_leftovers_and_long_unused_arrays_are_removed(root, cache_dir):
    datasets.load(root, 8)
    (unused,) = arrays(cache_dir)
    datasets.load(root, 12)
    (recent,) = set(arrays(cache_dir)) - {unused}
    datasets.load(root, 16)
    (finished,) = set(arrays(cache_dir)) - {unused, recent}
    killed = finished.rename(finished.with_name(".scratch.npy"))
    os.utime(unused, (0, 0))
    datasets.load(root, 16)
    assert set(arrays(cache_dir)) == {recent, finished}
    assert not killed.exists()


def test_too_little_space_is_refused_before_decoding(root, decoded, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1_000_000))
    with pytest.raises(OSError, match=r"need 64 MB and 1 MB is free.*KERAS_MUTUALNET_CACHE"):
        datasets.load(root)
    assert not decoded


def test_a_disk_that_fills_up_leaves_nothing_behind(root, cache_dir, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space left.*Free some space"):
        patch.setattr(os, "fsync", full)
        datasets.load(root)
    assert not arrays(cache_dir)
    assert len(datasets.load(root).train) == 6


def test_an_unwritable_cache_is_named(root, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match=r"Cannot write to the cache .*file.*cache_dir"):
        datasets.load(root, cache_dir=tmp_path / "file")
