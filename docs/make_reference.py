"""Writes docs/reference.md from the docstrings: `python docs/make_reference.py`."""

import annotationlib
import functools
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras_mutualnet as kmn

PAGE = Path(__file__).with_name("reference.md")
_HEAD = """# API reference

From the docstrings, by `python docs/make_reference.py`. Names are as after `import keras_mutualnet as kmn`.
"""
_LISTS = ("Args:", "Attributes:", "Raises:", "Call arguments:")
_PLUMBING = {"check", "get_config", "listed", "of", "score_batch", "update_step", "with_defaults"}
"""Methods that only the package itself calls."""
_LONGEST_LINE = 110


def page() -> str:
    modules = [kmn, *(each for name in kmn.__all__ if inspect.ismodule(each := getattr(kmn, name)))]
    parts, seen = [_HEAD], set()
    for module in modules:
        prefix = module.__name__.replace("keras_mutualnet", "kmn")
        parts.append(f"## `{prefix}`\n\n{inspect.getdoc(module)}\n")
        for name in module.__all__:
            member = getattr(module, name)
            is_helper = module is kmn.losses and not name.endswith("KL")
            if callable(member) and member.__doc__ and member not in seen and not is_helper:
                seen.add(member)
                parts += _entries(f"{prefix}.{name}", member, "###")
    return "\n".join(parts)


def _entries(name: str, member: Any, level: str) -> Iterator[str]:
    is_error = inspect.isclass(member) and issubclass(member, Exception)
    call = f"{_call(name, member)}\n\n" if callable(member) and not is_error else ""
    yield f"{level} `{name}`\n\n{call}{_markdown(inspect.cleandoc(member.__doc__))}\n"
    for key in vars(member) if inspect.isclass(member) else ():
        inner = getattr(member, key, None)
        is_code = inspect.isroutine(inner) or isinstance(inner, property | functools.cached_property)
        if is_code and not key.startswith("_") and key not in _PLUMBING and inner.__doc__:
            yield from _entries(f"{member.__name__}.{key}", inner, "####")


def _call(name: str, member: Any) -> str:
    signature = inspect.signature(member, annotation_format=annotationlib.Format.STRING)
    bare = [
        each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"
    ]
    line = f"{name}{inspect.Signature(bare)}"
    return f"```text\n{textwrap.fill(line, _LONGEST_LINE, subsequent_indent='    ')}\n```"


def _markdown(docstring: str) -> str:
    """Google's sections as lists, and doctests as blocks."""
    paragraphs = []
    for paragraph in re.split(r"\n\n(?! )", docstring):
        heading, _, rest = paragraph.partition("\n")
        body = textwrap.dedent(rest)
        if heading in _LISTS:
            paragraph = f"{heading}\n\n" + re.sub(r"(?m)^(\S[^:]*):", r"- `\1`:", body)
        elif heading.startswith(">>>"):
            paragraph = f"```pycon\n{paragraph}\n```"
        elif heading.endswith(":") and rest.startswith(" "):
            paragraph = f"{heading}\n\n{body}"
        paragraphs.append(paragraph)
    return "\n\n".join(paragraphs)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
