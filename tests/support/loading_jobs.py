"""FSDP2 resumes through the Python module. The jobs are for run_on_ranks."""

import re
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard

import libckpt
from moved_runs import forget_moments
from torch_jobs import finish
from training import Net, save_on_each_rank


def blank_fsdp2(device="cpu"):
    with torch.device(device):
        model = Net()
    for tensor in model.state_dict().values():
        tensor.zero_()
    for module in [*model.blocks, model]:
        fully_shard(module)
    return model, torch.optim.AdamW(model.parameters(), lr=1.0)


def through_load_into(run, name, device="cpu", fresh_moments=False):
    model, optimizer = blank_fsdp2(device)
    assert libckpt.load_into(model, run, optimizer=optimizer) == ([], [])
    if fresh_moments:
        forget_moments(optimizer)
    finish(name, model, optimizer)


def through_reader(run, name):
    model, optimizer = blank_fsdp2()
    state = dict(zip(["net", "optim"], get_state_dict(model, optimizer), strict=True))
    dcp.load(state, storage_reader=libckpt.dcp.Reader(run, rename={"model": "net", "optimizer": "optim"}))
    set_state_dict(model, optimizer, model_state_dict=state["net"], optim_state_dict=state["optim"])
    finish(name, model, optimizer)


def read_own_rows(path):
    """Notes the bytes that each rank has read."""

    def bytes_read():
        return int(re.search(r"rchar: (\d+)", Path("/proc/self/io").read_text())[1])

    model = fully_shard(torch.nn.Linear(1000, 1200, bias=False))
    libckpt.load_into(model, path)  # which also imports all that it needs
    before = bytes_read()
    libckpt.load_into(model, path)
    save_on_each_rank(
        {"bytes": bytes_read() - before, "weight": model.weight.full_tensor().data},
        f"read{dist.get_world_size()}",
    )


def fail_together(damaged):
    model = fully_shard(torch.nn.Linear(1000, 1200, bias=False))
    before = model.weight.to_local().clone()
    for path, error in (
        (damaged, libckpt.CorruptError),
        ("missing" if dist.get_rank() else damaged, libckpt.NotFoundError),
    ):
        with pytest.raises(error):
            libckpt.load_into(model, path)
    assert torch.equal(model.weight.to_local(), before)
