import concurrent.futures
import gc
import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers

from keras_mutualnet import export
from keras_mutualnet.export import tflite, workers
from tests.export.subjects import TRAIN


def abort(job):
    print("Check failed: the converter gives up", file=sys.stderr, flush=True)
    os.abort()


def test_an_abort_costs_only_its_own_call(convert, pixel_model, monkeypatch, tmp_path):
    first = convert(pixel_model)
    with monkeypatch.context() as patch:
        patch.setattr(tflite, "build", abort)
        with pytest.raises(export.ExportError, match=r"(?s)Aborted.*the converter gives up"):
            convert(pixel_model)
    last = convert(pixel_model)
    assert sorted(tmp_path.iterdir()) == [first.path, last.path]
    assert first.path.read_bytes() == last.path.read_bytes()


def test_the_runtime_package_loads_no_tensorflow():
    script = "import sys, keras_mutualnet_runtime; assert not {'tensorflow', 'keras'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(export.__file__).parents[2])


@pytest.mark.slow
def test_threads_export_side_by_side(pixel_model, tmp_path):
    def export_one(number):
        options = {"quantization": "int8", "calibration_data": TRAIN[0]}
        return export.to_tflite(pixel_model, tmp_path / f"{number}.tflite", **options).path.read_bytes()

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        assert set(pool.map(export_one, range(6))) == {export_one("alone")}


@pytest.mark.slow
def test_a_script_needs_no_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(
        "import keras, keras_mutualnet as kmn\n"
        "print('started')\n"
        "model = keras.Sequential([keras.Input((3,)), keras.layers.Lambda(lambda x: 2 * x)])\n"
        "print(*kmn.export.to_tflite(model, 'm.tflite').ops)\n"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(export.__file__).parents[2])}
    printed = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, env=environment, text=True)
    assert printed.split() == ["started", "MUL"]


def resident_megabytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


@pytest.mark.slow
def test_fifty_conversions_hold_memory_flat(convert):
    export.stop_workers()
    body = [layers.Conv2D(256, 3, 2), layers.Conv2D(512, 3, 2), layers.GlobalAveragePooling2D()]
    model = keras.Sequential([keras.Input((16, 16, 3)), *body])
    used = []
    for _ in range(50):
        convert(model, quantization="int8", calibration_data=TRAIN[0][:8]).path.unlink()
        with workers.borrow() as worker:
            used.append(resident_megabytes() + worker.run(resident_megabytes))
    print("Megabytes, caller and worker together:", np.round(used))
    # One leaked copy of the weights a call would add 140 MB.
    assert max(used[40:]) - max(used[:10]) < 60
