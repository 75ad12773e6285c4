"""Runs the examples of a Markdown page, in order, in the current folder.

A `console` block has `$ command` lines, each followed by all that it prints. A command must exit with 0
unless the next one is `echo $?`. The `python` blocks of a page share a namespace, and one whose next block
is `text` must raise an error with that block's lines. In what is shown, `...` stands for any text.
"""

import re
import subprocess
import traceback
from itertools import zip_longest
from typing import NamedTuple

FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SHOW_EXIT_CODE = "echo $?"


class Block(NamedTuple):
    language: str
    text: str
    line: int


def blocks_of(page):
    text = page.read_text()
    return [Block(*found.groups(), text.count("\n", 0, found.start()) + 1) for found in FENCED.finditer(text)]


def pattern_of(shown):
    """A `...` that has a line to itself may also stand for no line at all."""
    wildcards = {"...\n": r"(?:.*\n)??", "...": ".*?"}
    parts = re.split(r"(^\.\.\.\n|\.\.\.)", shown, flags=re.MULTILINE)
    return re.compile(
        "".join(wildcards[part] if index % 2 else re.escape(part) for index, part in enumerate(parts)),
        re.DOTALL,
    )


def run_console(block, where):
    before, *parts = re.split(r"^\$ (.*)\n", block.text, flags=re.MULTILINE)
    assert not before, f"{where}: a console block must start with a command"
    commands, outputs = parts[::2], parts[1::2]
    code = 0
    for command, shown, following in zip_longest(commands, outputs, commands[1:]):
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", f"(exit {code}); {command}"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
        )
        code = done.returncode
        assert pattern_of(shown).fullmatch(done.stdout), (
            f"{where}: `{command}` printed\n{done.stdout}but the page shows\n{shown}"
        )
        assert code == 0 or following == SHOW_EXIT_CODE, f"{where}: `{command}` exited with {code}"


def run_python(block, shown_error, namespace, where):
    code = compile(block.text, where, "exec")
    if shown_error is None:
        exec(code, namespace)
        return
    try:
        exec(code, namespace)
    except Exception as error:
        raised = re.sub(r"\x1b\[\d+m", "", "".join(traceback.format_exception_only(error)))
    else:
        raise AssertionError(f"{where}: raised nothing, but the page shows\n{shown_error}")
    lines = "...".join(line.strip() for line in shown_error.splitlines())
    assert pattern_of(lines).search(raised), f"{where}: raised\n{raised}but the page shows\n{shown_error}"


def run_page(page):
    blocks, namespace = blocks_of(page), {}
    for block, following in zip_longest(blocks, blocks[1:]):
        where = f"{page}:{block.line}"
        if block.language == "console":
            run_console(block, where)
        elif block.language == "python":
            shown_error = following.text if following and following.language == "text" else None
            run_python(block, shown_error, namespace, where)
