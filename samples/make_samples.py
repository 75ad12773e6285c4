"""Writes the sample checkpoints with real PyTorch: .conda/bin/python samples/make_samples.py"""

import os
import shutil
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.checkpoint.state_dict_saver import save
from torch.distributed.fsdp import fully_shard
from torch.multiprocessing.spawn import spawn
from torch.nn.parallel import DistributedDataParallel

RANKS = 2
STEPS = 3


def make_model() -> nn.Sequential:
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 3))


def train(model: nn.Module, rank: int) -> torch.optim.Optimizer:
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    data = torch.Generator().manual_seed(rank)
    for _ in range(STEPS):
        optimizer.zero_grad()
        model(torch.randn(4, 8, generator=data)).square().mean().backward()
        optimizer.step()
    return optimizer


def run_rank(rank: int, store: str) -> None:
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=RANKS)

    wrapped = DistributedDataParallel(make_model())
    optimizer = train(wrapped, rank)
    if rank == 0:
        torch.save(
            {"model": wrapped.state_dict(), "optimizer": optimizer.state_dict(), "step": STEPS}, "ddp.pt"
        )

    sharded = make_model()
    fully_shard(sharded)
    weights, state = get_state_dict(sharded, train(sharded, rank))
    save({"model": weights, "optimizer": state, "step": STEPS}, checkpoint_id=f"fsdp-step-{STEPS}")
    dist.destroy_process_group()


if __name__ == "__main__":
    os.chdir(Path(__file__).parent)  # DCP records the path that it was given
    shutil.rmtree(f"fsdp-step-{STEPS}", ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        spawn(run_rank, args=(f"{scratch}/store",), nprocs=RANKS)
