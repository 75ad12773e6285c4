"""What `ckpt train` should do under zero and fsdp, with PyTorch's own ZeroRedundancyOptimizer and FSDP2."""

from itertools import islice

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel

from python_trainer import batches, loss_of, make_model, make_optimizer, take_step
from training import save_on_each_rank


def take_steps(config, model, optimizer, first, last):
    for inputs, labels in islice(batches(config, dist.get_world_size(), dist.get_rank()), first, last):
        loss_of(config, model(inputs), labels).backward()
        take_step(config, model, optimizer, 1, 0)


def fsdp2(config, source, first, last, target):
    """From step `first` of a DCP folder, or from the seeded weights, to step `last` in another."""
    model = make_model(config)
    for module in [*getattr(model, "blocks", []), model]:
        fully_shard(module)
    optimizer = make_optimizer(config, model)
    if source:
        weights, state = get_state_dict(model, optimizer)
        dcp.load({"model": weights, "optimizer": state}, checkpoint_id=source)
        set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=state)
    take_steps(config, model, optimizer, first, last)
    weights, state = get_state_dict(model, optimizer)
    dcp.save({"model": weights, "optimizer": state, "step": last}, checkpoint_id=target)


def zero(config, last, target):
    model = DistributedDataParallel(make_model(config))
    optimizer = make_optimizer(config, model, ZeroRedundancyOptimizer)
    take_steps(config, model, optimizer, 0, last)
    save_on_each_rank({"model": model.state_dict(), "optimizer": optimizer.optim.state_dict()}, target)


def read_dcp(folder):
    """With PyTorch's own reader."""
    from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

    dcp_to_torch_save(folder, "read-by-torch.pt")
    return torch.load("read-by-torch.pt", weights_only=False)
