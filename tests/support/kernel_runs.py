"""Inputs and commands that reach every vector loop, with each dtype, and with NaN and infinity."""

import subprocess
from pathlib import Path

import torch

from hub_models import lora_for, save_adapter, save_model
from program import files_in
from random_values import DTYPES, NEW_DTYPES, random_bits

FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2]
FLOATS += [torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]
WIDE_FLOATS = FLOATS[:4]
SPECIALS = torch.tensor([torch.inf, -torch.inf, torch.nan, -torch.nan, 0.0, -0.0])
COMMANDS = [
    *(f"convert ../a.pt {dtype}.pt --dtype {dtype} --allow-non-finite" for dtype in FLOATS),
    *(
        f"convert ../quantized.pt plain-{dtype}.pt --dequantize --dtype {dtype} --allow-non-finite"
        for dtype in WIDE_FLOATS
    ),
    "diff ../a.pt ../b.pt",
    "diff ../a.pt ../b.pt --rtol 0.001",
    "inspect ../a.pt --stats",
    "check ../a.pt",
    "check ../last-is-infinite.pt",
    "average ../a.pt ../b.pt -o mean.pt",
    "average ../a.pt ../b.pt -o mix.pt --coefficients 0.3 0.7",
    "merge-lora ../base ../lora merged-lora",
    "merge-lora ../base ../dora merged-dora",
    "pack ../a.pt a.ckz",
    "pack ../b.pt b.ckz --base a.ckz",
    "unpack b.ckz b.pt",
]


def with_specials(values):
    """Arithmetic on these makes new NaNs, whose bits are the processor's choice."""
    return torch.where(torch.rand(values.shape) < 0.5, SPECIALS[torch.randint(6, values.shape)], values)


def write_pair():
    near = torch.randn(70_001)
    for path, values in {"a.pt": near, "b.pt": near * 1.001}.items():
        tensors = {f"bits {dtype}": random_bits((5003,), dtype) for dtype in DTYPES + NEW_DTYPES + FLOATS}
        tensors |= {f"normal {dtype}": values.to(dtype) for dtype in FLOATS}
        tensors |= {f"special {dtype}": with_specials(values[:1003]).to(dtype) for dtype in FLOATS}
        torch.save(tensors, path)
    last = torch.cat([near[:1002], SPECIALS[:1]])
    torch.save({f"{dtype}": last.to(dtype) for dtype in WIDE_FLOATS}, "last-is-infinite.pt")


def write_quantized():
    tensors = {
        "fp8.weight": random_bits((70, 4099), torch.float8_e4m3fn),
        "fp8.weight_scale": torch.rand(70, 1),
        "special.weight": random_bits((70, 531), torch.float8_e5m2),
        "special.weight_scale": with_specials(torch.rand(70, 1)),
        "int8.weight": random_bits((70, 531), torch.int8),
        "int8.weight_scale": torch.rand(70, 1),
        "int8.weight_zero_point": random_bits((70, 1), torch.int8),
        "mxfp4.weight_packed": random_bits((70, 48), torch.uint8),
        "mxfp4.weight_scale": random_bits((70, 3), torch.uint8),
    }
    torch.save(tensors, "quantized.pt")


def write_adapters():
    base = {
        "fc.weight": torch.randn(70, 531),
        "half.weight": torch.randn(133, 67).bfloat16(),
        "special.weight": with_specials(torch.randn(9, 67)),
    }
    save_model("base", base, {"model_type": "custom"})
    modules = [name.removesuffix(".weight") for name in base]
    lora = lora_for(base, modules)
    lora["special.lora_A.weight"] = with_specials(lora["special.lora_A.weight"])
    save_adapter("lora", lora)
    magnitudes = {
        f"{name}.lora_magnitude_vector": torch.rand(len(base[f"{name}.weight"])) for name in modules
    }
    save_adapter("dora", lora | magnitudes, use_dora=True)


def write_inputs():
    write_pair()
    write_quantized()
    write_adapters()


def results_of(program, folder, commands=COMMANDS, codes=(0, 1)):
    """What each command prints and each file holds. `program` is a list, which may start with an emulator."""
    Path(folder).mkdir()
    results = {}
    for line in commands:
        run = subprocess.run(
            [*program, *line.split(), "--json"], cwd=folder, capture_output=True, timeout=600
        )
        assert run.returncode in codes, f"{line}: exit {run.returncode}, {run.stderr}"
        results[line] = (run.returncode, run.stdout, run.stderr)
    return results | files_in(folder)


def differing(one, other):
    return sorted(str(name) for name in one.keys() | other.keys() if one.get(name) != other.get(name))
