"""`manifest.json`: the files of an exported family, and what was measured of each."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

from .rows import Row

FORMAT = 1
FILE_NAME = "manifest.json"


@dataclasses.dataclass(frozen=True)
class Entry:
    """One file.

    Attributes:
        row: Its costs and scores.
        details: What its export reported: ops and their versions, inputs, outputs and so on.
        recipe: A digest of the statistics, data and options that it was made from.
    """

    row: Row
    details: dict[str, Any]
    recipe: str


@dataclasses.dataclass
class Manifest:
    """The content of a folder of exported files.

    Attributes:
        weights: The digest of the network's weights.
        metric: What the accuracies are.
        higher_is_better: Its direction.
        entries: The files, by the names of their rows.
    """

    weights: str
    metric: str
    higher_is_better: bool
    entries: dict[str, Entry] = dataclasses.field(default_factory=dict)

    @classmethod
    def read(cls, folder: str | os.PathLike[str]) -> Manifest:
        path = Path(folder) / FILE_NAME
        if not path.is_file():
            raise FileNotFoundError(f"{folder} has no {FILE_NAME}. Give the folder that a table exported to.")
        try:
            content = json.loads(path.read_bytes())
            if content["format"] <= FORMAT:
                files = [
                    Entry(Row.from_dict(file["row"], path.parent), file["details"], file["recipe"])
                    for file in content["files"]
                ]
                entries = {entry.row.name: entry for entry in files}
                return cls(content["weights"], content["metric"], content["higher_is_better"], entries)
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is damaged, or is another program's ({error!r}).") from None
        raise ValueError(f"{path} has format {content['format']}. Upgrade keras-mutualnet to read it.")

    def to_json(self, folder: Path) -> str:
        files = [
            {"row": entry.row.to_dict(folder), "details": entry.details, "recipe": entry.recipe}
            for entry in sorted(self.entries.values(), key=lambda entry: entry.row.macs)
        ]
        head = {key: value for key, value in vars(self).items() if key != "entries"}
        return json.dumps({"format": FORMAT, **head, "files": files}, indent=1) + "\n"
