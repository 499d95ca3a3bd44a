import unicodedata
from pathlib import Path

import numpy as np
import pytest

from keras_mutualnet import datasets
from tests.datasets.pictures import FORMS, make_folder, picture, save

CLASSES = ("crème brûlée", "hot dog", "pâté <&> 'x'")


def parts(splits):
    return [split for split in (splits.train, splits.validation, splits.test) if split is not None]


def litter(folder):
    for name in (".DS_Store", "._000.jpg", "Thumbs.db", "LICENSE.txt", "desktop.ini"):
        (folder / name).write_bytes(b"BM is how a bitmap starts, but this is none")
    save(folder / ".ipynb_checkpoints" / "000-checkpoint.png", picture(0))
    save(folder / "__MACOSX" / "hot dog" / "000.png", picture(0))


@pytest.mark.filterwarnings("error::UserWarning:keras_mutualnet")
@pytest.mark.parametrize("folders", [("",), ("train", "test"), ("Training", "valid", "test")])
def test_a_messy_folder_equals_its_clean_twin(tmp_path, folders):
    clean, messy = tmp_path / "clean", tmp_path / "messy"
    for number, folder in enumerate(folders):
        for index, write in enumerate(FORMS.values()):
            label = CLASSES[index % 3]
            # As if the first split came from a Mac.
            spelled = unicodedata.normalize("NFC" if number else "NFD", label)
            pixels = picture([number, index], 40 + index, 90 - index)
            seen = write(messy / folder / spelled / f"{index:03} é", pixels)
            save(clean / folder / label / f"{index:03}.png", seen)
    for folder in [messy, *(path for path in messy.rglob("*") if path.is_dir())]:
        litter(folder)

    expected, found = datasets.load(clean, (24, 32)), datasets.load(messy, (24, 32))
    assert found.labels == expected.labels == CLASSES
    assert found.image_shape == (24, 32, 3)
    assert sum(map(len, parts(found))) == len(folders) * len(FORMS)
    for ours, twin in zip(parts(found), parts(expected), strict=True):
        np.testing.assert_array_equal(ours.y, twin.y)
        assert np.abs(ours.x.astype(int) - twin.x).mean(axis=(1, 2, 3)).max() < 2.5


def test_each_row_is_its_file_as_read_image_reads_it(tmp_path):
    splits = datasets.load(make_folder(tmp_path / "d", {"a": 90, "b": 50}), 16)
    for split in parts(splits):
        for x, y, path in zip(split.x, split.y, split.files, strict=True):
            np.testing.assert_array_equal(x, datasets.read_image(path, 16, 3))
            assert splits.labels[y] == Path(path).parent.name
    assert set(splits.train.y[:10]) == {0, 1}


def test_indices_follow_the_training_classes(tmp_path):
    counts = {"train/a": 3, "train/b": 3, "train/c": 3, "val/c": 2, "val/b": 0, "test/b": 1}
    splits = datasets.load(make_folder(tmp_path / "d", counts))
    assert splits.labels == ("a", "b", "c")
    assert (len(splits.train), splits.validation.y.tolist(), splits.test.y.tolist()) == (9, [2, 2], [1])


def test_missing_splits_are_drawn_from_each_class_by_seed(tmp_path):
    root = make_folder(tmp_path / "d", {"a": 40, "b": 10, "c": 2, "d": 1})
    splits = datasets.load(root)
    counts = [np.bincount(split.y, minlength=4).tolist() for split in parts(splits)]
    assert counts == [[32, 8, 1, 1], [4, 1, 1, 0], [4, 1, 0, 0]]
    assert len({path for split in parts(splits) for path in split.files}) == 53
    assert datasets.load(root).test.files == splits.test.files
    other = datasets.load(root, seed=1)
    assert other.test.files != splits.test.files
    assert other.digest != splits.digest
    np.testing.assert_array_equal(other.test.x[0], datasets.read_image(other.test.files[0]))
    assert datasets.load(root, test_fraction=0).test is None


@pytest.mark.parametrize(("given", "drawn"), [("test", "validation"), ("validation", "test")])
def test_a_given_split_stays_whole(tmp_path, given, drawn):
    root = make_folder(tmp_path / "d", {"train/a": 10, "train/b": 10, f"{given}/a": 4, f"{given}/b": 4})
    splits = datasets.load(root)
    assert [Path(path).parts[-3] for path in getattr(splits, given).files] == [given] * 8
    assert [Path(path).parts[-3] for path in getattr(splits, drawn).files] == ["train"] * 2


def test_a_train_can_be_a_vehicle(tmp_path):
    root = make_folder(tmp_path / "d", {"bus": 3, "train": 3, "train/steam": 1})
    assert datasets.load(root).labels == ("bus", "train")


def test_subfolders_and_links_are_followed_once(tmp_path):
    root = make_folder(tmp_path / "d", {"a/2020": 2, "a/2021": 2, "b": 3})
    (root / "a" / "2020" / "loop").symlink_to(root)
    (root / "b" / "more").symlink_to(make_folder(tmp_path / "elsewhere", {"x": 2}))
    assert np.bincount(np.concatenate([split.y for split in parts(datasets.load(root))])).tolist() == [4, 5]


