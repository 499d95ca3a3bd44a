"""Public data sets by name: where their official files are, and their checksums."""

import sys
from contextlib import redirect_stdout
from pathlib import Path

import keras
from filelock import FileLock

from keras_mutualnet.datasets import cache

_KERAS = "https://storage.googleapis.com/tensorflow/tf-keras-datasets/"
_STANFORD = "http://ufldl.stanford.edu/housenumbers/"

DOWNLOADS = {
    "cifar10": {
        f"{_KERAS}cifar-10-python.tar.gz": "6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce",
    },
    "cifar100": {
        f"{_KERAS}cifar-100-python.tar.gz": (
            "85cd44d02ba6437773c5bbd22e183051d648de2e7d6b014e1ef29b855ba677a7"
        ),
    },
    "svhn": {
        f"{_STANFORD}train_32x32.mat": "e26dedcc434d2e4c54c9b2d4a06d8373",
        f"{_STANFORD}test_32x32.mat": "eb5a983be6a315427106f1b164d9cef3",
    },
    "fashion_mnist": {
        f"{_KERAS}train-images-idx3-ubyte.gz": (
            "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84"
        ),
        f"{_KERAS}train-labels-idx1-ubyte.gz": (
            "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845"
        ),
        f"{_KERAS}t10k-images-idx3-ubyte.gz": (
            "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073"
        ),
        f"{_KERAS}t10k-labels-idx1-ubyte.gz": (
            "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5"
        ),
    },
}
"""The SHA-256 or MD5 of each address, by data set."""


def download(name: str, cache_dir: Path) -> Path:
    """Returns a folder with the set's files, fetching those that are missing or fail their checksum."""
    folder = (cache_dir / "downloads" / name).absolute()
    lock = FileLock(folder / "lock")
    with cache.writing_to(cache_dir):
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    try:
        for address, checksum in DOWNLOADS[name].items():
            _fetch(address, checksum, folder)
    finally:
        lock.release()
    return folder


def _fetch(address: str, checksum: str, folder: Path) -> None:
    try:
        # Keras draws its progress bar on standard output, which a script may be reading.
        with redirect_stdout(sys.stderr):
            keras.utils.get_file(origin=address, file_hash=checksum, cache_dir=folder, cache_subdir="")
    except Exception as error:  # Keras raises a bare `Exception` for a failed request.
        raise ConnectionError(
            f"Could not download {address} ({error}). Check the network and the free disk space; or "
            "download the official files elsewhere, and pass the path of their folder instead of the name."
        ) from error
