import dataclasses
import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import keras_mutualnet as kmn
from tests.processes import run_python
from tests.small import assert_close, cnn, colours

QUIET = {"progress": False}


def run_in_litert(path, x):
    interpreter = Interpreter(model_path=str(path))
    interpreter.allocate_tensors()
    (source,), (sink,) = interpreter.get_input_details(), interpreter.get_output_details()
    found = []
    for image in tf.image.resize(x, source["shape"][1:3], antialias=True).numpy():
        interpreter.set_tensor(
            source["index"], (np.rint(image) + source["quantization"][1]).astype(source["dtype"])[None]
        )
        interpreter.invoke()
        found.append(interpreter.get_tensor(sink["index"])[0])
    return np.array(found)


def test_exported_rows_report_their_files_own_figures(table, data, tmp_path):
    rows = table.export(tmp_path, table.spread(3), target="micro", test_data=data[2], **QUIET)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert [file["row"]["file"] for file in manifest["files"]] == [row.file.name for row in rows]
    assert "CONV_2D" in manifest["files"][0]["details"]["ops"]
    for row in rows:
        assert row in table.rows and row.flash_bytes == row.file.stat().st_size
        for accuracy, (x, y) in ((row.file_accuracy, data[1]), (row.test_accuracy, data[2])):
            assert accuracy == pytest.approx(np.mean(run_in_litert(row.file, x).argmax(1) == y), abs=0.015)


def test_an_export_goes_on_and_replaces_nothing_else(net, table, data, tmp_path):
    first = table.export(tmp_path, table[:1], **QUIET)[0]
    made = first.file.stat().st_mtime_ns
    again = kmn.QueryTable.measure(net, data[0][0], data[1], **QUIET)
    assert again.export(tmp_path, again[:2], **QUIET)[0] == first
    assert first.file.stat().st_mtime_ns == made
    with pytest.raises(FileExistsError, match="other data or options"):
        table.export(tmp_path, table[:1], target="android", **QUIET)

    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / first.file.name).write_text("mine")
    with pytest.raises(FileExistsError):
        table.export(tmp_path / "mine", table[:1], **QUIET)
    other = kmn.QueryTable.measure(kmn.MutualNet(cnn()), *[colours()] * 2, widths=[1], **QUIET)
    with pytest.raises(FileExistsError, match="another network"):
        other.export(tmp_path, **QUIET)


def test_a_refused_row_costs_only_itself_and_is_never_the_answer(table, tmp_path, monkeypatch):
    best, real = table.best(), kmn.export.to_tflite

    def collapsing(model, path, **options):
        if path.stem == best.name:
            raise kmn.export.QuantizationError("collapsed")
        return real(model, path, **options)

    monkeypatch.setattr(kmn.export, "to_tflite", collapsing)
    other = next(row for row in table if row != best)
    rows = table.export(tmp_path, [best, other], **QUIET)
    assert (rows[0].refused, rows[0].file) == ("collapsed", None) and rows[1].file.exists()
    assert best.name not in (table.best().name, table.export_best(tmp_path, **QUIET).name)
    with pytest.raises(kmn.export.ExportError, match="collapsed"):
        table.export(tmp_path, [best], **QUIET)


