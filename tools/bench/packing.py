"""Size and speed of pack and unpack, beside zstd -3 and ZipNN: packing.py CKPT RUNS"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer, GPT2LMHeadModel
from zipnn import ZipNN

from commands import run

THREADS = len(os.sched_getaffinity(0))
GPT2 = "openai-community/gpt2"
MOST_POINTS_BEHIND = 0.5
MOST_MIB = 128

Weights = dict[str, torch.Tensor]
Step = Callable[[], object]


def from_hub(name: str, dtype: torch.dtype = torch.float32) -> Weights:
    weights = load_file(hf_hub_download(name, "model.safetensors"))
    return {key: one.to(dtype) if one.is_floating_point() else one for key, one in weights.items()}


def adam_state() -> Weights:
    """Of GPT-2's first four blocks, after five steps on this project's README."""
    model = GPT2LMHeadModel.from_pretrained(GPT2).requires_grad_(False)
    optimizer = torch.optim.Adam(model.transformer.h[:4].requires_grad_().parameters(), lr=1e-5)
    text = (Path(__file__).parents[2] / "README.md").read_text()
    for tokens in AutoTokenizer.from_pretrained(GPT2)(text, return_tensors="pt").input_ids.split(64, dim=1)[
        :5
    ]:
        optimizer.zero_grad()
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
    states = optimizer.state_dict()["state"].items()
    return {f"{index}.{name}": one for index, state in states for name, one in state.items()}


INPUTS: dict[str, Callable[[], Weights]] = {
    "Gaussian, bfloat16": lambda: {
        str(index): (torch.randn(2048, 4096) * 0.02).bfloat16() for index in range(16)
    },
    "GPT-2, float32": partial(from_hub, GPT2),
    "GPT-2, bfloat16": partial(from_hub, GPT2, torch.bfloat16),
    "ResNet-50, float32": partial(from_hub, "timm/resnet50.a1_in1k"),
    "Adam state, float32": adam_state,
}


def zipnn(direction: str, dtype: str, source: str, target: str) -> None:
    """File to file, in this process, so its imports are not timed."""
    codec = ZipNN(bytearray_dtype=dtype, threads=THREADS)
    Path(target).write_bytes(getattr(codec, direction)(Path(source).read_bytes()))


def command(*words: str) -> Step:
    return partial(subprocess.run, words, check=True)


def timed(step: Step, output: str) -> float:
    Path(output).unlink(missing_ok=True)
    os.sync()
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def compare(ckpt: str, name: str, runs: int) -> bool:
    """On the file `in` of the current folder."""
    dtype, flags = name.rpartition(" ")[2], ["-q", "--threads", str(THREADS)]
    tools: dict[str, tuple[Step, Step]] = {
        "ckpt": (
            command(ckpt, "pack", "in", "packed", *flags),
            command(ckpt, "unpack", "packed", "back", *flags),
        ),
        "zstd": (
            command("zstd", "-3", f"-T{THREADS}", "-q", "in", "-o", "packed"),
            command("zstd", "-dq", "packed", "-o", "back"),
        ),
        "ZipNN": (
            partial(zipnn, "compress", dtype, "in", "packed"),
            partial(zipnn, "decompress", dtype, "packed", "back"),
        ),
    }
    size = Path("in").stat().st_size
    share, there, back = {}, dict.fromkeys(tools, 0.0), dict.fromkeys(tools, 0.0)
    for _ in range(runs):
        for tool, (pack, unpack) in tools.items():
            there[tool] = max(there[tool], size / 1e9 / timed(pack, "packed"))
            back[tool] = max(back[tool], size / 1e9 / timed(unpack, "back"))
            share[tool] = 100 * Path("packed").stat().st_size / size
            subprocess.run(["cmp", "in", "back"], check=True)
    mib = max(run(line, Path()).mib for line in ("ckpt pack in packed -f", "ckpt unpack packed back -f"))
    met = (
        share["ckpt"] < min(share["zstd"], share["ZipNN"] + MOST_POINTS_BEHIND)
        and there["ckpt"] >= there["ZipNN"]
        and back["ckpt"] >= back["ZipNN"]
        and mib < MOST_MIB
    )
    cells = [f"{share[tool]:.1f}%, {there[tool]:.2f}, {back[tool]:.2f}" for tool in tools]
    print(
        f"| {name} | {size / 1e6:.0f} MB | {' | '.join(cells)} | {mib:.0f} MiB{'' if met else ' MISSED'} |",
        flush=True,
    )
    return met


def main(ckpt: str, runs: int) -> bool:
    print("\n| Size, GB/s packing, GB/s unpacking | Input | ckpt | `zstd -3` | ZipNN | ckpt's RSS |")
    print("|---|---|---|---|---|---|")
    met = []
    with tempfile.TemporaryDirectory(dir=Path(ckpt).parents[1]) as folder:
        os.chdir(folder)
        for name, make in INPUTS.items():
            torch.manual_seed(0)
            save_file(make(), "in")
            met.append(compare(ckpt, name, runs))
    return all(met)


if __name__ == "__main__":
    sys.exit(0 if main(sys.argv[1], int(sys.argv[2])) else 1)
