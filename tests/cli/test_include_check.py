"""The linter that holds includes to their direction."""

import subprocess
import sys
from pathlib import Path

import pytest

from program import ROOT

SOURCES = {
    "libckpt/include/ckpt/cast.hpp": "",
    "libckpt/src/ops/cast.cpp": '#include "ckpt/cast.hpp"\n#include "io/fail.hpp"\n',
    "libckpt/src/io/fail.hpp": "",
    "libckpt/src/formats/hub.hpp": "",
}


@pytest.mark.parametrize(
    ("name", "header", "fault"),
    [
        ("libckpt/src/workflows/new.hpp", "formats/hub.hpp", ""),
        ("libckpt/src/model/new.hpp", "formats/hub.hpp", "model may not use libckpt/src/formats"),
        ("libckpt/src/ops/new.hpp", "../formats/hub.hpp", "ops may not use libckpt/src/formats"),
        ("libckpt/src/formats/new.hpp", "ckpt/cast.hpp", "formats may not use libckpt/src/ops"),
        ("tools/ckpt/new.hpp", "io/fail.hpp", ""),
        ("libckpt/include/ckpt/new.hpp", "io/fail.hpp", "not public"),
        ("libckpt/src/utilities/new.hpp", "io/fail.hpp", "no layer"),
    ],
)
def test_only_includes_that_run_down_pass(name, header, fault):
    for path, text in {**SOURCES, name: f'#include "{header}"\n'}.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text)
    done = subprocess.run(
        [sys.executable, ROOT / "tools/check_includes.py", "."], capture_output=True, text=True
    )
    assert done.returncode == bool(fault)
    assert fault in done.stderr
