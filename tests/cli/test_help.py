"""Help, suggestions, the man page and completions."""

import os
import re
import select
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from program import BINARY, ROOT, ckpt, refusal
from terminal import on_terminal

COMMANDS = re.findall(r"^  ([a-z][a-z-]+)  ", ckpt("--help").stdout, re.MULTILINE)


def flags_of(command):
    return re.findall(r"^  (?:-\w, )?(--[a-z-]+)", ckpt(command, "--help").stdout, re.MULTILINE)


def test_the_program_lists_its_commands_and_its_version():
    assert len(COMMANDS) == 21
    assert re.fullmatch(r"ckpt \d+\.\d+\.\d+\n", ckpt("--version").stdout)
    assert ckpt("help", "diff").stdout == ckpt("diff", "--rtol", "x", "-h").stdout


@pytest.mark.parametrize("command", COMMANDS)
def test_help_opens_with_the_purpose_and_ends_with_examples_that_parse(command):
    text = ckpt(command, "--help").stdout
    purpose = " ".join(text.partition("\n\nUsage: ")[0].split())
    assert f" {command} {purpose} " in " ".join(ckpt("--help").stdout.split())
    assert max(map(len, text.splitlines())) <= 80
    examples = text.partition("\nExamples:\n")[2].replace("\\\n", "").splitlines()
    assert examples
    for example in examples:
        words = shlex.split(example)
        # The last option is taken only when all before it has parsed, and keeps the command from running.
        assert refusal(*words[words.index("ckpt") + 1 :], "--unknown").startswith(
            f"ckpt: '{command}' has no option --unknown"
        )


@pytest.mark.parametrize("command", COMMANDS)
def test_the_manual_has_every_flag(command):
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert "--json" in flags_of(command)
    assert [flag for flag in flags_of(command) if flag not in manual] == []


def test_help_uses_a_wide_terminal():
    assert 80 < max(map(len, on_terminal([BINARY, "--help"], 200).splitlines())) <= 110


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("consoldiate a b", "did you mean 'consolidate'?"),
        ("strip a b", "did you mean 'strip-prefix'?"),
        ("strip_prefix a b", "did you mean 'strip-prefix'?"),
        ("trian", "did you mean 'train'?"),
        ("--verison", "did you mean '--version'?"),
        ("in.pt", "did you mean 'ckpt inspect in.pt'?"),
        ("zzz", "'ckpt --help' lists them"),
        ("--json inspect in.pt", "put --json after the command"),
        ("convert in.pt out.pt --dtpye=bf16", "did you mean --dtype?"),
        ("convert --weights in.pt out.pt", "did you mean --weights-only?"),
        ("diff in.pt in.pt --weights_only", "did you mean --weights?"),
        ("inspect --stat", "did you mean --stats?"),
        ("train --stratgy ddp", "did you mean --strategy?"),
        ("inspect in.pt --zzz", "see 'ckpt inspect --help'"),
        ("inspect in.pt -html x", "did you mean --html?"),
        ("help dif", "did you mean 'diff'?"),
        ("inspect in.pt --at", "--at: 1 required PATH missing"),
        ("inspect in.pt --at a --at b", "but received 2"),
        ("inspect in.pt --at state/model/weight", 'did you mean "state/model/fc.weight"?'),
        ("inspect in.pt extra", "not expected: extra"),
        ("inspect in.pt --at stat", 'did you mean "state"?'),
        ("inspect in.pt --at state/modle", 'did you mean "state/model"?'),
        ("inspect in.pt --at state.model", 'did you mean "state/model"?'),
        ("convert in.pt out.pt --at model", 'did you mean "state/model"?'),
        ("inspect in.pt --at state/zzz", "which holds model\n"),
    ],
)
def test_a_slip_gets_the_nearest_name(line, hint):
    torch.save({"state": {"model": {"fc.weight": torch.ones(1)}}}, "in.pt")
    assert hint in refusal(*line.split())


@pytest.mark.skipif(not shutil.which("groff"), reason="needs groff")
def test_the_man_page_is_clean_roff_with_every_flag():
    page = ckpt("--generate", "man").stdout
    done = subprocess.run(
        ["groff", "-man", "-Tascii", "-P-cbou", "-ww"], input=page, capture_output=True, text=True
    )
    assert done.stderr == ""
    assert r"--map '^layers\.(\d+)\.=blocks.\1.'" in done.stdout
    assert [flag for command in COMMANDS for flag in flags_of(command) if flag not in done.stdout] == []


def bash_completes(*words):
    script = (
        ckpt("--generate", "bash").stdout
        + 'COMP_WORDS=(ckpt "$@") COMP_CWORD=$#; _ckpt; echo "${COMPREPLY[@]}"'
    )
    return subprocess.run(["bash", "-c", script, "-", *words], capture_output=True, text=True).stdout.split()


def test_bash_completes_commands_flags_and_choices_and_leaves_files_to_the_shell():
    assert bash_completes("") == COMMANDS
    assert bash_completes("con") == ["consolidate", "convert"]
    assert sorted(bash_completes("reshard", "in", "--")) == sorted(flags_of("reshard"))
    assert bash_completes("reshard", "--to", "d") == ["dcp", "deepspeed"]
    assert bash_completes("convert", "--format", "=", "h") == ["hub"]
    assert bash_completes("convert", "--force", "") == []


@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("conso", "consolidate"),
        ("inspect mod", "inspect model.pt"),
        ("rename a b --lik", "rename a b --like="),
        ("reshard a b --to dee", "reshard a b --to deepspeed"),
        ("average a b --dry", "average a b --dry-run"),
        ("train --strategy=fs", "train --strategy=fsdp"),
    ],
)
def test_zsh_completes(typed, completed):
    Path("model.pt").touch()
    Path("_ckpt").write_text(ckpt("--generate", "zsh").stdout)
    Path(".zshrc").write_text(
        "fpath=($PWD $fpath); autoload -U compinit; compinit -u -D\n"
        "finish() { print -r -- $BUFFER >line; exit }; zle -N finish; bindkey '^T' finish\n"
        "zle-line-init() { print ready }; zle -N zle-line-init\n"
    )
    ours, theirs = os.openpty()
    environment = {"ZDOTDIR": os.getcwd(), "TERM": "xterm", "PATH": os.environ["PATH"]}
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen(
        [ROOT / ".conda/bin/zsh", "-di"], env=environment, start_new_session=True, **streams
    ) as zsh:
        seen = b""
        while b"ready" not in seen and select.select([ours], [], [], 60)[0]:
            seen += os.read(ours, 4096)
        os.write(ours, f"ckpt {typed}\t\x14".encode())
        try:
            zsh.wait(timeout=60)
        finally:
            zsh.kill()
    os.close(ours)
    os.close(theirs)
    assert Path("line").read_text().strip() == f"ckpt {completed}"
