"""The tiny Llama of hub_models as Megatron and Meta's code save it, without those libraries."""

import json
import re
from argparse import Namespace
from itertools import accumulate, product
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp

from hub_models import EMBEDDING, HEAD, HEAD_SIZE, HIDDEN, VOCABULARY

PADDED = 16
KEY_HEADS = 2
WORDS = "embedding.word_embeddings.weight"
ARGUMENTS = {
    "num_layers": 2,
    "hidden_size": HIDDEN,
    "num_attention_heads": 4,
    "group_query_attention": True,
    "num_query_groups": KEY_HEADS,
    "swiglu": True,
    "normalization": "RMSNorm",
    "position_embedding_type": "rope",
    "rotary_base": 500,
    "layernorm_epsilon": 1e-4,
    "max_position_embeddings": 64,
    "vocab_size": VOCABULARY,
    "make_vocab_size_divisible_by": 8,
    "untie_embeddings_and_output_weights": True,
    "transformer_impl": "local",
    "tensor_model_parallel_size": 1,
}


def layer_count(weights):
    return sum(name.endswith("input_layernorm.weight") for name in weights)


def as_megatron(llama):
    """The state dict of Megatron's model without parallelism, in its order."""

    def padded(weight):
        return torch.cat([weight, torch.randn(PADDED - VOCABULARY, HIDDEN)])

    whole = {WORDS: padded(llama[EMBEDDING])}
    for layer in range(layer_count(llama)):
        own = {name.split(".")[-2]: one for name, one in llama.items() if f".{layer}." in name}
        by_group = [own[f"{letter}_proj"].view(KEY_HEADS, -1, HIDDEN) for letter in "qkv"]
        modules = {
            "input_layernorm": own["input_layernorm"],
            "self_attention.linear_proj": own["o_proj"],
            "self_attention.linear_qkv": torch.cat(by_group, 1).flatten(0, 1),
            "pre_mlp_layernorm": own["post_attention_layernorm"],
            "mlp.linear_fc1": torch.cat([own["gate_proj"], own["up_proj"]]),
            "mlp.linear_fc2": own["down_proj"],
        }
        whole |= {f"decoder.layers.{layer}.{name}.weight": one for name, one in modules.items()}
    whole["decoder.final_layernorm.weight"] = llama["model.norm.weight"]
    return whole | ({"output_layer.weight": padded(llama[HEAD])} if HEAD in llama else {})


def piece_of(name, tensor, rank, ranks):
    if "linear_fc1" in name:
        return torch.cat([half.chunk(ranks)[rank] for half in tensor.chunk(2)])
    if re.search("linear_proj|linear_fc2", name):
        return tensor.chunk(ranks, 1)[rank].clone()
    if re.search("word_embeddings|output_layer|linear_qkv", name):
        return tensor.chunk(ranks)[rank].clone()
    return tensor


def chunk_of(whole, layers, is_first, is_last):
    """One stage's share, whose layers are numbered from 0."""
    chunk = {}
    for name, tensor in whole.items():
        if not (found := re.match(r"decoder\.layers\.(\d+)(.*)", name)):
            chunk |= {name: tensor} if (is_first if name == WORDS else is_last) else {}
        elif int(found[1]) in layers:
            chunk[f"decoder.layers.{int(found[1]) - layers.start}{found[2]}"] = tensor
    if is_last and not is_first:
        chunk.setdefault("output_layer.weight", whole[WORDS])
    return chunk


def arguments_for(whole, **settings):
    is_untied = "output_layer.weight" in whole
    own = {"num_layers": layer_count(whole), "untie_embeddings_and_output_weights": is_untied}
    return Namespace(**ARGUMENTS | own | settings)


