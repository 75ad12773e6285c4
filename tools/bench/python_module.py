"""Times the Python module beside PyTorch and safetensors, in fresh processes: python_module.py CKPT RUNS"""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

LAYERS, WIDTH = 120, 2048  # 2.01 GB of float32

# Ours, the peer, and the most that ours may take of the peer's time.
ROWS = [
    ("load", "torch.load", 0.4),
    ("load", "load_file, pread", 0.5),
    ("save", "torch.save", 0.6),
    ("save", "save_file", 1.1),
    ("save, until a background save returns", "clone", 1.0),
]
MOST_ADDED_MIB = 128
MOST_IMPORT_SECONDS = 0.05


def status_mib(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure(job: str) -> float:
    """Runs in a process of its own. The result is in seconds, or in MiB for load_into."""
    start = time.perf_counter()
    import libckpt

    if job == "import":
        return time.perf_counter() - start

    import torch
    from safetensors.torch import load_file, save_file

    from commands import warm_free_memory

    def touched(tensors: dict[str, torch.Tensor]) -> object:
        return tensors, [tensor.sum() for tensor in tensors.values()]

    loads: dict[str, Callable[[], object]] = {
        "load": lambda: touched(libckpt.load("in.pt")),
        "torch.load": lambda: touched(torch.load("in.pt")),
        "load_file, pread": lambda: touched(load_file("in.safetensors", backend="pread")),
    }
    model = torch.nn.Sequential(
        *(torch.nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(0 if job in loads else LAYERS))
    )
    weights: Any = model.state_dict()
    others: dict[str, Callable[[], object]] = {
        "inputs": lambda: [torch.save(weights, "in.pt"), save_file(weights, "in.safetensors")],  # type: ignore[func-returns-value]
        "save": lambda: libckpt.save(weights, "out"),
        "torch.save": lambda: torch.save(weights, "out"),
        "save_file": lambda: save_file(weights, "out"),
        "save, until a background save returns": lambda: libckpt.save(weights, "out", background=True),
        "clone": lambda: [tensor.clone() for tensor in weights.values()],
        "load_into": lambda: libckpt.load_into(model, "in.pt"),
    }
    if job in loads:  # the kernel may have dropped idle files from its cache
        subprocess.run(["cat", "in.pt", "in.safetensors"], stdout=subprocess.DEVNULL, check=True)
    if job != "load_into":
        warm_free_memory()
    before, start = status_mib("VmRSS"), time.perf_counter()
    _kept = (loads | others)[job]()
    return status_mib("VmHWM") - before if job == "load_into" else time.perf_counter() - start


def main(build: Path, runs: int) -> bool:
    with tempfile.TemporaryDirectory(dir=build) as folder:

        def run(job: str) -> float:
            Path(folder, "out").unlink(missing_ok=True)
            os.sync()
            environment = os.environ | {"PYTHONPATH": str(build / "python")}
            return float(
                subprocess.check_output(
                    [sys.executable, Path(__file__).resolve(), job], cwd=folder, env=environment
                )
            )

        run("inputs")
        jobs = dict.fromkeys([*(job for row in ROWS for job in row[:2]), "import"])
        rounds = [{job: run(job) for job in jobs} for _ in range(runs)]
        added = run("load_into")
    best = {job: min(times[job] for times in rounds) for job in jobs}
    print("\n| Python module, 2.01 GB | libckpt | Against | Ratio | Target |\n|---|---|---|---|---|")
    for ours, peer, target in ROWS:
        print(
            f"| {ours} | {best[ours]:.2f} s | {peer} {best[peer]:.2f} s | {best[ours] / best[peer]:.2f} | "
            f"{target} |"
        )
    print(f"| load_into, memory added | {added:.0f} MiB | - | - | {MOST_ADDED_MIB} MiB |")
    print(
        f"| import libckpt | {best['import'] * 1000:.0f} ms | - | - | {MOST_IMPORT_SECONDS * 1000:.0f} ms |"
    )
    is_fast = all(best[ours] <= target * best[peer] for ours, peer, target in ROWS)
    return is_fast and added < MOST_ADDED_MIB and best["import"] < MOST_IMPORT_SECONDS


if __name__ == "__main__":
    if len(sys.argv) == 2:
        print(measure(sys.argv[1]))
    else:
        sys.exit(0 if main(Path(sys.argv[1]).resolve().parents[1], int(sys.argv[2])) else 1)
