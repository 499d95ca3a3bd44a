"""From the command line to an action, and from a failure to one message."""

import contextlib
import difflib
import json
import logging
import os
import shutil
import sys
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

from absl import flags

from . import options
from .commands import COMMANDS

_PROGRAM = "keras-mutualnet"
_HELP = {"-h", "--help", "-help", "--helpfull", "help"}
_USAGE_ERROR, _INTERRUPTED = 2, 130


def main(argv: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if argv is None else argv)
    if arguments and arguments[0] in _HELP:
        print(_help(arguments[1]) if arguments[1:2] and arguments[1] in COMMANDS else _overview())
        return
    if not arguments or arguments[0] not in COMMANDS:
        problem = f"there is no command '{arguments[0]}'" if arguments else "give a command"
        _fail(f"{problem}.\n\n{_overview()}", _USAGE_ERROR)
    name = arguments[0]
    if _HELP.difference(["help"]).intersection(arguments):
        print(_help(name))
        return
    given = _parse(name, arguments[1:])
    is_verbose = given.pop("verbose", False)
    try:
        with contextlib.nullcontext() if is_verbose else _quietly():
            from . import actions

            text, result = getattr(actions, name)(given)
    except KeyboardInterrupt:
        _fail("interrupted. Repeat the command to go on.", _INTERRUPTED)
    except Exception as error:
        if is_verbose:
            raise
        is_explained = isinstance(error, ValueError | OSError | RuntimeError | FloatingPointError)
        _fail(
            str(error) if is_explained else f"{type(error).__name__}: {error}\nAdd --verbose for details.", 1
        )
    print(json.dumps(result, indent=1) if given.get("json") else text)


def _parse(name: str, arguments: list[str]) -> dict[str, Any]:
    """The flags that were given, and `images` for a command that takes them."""
    command = COMMANDS[name]
    defined, hint = _flags(name), f"See `{_PROGRAM} {name} --help`."
    try:
        rest = defined([name, *arguments])[1:]
    except flags.UnrecognizedFlagError as error:
        close = difflib.get_close_matches(error.flagname, list(defined), 1)
        _fail(
            f"{name} has no flag --{error.flagname}. {f'Did you mean --{close[0]}?' if close else hint}",
            _USAGE_ERROR,
        )
    except (flags.Error, UnicodeDecodeError) as error:
        _fail(f"{error}. {hint}", _USAGE_ERROR)
    given = {key: value for key, value in defined.flag_values_dict().items() if value not in (None, "")}
    if missing := [f"--{key}" for key in command.required if key not in given]:
        _fail(
            f"{name} needs {' and '.join(missing)}. For example: {_PROGRAM} {name} {command.example}",
            _USAGE_ERROR,
        )
    if bool(rest) != command.takes_images:
        _fail(
            f"'{rest[0]}' is not a flag. {hint}" if rest else f"{name} needs one or more images.",
            _USAGE_ERROR,
        )
    return {**given, "images": rest} if rest else given


def _flags(name: str) -> flags.FlagValues:
    return options.define(dict.fromkeys((*COMMANDS[name].required, *COMMANDS[name].optional)))


def _overview() -> str:
    lines = [_wrap(command.summary, f"  {name:<9}") for name, command in COMMANDS.items()]
    return "\n".join(
        [
            f"Usage: {_PROGRAM} COMMAND [flags]",
            "",
            *lines,
            "",
            f"`{_PROGRAM} COMMAND --help` lists its flags.",
        ]
    )


def _help(name: str) -> str:
    command, defined = COMMANDS[name], _flags(name)
    lines = [_wrap(command.summary, ""), "", f"Example: {_PROGRAM} {name} {command.example}", ""]
    for key in defined:
        lines.append(
            _wrap("Required. " * (key in command.required) + (defined[key].help or ""), f"  --{key:<19}")
        )
    return "\n".join([*lines, _wrap("A file that holds flags, one to a line.", f"  --{'flagfile':<19}")])


def _wrap(text: str, label: str) -> str:
    width = min(shutil.get_terminal_size().columns, 110)
    return textwrap.fill(text, width, initial_indent=label, subsequent_indent=" " * len(label))


def _fail(message: str, status: int) -> NoReturn:
    print(f"{_PROGRAM}: {message}", file=sys.stderr)
    sys.exit(status)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """TensorFlow and LiteRT log from C++, partly before any setting is read, so their stream is cut off."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    for logger in ("tensorflow", "absl", "huggingface_hub"):
        logging.getLogger(logger).addFilter(lambda record: record.levelno >= logging.ERROR)
    sys.stderr.flush()
    with (
        os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace") as ours,
        Path(os.devnull).open("w") as nowhere,
    ):
        os.dup2(nowhere.fileno(), 2)
        try:
            with contextlib.redirect_stderr(ours), warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=ours)
                yield
        finally:
            os.dup2(ours.fileno(), 2)
