"""Megatron-Core saves in parallel, and loads the consolidated result. transformers agrees on the logits."""

from functools import partial
from pathlib import Path

import pytest
import torch

from judge import assert_same_values, load
from megatron_jobs import TOKENS, Run, load_without_parallelism, save_in_both_layouts
from pretrained import loaded, logits_of
from program import ckpt
from training import run_on_ranks

EXPERTS = (("num_moe_experts", 6), ("moe_router_topk", 2))
RUNS = {
    "LlamaForCausalLM": Run(tensor=3),
    "Qwen2ForCausalLM": Run(tensor=2, pipeline=2, is_tied=True, settings=(("add_qkv_bias", True),)),
    "Qwen3ForCausalLM": Run(pipeline=3, settings=(("qk_layernorm", True),)),
    "MistralForCausalLM": Run(tensor=2, settings=(("window_size", (2, 0)),)),
    "MixtralForCausalLM": Run(tensor=2, expert=2, settings=EXPERTS),
    "Qwen3MoeForCausalLM": Run(
        expert=3, settings=(*EXPERTS, ("qk_layernorm", True), ("moe_router_pre_softmax", True))
    ),
}


@pytest.mark.parametrize("architecture", RUNS)
def test_a_parallel_run_loads_without_parallelism_and_in_transformers(architecture):
    run = RUNS[architecture]
    run_on_ranks(run.tensor * run.pipeline * run.expert, Path.cwd(), partial(save_in_both_layouts, run))
    for layout in "torch_dist", "mp_rank":
        ckpt("consolidate", layout, f"{layout}.pt")
        ckpt("export", layout, f"{layout}-model")
    run_on_ranks(1, Path.cwd(), partial(load_without_parallelism, run))
    megatron = load("megatron.pt")
    for layout in "torch_dist", "mp_rank":
        assert_same_values(megatron["weights"], load(f"{layout}.pt", weights_only=False)["model"])
        model = loaded(f"{layout}-model")
        assert type(model).__name__ == architecture
        torch.testing.assert_close(logits_of(model, input_ids=TOKENS), megatron["logits"], rtol=0, atol=1e-5)
