"""Real DeepSpeed and FairScale runs, in the manner of torch_jobs."""

import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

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


def deepspeed_run(stage):
    os.environ["DS_ACCELERATOR"] = "cpu"
    import deepspeed

    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves a slow build
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    model = Net()
    config = {
        "train_batch_size": BATCH,
        "gradient_clipping": 0,
        "zero_optimization": {"stage": stage, "reduce_bucket_size": 1000},
        "zero_allow_untested_optimizer": True,
    }
    engine, *_ = deepspeed.initialize(model=model, optimizer=adamw(model.parameters()), config=config)
    for step in range(STEPS_BEFORE + STEPS_AFTER):
        if step == STEPS_BEFORE:
            engine.save_checkpoint(f"stage{stage}")
        engine.backward(loss_at(engine, step))
        engine.step()
    with deepspeed.zero.GatheredParameters(list(model.parameters()), enabled=stage == 3):
        save_on_rank_0(
            {key: tensor.clone() for key, tensor in model.state_dict().items()}, f"stage{stage}-end.pt"
        )


def fairscale_oss():
    from fairscale.optim import OSS

    model = DistributedDataParallel(Net())
    optimizer = OSS(model.parameters(), torch.optim.AdamW, lr=0.05)
    train(model, optimizer, 0, STEPS_BEFORE)
    save_on_each_rank({"model": model.module.state_dict(), "optimizer": optimizer.optim.state_dict()}, "oss")
    train(model, optimizer, STEPS_BEFORE, STEPS_AFTER)
    save_on_rank_0(model.module.state_dict(), "oss-end.pt")


def ddp_gpt2():
    from transformers import GPT2LMHeadModel

    model = DistributedDataParallel(GPT2LMHeadModel.from_pretrained("openai-community/gpt2"))
    if dist.get_rank() == 0:
        torch.save(model.state_dict(), "gpt2-ddp.pt")
