"""The query table: every sub-network's cost and score, and the way from a budget to a file."""

import dataclasses
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
from tqdm.auto import tqdm

from keras_mutualnet_runtime import Budget, Row, TFLiteModel
from keras_mutualnet_runtime.budgets import frontier
from keras_mutualnet_runtime.manifest import Manifest
from keras_mutualnet_runtime.switcher import with_latency

from ..data import Data, Examples, head, peek, sample
from ..export import ExportError
from ..files import PathLike, write_atomically
from ..network import CALIBRATION_SIZE, Resolution, Scorer, Size, Width
from ..training import MutualNet
from ..training.family import Family
from . import display, latency, measuring, storage
from .exporting import Exporter, update_manifests
from .uneven import WidthSearch

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class QueryTable(Sequence[Row]):
    """The sub-networks of a trained `MutualNet`, from the cheapest up. Get one from `measure` or `load`.

    A table keeps each row's batch-norm statistics, so `extract` needs no data. A measured one also
    remembers its data, which is then the default of the methods that need some.

    Example:
        ```python
        table = QueryTable.measure(net, calibration_data=x, validation_data=(xv, yv))
        row = table.export_best("files", max_ram_bytes=256_000, target="micro")
        ```
    """

    def __init__(self, content: storage.Content, net: MutualNet | None) -> None:
        self._content, self._net = content, net
        self._data: dict[str, Data] = {}
        self._scoring: dict[str, Any] | None = {} if content.metric == "accuracy" else None

    @classmethod
    def measure(
        cls,
        net: MutualNet,
        calibration_data: Data,
        validation_data: Data,
        *,
        widths: Sequence[Width] | None = None,
        resolutions: Sequence[Resolution] | None = None,
        metric: Any = None,
        loss: Any = None,
        higher_is_better: bool | None = None,
        calibration_size: int = CALIBRATION_SIZE,
        best_for: str | None = None,
        progress: bool = True,
    ) -> QueryTable:
        """Calibrates and scores every width at every resolution.

        Args:
            net: The network.
            calibration_data: Training examples, for batch-norm statistics and int8 ranges.
            validation_data: Labelled examples to score on. Never the test data: rows are chosen by it.
            widths: Default: the trained range in steps of 0.05. Widths with equal channels make one row.
            resolutions: Default: the trained ones.
            metric: What to score by. Default: top-1 accuracy, or the compiled loss if there are no classes.
            loss: A loss to score by, in place of a metric.
            higher_is_better: The direction of a `metric` of your own. Default: higher.
            calibration_size: The most examples to draw from `calibration_data`.
            best_for: The one cost that you will ask about: `"macs"`, `"params"`, `"flash_bytes"` or
                `"ram_bytes"`. Rows that a short trial finds worse than a cheaper one are then left out.
            progress: Whether to show bars.
        """
        if best_for not in (None, *measuring.ESTIMATED_COSTS):
            raise ValueError(f"`best_for` must be one of {measuring.ESTIMATED_COSTS}. Received: {best_for!r}")
        if not isinstance(net, MutualNet):
            raise TypeError(f"Expected a trained kmn.MutualNet. Received: {type(net).__name__}")
        members = measuring.grid(net.family, widths, resolutions)
        table = cls(storage.Content({}, {}, net.family.digest(), "", True), net)
        table._scoring = {"metric": metric, "loss": loss, "higher_is_better": higher_is_better}
        calibration = sample(calibration_data, calibration_size)
        if best_for:
            few, validation_data = peek(validation_data)
            members = measuring.promising(net.family, members, calibration, table._scorer(few), best_for)
        table._add(members, calibration, validation_data, progress)
        is_used_up = isinstance(validation_data, Iterator)
        table._data = {
            "calibration_data": calibration,
            "validation_data": None if is_used_up else validation_data,
        }
        return table

    @property
    def rows(self) -> list[Row]:
        return sorted(self._content.rows.values(), key=lambda row: (row.macs, row.name))

    @property
    def metric(self) -> str:
        """What the rows' `accuracy` is."""
        return self._content.metric

    def best(self, budget: Budget | None = None, **limits: float) -> Row:
        """The most accurate row within a budget: by its file's accuracy where it has one.

        Args:
            budget: A `Budget`, such as `kmn.board("pico")`.
            **limits: Any of `max_macs`, `max_params`, `max_flash_bytes`, `max_ram_bytes` and
                `max_latency_ms`. With `min_accuracy`, the row with the fewest MACs that reaches it.

        Raises:
            ValueError: If no row fits. It names the nearest, and the limit that it breaks.
        """
        return Budget.of(budget, limits).choose(self.rows, self._content.higher_is_better)

    def frontier(self, cost: str = "macs") -> list[Row]:
        """The best trade-offs between score and one cost, from the cheapest up."""
        return frontier(self.rows, cost, self._content.higher_is_better)

    def spread(self, count: int | None = None) -> list[Row]:
        """The full network, the best rows within a half, a quarter and so on of its MACs, and the cheapest.

        With `count`, the steps are as large as it takes to end at the cheapest with at most that many rows.
        """
        if count is not None and count < 1:
            raise ValueError(f"`count` must be at least 1. Received: count={count}")
        # By the float scores, so that the answer does not change as rows are exported.
        rows = [dataclasses.replace(row, file_accuracy=None, refused=None) for row in self.rows]
        least, most = rows[0].macs, rows[-1].macs
        halves = most / 2 ** np.arange(max(round(np.log2(most / least)), 1))
        limits = np.geomspace(most, least, count) if count else [*halves, least]
        best = (
            Budget(max_macs=max(each, least)).choose(rows, self._content.higher_is_better)
            for each in limits[1:]
        )
        names = {rows[-1].name, *(row.name for row in best)}
        return [row for row in self.rows if row.name in names]

    def search(
        self,
        budget: Budget | None = None,
        *,
        calibration_data: Data = None,
        validation_data: Data = None,
        rounds: int = 3,
        progress: bool = True,
        **limits: float,
    ) -> Row:
        """Adds rows with a width per group that fit a budget, and returns `best` for that budget.

        It pays most for a network trained with `uneven=True`.

        Args:
            budget: As for `best`, in MACs, parameters, flash or RAM.
            calibration_data: As for `measure`.
            validation_data: The data that the table was scored on.
            rounds: Each tries about two candidates for each group.
            progress: Whether to show bars.
            **limits: As for `best`.
        """
        budget = Budget.of(budget, limits)
        costs = dataclasses.replace(budget, max_latency_ms=None, min_accuracy=None)
        if not costs.limits():
            raise ValueError("A search needs a limit on MACs, parameters, flash or RAM.")
        family = self._family()
        calibration = sample(self._given("calibration_data", calibration_data), CALIBRATION_SIZE)
        validation = self._given("validation_data", validation_data)
        search = WidthSearch(family, calibration, self._scorer(head(validation, 64)).losses, costs)
        if found := search.run(rounds, progress):
            self._add(found, calibration, validation, progress)
        return self.best(dataclasses.replace(budget, max_latency_ms=None))

    def extract(self, row: Row) -> keras.Model:
        """The row's sub-network as a model of stock layers, which scores the row's `accuracy`."""
        family = self._family()
        sub = family.member(self._own(row).width, row.resolution)
        return family.extract(dataclasses.replace(sub, statistics=self._content.statistics[row.name]))

    def export(
        self,
        folder: PathLike,
        rows: Sequence[Row] | Row | None = None,
        *,
        quantization: str | None = "int8",
        overwrite: bool = False,
        progress: bool = True,
        **options: Any,
    ) -> list[Row]:
        """Writes a checked TFLite file for each row, and `manifest.json`, and updates the table.

        A row whose file fails its checks is marked `refused`, and the others go on. Files that an
        equal call has already made are kept, so an interrupted export can simply be repeated.

        Args:
            folder: Where to write.
            rows: Default: `spread()`.
            quantization: As for `export.to_tflite`.
            overwrite: Whether files that something else made may be replaced.
            progress: Whether to show a bar.
            **options: For `export.to_tflite`: `target`, `labels`, `input_range`, `test_data` and so on.

        Returns:
            The rows as they now are.

        Raises:
            ExportError: If every row is refused.
        """
        rows = self.spread() if rows is None else [rows] if isinstance(rows, Row) else rows
        rows = [self._own(row) for row in rows]
        exporter = self._exporter(folder, overwrite, {"quantization": quantization, **options})
        exported = self._run(exporter, rows, progress)
        if exported and all(row.refused for row in exported):
            raise ExportError(f"No row could be exported. For {exported[0].name}: {exported[0].refused}")
        return exported

    def export_best(
        self,
        folder: PathLike,
        budget: Budget | None = None,
        *,
        quantization: str | None = "int8",
        overwrite: bool = False,
        progress: bool = True,
        **options: Any,
    ) -> Row:
        """Exports the answer to a budget. If the real file misses it, the next candidate is tried.

        Args:
            folder: Where to write.
            budget: As for `best`.
            quantization: As for `export`.
            overwrite: As for `export`.
            progress: As for `export`.
            **options: Limits as for `best`, and options as for `export`. With a limit on RAM, the
                default target is `"micro"`.

        Returns:
            The row, now in `folder`. No other exported row that fits has a more accurate file.
        """
        limits = {name: options.pop(name) for name in vars(Budget()) if name in options}
        budget = Budget.of(budget, limits)
        options.setdefault("target", "litert" if budget.max_ram_bytes is None else "micro")
        exporter = self._exporter(folder, overwrite, {"quantization": quantization, **options})
        done: list[Row] = []
        while True:
            # Once a file fits, only other files can beat it: the rest have shown nothing but a float score.
            has_answer = budget.min_accuracy is None and any(row.file and budget.admits(row) for row in done)
            rows = [row for row in self.rows if row.file or not has_answer]
            candidate = budget.choose(rows, self._content.higher_is_better)
            if candidate in done:
                return candidate
            done += self._run(exporter, [candidate], progress)
            if budget.max_latency_ms and done[-1].latency_ms is None:
                raise ValueError(
                    f"The latencies are not those of {quantization or 'float32'} files. "
                    "Export such files, and measure or import their latency first."
                )

    def measure_latency(
        self, rows: Sequence[Row] | None = None, *, calibration_data: Data = None, progress: bool = True
    ) -> None:
        """Times rows in LiteRT on this computer, which says little about a phone or a board.

        Args:
            rows: Default: all. Those without a file are converted to int8 in a scratch folder.
            calibration_data: For those conversions.
            progress: Whether to show a bar.
        """
        rows = [row for row in map(self._own, self.rows if rows is None else rows) if not row.refused]
        files = {row.name: row.file for row in rows}
        with tempfile.TemporaryDirectory() as scratch:
            if missing := [row for row in rows if not row.file]:
                few = sample(self._given("calibration_data", calibration_data), 16)
                options = {"quantization": "int8", "calibration_data": few, "validation_data": None}
                made = self._exporter(scratch, False, options).run(self._jobs(missing))
                bar = tqdm(made, "Converting", len(missing), leave=False, unit="file", disable=not progress)
                files |= {row.name: row.file for row in bar}
            timed = [with_latency(row, TFLiteModel(file)) for row in rows if (file := files[row.name])]
        self._set_latencies(timed)

    def import_latency(self, path: PathLike, device: str | None = None) -> None:
        """Takes latencies from a device, in place of those from any other.

        Args:
            path: The output of LiteRT's `benchmark_model`, or a CSV with `file` and `latency_ms` columns.
            device: What they were measured on. Default: what the file says.
        """
        self._set_latencies(latency.imported(self.rows, Path(path), device))

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Writes the table, with its statistics, as one file such as `table.npz`."""
        storage.save(self._content, Path(path), overwrite)

    @classmethod
    def load(cls, path: PathLike, net: MutualNet | None = None) -> QueryTable:
        """Reads a saved table. To extract or export, give the network that it was measured on."""
        table = cls(storage.load(Path(path)), net)
        if net is not None:
            table._family()
        return table

    def to_csv(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Writes every field of every row. `file` is relative to the CSV's folder."""
        write_atomically(path, display.to_csv(self.rows, Path(path).parent), overwrite=overwrite)

    def to_frame(self) -> pd.DataFrame:
        """The rows as a pandas data frame, indexed by name."""
        import pandas as pd

        return pd.DataFrame([row.to_dict() for row in self.rows]).set_index("name")

    def plot(self, cost: str = "macs", budgets: Sequence[Budget] | Budget = ()) -> Figure:
        """Score against `"macs"`, `"params"`, `"flash_bytes"`, `"ram_bytes"` or `"latency_ms"`."""
        from . import plots

        budgets = [budgets] if isinstance(budgets, Budget) else budgets
        return plots.trade_offs(self.rows, cost, self.metric, self._content.higher_is_better, budgets)

    def plot_grid(self) -> Figure:
        """The score of every width at every resolution, as a heat map."""
        from . import plots

        return plots.heat_map(self.rows, self.metric, self._content.higher_is_better)

    def __len__(self) -> int:
        return len(self._content.rows)

    def __getitem__(self, index: Any) -> Any:
        return self.rows[index]

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __repr__(self) -> str:
        return display.render(self.rows, self.metric)

    def _repr_html_(self) -> str:
        return display.render(self.rows, self.metric, as_html=True)

    def _family(self) -> Family:
        if self._net is None:
            raise ValueError("This table has no network. Load it with `QueryTable.load(path, net)`.")
        if self._net.family.digest() != self._content.weights:
            raise ValueError(
                "This table was measured on other weights than the network has now, so its statistics and "
                "scores do not apply. Measure it again, or load the network that it was measured on."
            )
        return self._net.family

    def _own(self, row: Row) -> Row:
        """The table's current form of a row."""
        if not isinstance(row, Row) or row.name not in self._content.rows:
            raise ValueError(f"Expected a row of this table. Received: {getattr(row, 'name', row)!r}")
        return self._content.rows[row.name]

    def _given(self, name: str, data: Data) -> Data:
        data = self._data.get(name) if data is None else data
        if data is None:
            raise ValueError(f"This table does not hold the data that it was measured on. Pass `{name}`.")
        return data

    def _scoring_arguments(self) -> dict[str, Any]:
        if self._scoring is None:
            raise ValueError(f"A loaded table cannot compute its metric '{self.metric}'. Measure it again.")
        return {**self._scoring, "compiled_loss": getattr(self._net, "loss", None)}

    def _scorer(self, examples: Examples) -> Scorer:
        return Scorer(self._family().sizing, examples, **self._scoring_arguments())

    def _add(
        self, members: Sequence[tuple[Width, Size]], calibration: Examples, validation: Data, progress: bool
    ) -> None:
        content = self._content
        found = measuring.measure(
            self._family(), members, calibration, validation, self._scoring_arguments(), progress
        )
        content.metric, content.higher_is_better = found.scorer.name, found.scorer.higher_is_better
        for row, sub in zip(found.rows, found.subs, strict=True):
            content.rows.setdefault(row.name, row)
            content.statistics.setdefault(row.name, sub.statistics or [])

    def _exporter(self, folder: PathLike, overwrite: bool, options: dict[str, Any]) -> Exporter:
        content = self._content
        self._family()
        options = {"target": "litert", "validation_data": None, "test_data": None, **self._data, **options}
        scorer = None if self.metric == "accuracy" else self._scorer
        if scorer and self._scoring is None:
            options |= {"validation_data": None, "test_data": None}
        blank = Manifest(content.weights, content.metric, content.higher_is_better)
        return Exporter(Path(folder), blank, self.extract, scorer, overwrite, options)

    def _jobs(self, rows: Sequence[Row]) -> list[Any]:
        return [(row, self._content.statistics[row.name]) for row in rows]

    def _run(self, exporter: Exporter, rows: Sequence[Row], progress: bool) -> list[Row]:
        made = exporter.run(self._jobs(rows))
        for row in tqdm(made, "Exporting", len(rows), leave=False, unit="file", disable=not progress):
            self._content.rows[row.name] = row
        return [self._own(row) for row in rows]

    def _set_latencies(self, timed: Sequence[Row]) -> None:
        self._content.rows = {row.name: row for row in latency.merged(self.rows, timed)}
        update_manifests(self.rows, self._content.weights)
