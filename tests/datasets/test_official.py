"""The public sets' formats, on small files that are written here after their published descriptions."""

import gzip
import hashlib
import pickle
import struct
import tarfile

import numpy as np
import pytest
import scipy.io

from keras_mutualnet import datasets
from keras_mutualnet.datasets import downloads, official
from tests.datasets.pictures import make_folder

X = np.random.default_rng(0).integers(0, 256, (60, 32, 32, 3), np.uint8)
Y = np.array([9, 0, 0, 3, 0, 2, 7, 2, 5, 5, *(np.arange(50) % 10)], np.uint8)
NAMES = [f"class_{9 - index}" for index in range(10)]
PLANES = np.concatenate([X[..., color].reshape(60, -1) for color in range(3)], axis=1)


class Python2Pickler(pickle._Pickler):
    """Writes text and bytes as Python 2 did, when the CIFAR files were made."""

    def save(self, value, save_persistent_id=True):
        if not isinstance(value, str | bytes):
            return super().save(value, save_persistent_id)
        content = value.encode() if isinstance(value, str) else value
        return self.write(pickle.BINSTRING + struct.pack("<i", len(content)) + content)


def dump(path, value):
    with path.open("wb") as file:
        Python2Pickler(file, protocol=2).dump(value)
    path.write_bytes(path.read_bytes().replace(b"numpy._core", b"numpy.core"))


CIFAR10 = {f"data_batch_{n + 1}": slice(10 * n, 10 * n + 10) for n in range(5)} | {
    "test_batch": slice(50, 60)
}
TWO = {"train": slice(50), "test": slice(50, 60)}


def cifar10_python(folder):
    for name, rows in CIFAR10.items():
        dump(folder / name, {"data": PLANES[rows], "labels": Y[rows].tolist(), "batch_label": name})
    dump(folder / "batches.meta", {"label_names": NAMES, "num_vis": 3072})


