"""The experiments run, their scoring is right, and the results page shows what was recorded."""

import inspect
import json
import re
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import keras_mutualnet as kmn
from experiments import report
from experiments.__main__ import NAMES
from experiments.detector import Detection, box_loss, items_in
from experiments.lab import Lab
from experiments.scenes import compose
from experiments.training import shifted
from keras_mutualnet_cli.main import main
from tests.processes import ROOT, environment
from tests.small import cnn, colours


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_an_experiment_runs_in_its_short_mode(name, tmp_path):
    line = [sys.executable, "-m", "experiments", name, "--short", f"--out={tmp_path}"]
    subprocess.run(line, check=True, env=environment())
    made = {path.name: json.loads(path.read_text()) for path in tmp_path.glob("*/*.json")}
    recorded = [json.loads(path.read_text()) for path in (report.RECORDED / name).glob("*.json")]
    assert made and all(any(each.keys() == old.keys() for old in recorded) for each in made.values())


def test_the_results_page_shows_the_records():
    assert report.PAGE.read_text("utf-8") == report.page(report.RECORDED)


def test_experiments_use_public_names_only():
    source = "".join(path.read_text() for path in ROOT.glob("experiments/*.py"))
    imported = re.findall(r"from keras_mutualnet(\S*) import (.*)", source)
    paths = [f"{module}.{name}" for module, names in imported for name in names.split(", ")]
    for path in [*paths, *re.findall(r"\bkmn((?:\.\w+)+)", source)]:
        owner = kmn
        for name in path.split(".")[1:]:
            assert name in owner.__all__ if inspect.ismodule(owner) else not name.startswith("_"), path
            owner = getattr(owner, name)


def test_a_finished_run_is_not_repeated(tmp_path):
    lab = Lab(tmp_path, "demo")
    lab.once("run", lambda: {"value": 1})
    assert lab.needed("run", lambda: {"value": 2}) == {"value": 1}


def test_shifts_reach_two_pixels_each_way_and_mirror():
    image = np.zeros((400, 12, 12, 1), np.uint8)
    image[:, 6, 2] = 1
    batch, _ = next(iter(shifted(kmn.datasets.Split(image, np.zeros(400, np.int32)), batch_size=400)))
    _, rows, columns, _ = np.nonzero(batch)
    assert set(rows) == set(range(4, 9)) and set(columns) == {*range(5), *range(7, 12)}


def test_the_box_loss_is_one_less_the_overlap():
    truth, predicted = tf.constant([[1.0, 1, 1, 1], [0, 0, 0, 0]]), tf.constant([[1.0, 1, 3, 1]] * 2)
    np.testing.assert_allclose(box_loss(truth, predicted), [0.5, 0])


@pytest.mark.slow
def test_label_maps_decode_to_their_items_and_wrong_classes_score_nothing():
    from experiments.coco import mean_average_precision

    scenes = compose(kmn.datasets.load("demo").validation, 40)
    found = items_in({"classes": tf.one_hot(scenes.y["classes"], 11), "boxes": scenes.y["boxes"]})
    scores = mean_average_precision(scenes.items, found)
    assert scores["box"] > 0.9 and scores["mask"] > 0.5  # Masks are stored at half the resolution.
    wrong = [
        [Detection(type(item)(item.label + 10, item.mask), item.box, 1) for item in items]
        for items in scenes.items
    ]
    assert mean_average_precision(scenes.items, wrong) == {"box": 0, "mask": 0}


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("experiments/recipes/*.flags")), ids=lambda path: path.stem)
def test_a_recipe_takes_a_few_steps(path, tmp_path, capfd):
    for index, (image, _) in enumerate(zip(*colours(12, side=32), strict=True)):
        (tmp_path / "data" / str(index % 2)).mkdir(parents=True, exist_ok=True)
        pixels = np.clip(128 + 30 * image, 0, 255).astype("uint8")
        Image.fromarray(pixels).save(tmp_path / "data" / str(index % 2) / f"{index}.png")
    flags = [
        f"--flagfile={path}",
        f"--data={tmp_path / 'data'}",
        f"--out={tmp_path / 'out'}",
        "--epochs=1",
        "--json",
    ]
    if path.stem.endswith("prune"):
        model = cnn(2, side=32)
        model.save(tmp_path / "model.keras")
        budget = f"--max_macs={0.9 * kmn.count_cost(model).macs}"
        main(["prune", *flags, f"--model={tmp_path / 'model.keras'}", "--input_range=0,1", budget])
        assert (
            json.loads((tmp_path / "out/checkpoints/rounds.json").read_text())["settings"]["criterion"]
            == "fcs"
        )
    else:
        main(["train", *flags, "--batch_size=2", "--steps_per_epoch=2", "--learning_rate=0.001"])
        assert np.isfinite(json.loads(capfd.readouterr().out)["history"][0]["loss"])
