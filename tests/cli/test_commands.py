import csv
import errno
import html
import re
import shlex
import shutil
import zipfile

import huggingface_hub.constants
import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from PIL import Image

import keras_mutualnet as kmn
from keras_mutualnet_cli.main import _parse, main
from tests.cli.conftest import CLASSES
from tests.small import cnn, colours


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    """Expects -1 to 1, has other classes than the photos, and is partly frozen."""
    model = cnn(units=7, side=16)
    model.layers[0].trainable = False
    model.save(path := tmp_path_factory.mktemp("model") / "mine.keras")
    return path


@pytest.fixture(scope="module")
def flags(photos, model_file):
    return [
        "--data",
        str(photos),
        "--model",
        str(model_file),
        "--input_range=-1,1",
        "--epochs=3",
        "--divisor=4",
        "--batch_size=16",
    ]


@pytest.fixture(scope="module")
def finished(flags, tmp_path_factory):
    out = tmp_path_factory.mktemp("run") / "out"
    main(["run", *flags, "--out", str(out), "--count=2"])
    return out


def exported(out):
    return [line for line in csv.DictReader((out / "table.csv").read_text().splitlines()) if line["file"]]


def test_run_leaves_the_bundle(finished):
    assert (finished / "labels.txt").read_text().splitlines() == list(CLASSES)
    assert isinstance(keras.saving.load_model(finished / "model.keras"), kmn.MutualNet)
    assert len(exported(finished)) == 2
    for line in exported(finished):
        assert (finished / line["file"]).stat().st_size == int(line["flash_bytes"])
        assert float(line["test_accuracy"]) > 0.7
    events = [
        tf.compat.v1.Event.FromString(each.numpy())
        for each in tf.data.TFRecordDataset([*map(str, finished.glob("logs/*"))])
    ]
    assert {
        each.step for each in events for value in each.summary.value if value.tag == "val_mean_accuracy"
    } == {1, 2, 3}


def test_the_report_stands_alone_and_its_command_repeats_the_run(finished, command, tmp_path):
    page = (finished / "report.html").read_text()
    assert all(source.startswith("data:") for source in re.findall(r'(?:src|href)="([^"]*)', page))
    assert "Accuracy against MACs" in page and "blue &lt;b&gt;&amp;" in page and "<b>" not in page
    words = shlex.split(html.unescape(re.search("<pre>(.*)</pre>", page)[1]))
    assert _parse("run", words[2:])["epochs"] == 3
    history = command("train", *words[2:], "--out", tmp_path / "again")["history"]
    assert history == kmn.workflow.Run(finished).history


def test_predict_names_what_the_python_api_names(finished, photos, command):
    images = sorted(photos.glob("*/1?.png"))
    for file in [*(finished / line["file"] for line in exported(finished)), finished / "model.keras"]:
        model = (
            kmn.export.TFLiteModel(file)
            if file.suffix == ".tflite"
            else keras.saving.load_model(file).extract()
        )
        x = np.stack([kmn.datasets.read_image(image, model.inputs[0].shape[1:3]) for image in images])
        expected = np.argmax(model.predict(x) if file.suffix == ".tflite" else model(x), 1)
        assert len(set(expected)) > 1
        assert [each["label"] for each in command("predict", "--model", file, *images)] == [
            CLASSES[at] for at in expected
        ]


