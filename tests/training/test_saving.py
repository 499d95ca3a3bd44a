import json
import zipfile

import keras
import numpy as np
import pytest

import keras_mutualnet as kmn
from tests.processes import run_python
from tests.small import assert_close, cnn, colours
from tests.topologies import inputs_for, random_model

_GO_ON = """
import sys, numpy as np, keras, keras_mutualnet
folder = sys.argv[1]
net, data = keras.saving.load_model(folder + "/net.keras"), np.load(folder + "/data.npz")
before = net.predict(data["x"], verbose=0)
net.fit(data["x"], data["y"], batch_size=8, shuffle=False, verbose=0)
np.savez(folder + "/result.npz", before=before, after=net.predict(data["x"], verbose=0))
print(net.width_range, net.resolutions, net.divisor)
try:
    net.extract(0.3, calibration_data=data["x"])
except ValueError as error:
    print(error)
"""

_WITHOUT_THE_PACKAGE = """
import sys
sys.modules["keras_mutualnet"] = None
import numpy as np, keras
small = keras.saving.load_model(sys.argv[1] + "/small.keras")
np.save(sys.argv[1] + "/out.npy", small(np.ones((1, 8, 8, 3))))
"""


def test_a_saved_network_loads_in_a_new_process_and_goes_on_training(tmp_path):
    net, (x, y) = kmn.MutualNet(cnn(), (0.4, 1.0), (12, 8), divisor=2), colours(24)
    net.compile("adam", "sparse_categorical_crossentropy")
    net.fit(x, y, batch_size=8, shuffle=False, verbose=0)
    net.save(tmp_path / "net.keras")
    np.savez(tmp_path / "data.npz", x=x, y=y)
    printed = run_python(_GO_ON, tmp_path)
    assert "(0.4, 1.0) (12, 8) 2" in printed and "trained range (0.4, 1.0)" in printed

    result = np.load(tmp_path / "result.npz")
    assert_close(result["before"], net(x), 1e-6)
    net.fit(x, y, batch_size=8, shuffle=False, verbose=0)
    assert_close(result["after"], net(x))
    assert np.abs(result["after"] - result["before"]).max() > 1e-3


def test_an_extracted_model_loads_without_this_package(tmp_path):
    small = kmn.MutualNet(cnn(), resolutions=(12, 8), divisor=2).extract(0.5, 8, colours()[0])
    small.save(tmp_path / "small.keras")
    run_python(_WITHOUT_THE_PACKAGE, tmp_path)
    assert_close(np.load(tmp_path / "out.npy"), small(np.ones((1, 8, 8, 3))))


@pytest.mark.parametrize("seed", range(0, 14, 2))
@pytest.mark.parametrize("settings", [{"uneven": True}, {"widths": (0.5, 1.0)}], ids=["uneven", "S-Net"])
def test_a_loaded_network_has_the_same_groups_and_statistics_in_the_same_order(tmp_path, seed, settings):
    model = random_model(seed, without=["unknown"])
    net, x = kmn.MutualNet(model, divisor=1, **settings), inputs_for(model)
    for weight in net.family.private.values():
        weight.assign(np.random.default_rng(0).uniform(0.5, 1.5, weight.shape))
    width = 0.5 if "widths" in settings else np.linspace(0.3, 1, len(net.family.network.free))
    table = kmn.QueryTable.measure(net, x, (x, np.zeros(len(x), int)), widths=[width], progress=False)
    net.save(tmp_path / "net.keras")
    table.save(tmp_path / "table.npz")
    loaded = kmn.QueryTable.load(tmp_path / "table.npz", keras.saving.load_model(tmp_path / "net.keras"))
    assert_close(loaded.extract(loaded[0])(x), table.extract(table[0])(x))


def test_a_file_from_a_later_release_asks_for_an_upgrade(tmp_path):
    kmn.MutualNet(cnn()).save(tmp_path / "net.keras")
    with zipfile.ZipFile(tmp_path / "net.keras") as old, zipfile.ZipFile(tmp_path / "new.keras", "w") as new:
        config = json.loads(old.read("config.json"))
        config["config"]["format"] += 1
        for name in old.namelist():
            new.writestr(name, json.dumps(config) if name == "config.json" else old.read(name))
    with pytest.raises(ValueError, match="Upgrade keras-mutualnet"):
        keras.saving.load_model(tmp_path / "new.keras")


def test_a_network_of_format_1_opens_and_goes_on_summing_its_passes(tmp_path):
    nets = {weight: kmn.MutualNet(cnn(), divisor=2, narrow_weight=weight) for weight in (0.25, 0.5)}
    for weight, net in nets.items():
        net.save(tmp_path / f"{weight}.keras")
    with zipfile.ZipFile(tmp_path / "0.25.keras") as new, zipfile.ZipFile(tmp_path / "old.keras", "w") as old:
        stored = json.loads(new.read("config.json"))
        del stored["config"]["narrow_weight"]
        stored["config"]["format"] = 1
        for name in new.namelist():
            old.writestr(name, json.dumps(stored) if name == "config.json" else new.read(name))
    loaded = {name: keras.saving.load_model(tmp_path / f"{name}.keras") for name in ("old", "0.5")}
    assert [each.family.settings.narrow_weight for each in loaded.values()] == [1, 0.5]
    assert all(map(np.array_equal, loaded["old"].get_weights(), nets[0.25].get_weights(), strict=True))


@pytest.mark.parametrize("weight", [0, -1, float("nan"), "mean"])
def test_a_narrow_weight_that_is_no_positive_number_is_refused(weight):
    with pytest.raises(ValueError, match="`narrow_weight` must be a number above 0"):
        kmn.MutualNet(cnn(), narrow_weight=weight)
