"""transformers and PEFT as the judges of an exported folder."""

import os
from unittest import mock

import torch
import torch.distributed as dist
import transformers

from training import save_on_rank_0

TOKENS = torch.tensor([[5, 9, 3, 12, 7, 4, 11, 6]])
SIZES = {"vocab_size": 23, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 4, "initializer_range": 0.2}
SIZES |= {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
EXPERTS = {"num_local_experts": 3, "num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 8}


def tiny(model_type, kind=transformers.AutoModelForCausalLM, **settings):
    sizes = SIZES | (EXPERTS if "moe" in model_type or model_type == "mixtral" else {})
    return kind.from_config(transformers.AutoConfig.for_model(model_type, **sizes | settings)).eval()


def shaken(model):
    """A fresh LoRA changes nothing, and fresh norms are all alike."""
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.1 * torch.randn_like(parameter)
    return model.eval()


def logits_of(model, **inputs):
    with torch.no_grad():
        return model(**inputs or {"input_ids": TOKENS}).logits.float()


def loaded(folder):
    """By the class that the folder's config names, with no missing or unexpected key."""
    (name,) = transformers.AutoConfig.from_pretrained(folder).architectures
    model, report = getattr(transformers, name).from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    return model.eval()


def fine_tune_under_zero_3(name, folder, has_lora):
    """A job for run_on_ranks, which leaves the Trainer's folder, and the live logits in FOLDER.pt."""
    os.environ.update(
        DS_ACCELERATOR="cpu", ACCELERATE_TORCH_DEVICE="cpu", LOCAL_WORLD_SIZE=os.environ["WORLD_SIZE"]
    )
    import accelerate
    import deepspeed
    from peft import LoraConfig, get_peft_model

    from peer_jobs import zero_settings

    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    # accelerate turns DeepSpeed on only for accelerators.
    backend = mock.Mock(return_value=("gloo", accelerate.DistributedType.MULTI_CPU))
    mock.patch.object(accelerate.PartialState, "_prepare_backend", backend).start()

    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    if has_lora:
        model = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", fan_in_fan_out=True))
    settings = {"train_micro_batch_size_per_gpu": "auto", "zero_allow_untested_optimizer": True}
    settings |= {"zero_optimization": zero_settings(3) | {"reduce_bucket_size": 10**7}}
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=2,
        per_device_train_batch_size=1,
        learning_rate=1e-3 if has_lora else 1e-5,
        deepspeed=settings,
        report_to=[],
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(
        model,
        arguments,
        train_dataset=[{"input_ids": TOKENS[0] + step, "labels": TOKENS[0] + step} for step in range(8)],
        data_collator=transformers.default_data_collator,
        processing_class=transformers.AutoTokenizer.from_pretrained(name),
    )
    trainer.train()
    trainer.model_wrapped.eval()
    save_on_rank_0(logits_of(trainer.model_wrapped), f"{folder}.pt")
    dist.barrier()
