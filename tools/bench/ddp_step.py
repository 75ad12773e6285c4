"""Times a DDP step of `ckpt train` and of Python on the same model and data: ddp_step.py CKPT RUNS"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import torch
import torch.distributed as dist
import torchvision
from torch import nn
from torch.multiprocessing.spawn import spawn
from torch.nn.parallel import DistributedDataParallel

RANKS = 2
INPUTS = 784
CLASSES = 10
SGD = {"lr": 0.001, "momentum": 0.9}


@dataclass(frozen=True)
class Workload:
    """A built-in MLP, or without `hidden` a ResNet-50 that `ckpt` gets as a .pt2 archive."""

    hidden: tuple[int, ...] = ()
    sample_shape: tuple[int, ...] = (INPUTS,)
    batch: int = 32
    steps: int = 60

    @property
    def name(self) -> str:
        return "MLP " + "-".join(map(str, [INPUTS, *self.hidden, CLASSES])) if self.hidden else "ResNet-50"

    def model(self) -> nn.Module:
        if not self.hidden:
            resnet: nn.Module = torchvision.models.resnet50()
            return resnet
        sizes = pairwise([INPUTS, *self.hidden, CLASSES])
        return nn.Sequential(*[layer for pair in sizes for layer in (nn.Linear(*pair), nn.ReLU())][:-1])


WORKLOADS = [
    Workload((64, 64)),
    Workload((2048, 2048)),
    Workload(sample_shape=(3, 224, 224), batch=4, steps=7),
]


def python_rank(rank: int, folder: Path, workload: Workload, store: str) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=RANKS)
    model = DistributedDataParallel(workload.model(), gradient_as_bucket_view=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=SGD["lr"], momentum=SGD["momentum"])
    data = torch.load(folder / "data.pt")
    seconds = []
    for samples in torch.arange(rank, len(data["input"]), RANKS).split(workload.batch):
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


def time_python(folder: Path, workload: Workload) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        spawn(python_rank, args=(folder, workload, f"{scratch}/store"), nprocs=RANKS)
    return float((folder / "seconds").read_text())


def write_inputs(folder: Path, workload: Workload) -> None:
    samples = RANKS * workload.batch * workload.steps
    inputs = torch.randn(samples, *workload.sample_shape)
    torch.save({"input": inputs, "target": torch.randint(CLASSES, (samples,))}, folder / "data.pt")
    config = {
        "num_epochs": 1,
        "model": {"name": "mlp", "input_dim": INPUTS, "output_dim": CLASSES, "hidden_dims": workload.hidden},
        "loss": {"name": "CrossEntropyLoss"},
        "dataset": {"train": {"name": "tensors", "path": "data.pt", "batchsize_per_replica": workload.batch}},
        "optimizer": {"name": "sgd", **SGD},
    }
    (folder / "config.json").write_text(json.dumps(config))
    if not workload.hidden:
        example = inputs[: workload.batch].clone()
        torch.export.save(torch.export.export(workload.model(), (example,)), folder / "model.pt2")


def time_ours(ckpt: str, folder: Path, workload: Workload) -> float:
    command = [ckpt, "train", "config.json", "--nproc", str(RANKS), "--out", "run", "--force", "--json"]
    command += [] if workload.hidden else ["--model", "model.pt2"]
    return float(json.loads(subprocess.check_output(command, cwd=folder))["seconds_per_batch"])


def main(ckpt: str, runs: int) -> bool:
    print("\n| DDP step | ckpt | Python | Ratio (target: 1.0) |\n|---|---|---|---|")
    met = True
    for workload in WORKLOADS:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_inputs(folder, workload)
            times = [(time_ours(ckpt, folder, workload), time_python(folder, workload)) for _ in range(runs)]
        ours, python = map(min, zip(*times, strict=True))
        met = met and ours <= python
        print(f"| {workload.name} | {ours * 1e3:,.2f} ms | {python * 1e3:,.2f} ms | {ours / python:.2f} |")
    return met


if __name__ == "__main__":
    sys.exit(0 if main(sys.argv[1], int(sys.argv[2])) else 1)