def test_images_that_are_left_out_or_doubtful_are_reported(tmp_path):
    root = make_folder(tmp_path / "d", {"train/a": 3, "train/b": 3, "unsorted": 1})
    save(root / "cover.png", picture(0))
    with pytest.warns(UserWarning, match=r"'cover\.png', 'unsorted'"):
        assert datasets.load(root).labels == ("a", "b")
    with pytest.warns(UserWarning, match="'test' is taken as a class"):
        datasets.load(make_folder(tmp_path / "e", {"a": 3, "b": 3, "test": 3}))


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([(20, 30), (20, 30)], (20, 30)),
        ([(20, 30), (30, 20)], (32, 32)),
        ([(200, 300), (300, 200)], (128, 128)),
        ([(300, 600), (300, 600)], (128, 128)),
    ],
)
def test_the_default_size(tmp_path, sizes, expected):
    for name, (height, width) in zip("ab", sizes, strict=True):
        make_folder(tmp_path / "d", {name: 3}, height=height, width=width)
    assert datasets.load(tmp_path / "d").train.x.shape[1:] == (*expected, 3)


def test_one_color_image_makes_the_set_color(tmp_path):
    for index in range(6):
        save(tmp_path / "d" / "ab"[index % 2] / f"{index}.png", picture(index)[..., 0])
    assert datasets.load(tmp_path / "d").image_shape == (40, 56, 1)
    assert datasets.load(tmp_path / "d", channels=3).train.x.shape[1:] == (40, 56, 3)
    save(tmp_path / "d" / "b" / "9.png", picture(9))
    assert datasets.load(tmp_path / "d").image_shape == (40, 56, 3)


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({"": 3}, "has no class folders"),
        ({"a": 3}, "one class only.*'a'"),
        ({"photos/a": 3, "photos/b": 3}, "one class only.*'photos'.*pass its path"),
        ({"a": 3, "b": 3, "c": 0}, "are empty: 'c'"),
        ({"a": 1, "b": 1}, "none to validate on"),
        ({"train/cat": 3, "train/dog": 3, "val/Dog": 1}, "val are not in the training.*meant to be 'dog'"),
        ({"train/a": 3, "train/b": 3, "test/z": 1}, "test are not in the training split: 'z'"),
        ({"train/a": 3, "train/b": 3, "test": 2}, "test has no class folders"),
        ({"train/a": 3, "train/b": 3, "val/a": 0}, "val holds no images"),
        ({"train/a": 3, "train/b": 3, "val/a": 1, "valid/a": 1}, "both the validation split"),
        ({"a": 3, "b": 3, "test/a": 1}, "no 'train' folder"),
        ({"a": 3, "b\nc": 3}, r"'b\\nc'.*not one line"),
        ({"a": 3, "b\u2028c": 3}, "not one line"),
        ({"a": 3, " ": 3}, "not one line"),
        ({"a": 3, "a ": 3}, "More than one class.*'a'"),
    ],
)
def test_a_bad_layout_is_named_before_anything_is_decoded(tmp_path, cache_dir, counts, message):
    with pytest.raises(ValueError, match=message):
        datasets.load(make_folder(tmp_path / "d", counts))
    assert not cache_dir.exists()


def test_all_bad_images_are_named_at_once_and_nothing_is_cached(tmp_path, cache_dir):
    root = make_folder(tmp_path / "d", {"train/a": 3, "train/b": 3, "test/a": 1})
    cut = root / "train/a/001.png"
    cut.write_bytes(cut.read_bytes()[:500])
    (root / "train/b/empty.jpg").touch()
    (root / "train/b/link.jpg").symlink_to(tmp_path / "nowhere")
    (root / "test/a/phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(datasets.BadImageError) as caught:
        datasets.load(root)
    lines = str(caught.value).splitlines()[1:]
    assert [Path(line.split("'")[1]).name for line in lines] == [
        "phone.HEIC",
        "001.png",
        "empty.jpg",
        "link.jpg",
    ]
    assert "truncated" in lines[1]
    assert not list(cache_dir.rglob("*.npy"))


def test_a_flood_of_bad_images_gets_a_short_message(tmp_path):
    root = make_folder(tmp_path / "d", {"a": 3, "b": 3})
    for index in range(300):
        (root / "a" / f"{index}.jpg").touch()
    with pytest.raises(ValueError, match="reading stopped") as caught:
        datasets.load(root)
    assert len(str(caught.value).splitlines()) == 22


@pytest.mark.parametrize(
    "arguments",
    [
        *({"size": size} for size in (0, (8, 8, 3), 1.5, "32", 100_000)),
        *({"channels": 4}, {"seed": -1}, {"validation_fraction": 0}, {"test_fraction": 0.95}),
    ],
)
def test_bad_arguments_are_named(arguments):
    with pytest.raises(ValueError, match=f"Received:.*{next(iter(arguments))}="):
        datasets.load("demo", **arguments)


def test_a_source_that_is_none_of_the_kinds_lists_them(tmp_path):
    for missing in (tmp_path / "cifar10", "cifar11", ""):
        with pytest.raises(FileNotFoundError, match="cifar10, cifar100, svhn, fashion_mnist, demo"):
            datasets.load(missing)
    (tmp_path / "photos.zip").touch()
    with pytest.raises(ValueError, match="unpack it"):
        datasets.load(tmp_path / "photos.zip")
