"""One small training job, and the check that a consolidated checkpoint resumes it."""

import os
import tempfile

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch import nn

STEPS_BEFORE = 3
STEPS_AFTER = 3
BATCH = 12


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(7)
        self.linear = nn.Linear(7, 7)

    def forward(self, x):
        return x + self.linear(self.norm(x)).tanh()


class Net(nn.Module):
    """Odd sizes make shards uneven, and repeated shapes let a wrong pairing load without an error."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stem = nn.Linear(7, 7)
        self.blocks = nn.Sequential(Block(), Block())
        self.neck = nn.Linear(7, 7)
        self.head = nn.Linear(7, 2)

    def forward(self, x):
        return self.head(self.neck(self.blocks(self.stem(x))).tanh())


def adamw(parameters):
    return torch.optim.AdamW(parameters, lr=0.05)


def loss_at(model, step):
    """Each rank takes its own part of the step's batch."""
    data = torch.Generator().manual_seed(step)
    inputs, targets = torch.randn(BATCH, 7, generator=data), torch.randn(BATCH, 2, generator=data)
    own = slice(dist.get_rank(), None, dist.get_world_size()) if dist.is_initialized() else slice(None)
    return (model(inputs[own]) - targets[own]).square().mean()


def train(model, optimizer, first_step, steps):
    for step in range(first_step, first_step + steps):
        optimizer.zero_grad()
        loss_at(model, step).backward()
        optimizer.step()


def distance_after_resuming(checkpoint, uninterrupted, zero_moments=False, make_optimizer=None):
    """Resumes in this process with a plain optimizer; the largest distance from the uninterrupted run."""
    model = Net()
    optimizer = make_optimizer(model) if make_optimizer else adamw(model.parameters())
    model.load_state_dict(checkpoint["model"], strict=True)
    optimizer.load_state_dict(checkpoint["optimizer"])
    for state in optimizer.state.values() if zero_moments else ():
        state["exp_avg"] = torch.zeros_like(state["exp_avg"])
        state["exp_avg_sq"] = torch.zeros_like(state["exp_avg_sq"])
    train(model, optimizer, STEPS_BEFORE, STEPS_AFTER)
    return max((tensor - uninterrupted[key]).abs().max().item() for key, tensor in model.state_dict().items())


WITHIN_ROUNDING = 1e-5
FAR_OFF = 1e-2


def _run_rank(rank, ranks, store, folder, jobs):
    os.chdir(folder)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks), GLOO_SOCKET_IFNAME="lo")
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=ranks)
    for job in jobs:
        job()
        dist.barrier()
    # Now and then a thread of PyTorch's aborts the process while Python shuts down.
    os._exit(0)


def run_on_ranks(ranks, folder, *jobs):
    """Runs each job in `ranks` processes over Gloo, in `folder`."""
    with tempfile.TemporaryDirectory() as scratch:
        mp.spawn(_run_rank, args=(ranks, f"{scratch}/store", folder, jobs), nprocs=ranks)


def save_on_rank_0(value, path):
    if dist.get_rank() == 0:
        torch.save(value, path)


def save_on_each_rank(value, folder, name="rank"):
    os.makedirs(folder, exist_ok=True)
    torch.save(value, f"{folder}/{name}{dist.get_rank()}.pt")
