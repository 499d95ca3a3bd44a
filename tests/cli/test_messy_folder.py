import csv

import numpy as np
import pytest

from tests.datasets.pictures import FORMS, picture, save

LITTER = (".DS_Store", "LICENSE.txt", "top/Thumbs.db", "top/._0.jpg", "__MACOSX/top/._0.jpg")
BRIGHT = {"top": np.s_[:20], "bottom": np.s_[20:], "côté gauche": np.s_[:, :28]}


@pytest.mark.slow
def test_a_folder_of_every_form_trains_like_its_clean_twin(command, tmp_path):
    """The class is where a picture is bright, so a turn that is read wrongly changes it."""
    messy, clean = tmp_path / "messy", tmp_path / "clean"
    for number, (name, part) in enumerate(BRIGHT.items()):
        (messy / name).mkdir(parents=True)
        for index, write in enumerate([*FORMS.values()] * 4):
            pixels = picture([number, index]) // 3
            pixels[part] += 160
            save(clean / name / f"{index:03}.png", np.array(write(messy / name / f"{index:03}", pixels)))
    for name in LITTER:
        (messy / name).parent.mkdir(parents=True, exist_ok=True)
        (messy / name).write_text("litter")

    found = []
    for folder in (messy, clean):
        out = folder.with_suffix(".out")
        flags = ["--model=small_cnn", "--resolutions=16,12", "--epochs=12", "--noflip", "--count=1"]
        command("run", "--data", folder, "--out", out, *flags)
        top = list(csv.DictReader((out / "table.csv").read_text().splitlines()))[-1]
        found.append(((out / "labels.txt").read_text(), float(top["test_accuracy"])))
    (labels, accuracy), (clean_labels, clean_accuracy) = found
    assert labels == clean_labels and sorted(labels.splitlines()) == sorted(BRIGHT)
    assert accuracy == pytest.approx(clean_accuracy, abs=0.05) and accuracy > 0.85