def save_ranks(folder, whole, ranks=2, stages=1, chunk_sizes=None, more=None, **settings):
    """`chunk_sizes` gives the number of layers in each stage, or in each virtual one."""
    sizes = chunk_sizes or [layer_count(whole) // stages] * stages
    starts = [0, *accumulate(sizes)]
    args = arguments_for(
        whole, tensor_model_parallel_size=ranks, pipeline_model_parallel_size=stages, **settings
    )
    for rank, stage in product(range(ranks), range(stages)):
        args.rank = stage * ranks + rank
        saved = {"args": args, "iteration": 3, "checkpoint_version": 3.0} | (more or {})
        for turn, index in enumerate(range(stage, len(sizes), stages)):
            chunk = chunk_of(
                whole, range(starts[index], starts[index + 1]), index == 0, index == len(sizes) - 1
            )
            key = "model" if len(sizes) == stages else f"model{turn}"
            saved[key] = {name: piece_of(name, one, rank, ranks) for name, one in chunk.items()}
        own = Path(folder, f"mp_rank_{rank:02}" + (f"_{stage:03}" if stages > 1 else ""))
        own.mkdir(parents=True)
        torch.save(saved, own / "model_optim_rng.pt")


def stacked(whole):
    """The keys of torch_dist, whose norms have Transformer Engine's names."""
    stacks = {}
    for name, tensor in whole.items():
        name = name.replace("input_layernorm.", "self_attention.linear_qkv.layer_norm_")
        name = name.replace("pre_mlp_layernorm.", "mlp.linear_fc1.layer_norm_")
        stacks.setdefault(re.sub(r"layers\.\d+\.", "layers.", name), []).append(tensor)
    return {key: torch.stack(ones) if "layers." in key else ones[0] for key, ones in stacks.items()}


def save_torch_dist(folder, whole, items=None, common=None, **settings):
    dcp.save(stacked(whole) | (items or {}), checkpoint_id=folder, no_dist=True)
    Path(folder, "metadata.json").write_text(json.dumps({"sharded_backend": "torch_dist"}))
    saved = {"args": arguments_for(whole, **settings), "iteration": 3} | (common or {})
    torch.save(saved, Path(folder, "common.pt"))


META_MODULES = {
    "embed_tokens": "tok_embeddings",
    "lm_head": "output",
    "input_layernorm": "attention_norm",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "feed_forward.w1",
    "mlp.down_proj": "feed_forward.w2",
    "mlp.up_proj": "feed_forward.w3",
} | {f"self_attn.{letter}_proj": f"attention.w{letter}" for letter in "qkvo"}


def as_meta(llama):
    whole = {}
    for name, tensor in llama.items():
        if re.search("[qk]_proj", name):
            tensor = tensor.view(-1, 2, HEAD_SIZE // 2, HIDDEN).transpose(1, 2).reshape(tensor.shape)
        whole[
            re.sub("|".join(META_MODULES), lambda found: META_MODULES[found[0]], name.removeprefix("model."))
        ] = tensor
    return whole


def save_meta(folder, whole, ranks=2, embedding_axis=0, **params):
    def piece(name, tensor, rank):
        if tensor.dim() == 1:
            return tensor
        if re.search(r"\.w[kv]\.", name) and ranks > KEY_HEADS:
            return tensor.chunk(KEY_HEADS)[rank * KEY_HEADS // ranks].clone()
        axis = embedding_axis if "tok_" in name else int(bool(re.search(r"\.w[o2]\.", name)))
        return tensor.chunk(ranks, axis)[rank].clone()

    (folder := Path(folder)).mkdir()
    sizes = {"dim": HIDDEN, "n_layers": 2, "n_heads": 4, "n_kv_heads": KEY_HEADS, "norm_eps": 1e-5}
    (folder / "params.json").write_text(json.dumps(sizes | {"vocab_size": -1} | params))
    for rank in range(ranks):
        own = {name: piece(name, tensor, rank) for name, tensor in whole.items()}
        torch.save(own | {"rope.freqs": torch.ones(2)}, folder / f"consolidated.{rank:02}.pth")
