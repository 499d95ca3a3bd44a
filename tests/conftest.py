import keras_mutualnet  # noqa: F401 (first, as users are told to, so that its choice of kernels is tested)

# isort: split

import keras
import pytest


@pytest.fixture(autouse=True)
def _seeded():
    keras.utils.set_random_seed(0)


@pytest.fixture(autouse=True, scope="session")
def _scratch_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERAS_MUTUALNET_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
