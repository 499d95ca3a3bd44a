"""The command as users run it: in processes of its own, which get killed or work together."""

import csv
import subprocess
import time

import keras
import numpy as np
import pytest

from tests.processes import command_line, environment, run_workers
from tests.small import cnn

pytestmark = pytest.mark.slow


def kill_when(line, condition):
    with subprocess.Popen(line, env=environment(), stderr=subprocess.DEVNULL) as process:
        while not condition():
            assert process.poll() is None, "it ended before it could be killed"
            time.sleep(0.02)
        process.kill()


def test_a_run_that_is_killed_twice_ends_with_the_uninterrupted_table(photos, tmp_path):
    cnn(side=16, dropout=0.2).save(tmp_path / "model.keras")
    flags = [
        "run",
        "--data",
        photos,
        "--model",
        tmp_path / "model.keras",
        "--input_range=0,1",
        "--epochs=8",
        "--divisor=4",
    ]
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    subprocess.run(command_line(*flags, "--out", whole), env=environment(), check=True)

    line = command_line(*flags, "--out", broken)
    kill_when(line, (broken / "checkpoints" / "epoch_3.keras").exists)
    assert not (broken / "model.keras").exists()
    kill_when(line, lambda: any(broken.glob("tflite/w*.tflite")))
    assert not (broken / "report.html").exists()
    done = subprocess.run(line, env=environment(), check=True, capture_output=True, text=True)
    assert "tensorflow" not in done.stderr.lower() and "XNNPACK" not in done.stderr
    assert (broken / "table.csv").read_text() == (whole / "table.csv").read_text()


def test_the_demo_leaves_files_that_span_the_range(tmp_path):
    done = subprocess.run(
        command_line("demo", "--out", tmp_path, "--epochs=2"),
        env=environment(),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    files = [
        line for line in csv.DictReader((tmp_path / "table.csv").read_text().splitlines()) if line["file"]
    ]
    assert len(files) >= 4 and int(files[-1]["macs"]) >= 20 * int(files[0]["macs"])
    assert all(
        float(line["file_accuracy"]) > 0.6 and line["file"].split("/")[1] in done.stdout for line in files
    )


def test_train_on_two_workers_leaves_equal_weights(photos, tmp_path):
    flags = ["--data", photos, "--model=small_cnn", "--epochs=2", "--strategy=multi_worker"]
    run_workers(command_line("train", *flags, "--out", tmp_path))
    first, second = (keras.saving.load_model(path) for path in sorted(tmp_path.glob("**/model.keras")))
    assert int(first.optimizer.iterations) > 0
    assert all(map(np.array_equal, first.get_weights(), second.get_weights(), strict=True))
