"""The code in the README, the guides and the notebooks runs as written."""

import contextlib
import json
import re
import shlex
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers
from PIL import Image

import keras_mutualnet as kmn
from docs import make_reference
from keras_mutualnet_cli.main import _parse, main
from tests.processes import ROOT
from tests.small import cnn, colours


def assumed_names(page):
    """What each page says that its examples assume."""
    loss = "sparse_categorical_crossentropy"
    if page == "README":
        return {}
    if page == "data":
        model = keras.Sequential([keras.Input((28, 28, 1)), layers.Flatten(), layers.Dense(10, "softmax")])
        model.compile("adam", loss)
        return {"model": model}
    names = {"names": ["red", "green", "blue"]}
    for seed, suffix in enumerate(("", "v", "t")):
        x, y = colours(96, side=32, seed=seed)
        pixels = np.clip(128 + 30 * x, 0, 255)
        names |= {f"x{suffix}": pixels / 127.5 - 1 if page == "export" else pixels, f"y{suffix}": y}
    front = [*[layers.Rescaling(1 / 127.5, -1)] * (page != "export"), layers.Conv2D(32, 3, name="conv1")]
    model = cnn(widths=(16, 32), side=32, front=front)
    model.save("classifier.h5")
    net = kmn.MutualNet(model, resolutions=(32, 16))
    for each in (model, net):
        each.compile(keras.optimizers.Adam(0.01), loss, metrics=["accuracy"])
        each.fit(names["x"], names["y"], epochs=3, verbose=0)
    return {**names, "model": model, "net": net}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
GUIDES = [page for page in PAGES if page.name != "reference.md" and blocks(page, "python")]


@pytest.mark.slow
@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = assumed_names(page.stem)
    for block in blocks(page, "python"):
        exec(block, names)


@pytest.mark.slow
def test_the_commands_guide_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for index, (image, label) in enumerate(zip(*colours(60, side=128), strict=True)):
        Path("photos", str(label)).mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray(np.clip(128 + 30 * image, 0, 255).astype("uint8"))
        picture.save(f"photos/{label}/{index}.jpg")
    picture.save("rose.jpg")
    for line in blocks(ROOT / "docs/commands.md", "sh")[0].splitlines():
        words = shlex.split(line)[1:]
        main([*words, *["--epochs=1", "--count=1"] * (words[0] == "run")])
    assert list(Path("out").glob("tflite_micro_int8/*.cc"))


def test_every_command_in_the_manual_has_real_flags():
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("keras-mutualnet ")]
    assert commands
    with contextlib.chdir(ROOT):
        for name, *arguments in commands:
            assert _parse(name, arguments)


def test_the_reference_is_that_of_the_docstrings():
    assert make_reference.PAGE.read_text("utf-8") == make_reference.page()


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_notebooks_run_in_their_short_mode(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KERAS_MUTUALNET_SHORT", "1")
    cells = [cell for cell in json.loads(path.read_text())["cells"] if cell["cell_type"] == "code"]
    assert any("image/png" in output.get("data", {}) for cell in cells for output in cell["outputs"])
    exec("\n".join("".join(cell["source"]) for cell in cells), {})


def test_links_lead_somewhere():
    for page in [*PAGES, *ROOT.glob("tflite_models/*.md"), *ROOT.glob("notebooks/*.ipynb")]:
        for target, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)#?([\w-]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", path.read_text().lower())
                slugs = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
                assert anchor in slugs, f"{page.name} links to {target}#{anchor}"
