import csv

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_mutualnet as kmn
from tests.small import assert_close, cnn, colours


def outputs(model, x):
    return model(tf.image.resize(x, model.input_shape[1:3], antialias=True)).numpy()


def test_a_row_is_what_its_extracted_model_costs_and_scores(net, table, data):
    (x, _), (xv, yv), _ = data
    for row in table[::4]:
        for model in (table.extract(row), net.extract(row.width, row.resolution, x)):
            assert kmn.count_cost(model) == kmn.Cost(row.macs, row.params)
            assert row.accuracy == pytest.approx(np.mean(outputs(model, xv).argmax(1) == yv))
        assert row.sample_count == 150


def test_equal_sub_networks_make_one_row(table):
    assert len({(row.params, row.resolution) for row in table}) == len(table) < 16 * 3
    assert (table[0].width, table[0].resolution, table[-1].width, table[-1].resolution) == (0.25, 8, 1.0, 16)


@pytest.mark.parametrize("cost", ["macs", "ram_bytes"])
def test_early_dropping_keeps_a_ladder_of_the_full_tables_rows(net, table, data, cost):
    short = kmn.QueryTable.measure(net, data[0][0], data[1], best_for=cost, progress=False)
    assert set(short) < set(table) and short[-1] == table[-1]
    limits = [{f"max_{cost}": getattr(row, cost)} for row in table]
    assert np.mean([table.best(**each).accuracy - short.best(**each).accuracy for each in limits]) < 0.03
    with pytest.raises(ValueError, match="best_for"):
        kmn.QueryTable.measure(net, data[0][0], data[1], best_for="latency_ms")


def test_spread_is_the_best_row_at_each_halving(table):
    rows = table.spread()
    assert rows[0].macs == table[0].macs and rows[-1] == table[-1]
    assert all(table.best(max_macs=table[-1].macs / share) in rows for share in (2, 4, 8))
    assert table.spread(1) == [table[-1]]
    middle = table.best(max_macs=np.sqrt(table[0].macs * table[-1].macs))
    assert set(table.spread(3)) == {table[0], middle, table[-1]}


def test_best_equals_a_search_by_hand(table):
    random = np.random.default_rng(0)
    for _ in range(30):
        limits = {
            cost: getattr(random.choice(table.rows), cost) for cost in ("macs", "flash_bytes", "ram_bytes")
        }
        fitting = [row for row in table if all(getattr(row, cost) <= limit for cost, limit in limits.items())]
        best = table.best(**{f"max_{cost}": limit for cost, limit in limits.items()})
        assert best in fitting and best.accuracy == max(row.accuracy for row in fitting)
    least = np.median([row.accuracy for row in table])
    assert table.best(min_accuracy=least).macs == min(row.macs for row in table if row.accuracy >= least)


def test_an_impossible_budget_names_the_nearest_row_and_its_broken_limit(table):
    with pytest.raises(ValueError, match=rf"w025_r8 .*breaks max_macs=1,000 with {table[0].macs:,}\. "):
        table.best(max_macs=1000, max_ram_bytes=1e9)
    with pytest.raises(ValueError, match="reaches that score"):
        table.best(min_accuracy=1.01)
    with pytest.raises(ValueError, match="measure_latency"):
        table.best(max_latency_ms=5)
    with pytest.raises(ValueError, match="max_macs"):
        table.best(max_macs="20M")


def test_a_saved_table_extracts_without_data_and_refuses_other_weights(net, table, data, tmp_path):
    table.save(tmp_path / "table.npz")
    loaded = kmn.QueryTable.load(tmp_path / "table.npz", net)
    assert loaded.rows == table.rows
    assert_close(
        outputs(loaded.extract(loaded[3]), data[1][0]), outputs(table.extract(table[3]), data[1][0]), 0
    )
    with pytest.raises(ValueError, match="other weights"):
        kmn.QueryTable.load(tmp_path / "table.npz", kmn.MutualNet(cnn()))
    with pytest.raises(ValueError, match="calibration_data"):
        loaded.export(tmp_path / "files", progress=False)
    with pytest.raises(FileExistsError):
        table.save(tmp_path / "table.npz")
    (tmp_path / "cut.npz").write_bytes((tmp_path / "table.npz").read_bytes()[:500])
    with pytest.raises(ValueError, match="damaged"):
        kmn.QueryTable.load(tmp_path / "cut.npz")


