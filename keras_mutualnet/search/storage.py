"""A table's file: its rows as JSON and their batch-norm statistics as arrays, in one `.npz` archive."""

import json
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from keras_mutualnet_runtime import Row

from ..files import refuse_existing, replacing
from ..network import Statistics

FORMAT = 1


@dataclass
class Content:
    """Everything that a table stores.

    Attributes:
        rows: By name.
        statistics: Each row's, by its name.
        weights: The digest of the weights that it was measured on.
        metric: What the rows' `accuracy` is.
        higher_is_better: Its direction.
    """

    rows: dict[str, Row]
    statistics: dict[str, Statistics]
    weights: str
    metric: str
    higher_is_better: bool


def save(content: Content, path: Path, overwrite: bool) -> None:
    refuse_existing(path, overwrite)
    head = {
        "format": FORMAT,
        "weights": content.weights,
        "metric": content.metric,
        "higher_is_better": content.higher_is_better,
        "rows": [row.to_dict(path.parent) for row in content.rows.values()],
        "channels": {name: [len(mean) for mean, _ in each] for name, each in content.statistics.items()},
    }
    arrays = {
        name: np.concatenate([np.empty((2, 0), np.float32), *map(np.stack, each)], axis=1)
        for name, each in content.statistics.items()
    }
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, table=np.frombuffer(json.dumps(head).encode(), np.uint8), allow_pickle=False, **arrays)


def load(path: Path) -> Content:
    try:
        with np.load(path, allow_pickle=False) as archive:
            head = json.loads(archive["table"].tobytes())
            if head["format"] <= FORMAT:
                rows = [Row.from_dict(row, path.parent) for row in head["rows"]]
                statistics: dict[str, Statistics] = {
                    name: [
                        tuple(pair)
                        for pair in np.split(archive[name], np.cumsum(sizes, dtype=int), axis=1)[:-1]
                    ]
                    for name, sizes in head["channels"].items()
                }
                by_name = {row.name: row for row in rows}
                return Content(by_name, statistics, head["weights"], head["metric"], head["higher_is_better"])
    except ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile:
        raise ValueError(f"{path} is damaged, or is not a table that `QueryTable.save` wrote.") from None
    raise ValueError(f"{path} has format {head['format']}. Upgrade keras-mutualnet to read it.")
