import pytest

from keras_mutualnet.datasets import downloads


@pytest.fixture(autouse=True)
def cache_dir(tmp_path, monkeypatch):
    """Keeps every test away from the user's cache and from the real download addresses."""
    monkeypatch.setenv("KERAS_MUTUALNET_CACHE", str(tmp_path / "cache"))
    for name in downloads.DOWNLOADS:
        monkeypatch.setitem(downloads.DOWNLOADS, name, {})
    return tmp_path / "cache"
