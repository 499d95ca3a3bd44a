"""Checks of the source as a whole: its examples run, and its imports point one way."""

import ast
import doctest
import importlib

import pytest

from tests.processes import ROOT

LEVELS = [
    ["keras_mutualnet_runtime", "files", "figures", "backend"],
    ["channels", "graph", "data", "models"],
    ["layers", "losses", "datasets", "export"],
    ["rules"],
    ["network"],
    ["training"],
    ["search", "pruning"],
    ["callbacks", "workflow"],
    ["__init__"],
    ["keras_mutualnet_cli"],
]
LEVEL = {name: level for level, names in enumerate(LEVELS) for name in names}
FILES = sorted(path.relative_to(ROOT) for path in ROOT.glob("keras_mutualnet*/**/*.py"))


def part_of(module):
    top, _, rest = module.partition(".")
    return (rest.partition(".")[0] or "__init__") if top == "keras_mutualnet" else top


def imports_of(path):
    for node in ast.walk(ast.parse((ROOT / path).read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = [*(path.parts[: -node.level] if node.level else ()), *filter(None, [node.module])]
            yield from (".".join([*base, alias.name]) for alias in node.names)


def test_imports_point_down_and_never_into_keras_internals():
    for path in FILES:
        own = part_of(".".join(path.with_suffix("").parts))
        for module in imports_of(path):
            assert not module.startswith("keras.src"), path
            if module.startswith("keras_mutualnet") and part_of(module) != own:
                assert LEVEL[part_of(module)] < LEVEL[own], f"{path} imports {module}"


@pytest.mark.parametrize("path", [path for path in FILES if b">>> " in (ROOT / path).read_bytes()], ids=str)
def test_docstring_examples(path):
    result = doctest.testmod(importlib.import_module(".".join(path.with_suffix("").parts)))
    assert result.attempted and not result.failed
