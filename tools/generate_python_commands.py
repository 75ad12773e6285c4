"""Writes libckpt/_commands.py from the commands' declarations: generate_python_commands.py OUTPUT"""

import sys
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from libckpt._calls import PARAMETER_LISTS, commands, options_of

if TYPE_CHECKING:
    from libckpt._native import Argument

HEADER = '''"""The commands of the `ckpt` program. The build generates this file from their declarations."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from . import results
from ._calls import Path, flattened, run
from ._decoding import decoded
from ._progress import Progress
'''

RESULTS = {
    "add-prefix": "Rename",
    "consolidate": "Convert",
    "merge-lora": "Export",
    "strip-prefix": "Rename",
    "unpack": "Pack",
}
POSITIONAL_NAMES = {
    "IN": "source",
    "OUT": "output",
    "A": "first",
    "B": "second",
    "DIR": "folder",
    "BASE": "base_model",
}
TYPES = {
    **dict.fromkeys(["N", "K"], "int"),
    **dict.fromkeys(["A", "C", "R", "S"], "float"),
    **dict.fromkeys(["SIZE", "N|last|best"], "int | str"),
    **dict.fromkeys(["EARLIER", "FILE", "MODEL", "NEW", "OLDER", "OTHER", "OUT"], "Path"),
    "DTYPE": "Any",
    "NAME=N": "Mapping[str, int] | str",
}
PROGRESS_HELP = "True shows a bar. A function is called with the bytes done and the total"


class Parameter(NamedTuple):
    name: str
    declaration: str
    help: str


def positional(argument: "Argument") -> Parameter:
    name = POSITIONAL_NAMES.get(argument["name"], argument["name"].lower())
    if argument["is_repeated"]:
        return Parameter(f"{name}s", f"*{name}s: Path | Sequence[Path]", argument["help"])
    return Parameter(name, f"{name}: Path{' | None = None' * argument['may_be_left_out']}", argument["help"])


def type_of(keyword: str, argument: "Argument") -> str:
    if keyword in PARAMETER_LISTS:
        return "Path | Sequence[Sequence[str]]"
    if argument["value_name"] == "|".join(argument["choices"]):
        return f"Literal{argument['choices']}"
    one = TYPES.get(argument["value_name"], "str")
    return f"{one} | Sequence[{one}]" if argument["is_repeated"] else one


def option(keyword: str, argument: "Argument") -> Parameter:
    if argument["is_flag"]:
        return Parameter(keyword, f"{keyword}: bool = False", argument["help"])
    default = "" if keyword == "output" else " | None = None"
    return Parameter(keyword, f"{keyword}: {type_of(keyword, argument)}{default}", argument["help"])


def function(command: str, purpose: str, arguments: "list[Argument]") -> str:
    paths = [positional(argument) for argument in arguments if not argument["name"].startswith("-")]
    options = [option(keyword, argument) for keyword, argument in options_of(command).items()]
    keywords = [*options, Parameter("progress", "progress: Progress = False", PROGRESS_HELP)]
    star = [] if paths[-1].declaration.startswith("*") else ["*"]
    declarations = [*(one.declaration for one in paths), *star, *(one.declaration for one in keywords)]
    result = f"results.{RESULTS.get(command, command.title())}Result"
    described = (
        textwrap.fill(f"{one.name}: {one.help}.", 110, initial_indent=" " * 8, subsequent_indent=" " * 12)
        for one in paths + keywords
    )
    summary = purpose.partition("; exit")[0]
    docstring = (
        f"{summary}.\n\n    This is `ckpt {command}`.\n\n    Args:\n" + "\n".join(described) + "\n    "
    )
    return "\n".join(
        [
            f"def {command.replace('-', '_')}(",
            *(f"    {declaration}," for declaration in declarations),
            f") -> {result}:",
            f'    r"""{docstring}"""',
            "    keywords = {",
            *(f"        {one.name!r}: {one.name}," for one in options),
            "    }",
            f"    paths = flattened({', '.join(one.name for one in paths)})",
            f"    return decoded({result}, run({command!r}, paths, keywords, progress))\n",
        ]
    )


if __name__ == "__main__":
    functions = [function(name, *facts) for name, facts in commands().items() if name not in ("open", "save")]
    Path(sys.argv[1]).write_text("\n\n".join([HEADER, *functions]))
