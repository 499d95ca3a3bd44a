"""A picture of why a layer's channels go."""

from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from ..data import Data
from ..network import Network
from .cut import Amount, Cutter
from .fcs import Pair, bins_of
from .readings import map_readings, watch
from .survey import Survey

if TYPE_CHECKING:
    from ..figures import Figure

_PAIRS = 6
_CANDIDATE_EXAMPLES = 32
_MOST_LABELS = 32
_BIN_COLOURS = np.array(["#0072b2", "#e69f00", "#009e73"])


def plot_similarity(
    model: keras.Model,
    data: Data,
    layer: str,
    ratio: float | None = None,
    *,
    threshold: float | None = None,
    max_macs: float | None = None,
    max_params: float | None = None,
    method: str = "default",
    keep: tuple[str, ...] = (),
    loss: Any = None,
    **options: Any,
) -> Figure:
    """Shows which of a layer's channels `prune` removes, given the same arguments.

    The matplotlib figure has the cosine similarity of the feature maps, their L1 norms with the K-Means
    bins, and the removed maps that are most like a survivor, each beside it. Save it with `savefig`.

    Args:
        model: The model before pruning.
        data: Training data.
        layer: The name of a layer whose output channels can be pruned.
        ratio, threshold, max_macs, max_params, method, keep, loss, **options: As in `prune`.
    """
    from ..figures import Figure  # Slow to import, and seldom needed.

    amount, cutter = Amount(ratio, threshold, max_macs, max_params), Cutter.of(method, keep, **options)
    sizing, examples = cutter.prepare(model, data)
    group, numbers = _group_of(sizing.network, layer)
    survey, selection = cutter.select(
        sizing, examples, amount, getattr(model, "loss", None) if loss is None else loss
    )
    norms, cosines = survey.maps[group].norms, survey.maps[group].cosines
    bins, is_kept = bins_of(norms, survey.seed), np.isin(np.arange(len(norms)), selection[group])

    figure = Figure(figsize=(11, 8.5), layout="constrained")
    figure.suptitle(
        f"{layer}: {np.sum(~is_kept)} of {len(norms)} channels go, by the criterion '{cutter.criterion}'",
        parse_math=False,
    )
    grid = figure.add_gridspec(2, 1, height_ratios=(4, 3))
    top, bottom = (figure.add_subfigure(cell) for cell in (grid[0], grid[1]))
    matrix_axes, norm_axes = top.subplots(1, 2)
    order = np.argsort(norms, kind="stable")
    _draw_matrix(matrix_axes, cosines[np.ix_(order, order)], bins[order])
    _draw_norms(norm_axes, norms[order], bins[order], is_kept[order])
    for axis in (matrix_axes.xaxis, matrix_axes.yaxis, norm_axes.xaxis):
        _label_channels(axis, numbers[order], is_kept[order])
    matrix_axes.tick_params("x", labelrotation=90)
    norm_axes.tick_params("x", labelrotation=90)

    # FCS compares within a bin, so that is where a removed channel's partner is.
    eligible = is_kept & ((bins[:, None] == bins) | (cutter.criterion != "fcs"))
    scores = np.where(eligible, cosines, -np.inf)
    pairs = [Pair(int(gone), scores[gone].argmax(), scores[gone].max()) for gone in np.flatnonzero(~is_kept)]
    pairs = sorted(
        (pair for pair in pairs if np.isfinite(pair.similarity)), key=lambda pair: -pair.similarity
    )
    if pairs:
        _draw_pairs(bottom, pairs[:_PAIRS], _some_maps(survey, group), numbers)
    return figure


def _group_of(network: Network, layer: str) -> tuple[int, np.ndarray]:
    """The largest group that the layer puts out, and the layer's own numbers for its channels."""
    calls = (call for call in network.graph.calls if layer in (call.name, call.operation.name, *call.aliases))
    members = next((network.layouts[call.outputs[0]].members for call in calls), {})
    if not (free := [group for group in members if group in network.free]):
        names = ", ".join(network.groups[group].name for group in network.free)
        raise ValueError(
            f"The model has no layer {layer!r} whose channels can be pruned. Try one of: {names}."
        )
    group = max(free, key=lambda group: len(members[group]))
    return group, members[group][:, 0]


def _some_maps(survey: Survey, group: int) -> np.ndarray:
    """Maps as `(example, height, width, rank)`. Where a map is one number, the examples form a strip."""
    reading = next(each for each in map_readings(survey.network) if group in each.groups)
    found: list[np.ndarray] = []
    watch(
        survey.sizing,
        survey.examples.take(slice(_CANDIDATE_EXAMPLES)),
        {reading: lambda x: found.append(reading.of_group(x, group).numpy()[..., 0, :])},
    )
    maps = np.concatenate(found)
    if np.prod(maps.shape[1:-1]) == 1:
        return maps.reshape(1, 1, len(maps), -1)
    return maps.reshape(len(maps), -1, *maps.shape[-2:])


def _draw_matrix(axes: Any, cosines: np.ndarray, bins: np.ndarray) -> None:
    image = axes.imshow(cosines, vmin=min(cosines.min(), 0), vmax=1, cmap="Greys")
    axes.figure.colorbar(image, ax=axes, shrink=0.8)
    for number, start, count in zip(*np.unique(bins, return_index=True, return_counts=True), strict=True):
        corners = start - 0.5 + count * np.array([[0, 1, 1, 0, 0], [0, 0, 1, 1, 0]])
        axes.plot(*corners, color=_BIN_COLOURS[number], linewidth=2.5, clip_on=False)
    axes.set(title="Cosine similarity, with the bins outlined", xlabel="Channel (red: removed)")


def _draw_norms(axes: Any, norms: np.ndarray, bins: np.ndarray, is_kept: np.ndarray) -> None:
    places = np.arange(len(norms))
    for number in np.unique(bins):
        axes.bar(
            places[bins == number],
            norms[bins == number],
            color=_BIN_COLOURS[number],
            label=f"bin {number + 1}",
        )
    axes.plot(places[~is_kept], norms[~is_kept], "x", color="crimson", label="removed")
    axes.legend()
    axes.set(title="Mean L1 norm of the feature map", xlabel="Channel, by rising norm")


def _label_channels(axis: Any, numbers: np.ndarray, is_kept: np.ndarray) -> None:
    places = np.arange(0, len(numbers), -(-len(numbers) // _MOST_LABELS))
    axis.set_ticks(places, numbers[places], fontsize=7)
    for label, place in zip(axis.get_ticklabels(), places, strict=True):
        label.set_color("black" if is_kept[place] else "crimson")


def _draw_pairs(figure: Any, pairs: list[Pair], maps: np.ndarray, numbers: np.ndarray) -> None:
    figure.suptitle("Removed maps (above) and their most similar survivors (below)")
    for column, pair in zip(figure.subplots(2, len(pairs), squeeze=False).T, pairs, strict=True):
        example = np.abs(maps[..., pair.weaker]).sum(axis=(1, 2)).argmax()
        titles = (
            f"{numbers[pair.weaker]} goes",
            f"{numbers[pair.stronger]} stays: cosine {pair.similarity:.2f}",
        )
        for axes, rank, title in zip(column, pair[:2], titles, strict=True):
            axes.imshow(
                maps[example, ..., rank], cmap="magma", aspect="equal" if maps.shape[1] > 1 else "auto"
            )
            axes.set_title(title, fontsize=9)
            axes.set_axis_off()
