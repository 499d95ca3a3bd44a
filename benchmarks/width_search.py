"""Searched widths beside the best uniform row, at equal training, under three tight budgets.

    python -m benchmarks.width_search --data flowers/ --out flowers_runs/
    python -m benchmarks.width_search --data cifar10/ --model resnet8.keras --input_range 0,255 \\
        --divisor 4 --out cifar_runs/ --epochs 2

One network trains with one width for all groups and another with `uneven=True`. Each budget lies a
third of the way from the smallest to the largest cost, on a log scale. Rows are chosen on validation
data, and their int8 `micro` files are scored on test data. A repeated command goes on where it stopped.
"""

import statistics
from pathlib import Path

from absl import app, flags
from tabulate import tabulate

import keras_mutualnet as kmn
from keras_mutualnet.workflow import Run, RunSettings

DATA = flags.DEFINE_string("data", None, "Images with a test split.", required=True)
OUT = flags.DEFINE_string("out", None, "The folder for both runs.", required=True)
MODEL = flags.DEFINE_string("model", "mobilenet_v2", "A name or a model file.")
INPUT_RANGE = flags.DEFINE_list("input_range", None, "What a model file expects.")
DIVISOR = flags.DEFINE_integer("divisor", 8, "Channel counts are multiples of it.")
EPOCHS = flags.DEFINE_integer("epochs", None, "For each network.")
COSTS = ("macs", "flash_bytes", "ram_bytes")


def trained(uneven: bool) -> Run:
    run = Run(Path(OUT.value) / ("uneven" if uneven else "uniform"))
    given = INPUT_RANGE.value
    settings = RunSettings(
        DATA.value,
        MODEL.value,
        input_range=(float(given[0]), float(given[1])) if given else None,
        divisor=DIVISOR.value,
        uneven=uneven,
        epochs=EPOCHS.value,
    )
    run.train(settings)
    return run


def tight_limit(table: kmn.QueryTable, cost: str) -> int:
    values = [getattr(row, cost) for row in table]
    return round(min(values) ** (2 / 3) * max(values) ** (1 / 3))


def main(argv: list[str]) -> None:
    uniform, uneven = trained(False), trained(True)
    # From a table that is never exported, so that the limits stay the same when the command is repeated.
    ends = kmn.QueryTable.measure(
        uniform.net,
        uniform.splits.train.x[:32],
        (uniform.splits.validation.x[:32], uniform.splits.validation.y[:32]),
        widths=uniform.net.width_range,
    )
    lines, gains = [], []
    for cost in COSTS:
        limit = tight_limit(ends, cost)
        budget = kmn.Budget(**{f"max_{cost}": limit})
        uneven.search(budget)
        plain, searched = (run.export(budget, target="micro")[0] for run in (uniform, uneven))
        assert plain.test_accuracy and searched.test_accuracy, "The data needs a test split."
        gains.append(100 * (searched.test_accuracy - plain.test_accuracy))
        for row in (plain, searched):
            lines.append((cost, limit, row.name, getattr(row, cost), row.file_accuracy, row.test_accuracy))
    print(tabulate(lines, ("Budget", "Limit", "Row", "Its cost", "Validation", "Test"), floatfmt=".1%"))
    print(f"Searched widths gain {statistics.mean(gains):.1f} points on average.")


if __name__ == "__main__":
    app.run(main)
