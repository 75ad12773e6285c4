"""Real DeepSpeed and FairScale runs, in the manner of torch_jobs."""

import os
from unittest import mock

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from moved_runs import RichNet, forget_moments, groups_of, recipe
from training import (
    BATCH,
    STEPS_AFTER,
    STEPS_BEFORE,
    Net,
    adamw,
    loss_at,
    save_on_each_rank,
    save_on_rank_0,
    train,
)


def zero_settings(stage):
    # By default, stage 3 starts a gather for each of several parameters and waits only for the last. NCCL
    # finishes them in order, but Gloo does not, so DeepSpeed would read memory that is not yet filled.
    return {"stage": stage, "reduce_bucket_size": 1000, "stage3_allgather_sequential": True}


def start_deepspeed(model, parameters, stage, **more):
    os.environ["DS_ACCELERATOR"] = "cpu"
    import deepspeed

    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves a slow build
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    config = {
        "train_batch_size": BATCH,
        "gradient_clipping": 0,
        "zero_optimization": zero_settings(stage),
        "zero_allow_untested_optimizer": True,
    }
    return deepspeed.initialize(model=model, optimizer=adamw(parameters), config=config | more)[0]


def deepspeed_bf16_in_another_order():
    model = Net()
    modules = [model.neck, model.blocks, model.stem, model.head]
    engine = start_deepspeed(
        model,
        [parameter for module in modules for parameter in module.parameters()],
        0,
        bf16={"enabled": True},
    )
    for _ in range(STEPS_BEFORE):
        engine.backward(engine(torch.randn(4, 7).bfloat16()).square().mean())
        engine.step()
    engine.save_checkpoint("reordered")
    save_on_rank_0(model.state_dict(), "reordered-end.pt")


def deepspeed_run(stage):
    model = Net()
    engine = start_deepspeed(model, model.parameters(), stage)
    import deepspeed

    for step in range(STEPS_BEFORE + STEPS_AFTER):
        if step == STEPS_BEFORE:
            engine.save_checkpoint(f"stage{stage}")
        engine.backward(loss_at(engine, step))
        engine.step()
    # Stage 3's parameters are empty between steps, so ask for the master weights.
    whole = deepspeed.utils.safe_get_full_fp32_param if stage == 3 else torch.Tensor.detach
    save_on_rank_0({name: whole(tensor) for name, tensor in model.named_parameters()}, f"stage{stage}-end.pt")


def fairscale_oss():
    from fairscale.optim import OSS

    model = DistributedDataParallel(Net())
    optimizer = OSS(model.parameters(), torch.optim.AdamW, lr=0.05)
    train(model, optimizer, 0, STEPS_BEFORE)
    save_on_each_rank({"model": model.module.state_dict(), "optimizer": optimizer.optim.state_dict()}, "oss")
    train(model, optimizer, STEPS_BEFORE, STEPS_AFTER)
    save_on_rank_0(model.module.state_dict(), "oss-end.pt")


def fairscale_fsdp():
    # FairScale's FSDP orders its work with CUDA streams. On the CPU, all of it runs in order anyway.
    calls = dict.fromkeys(["Stream", "Event", "current_stream", "stream", "synchronize"], mock.MagicMock())
    with mock.patch.multiple(torch.cuda, **calls), mock.patch.object(torch.Tensor, "record_stream"):
        run_fairscale_fsdp()


def run_fairscale_fsdp():
    from fairscale.nn import FullyShardedDataParallel

    on_cpu = {"compute_device": torch.device("cpu"), "bucket_cap_mb": 0}  # Gloo cannot scatter buckets
    net = Net()
    net.blocks = torch.nn.Sequential(*(FullyShardedDataParallel(block, **on_cpu) for block in net.blocks))
    model = FullyShardedDataParallel(net, **on_cpu)
    with mock.patch("torch.cuda.is_available", return_value=True):
        model._lazy_init()  # makes the streams
    optimizer = adamw(model.parameters())
    train(model, optimizer, 0, STEPS_BEFORE)
    slices = {"model": model.local_state_dict(), "shard_metadata": model.local_metadata_dict()}
    save_on_each_rank(slices | {"optimizer": optimizer.state_dict()}, "fairscale-fsdp")
    train(model, optimizer, STEPS_BEFORE, STEPS_AFTER)
    save_on_rank_0(model.state_dict(), "fairscale-fsdp-end.pt")


