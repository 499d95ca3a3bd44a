"""What each round leaves behind, in memory and on disk."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import keras

from ..channels import leading
from ..files import PathLike, replacing, write_atomically
from ..graph import rebuild, trace, unordered_digest
from ..network import analyse, extract

_FORMAT = 1
_INDEX = "rounds.json"


@dataclass(frozen=True)
class PeerScore:
    """The validation score of the `"original"`, `"previous"` or `"new"` peer, around a round's training."""

    role: str
    before: float
    after: float


@dataclass(frozen=True)
class Round:
    """One cut and its fine-tuning.

    Attributes:
        number: From 1.
        model: The model after both.
        macs: Its multiply-accumulates.
        params: Its parameters.
        accuracy: Its validation score.
        accuracy_after_cut: The score before fine-tuning.
        accepted: False if it lost more than `max_accuracy_drop`, which ends the rounds.
        peers: Each peer's score before and after. The older ones are copies, and are then dropped.
        counts: The channels that each group of the previous model keeps.
        seconds: How long the round took.
    """

    number: int
    model: keras.Model = field(repr=False, compare=False)
    macs: int
    params: int
    accuracy: float
    accuracy_after_cut: float
    accepted: bool
    peers: tuple[PeerScore, ...]
    counts: tuple[int, ...] = field(repr=False)
    seconds: float


class Checkpoints:
    """A folder with `rounds.json`, `round_0.keras` (the original), and a model for each finished round.

    Models are rebuilt from the original's layers and given the files' weights. So no file's code ever
    runs, and Lambda and custom layers need no registering.

    Args:
        folder: It is made if it is missing.
        settings: What shaped the rounds. A folder that was written with others is refused.
    """

    def __init__(self, folder: PathLike, settings: Mapping[str, Any]) -> None:
        self.folder = Path(folder)
        self._settings = json.loads(json.dumps(settings, default=lambda value: value.item()))

    def check(self, model: keras.Model) -> dict[str, Any] | None:
        """The index, if there is one. Raises if the folder belongs to something else."""
        cure = "Choose another `checkpoint_dir`, or empty this one to start again."
        if self.folder.exists() and not self.folder.is_dir():
            raise ValueError(f"{self.folder} is a file. `checkpoint_dir` must be a folder.")
        if not (self.folder / _INDEX).exists():
            if any(self.folder.glob("round_*.keras")):
                raise FileExistsError(f"{self.folder} holds round_*.keras files but no {_INDEX}. {cure}")
            return None
        try:
            index = json.loads((self.folder / _INDEX).read_text())
            version = int(index["format"])
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(
                f"{self.folder / _INDEX} is damaged or not a record of pruning. {cure}"
            ) from error
        if version > _FORMAT:
            raise ValueError(f"{self.folder} is in the newer format {version}. Upgrade keras-mutualnet.")
        if index["shapes"] != _shapes_digest(model):
            raise ValueError(f"{self.folder} holds the rounds of a model with other layers. {cure}")
        for name, value in self._settings.items():
            if (stored := index["settings"].get(name)) != value:
                raise ValueError(f"{self.folder} was written with {name}={stored!r}, not {value!r}. {cure}")
        return index

    def other_original(self, model: keras.Model) -> keras.Model | None:
        """The model that the stored rounds began from, if there are any and its weights are not `model`'s."""
        index = self.check(model)
        if not index or not index["rounds"] or index["weights"] == _weights_digest(model):
            return None
        return self._fill(rebuild(trace(model)), 0)

    def resume(self, model: keras.Model, keep: Sequence[str]) -> list[Round]:
        """The finished rounds. If there are none, begins the record."""
        if self.other_original(model):
            raise ValueError(
                f"{self.folder} holds the rounds of this model with other weights. To go on with those, pass "
                f"{self._path(0)} as the model; to start again, choose another `checkpoint_dir`."
            )
        index = self.check(model)
        if not index or not index["rounds"]:
            self._write_index(model, [])
            self._write_model(rebuild(trace(model)), 0)
        rounds = []
        for row in index["rounds"] if index else ():
            model = self._fill(extract(analyse(model, keep), leading(row["counts"])), row["number"])
            peers = tuple(PeerScore(**each) for each in row["peers"])
            rounds.append(Round(**row | {"model": model, "peers": peers, "counts": tuple(row["counts"])}))
        return rounds

    def save(self, original: keras.Model, rounds: Sequence[Round]) -> None:
        """Stores the last round. The index comes second, so it never names a missing model."""
        self._write_model(rounds[-1].model, rounds[-1].number)
        self._write_index(original, rounds)

    def _path(self, number: int) -> Path:
        return self.folder / f"round_{number}.keras"

    def _fill(self, model: keras.Model, number: int) -> keras.Model:
        if not self._path(number).exists():
            raise FileNotFoundError(f"{self._path(number)} is missing. Restore it, or empty the folder.")
        model.load_weights(self._path(number))
        return model

    def _write_model(self, model: keras.Model, number: int) -> None:
        with replacing(self._path(number)) as scratch:
            model.save(scratch)

    def _write_index(self, original: keras.Model, rounds: Sequence[Round]) -> None:
        index = {
            "format": _FORMAT,
            "shapes": _shapes_digest(original),
            "weights": _weights_digest(original),
            "settings": self._settings,
            "rounds": [
                {each.name: getattr(done, each.name) for each in fields(Round) if each.name != "model"}
                for done in rounds
            ],
        }
        write_atomically(self.folder / _INDEX, json.dumps(index, indent=1, default=asdict), overwrite=True)


def _shapes_digest(model: keras.Model) -> str:
    return unordered_digest(str(tuple(weight.shape)).encode() for weight in model.weights)


def _weights_digest(model: keras.Model) -> str:
    return unordered_digest(weight.numpy().tobytes() for weight in model.weights)