def test_csv_frame_html_and_plots_hold_the_rows(table, tmp_path):
    (tmp_path / "times.csv").write_text("file,latency_ms\nw025_r8.tflite,2\n")
    table.import_latency(tmp_path / "times.csv", device="=<b>phone</b> $1$")
    table.to_csv(tmp_path / "table.csv")
    lines = list(csv.DictReader((tmp_path / "table.csv").read_text().splitlines()))
    assert [(float(line["width"]), int(line["macs"])) for line in lines] == [
        (row.width, row.macs) for row in table
    ]
    assert lines[0]["latency_device"].startswith("'=")
    assert list(table.to_frame().accuracy) == [row.accuracy for row in table]
    assert "<b>" not in table._repr_html_() and table._repr_html_().count("<tr>") > len(table)
    curves = {line.get_label(): line for line in table.plot("macs", kmn.Budget(max_macs=5e4)).axes[0].lines}
    assert list(curves["Resolution 8"].get_ydata()) == [row.accuracy for row in table if row.resolution == 8]
    assert curves["Budget"].get_xdata()[0] == 5e4
    assert table.plot_grid().axes[0].images[0].get_array()[0, 0] == table[0].accuracy
    assert table.plot()._repr_png_().startswith(b"\x89PNG")  # What a notebook shows.


@pytest.mark.parametrize(
    ("units", "activation", "labels", "expected"),
    [
        (3, None, lambda y: y, lambda out, y: out.argmax(1) == y),
        (3, "softmax", lambda y: np.eye(3)[y], lambda out, y: out.argmax(1) == y),
        (1, "sigmoid", lambda y: y % 2, lambda out, y: (out[:, 0] > 0.5) == y % 2),
        (1, None, lambda y: y % 2, lambda out, y: (out[:, 0] > 0) == y % 2),
        (3, "sigmoid", lambda y: np.eye(3)[y], lambda out, y: (out > 0.5) == np.eye(3)[y]),
    ],
)
def test_top_one_before_compile(units, activation, labels, expected):
    x, y = colours(50)
    table = kmn.QueryTable.measure(
        kmn.MutualNet(cnn(units, activation)), x, (x, labels(y)), widths=[0.5], progress=False
    )
    assert table[0].accuracy == pytest.approx(expected(outputs(table.extract(table[0]), x), y).mean())


@pytest.mark.parametrize(
    "scoring", [{"loss": "mae"}, {"metric": "mae"}, {"metric": keras.metrics.MeanAbsoluteError()}, {}]
)
def test_a_regression_ranks_the_lowest_error_first(scoring):
    net, x, y = kmn.MutualNet(cnn(2, None), divisor=2), colours(300)[0], np.full((300, 2), -2.5)
    if not scoring:
        net.compile("sgd", "mae")
    table = kmn.QueryTable.measure(net, x, (x, y), widths=[0.25, 0.5, 1], progress=False, **scoring)
    errors = [np.abs(outputs(table.extract(row), x) - y).mean() for row in table]
    assert [row.accuracy for row in table] == pytest.approx(errors, rel=1e-4)
    assert table.best() == table[int(np.argmin(errors))]


@pytest.mark.parametrize("are_classes", [True, False])
def test_a_sigmoid_with_a_loss_of_ones_own_holds_classes_only_if_its_labels_do(are_classes):
    net, x = kmn.MutualNet(cnn(2, "sigmoid")), colours(50)[0]
    y = np.random.default_rng(0).uniform(size=(50, 2)).round(0 if are_classes else 2).astype("float32")
    net.compile("sgd", lambda truth, predicted: keras.ops.mean(abs(truth - predicted), -1))
    table = kmn.QueryTable.measure(net, x, (x, y), widths=[0.5], progress=False)
    out = outputs(table.extract(table[0]), x)
    assert table[0].accuracy == pytest.approx(
        np.mean((out > 0.5) == y if are_classes else abs(out - y)), 1e-4
    )


@pytest.mark.parametrize("cost", ["macs", "flash_bytes", "ram_bytes"])
def test_a_search_adds_uneven_rows_within_the_budget(net, table, data, cost):
    limit = (getattr(table[0], cost) + getattr(table[-1], cost)) / 2.5
    table.search(**{f"max_{cost}": limit}, progress=False)
    found = [row for row in table if isinstance(row.width, tuple)]
    assert found and all(getattr(row, cost) <= limit for row in found)
    assert any(len(set(row.width)) > 1 for row in found)
    model = net.extract(found[0].width, found[0].resolution, data[0][0])
    assert kmn.count_cost(model).macs == found[0].macs
    assert found[0].accuracy == pytest.approx(np.mean(outputs(model, data[1][0]).argmax(1) == data[1][1]))


def test_a_plan_predicts_the_table_and_reaches_its_budgets(net, table):
    plan = kmn.plan(net.extract(), width_range=(0.25, 1), resolutions=(16, 12, 8), divisor=4)
    for end, row in ((plan.smallest, table[0]), (plan.largest, table[-1])):
        assert end == {cost: getattr(row, cost) for cost in end}

    model, budgets = (
        keras.applications.MobileNet(weights=None),
        [kmn.Budget(max_macs=100e6), kmn.board("nucleo_f411re")],
    )
    plan = kmn.plan(model, budgets[0])
    assert plan.resolutions == (224, 192, 160, 128) and plan.fits[budgets[0]][160] == 0.55
    assert kmn.plan(model, budgets).smallest["flash_bytes"] <= budgets[1].max_flash_bytes
    with pytest.raises(ValueError, match="the least that it reaches"):
        kmn.plan(model, kmn.Budget(max_flash_bytes=1000))
