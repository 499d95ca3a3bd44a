import numpy as np
import pytest

from keras_mutualnet import data, datasets
from keras_mutualnet.datasets import cache

X = np.random.default_rng(0).integers(0, 256, (12, 8, 10, 3), np.uint8)
Y = np.arange(12) % 3


@pytest.fixture
def load(tmp_path):
    def load(arrays, **options):
        np.savez_compressed(tmp_path / "d.npz", **arrays)
        return datasets.load(tmp_path / "d.npz", **options)

    return load


def twice(x=X, y=Y, **more):
    return {"x_train": x, "y_train": y, "x_test": x, "y_test": y, **more}


@pytest.mark.parametrize(
    "keys",
    [
        "x_train y_train x_val y_val x_test y_test",
        "X_train Y_train X_valid Y_valid X_test Y_test",
        "train_images train_labels val_images val_labels test_images test_labels",
        "trainX trainY validationX validationY testX testY",
        "images labels val_data val_targets test_x test_y",
        "arr_0 arr_1 x_val y_val x_test y_test",
    ],
)
def test_key_spellings(load, keys):
    splits = load(dict(zip(keys.split(), [X[:6], Y[:6], X[6:8], Y[6:8], X[8:], Y[8:]], strict=True)))
    assert splits.labels == ("0", "1", "2")
    for split, rows in (
        (splits.train, slice(6)),
        (splits.validation, slice(6, 8)),
        (splits.test, slice(8, 12)),
    ):
        np.testing.assert_array_equal(split.x, X[rows])
        np.testing.assert_array_equal(split.y, Y[rows])


@pytest.mark.parametrize("x", [X / 255, X.astype(np.float32), X.astype(np.int64), X.transpose(0, 3, 1, 2)])
def test_units_and_layouts_of_images(load, x):
    np.testing.assert_array_equal(load(twice(x)).test.x, X)


@pytest.mark.parametrize(
    ("arrays", "labels"),
    [
        ({"y": Y[:, None]}, ("0", "1", "2")),
        ({"y": Y.astype(float)}, ("0", "1", "2")),
        ({"y": np.eye(3)[Y]}, ("0", "1", "2")),
        ({"y": Y + 9}, ("9", "10", "11")),
        ({"y": np.array(["ant", "bee", "e\u0301"])[Y]}, ("ant", "bee", "é")),
        ({"y": np.array([b"a", b"b", b"c"])[Y]}, ("a", "b", "c")),
        ({"class_names": ["z", "y", "x"]}, ("z", "y", "x")),
        ({"y": np.array(["z", "y", "x"])[Y], "classes": ["z", "y", "x"]}, ("z", "y", "x")),
    ],
)
def test_kinds_of_labels(load, arrays, labels):
    splits = load(twice(**arrays))
    assert splits.labels == labels
    np.testing.assert_array_equal(splits.test.y, Y)


def test_resizing_and_channels(load):
    np.testing.assert_allclose(load(twice(), size=(5, 16)).test.x, data.resize(X, (5, 16)), atol=0.51)
    np.testing.assert_allclose(load(twice(), channels=1).test.x[..., 0], X @ [0.299, 0.587, 0.114], atol=0.51)
    assert load(twice(X[..., 0])).image_shape == (8, 10, 1)
    np.testing.assert_array_equal(load(twice(X[..., 0]), channels=3).test.x, X[..., [0, 0, 0]])


def test_a_large_file_streams_from_the_cache_with_the_same_result(load, cache_dir, monkeypatch):
    small = load(twice(X / 255), size=6)
    assert not cache_dir.exists()
    monkeypatch.setattr(cache, "IN_MEMORY_BYTES", 1000)
    large = load(twice(X / 255), size=6)
    assert isinstance(large.train.x, np.memmap)
    assert len(list(cache_dir.rglob("*.npy"))) == 3
    np.testing.assert_array_equal(large.train.x, small.train.x)
    assert large.digest == small.digest
    assert load(twice(1 - X / 255), size=6).digest != large.digest


@pytest.mark.parametrize("limit", [10, cache.IN_MEMORY_BYTES])
def test_pickled_objects_are_never_loaded(load, tmp_path, monkeypatch, limit):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    monkeypatch.setattr(cache, "IN_MEMORY_BYTES", limit)
    with pytest.raises(ValueError, match=r"y\.npy.*could run code"):
        load({"x": X, "y": np.array([Trap()] * 12)})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"pictures": X, "y": Y}, "no train images; its arrays are: 'pictures', 'y'"),
        ({"x": X, "y": Y, "x_test": X}, "no test labels"),
        ({"x": X, "images": X, "y": Y}, "'x' and 'images' could both be"),
        ({"x": X, "y": Y[:5]}, "12 images and 5 labels"),
        ({"x": X.reshape(12, -1), "y": Y}, r"uint8 of shape \(12, 240\)"),
        ({"x": X[:0], "y": Y[:0]}, r"shape \(0, 8"),
        ({"x": X / 127.5 - 1, "y": Y}, "run from -1 to 1"),
        ({"x": np.where(X == 7, np.nan, X), "y": Y}, "run from nan"),
        (twice(x_test=X / 255), "in 0-1 and others in 0-255"),
        ({"x": X, "y": Y / 2}, "one class for each image"),
        ({"x": X, "y": np.ones((12, 3))}, "one class for each image"),
        ({"x": X, "y": Y * 0}, "one class only"),
        (twice(y_test=Y + 1), "test split.*not in the training split: '3'"),
        (twice(class_names=["a", "b"]), "must be in 0-1. They run from 0 to 2"),
        (twice(class_names=["a", "b", "c", "d"]), "are empty: 'd'"),
        (twice(class_names=["a", "b", "c\nd"]), "not one line"),
        (twice(class_names=["a", "é", "e\u0301"]), "More than one class"),
        (twice(class_names=[b"a", b"b", b"\xff"]), "not UTF-8"),
    ],
)
def test_bad_content_is_named(load, arrays, message):
    with pytest.raises(ValueError, match=message):
        load(arrays)


def test_a_damaged_file_is_named(tmp_path):
    path = tmp_path / "d.npz"
    np.savez(path, x=X, y=Y)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(ValueError, match=r"d\.npz is damaged"):
        datasets.load(path)


def test_the_demo(tmp_path, cache_dir, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "demo").mkdir()
    splits = datasets.load(datasets.DEMO)
    assert (splits.image_shape, splits.test, splits.labels[9]) == ((28, 28, 1), None, "Ankle boot")
    assert np.bincount(splits.train.y).tolist() == [600] * 10
    assert np.bincount(splits.validation.y).tolist() == [100] * 10
    assert not {x.tobytes() for x in splits.train.x} & {x.tobytes() for x in splits.validation.x}
    assert not cache_dir.exists()