def deepspeed_without_frozen_weights():
    model = Net()
    model.stem.requires_grad_(False)
    engine = start_deepspeed(model, [p for p in model.parameters() if p.requires_grad], 2)
    engine.backward(loss_at(engine, 0))
    engine.step()
    engine.save_checkpoint("frozen-excluded", exclude_frozen_parameters=True)


def ddp_gpt2():
    from transformers import GPT2LMHeadModel

    model = DistributedDataParallel(GPT2LMHeadModel.from_pretrained("openai-community/gpt2"))
    if dist.get_rank() == 0:
        torch.save(model.state_dict(), "gpt2-ddp.pt")


def moved_deepspeed(name, stage, lines=None, fresh_moments=False):
    """In the manner of moved_runs.fsdp2. Stage 3 gets several sub-groups."""
    # FSDP2 refuses a 0-dim parameter, which only a DDP file can bring.
    model = RichNet(blank=bool(lines), scalar_shape=() if name.startswith("ddp") else (1,))
    engine = start_deepspeed(
        model,
        groups_of(model, blank=bool(lines)),
        stage,
        checkpoint={"load_universal": bool(lines)},
        zero_optimization=zero_settings(stage) | {"sub_group_size": 30},
    )
    import deepspeed

    if lines:
        exec(lines, {"torch": torch, "deepspeed": deepspeed, "engine": engine})
    if fresh_moments:
        forget_moments(engine.optimizer.optimizer)
    for step in range(STEPS_BEFORE if lines else 0, STEPS_BEFORE + STEPS_AFTER):
        if step == STEPS_BEFORE and not lines:
            engine.save_checkpoint(name)
        engine.backward(loss_at(engine, step))
        engine.step()
    end = {}
    for key, tensor in model.state_dict(keep_vars=True).items():
        if stage == 3 and tensor.requires_grad:
            end[key] = deepspeed.utils.safe_get_full_fp32_param(tensor)
            continue
        with deepspeed.zero.GatheredParameters([tensor]):
            end[key] = tensor.detach().clone()
    save_on_rank_0(end, f"{name}-end.pt")


def stage_3_through_a_reshard():
    moved_deepspeed("saved", 3)
    lines = [recipe("saved", "universal", "--to", "deepspeed") if dist.get_rank() == 0 else None]
    dist.broadcast_object_list(lines)
    moved_deepspeed("moved", 3, *lines)
    moved_deepspeed("control", 3, *lines, fresh_moments=True)


def deepspeed_fp16(lines=None):
    """Saves after some steps have overflowed, or resumes; the scale that it then has goes to a file."""
    os.environ["DS_ACCELERATOR"] = "cpu"
    import deepspeed

    type(deepspeed.get_accelerator()).is_fp16_supported = lambda _: True  # slow on a CPU, but right
    model = Net()
    settings = {
        "fp16": {"enabled": True, "initial_scale_power": 24},
        "checkpoint": {"load_universal": bool(lines)},
    }
    engine = start_deepspeed(model, model.parameters(), 2, **settings)
    if lines:
        exec(lines, {"torch": torch, "deepspeed": deepspeed, "engine": engine})
    else:
        for _ in range(14):
            engine.backward(engine(torch.randn(4, 7).half()).square().mean())
            engine.step()
        engine.save_checkpoint("fp16")
    save_on_rank_0(engine.optimizer.loss_scaler.cur_scale, "resumed-scale.pt" if lines else "saved-scale.pt")
