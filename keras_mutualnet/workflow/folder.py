"""A run's folder: whose it is, and the record that lets the same command go on."""

import json
import re
import tempfile
from pathlib import Path
from typing import Any

from ..files import PathLike, write_atomically

FORMAT = 1
RECORD = "run.json"
_OUTPUTS = (
    "model.keras",
    "labels.txt",
    "report.html",
    "table.csv",
    "table.npz",
    "tflite",
    "checkpoints",
    "logs",
)
_SCRATCH = re.compile(r"\.[0-9a-f]{32}(\..+)?")


class RunFolder:
    """Reads and writes `run.json`.

    Attributes:
        path: The folder.
        record: Its content; empty until a run has claimed the folder.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser()
        self.record: dict[str, Any] = {}
        if (self.path / RECORD).is_file():
            try:
                self.record = json.loads((self.path / RECORD).read_bytes())
                stored = self.record["format"]
            except ValueError, KeyError, TypeError:
                raise ValueError(
                    f"{self.path / RECORD} is not a run's record. Choose another --out."
                ) from None
            if stored > FORMAT:
                raise ValueError(f"{self.path / RECORD} has format {stored}. Upgrade keras-mutualnet.")

    def check_usable(self) -> None:
        """Raises, before any slow work, if a run could not or must not write here."""
        nearest = next(folder for folder in (self.path, *self.path.absolute().parents) if folder.exists())
        try:
            tempfile.TemporaryFile(dir=nearest).close()
        except OSError as error:
            raise OSError(f"Can't write to {self.path} ({error.strerror}). Choose another --out.") from None
        if not self.record and (taken := [name for name in _OUTPUTS if (self.path / name).exists()]):
            raise FileExistsError(f"{self.path} already holds {', '.join(taken)}. Choose another --out.")

    def check_same(self, identity: dict[str, Any]) -> None:
        """Raises if the folder holds the work of a run that differs in any of `identity`."""
        stored, identity = self.record.get("identity", {}), json.loads(json.dumps(identity))
        changed = [key for key in identity if stored.get(key) != identity[key]]
        if changed and (any(self.path.glob("checkpoints/[!.]*")) or (self.path / "model.keras").exists()):
            differences = "; ".join(
                f"the {key.removesuffix('_digest')} differs"
                if key.endswith("_digest")
                else f"{key} was {_spelled(stored.get(key))} and is now {_spelled(identity[key])}"
                for key in changed
            )
            raise FileExistsError(
                f"{self.path} holds another run ({differences}). Repeat that run's command to go on with "
                "it, or choose another --out."
            )

    def update(self, **entries: Any) -> None:
        record = {**self.record, "format": FORMAT, **entries}
        write_atomically(self.path / RECORD, json.dumps(record, indent=1) + "\n", overwrite=True)
        self.record = record

    def remove_scratch(self) -> None:
        """Deletes the half-written files that a kill leaves."""
        for pattern in (".*", "checkpoints/.*", "tflite*/.*"):
            for file in self.path.glob(pattern):
                if _SCRATCH.fullmatch(file.name):
                    file.unlink()


def _spelled(value: Any) -> str:
    return "left out" if value is None else json.dumps(value)
