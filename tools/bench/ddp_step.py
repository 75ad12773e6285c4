"""Times a DDP step of `ckpt train` and of Python on the same model and data: ddp_step.py CKPT RUNS"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.multiprocessing.spawn import spawn
from torch.nn.parallel import DistributedDataParallel

RANKS = 2
BATCH = 32
STEPS = 60
INPUTS = 784
CLASSES = 10
MODELS = [[64, 64], [2048, 2048]]
SGD = {"lr": 0.01, "momentum": 0.9}


def python_rank(rank: int, folder: Path, hidden: list[int], store: str) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=RANKS)
    layers = [
        layer for sizes in pairwise([INPUTS, *hidden, CLASSES]) for layer in (nn.Linear(*sizes), nn.ReLU())
    ]
    model = DistributedDataParallel(nn.Sequential(*layers[:-1]), gradient_as_bucket_view=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=SGD["lr"], momentum=SGD["momentum"])
    data = torch.load(folder / "data.pt")
    seconds = []
    for samples in torch.arange(rank, len(data["input"]), RANKS).split(BATCH):
        start = time.perf_counter()
        loss = nn.functional.cross_entropy(model(data["input"][samples]), data["target"][samples])
        loss.item()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - start)
    if rank == 0:
        (folder / "seconds").write_text(str(statistics.median(seconds)))
    dist.destroy_process_group()


def time_python(folder: Path, hidden: list[int]) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        spawn(python_rank, args=(folder, hidden, f"{scratch}/store"), nprocs=RANKS)
    return float((folder / "seconds").read_text())


def time_ours(ckpt: str, folder: Path, hidden: list[int]) -> float:
    config = {
        "num_epochs": 1,
        "model": {"name": "mlp", "input_dim": INPUTS, "output_dim": CLASSES, "hidden_dims": hidden},
        "loss": {"name": "CrossEntropyLoss"},
        "dataset": {"train": {"name": "tensors", "path": "data.pt", "batchsize_per_replica": BATCH}},
        "optimizer": {"name": "sgd", **SGD},
    }
    (folder / "config.json").write_text(json.dumps(config))
    command = [ckpt, "train", "config.json", "--nproc", str(RANKS), "--out", "run", "--force", "--json"]
    return float(json.loads(subprocess.check_output(command, cwd=folder))["seconds_per_batch"])


def main(ckpt: str, runs: int) -> bool:
    print("\n| DDP step | ckpt | Python | Ratio (target: 1.0) |\n|---|---|---|---|")
    met = True
    with tempfile.TemporaryDirectory() as name:
        folder, samples = Path(name), RANKS * BATCH * STEPS
        torch.save(
            {"input": torch.randn(samples, INPUTS), "target": torch.randint(CLASSES, (samples,))},
            folder / "data.pt",
        )
        for hidden in MODELS:
            times = [(time_ours(ckpt, folder, hidden), time_python(folder, hidden)) for _ in range(runs)]
            ours, python = map(min, zip(*times, strict=True))
            met = met and ours <= python
            widths = "-".join(map(str, [INPUTS, *hidden, CLASSES]))
            print(f"| MLP {widths} | {ours * 1e3:.2f} ms | {python * 1e3:.2f} ms | {ours / python:.2f} |")
    return met


if __name__ == "__main__":
    sys.exit(0 if main(sys.argv[1], int(sys.argv[2])) else 1)
