"""Casts, comparison, statistics and byte splitting give the scalar results at every vector width."""

import subprocess
from pathlib import Path

import pytest
import torch

from hub_models import lora_for, save_adapter, save_model
from program import BINARY, files_in
from random_values import random_bits

FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2]
COMMANDS = [
    *(f"convert ../a.pt {dtype}.pt --dtype {dtype} --allow-non-finite" for dtype in FLOATS),
    "convert ../fp8.pt plain.pt --dequantize --allow-non-finite",
    "diff ../a.pt ../b.pt",
    "inspect ../a.pt --stats",
    "check ../a.pt",
    "average ../a.pt ../b.pt -o mean.pt",
    "merge-lora ../base ../adapter merged",
    "pack ../a.pt a.ckz",
    "pack ../b.pt b.ckz --base a.ckz",
    "unpack b.ckz b.pt",
]


def results_of(program):
    (folder := Path(program.name)).mkdir()
    runs = [
        subprocess.run([program, *line.split(), "--json"], cwd=folder, capture_output=True)
        for line in COMMANDS
    ]
    assert all(run.returncode in (0, 1) for run in runs)
    return [run.stdout for run in runs], files_in(folder)


@pytest.mark.parametrize("variant", ["", "-baseline", "-avx2", "-avx512f"])
def test_each_width_equals_the_scalar_code(variant):
    if "avx" in variant and variant[1:] not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip("this processor lacks those instructions")
    any_bits = {f"bits {dtype}": random_bits((5003,), dtype) for dtype in FLOATS}
    codes = random_bits((70, 4099), torch.float8_e4m3fn)
    torch.save({"fc.weight": codes, "fc.weight_scale": torch.rand(70, 1)}, "fp8.pt")
    base = {"fc.weight": torch.randn(70, 531), "half.weight": torch.randn(133, 67).bfloat16()}
    save_model("base", base, {"model_type": "custom"})
    save_adapter("adapter", lora_for(base, ["fc", "half"]))
    near = torch.randn(70_001)
    for path, values in {"a.pt": near, "b.pt": near * 1.001}.items():
        torch.save(any_bits | {f"normal {dtype}": values.to(dtype) for dtype in FLOATS}, path)
    assert results_of(BINARY.with_name(f"ckpt{variant}")) == results_of(BINARY.with_name("ckpt-scalar"))
