import json

import numpy as np
import pytest
from PIL import Image

from keras_mutualnet_cli.main import main
from tests.small import colours

CLASSES = ("blue <b>&", "grün 'x'", "red rose")


@pytest.fixture(scope="package")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for index, (image, label) in enumerate(zip(*colours(150, side=16), strict=True)):
        (folder / CLASSES[2 - label]).mkdir(exist_ok=True)
        pixels = np.clip(100 + 40 * image, 0, 255).astype("uint8")
        Image.fromarray(pixels).save(folder / CLASSES[2 - label] / f"{index}.png")
    return folder


@pytest.fixture
def command(capfd):
    """Runs a command in this process, and returns its JSON."""

    def run(*arguments):
        main([*map(str, arguments), "--json"])
        return json.loads(capfd.readouterr().out)

    return run


@pytest.fixture
def refusal(capfd):
    """Runs a command that must fail, and returns its message."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([*map(str, arguments)])
        printed = capfd.readouterr()
        assert stop.value.code and not printed.out and "Traceback" not in printed.err
        return printed.err

    return run
