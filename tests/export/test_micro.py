import subprocess
import sys

import keras
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from keras import layers
from tflite_micro.python.tflite_micro import runtime

from keras_mutualnet import export
from keras_mutualnet.export import micro, workers
from tests.export import subjects
from tests.export.subjects import LABELS, TRAIN, VALIDATION, as_int8, signed

# As much of TFLite Micro's header as the generated source uses. It counts what is registered.
RESOLVER = """
enum TfLiteStatus { kTfLiteOk, kTfLiteError };
namespace tflite {
template <unsigned N> struct MicroMutableOpResolver {
  unsigned room = N;
  TfLiteStatus Add() { return room-- ? kTfLiteOk : kTfLiteError; }
  TfLiteStatus AddAdd() { return Add(); }
  TfLiteStatus AddConv2D() { return Add(); }
  TfLiteStatus AddFullyConnected() { return Add(); }
  TfLiteStatus AddMean() { return Add(); }
};
}
"""
MAIN = """
#include <stdio.h>
#include "2 fleurs-été.h"
using namespace my_2_fleurs_ete_model;
int main() {
  OpResolver resolver;
  if (RegisterOps(resolver) != kTfLiteOk || resolver.room || (uintptr_t)kModel % 16) return 1;
  for (const char* label : kLabels) puts(label);
  printf("%zu %g %d\\n", kArenaSize, kInputScale, kInputZeroPoint);
  fwrite(kModel, 1, kModelSize, stdout);
}
"""


@pytest.fixture(scope="module")
def result(signed_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("micro") / "2 fleurs-été.tflite"
    options = {"calibration_data": signed(TRAIN[0]), "input_range": (-1, 1), "labels": LABELS}
    return export.to_tflite(signed_model, path, target="micro", **options)


def run_in_micro(result, x):
    interpreter = runtime.Interpreter.from_file(result.path, arena_size=result.peak_ram_bytes)
    answers = []
    for example in x:
        interpreter.set_input(example[None], 0)
        interpreter.invoke()
        answers.append(interpreter.get_output(0)[0])
    return result.outputs[0].decode(np.array(answers))


def test_tflite_micro_answers_as_keras_does(result, signed_model):
    x = VALIDATION[0]
    answers, expected = run_in_micro(result, as_int8(x)), np.asarray(signed_model(signed(x)))
    assert np.mean(answers.argmax(-1) == expected.argmax(-1)) >= 0.98


@pytest.mark.parametrize(("share", "allocates"), [(1, True), (0.9, False)])
def test_the_arena_is_enough_and_tight(result, share, allocates):
    # Too small an arena can crash the process.
    script = (
        "import sys; from tflite_micro.python.tflite_micro import runtime; print('loaded', flush=True); "
        "runtime.Interpreter.from_file(sys.argv[1], arena_size=int(sys.argv[2]))"
    )
    size = str(int(share * result.peak_ram_bytes))
    attempt = subprocess.run([sys.executable, "-c", script, result.path, size], capture_output=True)
    assert attempt.stdout.startswith(b"loaded")
    assert (attempt.returncode == 0) == allocates
    assert not result.ram_is_estimate


def test_without_tflite_micro_the_arena_is_an_estimate(convert, signed_model, result, monkeypatch):
    monkeypatch.setattr(micro, "is_installed", lambda: False)
    monkeypatch.setattr(workers.Worker, "run", lambda self, function, job: function(job))
    estimated = convert(signed_model, target="micro", calibration_data=signed(TRAIN[0]), input_range=(-1, 1))
    assert estimated.ram_is_estimate
    assert "about" in str(estimated)
    assert "ESTIMATE" in estimated.files[1].read_text()
    assert result.peak_ram_bytes <= estimated.peak_ram_bytes < 1.25 * result.peak_ram_bytes


def test_the_file_is_all_integers_with_one_scale_for_dense_weights(result):
    subgraph = subjects.stored(result.path).subgraphs[0]
    assert {tensor.type for tensor in subgraph.tensors} == {schema.TensorType.INT8, schema.TensorType.INT32}
    dense = subgraph.operators[subjects.kinds(result.path).index("FULLY_CONNECTED")]
    assert len(subgraph.tensors[dense.inputs[1]].quantization.scale) == 1


@pytest.mark.parametrize("standard", ["c++11", "c++17"])
def test_the_source_compiles_without_warnings_and_holds_the_file(result, tmp_path, standard):
    header = tmp_path / "tensorflow/lite/micro/micro_mutable_op_resolver.h"
    header.parent.mkdir(parents=True)
    header.write_text(RESOLVER)
    (tmp_path / "main.cc").write_text(MAIN, encoding="utf-8")
    flags = [
        f"-std={standard}",
        "-Wall",
        "-Wextra",
        "-Wpedantic",
        "-Werror",
        "-I.",
        f"-I{result.path.parent}",
    ]
    subprocess.run(["g++", *flags, "main.cc", result.files[2], "-o", "main"], cwd=tmp_path, check=True)
    text = "".join(f"{line}\n" for line in [*LABELS, f"{result.peak_ram_bytes} 1 -128"])
    assert subprocess.check_output(tmp_path / "main") == text.encode() + result.path.read_bytes()


def test_an_op_that_micro_lacks_names_its_layer(quantize, pixel_model):
    ending = keras.Sequential(
        [keras.Input((16, 16, 3)), pixel_model, layers.Lambda(keras.ops.exp, name="end")]
    )
    with pytest.raises(export.ExportError, match=r"EXP \(layer 'end'\)"):
        quantize(ending, target="micro")
    with pytest.raises(export.ExportError, match=r"GELU \(layer 'bend'\)") as caught:
        quantize(subjects.pixel_classifier("gelu"), target="micro")
    assert caught.value.layers == ("bend",)


@pytest.mark.parametrize(
    ("shape", "body", "options"),
    [
        ((32, 3), lambda: layers.Conv1D(8, 3, dilation_rate=2, padding="causal", activation="relu"), {}),
        ((9, 7, 1), lambda: layers.Conv2D(8, 3, dilation_rate=2, padding="same"), {"pixels": False}),
    ],
    ids=["signal", "spectrogram"],
)
def test_sensor_models_keep_their_own_units(convert, shape, body, options):
    model = keras.Sequential([keras.Input(shape), body(), layers.Flatten(), layers.Dense(3)])
    x = np.random.default_rng(0).uniform(-4, 2, (32, *shape)).astype(np.float32)
    result = convert(model, target="micro", calibration_data=x, **options)
    assert not result.takes_pixels
    assert result.inputs[0].scale == pytest.approx(6 / 255, rel=0.02)
    np.testing.assert_allclose(run_in_micro(result, result.inputs[0].encode(x)), model(x), atol=0.15)
