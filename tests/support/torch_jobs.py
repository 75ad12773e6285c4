"""Real sharded runs. Each saves a checkpoint, trains on, and saves where it ended as NAME-end.pt."""

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict, get_state_dict
from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
from torch.distributed.fsdp import StateDictType, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
from torch.nn.parallel import DistributedDataParallel

from training import STEPS_AFTER, STEPS_BEFORE, Block, Net, adamw, save_on_each_rank, save_on_rank_0, train


def finish(name, model, optimizer):
    train(model, optimizer, STEPS_BEFORE, STEPS_AFTER)
    save_on_rank_0(
        get_model_state_dict(model, options=StateDictOptions(full_state_dict=True)), f"{name}-end.pt"
    )


def fsdp2():
    model = Net()
    for module in [*model.blocks, model]:
        fully_shard(module)
    optimizer = adamw(model.parameters())
    train(model, optimizer, 0, STEPS_BEFORE)
    weights, state = get_state_dict(model, optimizer)
    dcp.save({"model": weights, "optimizer": state}, checkpoint_id="fsdp2")
    dcp.save(
        {**weights, "optimizer": state, "train_state": {"step": torch.tensor(3)}}, checkpoint_id="fsdp2-flat"
    )
    save_on_each_rank({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "fsdp2-ranks")
    finish("fsdp2", model, optimizer)
    weights, state = get_state_dict(model, optimizer)
    dcp.save({"model": weights, "optimizer": state}, checkpoint_id="fsdp2-later")
    save_on_each_rank({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "fsdp2-ranks-later")


def fsdp1():
    model = FSDP(Net(), auto_wrap_policy=ModuleWrapPolicy({Block}), device_id=torch.device("cpu"))
    optimizer = adamw(model.parameters())
    train(model, optimizer, 0, STEPS_BEFORE)
    with FSDP.state_dict_type(model, StateDictType.SHARDED_STATE_DICT):
        state = {"model": model.state_dict(), "optimizer": FSDP.optim_state_dict(model, optimizer)}
        dcp.save(state, checkpoint_id="fsdp1")
        dcp.save(
            {"model": state["model"], "optimizer": optimizer.state_dict()}, checkpoint_id="fsdp1-raw-dcp"
        )
        save_on_each_rank(state, "fsdp1-ranks")
        save_on_each_rank(
            {"model": state["model"], "optimizer": optimizer.state_dict()}, "fsdp1-raw-optimizer"
        )
    with FSDP.state_dict_type(model, StateDictType.FULL_STATE_DICT):
        whole = {"model": model.state_dict(), "optimizer": FSDP.optim_state_dict(model, optimizer)}
        save_on_rank_0(whole, "fsdp1-full.pt")
    with FSDP.state_dict_type(model, StateDictType.LOCAL_STATE_DICT):
        save_on_each_rank(model.state_dict(), "fsdp1-local")
    finish("fsdp1", model, optimizer)


def optimizer_for(run):
    def make(model):
        parameters = list(model.parameters())
        if "head-first" in run:
            parameters = parameters[-4:] + parameters[:-4]
        return (
            adamw(parameters) if run.endswith("adam") else torch.optim.SGD(parameters, lr=0.05, momentum=0.9)
        )

    return make


def other_orders():
    """SGD's state does not show whether FSDP rebuilt it."""
    for run in [f"{kind}-head-first-{rule}" for kind in ("fsdp2", "original") for rule in ("adam", "sgd")] + [
        "flat-sgd"
    ]:
        if run.startswith("fsdp2"):
            model = fully_shard(Net())
        else:
            wrapping = {"auto_wrap_policy": ModuleWrapPolicy({Block}), "use_orig_params": run != "flat-sgd"}
            model = FSDP(Net(), device_id=torch.device("cpu"), **wrapping)
        optimizer = optimizer_for(run)(model)
        train(model, optimizer, 0, STEPS_BEFORE)
        weights, state = get_state_dict(model, optimizer)
        dcp.save({"model": weights, "optimizer": state}, checkpoint_id=run)
        finish(run, model, optimizer)


def parts():
    weights = {"shared.weight": torch.ones(2, 2), "expert.weight": torch.full((2, 2), float(dist.get_rank()))}
    dcp.save({"model": weights}, checkpoint_id="own-experts", use_collectives=False)
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for name, rows in ("even-pieces", 6), ("short-piece", 8):
        weight = distribute_tensor(torch.arange(float(rows)), mesh, [Shard(0)])
        dcp.save({"weight": weight}, storage_writer=dcp.HuggingFaceStorageWriter(name, save_distributed=True))


def zero():
    model = DistributedDataParallel(Net())
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW, lr=0.05)
    train(model, optimizer, 0, STEPS_BEFORE)
    save_on_each_rank({"model": model.state_dict(), "optimizer": optimizer.optim.state_dict()}, "zero")
    finish("zero", model, optimizer)
    save_on_each_rank({"model": model.state_dict(), "optimizer": optimizer.optim.state_dict()}, "zero-later")


def ddp():
    model = DistributedDataParallel(Net())
    optimizer = adamw(model.parameters())
    train(model, optimizer, 0, STEPS_BEFORE)
    save_on_each_rank(
        {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "rank": dist.get_rank()}, "ddp"
    )
    dcp.save({"optimizer": optimizer.state_dict()}, checkpoint_id="rank-local", use_collectives=False)
    finish("ddp", model, optimizer)
    dcp.save({"optimizer": optimizer.state_dict()}, checkpoint_id="rank-local-later", use_collectives=False)
