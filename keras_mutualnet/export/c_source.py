"""The C++ header and source through which firmware uses a model."""

import re
import unicodedata
from pathlib import Path

import jinja2

from .micro import resolver_method
from .result import TFLiteResult

_BYTES_PER_LINE = 20


def paths_beside(model_path: Path) -> tuple[Path, Path]:
    """Where the header and the source go."""
    if model_path.suffix in (".h", ".cc"):
        raise ValueError(f"path names the .tflite file; the C++ is written beside it. Received: {model_path}")
    if re.search(r'["\\\n]', model_path.name):
        raise ValueError(
            f"C++ cannot include a file with a quote or a backslash in its name: {model_path.name}"
        )
    stem = model_path.name.removesuffix(".tflite")
    return model_path.with_name(f"{stem}.h"), model_path.with_name(f"{stem}.cc")


def render(content: bytes, result: TFLiteResult) -> tuple[str, str]:
    """The text of the header and of the source."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["literal"] = _string_literal
    header = result.files[1]
    rows = (content[start : start + _BYTES_PER_LINE] for start in range(0, len(content), _BYTES_PER_LINE))
    values = {
        "result": result,
        "header": header.name,
        "namespace": _namespace(header.stem),
        "methods": [resolver_method(kind) for kind in result.ops],
        "rows": [",".join(map(str, row)) for row in rows],
    }
    return (
        environment.get_template("model.h.jinja").render(values),
        environment.get_template("model.cc.jinja").render(values),
    )


def _namespace(stem: str) -> str:
    """An identifier from a file's name. The suffix keeps it clear of keywords and of `tflite`."""
    unaccented = unicodedata.normalize("NFKD", stem).encode("ascii", "ignore").decode()
    words = re.findall(r"[a-z0-9]+", unaccented.lower())
    if not words or words[0][0].isdigit():
        words.insert(0, "my")
    return "_".join([*words, "model"])


def _string_literal(text: str) -> str:
    """UTF-8 in plain ASCII. Octal escapes end after three digits; hex ones swallow what follows."""
    # A question mark could begin a trigraph.
    characters = (chr(b) if 32 <= b < 127 and chr(b) not in '"\\?' else f"\\{b:03o}" for b in text.encode())
    return f'"{"".join(characters)}"'