def cifar100_python(folder):
    for name, rows in TWO.items():
        coarse = (Y[rows] // 5).tolist()
        dump(folder / name, {"data": PLANES[rows], "fine_labels": Y[rows].tolist(), "coarse_labels": coarse})
    dump(folder / "meta", {"fine_label_names": NAMES, "coarse_label_names": ["a", "b"]})


def cifar10_binary(folder):
    for name, rows in CIFAR10.items():
        np.column_stack([Y, PLANES])[rows].tofile(folder / f"{name}.bin")
    (folder / "batches.meta.txt").write_text("\n".join(NAMES) + "\n\n")


def cifar100_binary(folder):
    for name, rows in TWO.items():
        np.column_stack([Y // 5, Y, PLANES])[rows].tofile(folder / f"{name}.bin")
    (folder / "fine_label_names.txt").write_text("\n".join(NAMES))


def svhn(folder):
    for name, rows in TWO.items():
        arrays = {"X": np.stack(list(X[rows]), axis=-1), "y": np.where(Y == 0, 10, Y)[rows, None]}
        scipy.io.savemat(folder / f"{name}_32x32.mat", arrays)


def idx(folder, y=Y, suffix=".gz"):
    for name, rows in zip(("train", "t10k"), TWO.values(), strict=True):
        for kind, array in (("images-idx3", X[rows, :, :, 0]), ("labels-idx1", y[rows])):
            content = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()
            (folder / f"{name}-{kind}-ubyte{suffix}").write_bytes(
                gzip.compress(content) if suffix else content
            )


def write(folder, writer, **options):
    folder.mkdir(parents=True)
    writer(folder, **options)
    return folder


def pack(folder, path):
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w:gz") as archive:
        archive.add(folder, folder.name)
    return path


def check(splits, x=X):
    np.testing.assert_array_equal(splits.test.x, x[50:])
    np.testing.assert_array_equal(splits.test.y, Y[50:])
    found = [
        pair for split in (splits.train, splits.validation) for pair in zip(split.x, split.y, strict=True)
    ]
    expected = zip(x[:50], Y[:50], strict=True)
    assert sorted((a.tobytes(), b) for a, b in found) == sorted((a.tobytes(), b) for a, b in expected)


@pytest.mark.parametrize(
    ("writer", "unpacked", "packed"),
    [
        (cifar10_python, "cifar-10-batches-py", "cifar-10-python.tar.gz"),
        (cifar100_python, "cifar-100-python", "cifar-100-python.tar.gz"),
        (cifar10_binary, "cifar-10-batches-bin", "cifar-10-binary.tar.gz"),
        (cifar100_binary, "cifar-100-binary", "cifar-100-binary.tar.gz"),
    ],
)
def test_cifar_packed_and_unpacked(tmp_path, writer, unpacked, packed):
    folder = write(tmp_path / "a" / unpacked, writer)
    archive = pack(folder, tmp_path / "b" / packed)
    for source in (folder, folder.parent, next(folder.iterdir()), archive, archive.parent):
        splits = datasets.load(source)
        check(splits)
        assert splits.labels == tuple(NAMES)


def test_svhn_calls_zero_ten(tmp_path):
    splits = datasets.load(write(tmp_path / "d", svhn))
    check(splits)
    assert splits.labels == tuple("0123456789")


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_fashion_mnist(tmp_path, suffix):
    splits = datasets.load(write(tmp_path / "d", idx, suffix=suffix))
    check(splits, X[..., :1])
    assert splits.labels == datasets.load("demo").labels


def test_other_idx_files_are_not_labelled_as_clothes(tmp_path):
    assert datasets.load(write(tmp_path / "d", idx, y=Y[::-1])).labels == tuple("0123456789")


def test_a_pickle_that_would_run_code_is_refused(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    folder = write(tmp_path / "d", cifar10_python)
    dump(folder / "test_batch", {"data": Trap()})
    with pytest.raises(ValueError, match=r"asks to run .*open"):
        datasets.load(folder)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("writer", [cifar10_python, cifar10_binary, svhn, idx])
def test_a_cut_or_missing_file_is_refused(tmp_path, writer):
    path = max(write(tmp_path / "d", writer).iterdir(), key=lambda path: path.stat().st_size)
    for length in (5000, 0):
        path.write_bytes(path.read_bytes()[:length])
        with pytest.raises(ValueError, match="Download it again"):
            datasets.load(path.parent)
    path.unlink()
    with pytest.raises(ValueError, match=f"lacks '{path.name.removesuffix('.gz')}'"):
        datasets.load(path.parent)


def test_an_oversized_file_and_an_ambiguous_folder_are_refused(tmp_path, monkeypatch):
    archive = pack(write(tmp_path / "a", cifar10_python), tmp_path / "b" / "cifar-10-python.tar.gz")
    idx(archive.parent)
    with pytest.raises(ValueError, match="holds CIFAR-10 and Fashion-MNIST"):
        datasets.load(archive.parent)
    monkeypatch.setattr(official, "_MAX_FILE_BYTES", 10_000)
    for source in (archive, archive.parent / "train-images-idx3-ubyte.gz"):
        with pytest.raises(ValueError, match="past the limit"):
            datasets.load(source)


@pytest.fixture
def published(tmp_path, monkeypatch):
    """A local file that stands in for CIFAR-10's address."""
    archive = pack(write(tmp_path / "a", cifar10_python), tmp_path / "b" / "cifar-10-python.tar.gz")
    checksum = hashlib.sha256(archive.read_bytes()).hexdigest()
    monkeypatch.setitem(downloads.DOWNLOADS, "cifar10", {archive.as_uri(): checksum})
    monkeypatch.chdir(tmp_path)
    return archive


def test_a_name_is_downloaded_once(published, capsys):
    check(datasets.load("cifar10"))
    assert not capsys.readouterr().out
    published.unlink()
    check(datasets.load("CIFAR-10"))


def test_a_wrong_or_failed_download_gives_the_cure(published):
    published.write_bytes(b"not what was published")
    with pytest.raises(ConnectionError, match="hash does not match"):
        datasets.load("cifar10")
    published.unlink()
    with pytest.raises(ConnectionError, match="pass the path of their folder"):
        datasets.load("cifar10")


def test_a_local_folder_comes_before_a_name(published, tmp_path):
    make_folder(tmp_path / "cifar10", {"a": 3, "b": 3})
    assert datasets.load("cifar10").labels == ("a", "b")
