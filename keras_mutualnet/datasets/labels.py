"""Class names: one spelling on every system, and always fit for a file with one name a line."""

import difflib
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence


def as_labels(names: Iterable[str], where: str) -> tuple[str, ...]:
    """Checks `names`, and returns them trimmed and composed (macOS writes "é" as "e" and an accent)."""
    labels = tuple(unicodedata.normalize("NFC", name).strip() for name in names)
    for label in labels:
        # Control characters, line and paragraph separators, and bytes that were not valid text.
        if not label or {"Cc", "Zl", "Zp", "Cs"} & set(map(unicodedata.category, label)):
            raise ValueError(
                f"The class name {label!r} in {where} is not one line of text. Rename it: a name cannot be "
                "blank, or hold line breaks, tabs or bytes that are not UTF-8."
            )
    if repeated := [label for label, count in Counter(labels).items() if count > 1]:
        raise ValueError(
            f"More than one class in {where} is named {listed(repeated)}, apart from outer spaces or how "
            "accents are encoded. Merge them or rename one."
        )
    return labels


def check_training_classes(labels: Sequence[str], counts: Iterable[int], where: str) -> None:
    """Raises unless there are two classes or more, each with an image to learn from."""
    if empty := [label for label, count in zip(labels, counts, strict=True) if not count]:
        raise ValueError(
            f"These classes in {where} are empty: {listed(empty)}. Add images to them or remove them."
        )
    if len(labels) < 2:
        raise ValueError(
            f"There is one class only in {where}: {listed(labels)}. A classifier needs at least two. "
            "Add another; or, if that is a folder that holds the classes, pass its path."
        )


def check_known(found: Iterable[str], labels: Sequence[str], where: str) -> None:
    """Raises if a validation or test split has a class that training lacks."""
    if unknown := sorted(set(found) - set(labels)):
        close = difflib.get_close_matches(unknown[0], labels, n=1)
        raise ValueError(
            f"These classes in {where} are not in the training split: {listed(unknown)}. Add training "
            "images for them, rename them or remove them."
            + (f" Is {unknown[0]!r} meant to be {close[0]!r}?" if close else "")
        )


def listed(names: Sequence[str], limit: int = 10) -> str:
    """Quotes the first `limit` names for a message."""
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(repr, names[:limit])) + more
