"""The whole loop: cut, fine-tune, score, and again."""

import time
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import keras
import numpy as np

from ..data import Data, batches, head
from ..files import PathLike
from ..graph import rebuild, trace
from ..network import Sizing, analyse, count_cost, full_pass
from ..network.objective import label_losses
from ..network.resolution import batch_size_for
from ..network.scoring import Scorer
from .budget import require_reachable
from .cut import Cutter
from .plan import Plan
from .records import Checkpoints, PeerScore, Round
from .tuning import Tuner, rereadable


@dataclass(frozen=True)
class PruningResult:
    """What the rounds came to.

    Attributes:
        model: The last accepted round's model, or a copy of the original if there is none.
        rounds: Every round, a rejected last one too.
        original_accuracy: The original's validation score.
        metric: What the scores are: `"accuracy"`, `"loss"`, or the name of the metric that was given.
        stopped_by: `"budget"`, `"accuracy"`, `"max_rounds"`, or `"nothing to remove"`.
    """

    model: keras.Model
    rounds: list[Round]
    original_accuracy: float
    metric: str
    stopped_by: str


class Rounds:
    """Prunes and fine-tunes in turns, until a budget is met or too much accuracy would be lost.

    `prune_in_rounds` runs it at once, and `kmn.callbacks.FCSPruning` after a `fit` of your own.
    The peers of a round are the original, the previous round's model (from round two) and the new one.

    Example:

    >>> x, y = np.random.normal(size=(256, 8)), np.random.randint(3, size=256)
    >>> layers = keras.layers
    >>> model = keras.Sequential([keras.Input((8,)), layers.Dense(64, "relu"), layers.Dense(3)])
    >>> result = Rounds((x, y), (x, y), max_macs=200, epochs_per_round=1, verbose=0).run(model)
    >>> [each.macs for each in result.rounds]
    [352, 176]

    Args:
        train_data: `(x, y)`, a `tf.data.Dataset` or a `PyDataset`, with any augmentation that you want.
        validation_data: Likewise. It scores every round.
        max_macs: Stop once the model has at most this many multiply-accumulates.
        max_params: And at most this many parameters.
        max_accuracy_drop: Stop at, and reject, the round that scores more than this below the
            original. In the score's own units: 0.01 is one point of accuracy.
        max_rounds: The most rounds. Steps towards a budget grow so that the last one meets it.
        epochs_per_round: Of fine-tuning.
        cut_per_round: The largest share of the cost that a round aims to remove. Default: 0.5, or 0.2
            with `max_accuracy_drop`.
        ratio: In place of `cut_per_round`, each round removes this share of every group's channels.
        threshold: In place of `cut_per_round`, each round removes the channels that are this similar.
        method: `"default"` or `"paper"`, as in `prune`. `"paper"` also sets `"mlft"` and `"sgd"`.
        fine_tuning: `"distill"` (the older peers are frozen, and teach), `"mlft"` (all peers learn
            from each other) or `"tft"` (the new model alone, on the labels). Default: `"distill"`.
        optimizer: `"adam"` (default), `"sgd"`, or a function from a learning-rate schedule to an optimizer.
        learning_rate: The peak of each round's cosine schedule. Default: 0.003, or 0.01 with `"sgd"`.
        batch_size: For arrays.
        steps_per_epoch: For a dataset that never ends.
        loss: Default: the one that the model was compiled with, or else cross-entropy.
        metric: The score, if it is not top-1 accuracy: a Keras metric, its name or a function.
        higher_is_better: The direction of a `metric` that does not know its own.
        checkpoint_dir: Keeps each round's model and figures. A run that finds some there goes on after them.
        verbose: As in `fit`. 0 is silent.
        criterion, refit, share, divisor, keep, sample_size, seed: As in `prune`.
    """

    def __init__(
        self,
        train_data: Data,
        validation_data: Data,
        *,
        max_macs: float | None = None,
        max_params: float | None = None,
        max_accuracy_drop: float | None = None,
        max_rounds: int | None = None,
        epochs_per_round: int = 4,
        cut_per_round: float | None = None,
        ratio: float | None = None,
        threshold: float | None = None,
        method: str = "default",
        criterion: str | None = None,
        refit: bool | None = None,
        share: str | None = None,
        divisor: int | None = None,
        keep: Collection[str] = (),
        sample_size: int = 2048,
        fine_tuning: str | None = None,
        optimizer: str | Callable[[Any], keras.Optimizer] | None = None,
        learning_rate: float | None = None,
        batch_size: int = 64,
        steps_per_epoch: int | None = None,
        loss: Any = None,
        metric: Any = None,
        higher_is_better: bool | None = None,
        checkpoint_dir: PathLike | None = None,
        seed: int = 0,
        verbose: Any = "auto",
    ) -> None:
        self._plan = Plan(
            max_macs, max_params, max_accuracy_drop, max_rounds, cut_per_round, ratio, threshold
        )
        self._cutter = Cutter.of(
            method,
            keep,
            criterion=criterion,
            refit=refit,
            share=share,
            divisor=divisor,
            sample_size=sample_size,
            seed=seed,
        )
        self._tuner = Tuner.of(
            method,
            fine_tuning=fine_tuning,
            optimizer=optimizer,
            epochs_per_round=epochs_per_round,
            batch_size=batch_size,
            learning_rate=learning_rate,
            steps_per_epoch=steps_per_epoch,
        )
        if fixed := self._plan.fixed_amount():
            self._cutter.check(fixed)
        self._train = rereadable("train_data", train_data)
        self._validation = rereadable("validation_data", validation_data)
        batches(self._validation)  # Refuses a dataset that never ends.
        self._tuner.steps(self._train)
        self._loss, self._metric, self._higher_is_better, self._verbose = (
            loss,
            metric,
            higher_is_better,
            verbose,
        )
        # The fine-tuning may differ after a resume: that is how a diverged run is rescued.
        settings = asdict(self._plan) | asdict(self._cutter)
        self.checkpoints = None if checkpoint_dir is None else Checkpoints(checkpoint_dir, settings)

    def check(self, model: keras.Model) -> None:
        """Raises now what `run` would raise about the model, the data's shape, the budget or the folder."""
        sizing = self._sizing(model)
        sizing.network.require_slimmable()
        for data in (self._train, self._validation):
            sizing.conform(head(data, 1).x)
        require_reachable(sizing, self._plan.limits, self._cutter.divisor)
        self._scorer(model)
        if self._tuner.epochs_per_round and not model.trainable_weights:
            raise ValueError("The model is frozen, so it cannot be fine-tuned. Set `model.trainable = True`.")
        if self.checkpoints:
            self.checkpoints.check(model)

    def run(self, model: keras.Model, original: keras.Model | None = None) -> PruningResult:
        """Prunes copies of `model`, which is not changed. `original` has other weights to start from."""
        self.check(model)
        scorer, losses = self._scorer(model), self._losses(model)
        original = original or model
        rounds = self.checkpoints.resume(original, self._cutter.keep) if self.checkpoints else []
        baseline = self._score(scorer, original)
        self._say(f"Original: {self._cost(original).macs:,} MACs, {scorer.name} {baseline:.4f}")
        while not (
            stopped_by := self._plan.stop(self._sizing(rounds[-1].model if rounds else original), rounds)
        ):
            done = self._round(original, rounds, baseline, scorer, losses)
            if done is None:
                stopped_by = "nothing to remove"
                break
            rounds.append(done)
            if self.checkpoints:
                self.checkpoints.save(original, rounds)
            self._say(
                f"Round {done.number}: {done.macs:,} MACs, {done.params:,} parameters, {scorer.name} "
                f"{done.accuracy_after_cut:.4f} after the cut and {done.accuracy:.4f} after fine-tuning"
                + ("" if done.accepted else "; rejected")
            )
        accepted = [each.model for each in rounds if each.accepted]
        if stopped_by != "budget" and (self._plan.limits or not accepted):
            outcome = "the budget is not met" if accepted else "the result is an unpruned copy"
            warnings.warn(f"Pruning was stopped by: {stopped_by}. So {outcome}.", stacklevel=2)
        best = accepted[-1] if accepted else rebuild(trace(original))
        return PruningResult(best, rounds, baseline, scorer.name, stopped_by)

    def _round(
        self,
        original: keras.Model,
        rounds: Sequence[Round],
        baseline: float,
        scorer: Scorer,
        losses: dict[str, Any],
    ) -> Round | None:
        start = time.perf_counter()
        sizing, examples = self._cutter.prepare(
            rounds[-1].model if rounds else original, self._train, warn=False
        )
        amount = self._plan.amount(sizing, self._cutter.divisor, len(rounds))
        cut, counts = self._cutter(sizing, examples, amount, losses["loss"])
        if np.array_equal(counts, sizing.network.full_counts):
            return None
        peers = {"original": (original, baseline)} if self._tuner.has_peers else {}
        if peers and rounds:
            peers["previous"] = (rounds[-1].model, rounds[-1].accuracy)
        peers["new"] = (cut, self._score(scorer, cut))
        trained = self._tuner([each for each, _ in peers.values()], self._train, losses, self._verbose)
        scores = tuple(
            PeerScore(
                role, before, self._score(scorer, after) if after.trainable and after is not cut else before
            )
            for (role, (_, before)), after in zip(peers.items(), trained, strict=True)
        )
        drop = (baseline - scores[-1].after) * (1 if scorer.higher_is_better else -1)
        limit = self._plan.max_accuracy_drop
        return Round(
            number=len(rounds) + 1,
            model=trained[-1],
            **asdict(self._cost(cut)),
            accuracy=scores[-1].after,
            accuracy_after_cut=scores[-1].before,
            accepted=limit is None or bool(drop <= limit + 1e-9),
            peers=scores,
            counts=tuple(counts.tolist()),
            seconds=time.perf_counter() - start,
        )

    def _sizing(self, model: keras.Model) -> Sizing:
        return Sizing.for_data(analyse(model, self._cutter.keep), head(self._train, 1).x)

    def _cost(self, model: keras.Model) -> Any:
        return count_cost(model, Sizing.resolution(self._sizing(model).top))

    def _losses(self, model: keras.Model) -> dict[str, Any]:
        """The arguments of `compile` that say what to minimise."""
        if self._loss is not None:
            return {"loss": self._loss}
        if getattr(model, "loss", None) is not None:
            return {"loss": model.loss, "loss_weights": model._compile_config.config["loss_weights"]}
        sizing = self._sizing(model)
        losses = label_losses(sizing, None, head(self._train, 256).y)
        return {"loss": keras.tree.pack_sequence_as(sizing.network.graph.output_structure, losses)}

    def _scorer(self, model: keras.Model) -> Scorer:
        return Scorer(
            self._sizing(model),
            head(self._validation, 256),
            metric=self._metric,
            compiled_loss=self._losses(model)["loss"],
            higher_is_better=self._higher_is_better,
        )

    def _score(self, scorer: Scorer, model: keras.Model) -> float:
        sizing, tally = self._sizing(model), scorer.tally()
        for batch in batches(self._validation, batch_size_for(sizing.top)):
            tally.add(full_pass(sizing, sizing.prepare(batch.x, sizing.top), False), batch)
        return tally.result()

    def _say(self, message: str) -> None:
        if self._verbose:
            print(message, flush=True)


def prune_in_rounds(
    model: keras.Model, train_data: Data, validation_data: Data, **options: Any
) -> PruningResult:
    """Prunes and fine-tunes copies of a trained model in turns. `Rounds` lists the options."""
    return Rounds(train_data, validation_data, **options).run(model)
