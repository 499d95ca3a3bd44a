import keras_mutualnet  # noqa: F401 (first, as users are told to, so that its choice of kernels is tested)

# isort: split

import os

import keras
import pytest

# Behind a cache this can be set to years, on which the Hub's HTTP library sometimes overflows.
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 0)) > 86_400:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "86400"


@pytest.fixture(autouse=True)
def _seeded():
    keras.utils.set_random_seed(0)


@pytest.fixture(autouse=True, scope="session")
def _scratch_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERAS_MUTUALNET_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