def test_a_file_that_misses_its_budget_gives_way_to_the_next_candidate(table, tmp_path):
    limit = table[len(table) // 2].flash_bytes
    liar = dataclasses.replace(table[-1], flash_bytes=1, accuracy=2.0)
    table._content.rows[liar.name] = liar
    answer = table.export_best(tmp_path, max_flash_bytes=limit, **QUIET)
    assert table[-1].flash_bytes > limit >= answer.file.stat().st_size


def test_random_budgets_get_files_that_really_fit(table, tmp_path):
    micro = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    random = np.random.default_rng(0)
    for _ in range(20):
        flash, ram = (
            random.uniform(1.1 * getattr(table[0], c), getattr(table[-1], c))
            for c in ("flash_bytes", "ram_bytes")
        )
        row = table.export_best(tmp_path, max_flash_bytes=flash, max_ram_bytes=ram, **QUIET)
        assert row.file.stat().st_size <= flash
        micro.Interpreter.from_file(str(row.file), arena_size=int(ram)).invoke()
        rivals = [each for each in table if each.file and each.flash_bytes <= flash and each.ram_bytes <= ram]
        assert row.file_accuracy == max(each.file_accuracy for each in rivals)


ARCHITECTURES = {
    "plain": lambda: kmn.workflow.demo.small_cnn(10, (32, 32, 3)),
    "residual": lambda: kmn.models.wide_resnet(10, 1),
    "depthwise": lambda: kmn.models.mobilenet_v1(10, (96, 96, 3), width=0.25),
    "inverted residual": lambda: keras.applications.MobileNetV2((64, 64, 3), 0.35, weights=None, classes=10),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_estimates_are_close_to_the_real_files(name, tmp_path):
    pytest.importorskip("tflite_micro")
    model = ARCHITECTURES[name]()
    side = model.input_shape[1]
    x, y = colours(32, side)
    net = kmn.MutualNet(model, resolutions=(side, side // 2))
    table = kmn.QueryTable.measure(net, x, (x, y), widths=[0.4, 1], **QUIET)
    estimates = [table[0], table[-1]]
    for guess, real in zip(
        estimates,
        table.export(tmp_path, estimates, target="micro", input_range=(-6, 6), **QUIET),
        strict=True,
    ):
        assert guess.flash_bytes == pytest.approx(real.flash_bytes, rel=0.05)
        assert guess.ram_bytes == pytest.approx(real.ram_bytes, rel=0.1)


def test_a_file_is_scored_by_the_tables_own_metric(tmp_path):
    x, y = colours(40)[0], np.ones((40, 2))
    table = kmn.QueryTable.measure(kmn.MutualNet(cnn(2, None)), x, (x, y), widths=[1], loss="mse", **QUIET)
    (row,) = table.export(tmp_path, **QUIET)
    assert row.file_accuracy == pytest.approx(
        np.square(kmn.export.TFLiteModel(row.file).predict(x) - y).mean()
    )


def test_latency_names_its_device_and_devices_are_never_mixed(table, tmp_path):
    table.export(tmp_path, table[:1], **QUIET)
    table.measure_latency(table[:2], **QUIET)
    assert all("host" in row.latency_device and "LiteRT" in row.latency_conditions for row in table[:2])
    assert table.best(max_latency_ms=1e3) in table[:2] and table[1].file is None

    (tmp_path / "phone.csv").write_text(f"file,latency_ms\n{table[0].file.name},7.5\n")
    table.import_latency(tmp_path / "phone.csv", "Pixel")
    assert [(row.latency_ms, row.latency_device) for row in table[:2]] == [(7.5, "Pixel"), (None, None)]
    assert kmn.Switcher(tmp_path).rows[0].latency_ms == 7.5
    (tmp_path / "phone.csv").write_text("file,latency_ms\nw999_r8.tflite,7.5\n")
    with pytest.raises(ValueError, match=r"'w999_r8\.tflite', which is not in this table"):
        table.import_latency(tmp_path / "phone.csv")


_SERVE = """
import dataclasses, sys, numpy as np
sys.modules["tensorflow"] = sys.modules["keras"] = None
from keras_mutualnet_runtime import Switcher
family, x = Switcher(sys.argv[1]), np.load(sys.argv[1] + "/x.npy")
family.measure_latency()
family.select(max_latency_ms=1e3)
# Whatever the two files score, each is to be the answer to its own cost.
family.rows = [dataclasses.replace(row, file_accuracy=row.macs) for row in family.rows]
np.save(sys.argv[1] + "/out.npy", [family.predict(x, max_macs=row.macs) for row in family.rows])
print(*[family.select(max_macs=row.macs).name for row in family.rows])
"""


def test_the_switcher_gives_each_files_own_output_without_tensorflow(table, data, tmp_path):
    table.export(tmp_path, [table[0], table[-1]], target="android", labels=["red", "green", "blue"], **QUIET)
    x = data[2][0][:20]
    np.save(tmp_path / "x.npy", x)
    names = run_python(_SERVE, tmp_path).split()
    assert len(set(names)) > 1
    for name, got in zip(names, np.load(tmp_path / "out.npy"), strict=True):
        file = kmn.export.TFLiteModel(tmp_path / f"{name}.tflite")
        assert_close(
            got, file.predict(tf.image.resize(x, file.inputs[0].shape[1:3], antialias=True).numpy()), 0.02
        )