def test_table_and_export_answer_a_budget_in_a_moved_folder(finished, command, refusal, tmp_path):
    out = shutil.copytree(finished, tmp_path / "moved")
    rows = command("table", "--out", out)["rows"]
    limit = rows[len(rows) // 2]["ram_bytes"]
    (answer,) = command("export", "--out", out, "--max_ram", f"{limit / 1000}kB")["rows"]
    assert answer["ram_bytes"] <= limit and answer["file"].startswith(str(out / "tflite_micro_int8"))
    assert "breaks max_macs=10 " in refusal("table", "--out", out, "--max_macs=10")
    (tmp_path / "times.csv").write_text(f"file;latency_ms\n{rows[0]['name']};1,5\n{rows[-1]['name']};9\n")
    (row,) = command("table", "--out", out, "--import_latency", tmp_path / "times.csv", "--max_latency=2ms")[
        "rows"
    ]
    assert (row["name"], row["latency_ms"]) == (rows[0]["name"], 1.5)


def test_prune_then_export_the_plain_model(finished, photos, command, tmp_path):
    full = command("inspect", "--model", finished / "model.keras")["largest"]["macs"]
    arguments = ["--model", finished / "model.keras", "--data", photos, "--out", tmp_path / "small"]
    pruned = command("prune", *arguments, "--max_macs", full // 2, "--epochs=1", "--divisor=2")
    assert pruned["macs"] <= full // 2
    file = command("export", "--model", pruned["model"], "--data", photos, "--out", tmp_path / "small.tflite")
    assert file["labels"] == list(CLASSES) and file["accuracy"] == pytest.approx(pruned["accuracy"], abs=0.15)


def test_a_folder_that_holds_other_work_is_refused(finished, flags, photos, refusal, tmp_path):
    before = (finished / "model.keras").read_bytes()
    assert "epochs was 3 and is now 4" in refusal("run", *flags, "--epochs=4", "--out", finished)
    other = shutil.copytree(photos, tmp_path / "other")
    next(other.glob("*/*.png")).unlink()
    assert "the data differs" in refusal("run", *flags, "--data", other, "--out", finished)
    assert "another run" in refusal("prune", *flags[:5], "--ratio=0.5", "--out", finished)
    assert (finished / "model.keras").read_bytes() == before
    (tmp_path / "report.html").write_text("mine")
    assert "already holds report.html" in refusal("run", *flags, "--out", tmp_path)
    assert "no finished training" in refusal("export", "--out", tmp_path)


def test_bad_input_is_refused_before_anything_is_written(photos, model_file, refusal, tmp_path, monkeypatch):
    def run(*more):
        message = refusal("run", "--data", photos, "--out", tmp_path / "out", *more)
        assert not [file for file in (tmp_path / "out").glob("*") if file.name != ".lock"]
        return message

    assert "--input_range 0,255" in run("--model", model_file)
    assert "neither a model file nor one of" in run("--model", "mobilnet")
    (tmp_path / "cut.keras").write_bytes(model_file.read_bytes()[:2000])
    assert "damaged" in run("--model", tmp_path / "cut.keras")
    keras.Sequential([keras.Input((16, 16, 3)), layers.Lambda(lambda x: x)]).save(tmp_path / "code.keras")
    assert zipfile.is_zipfile(tmp_path / "code.keras") and "holds code" in run(
        "--model", tmp_path / "code.keras"
    )
    assert "Can't write to" in run("--out", tmp_path / "cut.keras" / "out")
    assert "the least that it reaches" in run("--model=small_cnn", "--max_flash=100")
    assert "Unknown board" in run("--board=uno")

    huge = shutil.copytree(photos, tmp_path / "huge")
    Image.new("1", (10_000, 9_000)).save(huge / CLASSES[0] / "huge.png")
    assert "huge.png" in run("--model=small_cnn", "--data", huge)

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
    assert "could not be downloaded" in run()


def test_a_full_disk_and_a_loss_that_is_not_finite_keep_the_last_good_epoch(
    flags, finished, command, refusal, tmp_path, monkeypatch
):
    out, save, step = tmp_path / "out", kmn.MutualNet.save, kmn.workflow.fitting._Keeper.on_train_batch_end

    def full_after_one(net, path):
        if list(path.parent.glob("epoch_*")):
            path.write_bytes(b"half")
            raise OSError(errno.ENOSPC, "No space left on device")
        save(net, path)

    with monkeypatch.context() as patch:
        patch.setattr(kmn.MutualNet, "save", full_after_one)
        assert "No space left" in refusal("train", *flags, "--out", out)
    with monkeypatch.context() as patch:
        patch.setattr(
            kmn.workflow.fitting._Keeper,
            "on_train_batch_end",
            lambda self, *_, **__: step(self, 0, {"loss": np.nan}),
        )
        assert "epoch_1.keras" in refusal("train", *flags, "--out", out)
    assert [file.name for file in (out / "checkpoints").iterdir()] == ["epoch_1.keras"]
    assert command("train", *flags, "--out", out)["history"] == kmn.workflow.Run(finished).history


def test_a_new_head_is_fitted_before_training():
    x, y = colours(200)
    model = kmn.workflow.heads.with_new_head(cnn(units=7), 3, kmn.data.Examples(x, y))
    assert np.mean(np.argmax(model(x), 1) == y) > 0.8


def test_augmentation_only_crops_and_mirrors():
    ramp = np.tile(np.arange(10, 210, 10, dtype="uint8")[None, None, :, None], (64, 20, 1, 1))
    data = tf.data.Dataset.from_tensors((ramp, np.zeros(64)))
    augmented = kmn.workflow.augmentation.augmented
    np.testing.assert_allclose(next(iter(augmented(data, 0, 0, False, 1.0)))[0], ramp, atol=0.01)
    rows = next(iter(augmented(data, 0, 0, True, 0.4)))[0].numpy()[:, 0, :, 0]
    spans = rows[:, -1] - rows[:, 0]
    assert rows.min() >= 10 and 0.3 < np.mean(spans > 0) < 0.7 and 100 < np.abs(spans).min() < 150
