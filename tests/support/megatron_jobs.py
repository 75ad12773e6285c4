"""Megatron-Core's own GPT model and savers, on the CPU. The jobs are for run_on_ranks."""

import contextlib
import dataclasses
import importlib.abc
import importlib.machinery
import sys
import zlib
from argparse import Namespace
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist

from training import save_on_rank_0

TOKENS = torch.tensor([[5, 9, 3, 12, 7, 4, 11, 6]])
VOCABULARY, PADDED, THETA = 21, 24, 700


@dataclasses.dataclass(frozen=True)
class Run:
    tensor: int = 1
    pipeline: int = 1
    expert: int = 1
    is_tied: bool = False
    settings: tuple = ()


class KernelStubs(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Stands in for those of Megatron's modules that cannot be imported without Triton."""

    def find_spec(self, name, path, target=None):
        spec = name.startswith("megatron.") and importlib.machinery.PathFinder.find_spec(name, path)
        needs_triton = spec and spec.origin and "\nimport triton" in Path(spec.origin).read_text()
        return importlib.machinery.ModuleSpec(name, self) if needs_triton else None

    def create_module(self, spec):
        return mock.MagicMock()

    def exec_module(self, module):
        pass


class TorchWithoutGpu:
    """For Megatron's modules that name the device "cuda" outright."""

    def device(self, *_):
        return torch.device("cpu")

    def ones(self, *sizes, device=None, **options):
        return torch.ones(*sizes, **options)

    def __getattr__(self, name):
        return getattr(torch, name)


def start(run):
    sys.meta_path.insert(0, KernelStubs())
    torch.compiler.config.force_disable_caches = True
    torch.compile = lambda function=None, **_: function or (lambda later: later)
    torch.cuda.current_device = lambda: "cpu"
    torch.cuda.is_current_stream_capturing = lambda: False
    torch.cuda.synchronize = lambda *_: None
    torch.Tensor.cuda = lambda tensor, *_, **__: tensor
    from megatron.core import parallel_state
    from megatron.core.models.common.embeddings import rotary_pos_embedding
    from megatron.core.tensor_parallel import random
    from megatron.core.transformer import utils

    rotary_pos_embedding.torch = utils.torch = TorchWithoutGpu()
    random.CudaRNGStatesTracker.fork = lambda *_, **__: contextlib.nullcontext()
    parallel_state.initialize_model_parallel(run.tensor, run.pipeline, expert_model_parallel_size=run.expert)
    return parallel_state


def config_values(run):
    return {
        "num_layers": 6,
        "hidden_size": 24,
        "ffn_hidden_size": 36,
        "num_attention_heads": 12,
        "num_query_groups": 6,
        "kv_channels": 4,
        "normalization": "RMSNorm",
        "layernorm_epsilon": 1e-3,
        "add_bias_linear": False,
        "tensor_model_parallel_size": run.tensor,
        "pipeline_model_parallel_size": run.pipeline,
        "expert_model_parallel_size": run.expert,
    } | dict(run.settings)


def build(run, is_first=True, is_last=True):
    from megatron.core.models.gpt import GPTModel
    from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
    from megatron.core.transformer import TransformerConfig

    config = TransformerConfig(
        **config_values(run),
        gated_linear_unit=True,
        activation_func=torch.nn.functional.silu,
        use_cpu_initialization=True,
        moe_token_dispatcher_type="allgather",
        pipeline_dtype=torch.float32,
    )
    layers = get_gpt_layer_local_spec(
        config.num_moe_experts, qk_layernorm=config.qk_layernorm, normalization="RMSNorm"
    )
    return GPTModel(
        config,
        layers,
        PADDED,
        64,
        pre_process=is_first,
        post_process=is_last,
        share_embeddings_and_output_weights=run.is_tied,
        position_embedding_type="rope",
        rotary_base=THETA,
    ).eval()


def saved_arguments(run):
    """Those that Megatron's training script would save beside the config's own."""
    values = config_values(run)
    return Namespace(
        **values,
        num_experts=values.get("num_moe_experts"),
        group_query_attention=True,
        swiglu=True,
        position_embedding_type="rope",
        rotary_base=THETA,
        vocab_size=VOCABULARY,
        max_position_embeddings=64,
        untie_embeddings_and_output_weights=not run.is_tied,
        transformer_impl="local",
    )


def save_in_both_layouts(run):
    state = start(run)
    from megatron.core import dist_checkpointing

    stage, expert = state.get_pipeline_model_parallel_rank(), state.get_expert_model_parallel_rank()
    rank = state.get_tensor_model_parallel_rank()
    model = build(run, stage == 0, stage == run.pipeline - 1)
    for name, parameter in model.named_parameters():
        is_words = "word_embeddings" in name or (run.is_tied and "output_layer" in name)
        is_cut = "experts" in name or getattr(parameter, "tensor_model_parallel", False)
        place = ("words",) if is_words else (name, stage, expert * ("experts" in name))
        torch.manual_seed(zlib.crc32(repr((place, rank * is_cut)).encode()))
        parameter.data.normal_(float("norm" in name), 0.2)

    common = {"args": saved_arguments(run), "iteration": 1, "checkpoint_version": 3.0}
    Path("torch_dist").mkdir(exist_ok=True)
    dist.barrier()
    dist_checkpointing.save({"model": model.sharded_state_dict()} | common, "torch_dist")
    numbers = [f"{rank:02}"] + [f"{stage:03}"] * (run.pipeline > 1) + [f"{expert:03}"] * (run.expert > 1)
    (own := Path("mp_rank", "mp_rank_" + "_".join(numbers))).mkdir(parents=True)
    torch.save({"model": model.state_dict_for_save_checkpoint()} | common, own / "model_optim_rng.pt")


def load_without_parallelism(run):
    """Saves what Megatron's own loader reads from torch_dist, and the logits of ckpt's result."""
    run = dataclasses.replace(run, tensor=1, pipeline=1, expert=1)
    start(run)
    from megatron.core import dist_checkpointing

    with torch.serialization.safe_globals([Namespace]):
        own = dist_checkpointing.load({"model": build(run).sharded_state_dict()}, "torch_dist")["model"]
    model = build(run)
    model.load_state_dict(torch.load("mp_rank.pt", weights_only=False)["model"], strict=True)
    length = TOKENS.shape[1]
    with torch.no_grad():
        logits = model(TOKENS, torch.arange(length)[None], torch.ones(1, 1, length, length).triu(1).bool())
    weights = {name: one for name, one in own.items() if one is not None and "_extra_state" not in name}
    save_on_rank_0({"weights": weights, "logits": logits[..., :VOCABULARY]}, "megatron.pt")
