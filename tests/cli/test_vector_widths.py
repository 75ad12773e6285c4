"""Every vector loop gives the scalar results at every vector width."""

import re
from pathlib import Path

import pytest

from kernel_runs import differing, results_of, write_inputs
from program import BINARY, ROOT


@pytest.mark.parametrize("variant", ["", "-baseline", "-avx2", "-avx512f"])
def test_each_width_equals_the_scalar_code(variant):
    if "avx" in variant and variant[1:] not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip("this processor lacks those instructions")
    write_inputs()
    scalar = results_of([BINARY.with_name("ckpt-scalar")], "scalar")
    assert differing(scalar, results_of([BINARY.with_name(f"ckpt{variant}")], "vector")) == []


def test_each_file_with_a_vector_loop_is_compiled_at_every_width():
    sources = ROOT / "libckpt/src"
    with_loops = {file for file in sources.rglob("*.?pp") if "CKPT_VECTORISED" in file.read_text()}
    listed = re.search(r"set\(kernels ([^)]*)", (ROOT / "libckpt/CMakeLists.txt").read_text())[1].split()
    assert with_loops == {sources / name for name in [*listed, "base/vectorised.hpp"]}
