"""From rows to checked files in a folder, with a manifest that lets an interrupted export go on."""

import dataclasses
import hashlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_mutualnet_runtime import Row, TFLiteModel
from keras_mutualnet_runtime.manifest import FILE_NAME, Entry, Manifest
from keras_mutualnet_runtime.switcher import fit_to

from .. import export
from ..data import Data, Examples, batches, head
from ..export.pixels import PixelMap
from ..files import write_atomically
from ..network import Scorer, Statistics
from .latency import precision, untimed

_MOST_WORKERS = 4


class Exporter:
    """Exports rows to one folder.

    Args:
        folder: Where to.
        blank: The manifest that the folder starts with.
        extract: Gives a row's model.
        scorer: For a table that is not scored by top-1 accuracy, gives its scorer for some examples.
        overwrite: Whether files that something else made may be replaced.
        options: For `to_tflite`.
    """

    def __init__(
        self,
        folder: Path,
        blank: Manifest,
        extract: Callable[[Row], keras.Model],
        scorer: Callable[[Examples], Scorer] | None,
        overwrite: bool,
        options: dict[str, Any],
    ) -> None:
        self._folder, self._extract, self._scorer = folder.absolute(), extract, scorer
        self._overwrite, self._options = overwrite, options
        self._lock = threading.Lock()
        self._manifest, self._is_ours = blank, False
        if (folder / FILE_NAME).exists():
            found = Manifest.read(folder)
            self._is_ours = found.weights == blank.weights
            if not (self._is_ours or overwrite):
                raise FileExistsError(
                    f"{folder} holds the files of another network. "
                    "Choose another folder, or pass overwrite=True."
                )
            self._manifest = found if self._is_ours else blank
        self._options_digest = _digest_options({**options, "test_data": None})
        has_test = options["test_data"] is not None
        self._test_digest = _digest_options({"test_data": options["test_data"]}) if has_test else ""

    def run(self, jobs: Sequence[tuple[Row, Statistics]]) -> Iterator[Row]:
        """Yields each row as its export leaves it: with a file, or refused."""
        recipes = {row.name: _digest([self._options_digest, statistics]) for row, statistics in jobs}
        pending = []
        for row, _ in jobs:
            entry, path = self._manifest.entries.get(row.name), self._folder / f"{row.name}.tflite"
            is_same = entry.recipe.startswith(recipes[row.name]) if entry else self._is_ours
            if entry and is_same and entry.recipe.endswith(self._test_digest) and path.exists():
                yield entry.row
            elif path.exists() and not (is_same or self._overwrite):
                raise FileExistsError(
                    f"{path} exists, made with other data or options. "
                    "Choose another folder, or pass overwrite=True."
                )
            else:
                pending.append(row)
        workers = min(len(pending), os.process_cpu_count() or 1, _MOST_WORKERS)
        if not workers:
            return
        export.start_workers(workers)
        pool = ThreadPoolExecutor(workers)
        try:
            yield from pool.map(lambda row: self._export(row, recipes[row.name] + self._test_digest), pending)
        finally:
            pool.shutdown(cancel_futures=True)

    def _export(self, row: Row, recipe: str) -> Row:
        path = self._folder / f"{row.name}.tflite"
        with self._lock:
            model = self._extract(row)
            # First, so that a file which a crash leaves unlisted is known to be ours.
            self._manifest.entries.pop(row.name, None)
            self._write_manifest()
        try:
            result = export.to_tflite(
                model, path, overwrite=self._overwrite or self._is_ours, **self._options
            )
        except export.ExportError as error:
            return dataclasses.replace(
                row, refused=str(error), file=None, file_accuracy=None, test_accuracy=None
            )
        scores = (result.accuracy, result.test_accuracy)
        if self._scorer:
            scores = tuple(
                self._score(result, model, self._options[key]) for key in ("validation_data", "test_data")
            )  # type: ignore[assignment]
        # An Android file's own figure leaves out the runtime's share, which the column includes.
        keeps_ram = result.target != "micro" and result.quantization == "int8"
        row = dataclasses.replace(
            row if precision(row) == (result.quantization or "float32") else untimed(row),
            file=path,
            target=result.target,
            quantization=result.quantization,
            flash_bytes=result.size_bytes,
            flash_is_estimate=False,
            ram_bytes=row.ram_bytes if keeps_ram else result.peak_ram_bytes,
            ram_is_estimate=keeps_ram or result.ram_is_estimate,
            file_accuracy=scores[0] if result.scored_on == "validation" else None,
            test_accuracy=scores[1],
            test_sample_count=result.test_sample_count or None,
            refused=None,
        )
        with self._lock:
            self._manifest.entries[row.name] = Entry(row, result.to_dict(), recipe)
            self._write_manifest()
        return row

    def _score(self, result: export.TFLiteResult, model: keras.Model, data: Data) -> float | None:
        """The file's score by the table's own metric. An Android file's outputs are not the model's."""
        if data is None or self._scorer is None or result.target == "android":
            return None
        file, tally = TFLiteModel(result.path), self._scorer(head(data, 64)).tally()
        pixel_map = PixelMap.from_arguments(
            *(self._options.get(key) for key in ("input_range", "mean", "std"))
        )
        for batch in batches(data):
            x = file.listed(batch.x) if isinstance(batch.x, dict) else tree.flatten(batch.x)
            inputs = [fit_to(each, spec.shape[1:]) for each, spec in zip(x, file.inputs, strict=True)]
            if result.takes_pixels:
                inputs = [pixel_map.to_pixels(each) if each.ndim == 4 else each for each in inputs]
            tally.add(tree.pack_sequence_as(model.output, file.run(inputs)), batch)
        return tally.result()

    def _write_manifest(self) -> None:
        write_atomically(self._folder / FILE_NAME, self._manifest.to_json(self._folder), overwrite=True)


def update_manifests(rows: Sequence[Row], weights: str) -> None:
    """Brings the latencies in the manifests beside the rows' files up to date."""
    for folder in {row.file.parent for row in rows if row.file}:
        if (folder / FILE_NAME).exists() and (manifest := Manifest.read(folder)).weights == weights:
            for row in rows:
                if row.file and row.file.parent == folder and row.name in manifest.entries:
                    manifest.entries[row.name] = dataclasses.replace(manifest.entries[row.name], row=row)
            write_atomically(folder / FILE_NAME, manifest.to_json(folder), overwrite=True)


def _digest_options(options: dict[str, Any]) -> str:
    parts = []
    for name, value in sorted(options.items()):
        if name.endswith("_data") and isinstance(value, Iterator):
            raise ValueError(
                f"`{name}` is read once for each row, so it cannot be a generator. Use a dataset."
            )
        if value is not None:
            is_list = isinstance(value, list | tuple | np.ndarray)
            parts += [
                name,
                tuple(head(value, 64)) if name.endswith("_data") else list(value) if is_list else repr(value),
            ]
    return _digest(parts)


def _digest(parts: Any) -> str:
    return hashlib.sha256(
        b"".join(np.asarray("" if part is None else part).tobytes() for part in tree.flatten(parts))
    ).hexdigest()
