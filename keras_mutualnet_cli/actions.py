"""Flags to public calls. Each action returns its result as text and in JSON's types."""

import dataclasses
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras_mutualnet as kmn
from keras_mutualnet.search.display import render, short
from keras_mutualnet.workflow import Run, RunSettings
from keras_mutualnet_runtime import benchmark_on_android

# isort: split

import tensorflow as tf  # After the package, which chooses its CPU kernels.

from .commands import SLIMMING, TRAINING

type Flags = dict[str, Any]
type Result = tuple[str, Any]

_LIMITS = {
    "max_macs": "max_macs",
    "max_params": "max_params",
    "max_flash": "max_flash_bytes",
    "max_ram": "max_ram_bytes",
    "max_latency": "max_latency_ms",
    "min_accuracy": "min_accuracy",
}


def demo(flags: Flags) -> Result:
    kmn.export.start_workers(2)
    job = _open(flags)
    job.train(dataclasses.replace(kmn.workflow.DEMO_SETTINGS, **_some(flags, "epochs", "seed")))
    text, result = _export(job, {"target": "micro", **flags})
    return f"{text}\n  Train on your own images:  keras-mutualnet run --data photos --out mine", result


def run(flags: Flags) -> Result:
    _file_kind(flags)
    job, is_chief = _train({"uneven": True, **flags} if flags.get("search") else flags)
    return _export(job, flags) if is_chief else ("The first worker exports.", {})


def train(flags: Flags) -> Result:
    job, _ = _train(flags)
    last = job.history[-1]
    text = (
        f"Wrote {job.path / 'model.keras'}. Validation accuracy in the last epoch: "
        f"{last['val_accuracy']:.1%} at the largest, {last['val_smallest_accuracy']:.1%} at the smallest.\n"
        f"Next: keras-mutualnet export --out {shlex.quote(str(job.path))}"
    )
    return text, {"model": str(job.path / "model.keras"), "history": job.history}


def inspect(flags: Flags) -> Result:
    summary, plan = kmn.workflow.inspect_model(
        flags["model"], _budgets(flags), **_some(flags, *SLIMMING, "classes")
    )
    groups = [{**dataclasses.asdict(group), "narrowest": count} for group, count in summary.groups]
    fits = [
        [{"resolution": size, "width": width} for size, width in each.items()] for each in plan.fits.values()
    ]
    return f"{summary}\n\n{plan}", {**vars(plan), "fits": fits, "groups": groups, "unknown": summary.unknown}


def table(flags: Flags) -> Result:
    job, budgets = _open(flags), _budgets(flags)
    if "import_latency" in flags:
        job.table.import_latency(flags["import_latency"], flags.get("device"))
        job.save()
    _prepare_answer(job, flags)
    rows = [job.table.best(budget) for budget in budgets] or job.table.rows
    job.report(budgets)
    return render(rows, job.table.metric), {"rows": [row.to_dict() for row in rows]}


def prune(flags: Flags) -> Result:
    options = _some(flags, "input_range", "max_macs", "max_params", "ratio", "max_accuracy_drop", "method")
    options |= _some(flags, "divisor", "keep", "seed")
    if not options.keys() & {"max_macs", "max_params", "ratio", "max_accuracy_drop"}:
        raise ValueError("Say how far to prune: --max_macs, --max_params, --ratio or --max_accuracy_drop.")
    if not options.keys() & {"max_macs", "max_params", "max_accuracy_drop"}:
        options["max_rounds"] = 1
    if "epochs" in flags:
        options["epochs_per_round"] = flags["epochs"]
    done = kmn.workflow.prune_model(
        flags["model"], flags["data"], flags["out"], progress=_shows(flags), **options
    )
    path, cost = Path(flags["out"], "model.keras"), kmn.count_cost(done.model)
    accuracy = next(
        (each.accuracy for each in reversed(done.rounds) if each.accepted), done.original_accuracy
    )
    export_command = ["keras-mutualnet", "export", "--model", str(path), "--data", flags["data"]]
    text = (
        f"Wrote {path}: {short(cost.macs)} MACs, {short(cost.params)} parameters. Validation accuracy "
        f"{accuracy:.1%}; the original's is {done.original_accuracy:.1%}.\n"
        f"Next: {shlex.join([*export_command, '--out', str(path.with_suffix('.tflite'))])}"
    )
    scores = {
        "accuracy": accuracy,
        "original_accuracy": done.original_accuracy,
        "stopped_by": done.stopped_by,
    }
    return text, {"model": str(path), **dataclasses.asdict(cost), **scores}


