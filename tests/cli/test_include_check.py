"""The linters that hold the library to its layers."""

import subprocess
import sys
from pathlib import Path

import pytest

from program import ROOT

SOURCES = {
    "libckpt/include/ckpt/cast.hpp": "",
    "libckpt/src/ops/cast.cpp": '#include "ckpt/cast.hpp"\n#include "base/fail.hpp"\n',
    "libckpt/src/base/fail.hpp": "",
    "libckpt/src/formats/hub.hpp": "",
    "libckpt/src/tree/paths.hpp": "",
}


@pytest.mark.parametrize(
    ("name", "header", "fault"),
    [
        ("libckpt/src/workflows/new.hpp", "formats/hub.hpp", ""),
        ("libckpt/src/tree/new.hpp", "formats/hub.hpp", "tree may not use libckpt/src/formats"),
        ("libckpt/src/ops/new.hpp", "../formats/hub.hpp", "ops may not use libckpt/src/formats"),
        ("libckpt/src/formats/new.hpp", "ckpt/cast.hpp", "formats may not use libckpt/src/ops"),
        ("libckpt/src/stream/new.hpp", "tree/paths.hpp", "stream may not use libckpt/src/tree"),
        ("tools/ckpt/new.hpp", "base/fail.hpp", ""),
        ("libckpt/include/ckpt/new.hpp", "base/fail.hpp", "not public"),
        ("libckpt/src/utilities/new.hpp", "base/fail.hpp", "no layer"),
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


@pytest.mark.parametrize(
    ("folder", "code", "fault"),
    [
        ("stores", "std::filesystem::remove(path);", ""),
        ("workflows", "std::filesystem::remove(path);", "calls the file system"),
        ("workflows", "std::filesystem::path path;  // --force", ""),
        ("formats", "if (format == Format::dcp) {}", ""),
        ("ops", "if (format == Format::dcp) {}", "branches on a format"),
        ("commands", 'error.message().find("cut off");', "reads the text of an error"),
        ("ops", 'bad_request("pass --force");', "names a flag"),
    ],
)
def test_each_boundary_is_held(folder, code, fault):
    Path("libckpt/src", folder).mkdir(parents=True)
    Path("libckpt/src", folder, "new.cpp").write_text(code)
    done = subprocess.run(
        [sys.executable, ROOT / "tools/check_boundaries.py", "."], capture_output=True, text=True
    )
    assert done.returncode == bool(fault)
    assert fault in done.stderr
