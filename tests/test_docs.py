"""The code in the README, the guides and the notebooks runs as written."""

import json
import re

import keras
import numpy as np
import pytest
from keras import layers

from tests.processes import ROOT
from tests.small import cnn, colours


def assumed_names():
    """What the pages say that their examples assume."""
    import keras_mutualnet as kmn

    names = {}
    for seed, suffix in enumerate(("", "v", "t")):
        x, y = colours(96, side=32, seed=seed)
        names |= {f"x{suffix}": np.clip(128 + 30 * x, 0, 255), f"y{suffix}": y}
    front = [layers.Rescaling(1 / 127.5, -1), layers.Conv2D(16, 3, activation="relu", name="conv1")]
    model = cnn(widths=(16, 32), side=32, front=front)
    net = kmn.MutualNet(model, resolutions=(32, 16))
    for each in (model, net):
        each.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"])
        each.fit(names["x"], names["y"], epochs=3, verbose=0)
    return {**names, "model": model, "net": net}


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", "docs/training.md", "docs/budgets.md"])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = assumed_names()
    for block in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        exec(block, names)
    assert any(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_notebooks_run_in_their_short_mode(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KERAS_MUTUALNET_SHORT", "1")
    cells = [cell for cell in json.loads(path.read_text())["cells"] if cell["cell_type"] == "code"]
    assert any("image/png" in output.get("data", {}) for cell in cells for output in cell["outputs"])
    exec("\n".join("".join(cell["source"]) for cell in cells), {})


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("tflite_models/*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