def export(flags: Flags) -> Result:
    if not flags.keys() & {"model", "data", "input_range", "seed"}:
        return _export(_open(flags), flags)
    if not {"model", "data"} <= flags.keys() or _budgets(flags) or flags.keys() & {"count", "search"}:
        raise ValueError("Give --out alone, with any budget, for a run; or --model and --data for one model.")
    options = _some(flags, "input_range", "seed") | _file_kind(flags)
    result = kmn.workflow.export_model(
        flags["model"], flags["data"], flags["out"], progress=_shows(flags), **options
    )
    return str(result), result.to_dict()


def latency(flags: Flags) -> Result:
    job = _open(flags)
    if not (files := [row.file for row in job.table if row.file]):
        raise ValueError(f"{job.path} has no exported file to time. Use `export` first.")
    log = benchmark_on_android(files, flags["benchmark_model"], **_some(flags, "threads", "serial"))
    job.table.import_latency(
        kmn.files.write_atomically(job.path / "logs" / "latency.txt", log, overwrite=True)
    )
    job.save()
    job.report()
    rows = [row for row in job.table if row.file]
    return render(rows, job.table.metric), {"rows": [row.to_dict() for row in rows]}


def predict(flags: Flags) -> Result:
    found = kmn.workflow.predict(flags["model"], flags["images"], flags.get("input_range"))
    text = "\n".join(f"{each.image}: {each.label} ({each.probability:.1%})" for each in found)
    return text, [dataclasses.asdict(each) for each in found]


def _some(flags: Flags, *names: str) -> Flags:
    return {name: flags[name] for name in names if name in flags}


def _shows(flags: Flags) -> bool:
    return not flags.get("json")


def _open(flags: Flags) -> Run:
    return Run(flags["out"], progress=_shows(flags))


def _budgets(flags: Flags) -> list[kmn.Budget]:
    """The one budget that the flags give, or none."""
    limits = {name: flags[flag] for flag, name in _LIMITS.items() if flag in flags}
    budget = kmn.Budget.of(kmn.board(flags["board"]) if "board" in flags else None, limits)
    if flags.get("search") and not budget.limits().keys() - {"latency_ms"}:
        raise ValueError(
            "--search needs a budget: --max_macs, --max_params, --max_flash, --max_ram or --board."
        )
    return [budget] if budget.given() else []


def _file_kind(flags: Flags) -> Flags:
    quantization = flags.get("quantization", "int8")
    is_micro = flags.get("target", "micro" if flags.keys() & {"max_ram", "board"} else None) == "micro"
    if is_micro and quantization != "int8":
        raise ValueError(f"TFLite Micro runs only int8 files. Leave out --quantization {quantization}.")
    return {
        "target": flags.get("target"),
        "quantization": None if quantization == "float32" else quantization,
    }


def _train(flags: Flags) -> tuple[Run, bool]:
    """The trained run, and whether this process is the one that goes on to export."""
    settings, budgets = RunSettings(**_some(flags, *TRAINING)), _budgets(flags)
    strategy, worker = None, 0
    if flags.get("strategy") == "mirrored":
        strategy = tf.distribute.MirroredStrategy()
    elif flags.get("strategy") == "multi_worker":
        if not tf.distribute.cluster_resolver.TFConfigClusterResolver().cluster_spec():
            raise ValueError(
                "--strategy multi_worker needs the cluster in the environment variable TF_CONFIG."
            )
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        worker = strategy.extended._id_in_cluster
    job = _open({**flags, "out": Path(flags["out"], f"worker_{worker}"), "json": True} if worker else flags)
    job.train(settings, budgets, strategy)
    return job, not worker


def _prepare_answer(job: Run, flags: Flags) -> None:
    for budget in _budgets(flags) if flags.get("search") else ():
        job.search(budget)
    if flags.get("measure_latency") or ("max_latency" in flags and not job.table.frontier("latency_ms")):
        job.measure_latency()


def _export(job: Run, flags: Flags) -> Result:
    budgets, kind = _budgets(flags), _file_kind(flags)
    _prepare_answer(job, flags)
    rows = job.export(budgets[0] if budgets else None, **kind, **_some(flags, "count"))
    report = job.report(budgets)
    return _describe(job, rows, report), {"rows": [row.to_dict() for row in rows], "report": str(report)}


def _describe(job: Run, rows: Sequence[kmn.Row], report: Path) -> str:
    file, out = [row.file for row in rows if row.file][-1], shlex.quote(str(job.path))
    shown = job.path / file.parent.name / file.name
    model, middle = shlex.quote(str(shown)), short(job.table[len(job.table) // 2].macs)
    return "\n".join(
        [
            render(rows, job.table.metric),
            *(f"{row.name} was refused: {row.refused}" for row in rows if row.refused),
            "",
            f"The files are in {shown.parent}, and take raw pixels from 0 to 255. Next:",
            f"  Open the report:           {report}",
            f"  Classify an image:         keras-mutualnet predict --model {model} image.png",
            f"  Ask for a budget:          keras-mutualnet export --out {out} --max_macs {middle}",
        ]
    )
