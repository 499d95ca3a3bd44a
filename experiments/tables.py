"""The tables of docs/results.md, from the recorded runs."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
from tabulate import tabulate

from .lab import Record, Runs

_PAPER_SAVINGS = {"vgg16": 12, "resnet50": 3.5, "mobilenet_v2": 3.5}
_REFERENCE_FILE = (98_496, 55_984)
"""The flash and the arena of MLPerf Tiny's own int8 file."""

type Curve = dict[int, list[float]]
"""By budget, the test accuracy of each seed."""

_MAIN = {"MutualNet": "mutualnet", "US-Net": "us_net"}
_VARIANTS = {
    "MutualNet": "mutualnet",
    "with labels, no distillation": "no_distillation",
    "with one resolution for the narrow passes": "shared_resolution",
    "with summed losses": "summed",
    "US-Net": "us_net",
    "with summed losses, too": "us_net_summed",
    "S-Net": "s_net",
}


def curves(runs: Runs) -> dict[str, Curve]:
    """The main sides of a `Comparison`."""
    return {
        "Separate": {seeds[0]["macs"]: [each["test"] for each in seeds] for seeds in _separate(runs)},
        **{label: _curve(runs[name]) for label, name in _MAIN.items()},
        "US-Net+": _curve(runs["us_net"], "answers_plus"),
    }


def comparison(runs: Runs) -> str:
    found = curves(runs)
    lines = [
        [_millions(budget), *(_percent(curve.get(budget, ())) for curve in found.values())]
        for budget in found["MutualNet"]
    ]
    means = [_mean(curve, found["Separate"]) for curve in found.values()]
    minutes = [_minutes(*_separate(runs)), *(_minutes(runs[name]) for name in (*_MAIN.values(), "us_net"))]
    totals = [["Mean at the separate ones' costs", *means], ["Training, minutes", *minutes]]
    return _markdown(("MACs at most", *found), lines + totals)


def variants(runs: Runs) -> str:
    """From the first seed, which all of them have."""
    budgets, lines = list(curves(runs)["Separate"]), []
    for label, name in _VARIANTS.items():
        curve = _curve(runs[name][:1])
        scores = (_percent(curve.get(budget, ())) for budget in budgets)
        lines.append((label, *scores, _mean(curve, budgets), _minutes(runs[name][:1])))
    return _markdown(("MACs at most", *map(_millions, budgets), "Mean", "Minutes"), lines)


def boosting(runs: Runs) -> str:
    names = {
        "equal_epochs": "Plain, equal epochs",
        "equal_time": "Plain, equal time",
        "mutualnet": "MutualNet",
    }
    lines = [
        (label, f"{runs[name][0]['steps']:,}", _minutes(runs[name]), _scores(runs[name]))
        for name, label in names.items()
    ]
    return _markdown(("Training", "Steps", "Minutes", "Test accuracy"), lines)


def transfer(runs: Runs) -> str:
    lines = []
    for seeds in _separate(runs):
        macs = seeds[0]["macs"]
        ours = [each for record in runs["mutualnet"] for each in record["models"] if each["macs"] == macs]
        lines.append((_shapes(seeds), _millions(macs), _scores(seeds), _scores(ours)))
    lines.append(("Minutes in all", "", _minutes(*_separate(runs)), _minutes(runs["mutualnet"])))
    return _markdown(("Width and resolution", "MACs", "Separate", "MutualNet"), lines)


def storage(runs: Runs) -> str:
    lines = []
    for name, in_paper in _PAPER_SAVINGS.items():
        original, *rounds = runs[name][0]["rounds"]
        savings = [f"{original['params'] / each['params']:.1f}x" for each in rounds]
        lossless = [
            saving
            for saving, each in zip(savings, rounds, strict=True)
            if each["validation"] >= original["validation"]
        ]
        cells = [f"{_scores([each])} at {saving}" for each, saving in zip(rounds, savings, strict=True)]
        start = (name, f"{original['params']:,}", _scores([original]))
        lines.append((*start, *cells, (lossless or ["None"])[-1], f"{in_paper}x"))
    headings = (f"Round {number}" for number in range(1, len(rounds) + 1))
    return _markdown(("Shape", "Parameters", "Unpruned", *headings, "Saved at no loss", "The paper"), lines)


def tiny(runs: Runs) -> str:
    names = {
        "adapted": "Adapted",
        "baseline": "Adapted, trained on",
        "smaller": "At 24 px, pruned, trained on",
    }
    lines = [("MLPerf Tiny's own file", "", *(f"{each:,}" for each in _REFERENCE_FILE), "", "", "")]
    for name, label in names.items():
        (run,) = runs[name]
        scores = (_percent([run[key]]) for key in ("float_test", "validation", "test"))
        lines.append(
            (label, _millions(run["macs"]), f"{run['flash_bytes']:,}", f"{run['ram_bytes']:,}", *scores)
        )
    headings = (
        "Model",
        "MACs",
        "Flash, bytes",
        "Arena, bytes",
        "Float, test",
        "int8, validation",
        "int8, test",
    )
    return _markdown(headings, lines)


def detection(runs: Runs) -> str:
    def cells(answer: Record) -> list[str]:
        row = f"{_shapes([answer])}: {_millions(answer['macs'])}"
        return [row, _percent([answer["box"]]), _percent([answer["mask"]])]

    sides = [runs[name] for name in ("mutualnet", "us_net")]
    pairs = zip(*(side[0]["answers"] for side in sides), strict=True)
    lines = [[f"{ours['share']:.0%}", *cells(ours), *cells(theirs)] for ours, theirs in pairs]
    lines.append(["Training, minutes", *(cell for side in sides for cell in (_minutes(side), "", ""))])
    scores = ("Box mAP", "Mask mAP")
    return _markdown(("Share of the MACs", "MutualNet's row", *scores, "US-Net's row", *scores), lines)


def _curve(seeds: Sequence[Record], key: str = "answers") -> Curve:
    curve: Curve = {}
    for answer in (answer for record in seeds for answer in record[key]):
        curve.setdefault(answer["budget"], []).append(answer["test"])
    return curve


def _mean(curve: Curve, budgets: Collection[int]) -> str:
    """Blank unless the curve meets every budget."""
    is_whole = curve.keys() >= set(budgets)
    return _percent(np.mean([curve[each] for each in budgets], 0).tolist()) if is_whole else ""


def _separate(runs: Runs) -> list[list[Record]]:
    found = (seeds for name, seeds in runs.items() if name.startswith("separate"))
    return sorted(found, key=lambda seeds: seeds[0]["macs"])


def _percent(values: Sequence[float]) -> str:
    """The mean; for several seeds, also half their range."""
    spread = f" ± {50 * np.ptp(values):.1f}" if len(values) > 1 else ""
    return f"{100 * np.mean(values):.1f}{spread}" if len(values) else ""


def _scores(seeds: Sequence[Record]) -> str:
    return _percent([each["test"] for each in seeds])


def _shapes(seeds: Sequence[Record]) -> str:
    return "; ".join(dict.fromkeys(f"{each['width']:g} at {each['resolution']}" for each in seeds))


def _minutes(*runs: Sequence[Record]) -> str:
    return f"{sum(np.mean([each['seconds'] for each in seeds]) for seeds in runs) / 60:.1f}"


def _millions(macs: int) -> str:
    return f"{macs / 1e6:.3g}M"


def _markdown(headings: Sequence[str], lines: Iterable[Sequence[Any]]) -> str:
    return tabulate(lines, headings, "github", disable_numparse=True)
