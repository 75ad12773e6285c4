"""Runs the real binary."""

import json
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
BINARY = Path(os.environ.get("CKPT_BINARY", ROOT / "build/bin/ckpt"))


def ckpt(*arguments, code=0, **options):
    done = subprocess.run(
        [BINARY, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )
    assert code in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}{done.stderr}"
    return done


def ckpt_json(*arguments, **options):
    return json.loads(ckpt(*arguments, "--json", **options).stdout)


def files_in(folder):
    return {
        path.relative_to(folder): path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")
    }


def files_here():
    return {path: path.stat().st_mtime_ns if path.is_file() else None for path in Path().rglob("*")}


def refusal(*arguments, **options):
    """The error of a command that must exit with 2, say one line and change no file."""
    before = files_here()
    done = ckpt(*arguments, code=2, **options)
    assert done.stdout == ""
    assert done.stderr.count("\n") == 1, done.stderr
    assert files_here() == before
    return done.stderr
