import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from tests.processes import environment, run_workers
from tests.small import assert_close
from tests.training.replicated import train

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def alone():
    return train(tf.distribute.get_strategy())


@pytest.mark.parametrize("kind", ["devices", "workers"])
def test_replicas_agree_and_without_batch_norm_equal_one_device(kind, alone, tmp_path):
    line = [sys.executable, "-m", "tests.training.replicated", kind, tmp_path]
    if kind == "workers":
        run_workers(line)
    else:
        subprocess.run(line, env=environment(), check=True, timeout=600)
    results = [np.load(path) for path in tmp_path.glob("*.npz")]
    for name in ("plain", "norm", "peers"):
        first, second = np.concatenate([each[name] for each in results])
        np.testing.assert_array_equal(first, second)
        if name != "norm":
            assert_close(first, alone[name][0])
            assert_close(results[0][f"{name}_logs"], alone[f"{name}_logs"])
    assert_close(results[0]["calibrated"], alone["calibrated"], 0.2)
