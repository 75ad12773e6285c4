"""Turns keywords into the command line that the library's commands parse, and passes on their notes."""

import contextlib
import functools
import json
import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from . import _native
from ._errors import BadRequestError, CheckpointWarning
from ._progress import Progress, reporting

if TYPE_CHECKING:
    from ._native import Argument, Outcome

Path = str | os.PathLike[str]

logger = logging.getLogger("libckpt")

_PROGRAM_ONLY = ("--distributed", "--help", "--json", "--quiet")
_HINTS = {
    "map_location": "; pass device=... instead",
    "weights_only": "; no code from a file ever runs, and weights=True selects the model's state dict",
    "mmap": "; libckpt.open reads tensors only when they are needed",
}
PARAMETER_LISTS = ("params", "old_params")


@functools.cache
def commands() -> "dict[str, tuple[str, list[Argument]]]":
    return _native.describe_commands()


@functools.cache
def options_of(command: str) -> "dict[str, Argument]":
    """The command's options, by keyword."""
    return {
        argument["name"][2:].replace("-", "_"): argument
        for argument in commands()[command][1]
        if argument["name"].startswith("--") and argument["name"] not in _PROGRAM_ONLY
    }


def _text_of(value: object) -> str:
    if isinstance(value, str | bytes | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, tuple):  # a block size
        return "x".join(map(str, value))
    return value.__name__ if isinstance(value, type) else str(value)  # such as numpy.float16


def _name_of(path: Path) -> str:
    if hasattr(path, "closed"):
        raise TypeError("libckpt takes a path or a URL, and not an open file")
    return os.fsdecode(path)


def _words_for(option: "Argument", value: Any) -> Iterator[str]:
    if option["is_flag"]:
        yield from [option["name"]] * bool(value)
        return
    if isinstance(value, Mapping):
        value = [f"{name}={setting}" for name, setting in value.items()]
    is_several = option["is_repeated"] and isinstance(value, list | tuple | set | frozenset)
    for text in map(_text_of, value if is_several else [value]):
        yield from [f"{option['name']}={text}"] if text else [option["name"], ""]


def _as_file(groups: Sequence[Sequence[str]], cleanup: contextlib.ExitStack) -> str:
    import tempfile

    file = cleanup.enter_context(tempfile.NamedTemporaryFile("w", suffix="-params.json"))  # noqa: SIM115
    json.dump(groups, file)
    file.flush()
    return file.name


@contextlib.contextmanager
def command_line(command: str, paths: Sequence[Path], keywords: Mapping[str, Any]) -> Iterator[list[bytes]]:
    """Gives the words for the native call. A complaint about a flag comes out as one about its keyword."""
    options = options_of(command)
    with contextlib.ExitStack() as cleanup:
        words = [command]
        for keyword, value in keywords.items():
            if keyword not in options:
                raise TypeError(f"got an unexpected keyword argument {keyword!r}{_HINTS.get(keyword, '')}")
            if keyword in PARAMETER_LISTS and isinstance(value, list | tuple):
                value = _as_file(value, cleanup)
            if value is not None:
                words += _words_for(options[keyword], value)
        line = [os.fsencode(word) for word in (*words, "--", *map(_name_of, paths))]
        if any(b"\0" in word for word in line):
            raise BadRequestError("an argument holds a null byte")
        try:
            yield line
        except BadRequestError as error:
            if not error.path:
                keywords_by_flag = {option["name"]: keyword for keyword, option in options.items()}
                error.args = (
                    re.sub(r"--[a-z-]+", lambda flag: keywords_by_flag.get(flag[0], flag[0]), str(error)),
                )
            raise


def warn(text: str) -> None:
    """Blames the nearest caller outside this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(text, CheckpointWarning, stacklevel=level)


def report(outcome: "Outcome") -> None:
    _, _, notes, errors = outcome
    for is_warning, text in notes:
        warn(text) if is_warning else logger.info("%s", text)
    if errors:
        raise errors[0]


def flattened(*paths: Any) -> list[Path]:
    """Without those that were left out, and with lists of paths spread."""
    return [
        one
        for path in paths
        if path is not None
        for one in (flattened(*path) if isinstance(path, list | tuple) else [path])
    ]


def run(
    command: str, paths: Sequence[Path], keywords: Mapping[str, Any], progress: Progress
) -> dict[str, Any]:
    """Returns the command's JSON result, and under "ok" whether the program would exit with 0."""
    with command_line(command, paths, keywords) as words, reporting(progress) as callback:
        outcome = _native.run(words, callback)
    report(outcome)
    return {"ok": outcome[0], **json.loads(outcome[1])}


def open_root(path: Path, keywords: Mapping[str, Any], pairs_by_name: bool = False) -> _native.Node:
    with command_line("open", [path], keywords) as words:
        root, outcome = _native.open(words, pairs_by_name, None)
    report(outcome)
    return root


def is_url(path: Path) -> bool:
    return re.match(r"[A-Za-z0-9]+://", os.fsdecode(path)) is not None


def anchored(path: Path) -> str:
    """The same path after any later change of the current folder."""
    name = _name_of(path)
    return name if not name or is_url(name) else os.path.join(os.getcwd(), name)
