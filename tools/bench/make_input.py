"""Writes one benchmark input with the real framework: make_input.py KIND BYTES PATH"""

import math
import os
import sys
import tempfile

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.checkpoint.state_dict_saver import save
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard
from torch.multiprocessing.spawn import spawn

RANKS = 4
EPOCHS = 5
WIDTH = 1024
BYTES_WITH_ADAM = 12  # a float32 weight and its two moments


def make_model(parameters: int) -> nn.Sequential:
    """Blocks with the shapes of a transformer's feed-forward layers."""
    torch.manual_seed(0)
    blocks = max(1, round(parameters / (8 * WIDTH * WIDTH)))
    return nn.Sequential(
        *(
            nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH))
            for _ in range(blocks)
        )
    )


def save_run(model: nn.Module, path: str) -> None:
    from timm.utils import CheckpointSaver

    os.mkdir(path)
    saver = CheckpointSaver(model, torch.optim.SGD(model.parameters()), checkpoint_dir=path)
    for epoch in range(EPOCHS):
        saver.save_checkpoint(epoch, metric=epoch)


def save_dcp(model: nn.Sequential, path: str) -> None:
    for module in [*model, model]:
        fully_shard(module)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.randn(1, WIDTH)).sum().backward()
    optimizer.step()
    weights, state = get_state_dict(model, optimizer)
    save({"model": weights, "optimizer": state}, checkpoint_id=path)


def save_dcp_cut(shape: list[int], dim: int, size: int, path: str) -> None:
    """A weight and two moments for each layer, cut along `dim`; in channels_last if they are convolutions."""
    mesh = init_device_mesh("cpu", (RANKS,))
    own = [length // RANKS if axis == dim else length for axis, length in enumerate(shape)]
    layout = torch.channels_last if len(shape) == 4 else torch.contiguous_format

    def shard() -> DTensor:
        return DTensor.from_local(torch.randn(own).contiguous(memory_format=layout), mesh, [Shard(dim)])

    names = [f"{layer}.weight" for layer in range(round(size / (BYTES_WITH_ADAM * math.prod(shape))))]
    state = {name: {"exp_avg": shard(), "exp_avg_sq": shard()} for name in names}
    optimizer = {"state": state, "param_groups": [{"params": names}]}
    save({"model": {name: shard() for name in names}, "optimizer": optimizer}, checkpoint_id=path)


def save_deepspeed(model: nn.Module, stage: int, path: str) -> None:
    os.environ["DS_ACCELERATOR"] = "cpu"
    import deepspeed

    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves a slow build
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    config = {
        "train_batch_size": RANKS,
        "zero_optimization": {"stage": stage, "reduce_bucket_size": 10_000_000},
        "zero_allow_untested_optimizer": True,
    }
    engine, *_ = deepspeed.initialize(
        model=model, optimizer=torch.optim.Adam(model.parameters()), config=config
    )
    engine.backward(engine(torch.randn(1, WIDTH)).sum())
    engine.step()
    engine.save_checkpoint(path)


def run_rank(rank: int, store: str, kind: str, size: int, path: str) -> None:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(RANKS))
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=RANKS)
    if kind == "columns":
        save_dcp_cut([4 * WIDTH, WIDTH], 1, size, path)
    elif kind == "channels-last":
        save_dcp_cut([512, 512, 3, 3], 0, size, path)
    elif kind == "dcp":
        save_dcp(make_model(size // BYTES_WITH_ADAM), path)
    else:
        save_deepspeed(make_model(size // BYTES_WITH_ADAM), int(kind.removeprefix("zero")), path)
    dist.destroy_process_group()


def main(kind: str, size: int, path: str) -> None:
    if kind == "ddp":
        torch.save(nn.DataParallel(make_model(size // 4)).state_dict(), path)
    elif kind == "run":
        save_run(make_model(size // 4 // EPOCHS), path)
    elif kind == "one-tensor":
        torch.save({"module.weight": torch.arange(size // 8)}, path)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            spawn(run_rank, args=(f"{scratch}/store", kind, size, path), nprocs=RANKS)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3])
