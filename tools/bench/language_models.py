"""A bfloat16 Llama in several layouts: language_models.py KIND BYTES PATH"""

import json
import sys
import tempfile
from argparse import Namespace
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.checkpoint.state_dict_saver import save
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard
from torch.multiprocessing.spawn import spawn

HIDDEN, INNER, HEADS, KEY_HEADS, VOCABULARY = 2048, 8192, 32, 8, 32_000
KEYS = HIDDEN // HEADS * KEY_HEADS
RANKS = 8
LORA_RANK = 16

# The whole shape of each of Megatron's weights, and the axis that tensor parallelism cuts.
Cuts = dict[str, tuple[list[int], int | None]]
ENDS: Cuts = {
    "embedding.word_embeddings.weight": ([VOCABULARY, HIDDEN], 0),
    "decoder.final_layernorm.weight": ([HIDDEN], None),
    "output_layer.weight": ([VOCABULARY, HIDDEN], 0),
}
LAYER: Cuts = {
    "self_attention.linear_qkv.layer_norm_weight": ([HIDDEN], None),
    "self_attention.linear_qkv.weight": ([HIDDEN + 2 * KEYS, HIDDEN], 0),
    "self_attention.linear_proj.weight": ([HIDDEN, HIDDEN], 1),
    "mlp.linear_fc1.layer_norm_weight": ([HIDDEN], None),
    "mlp.linear_fc1.weight": ([2 * INNER, HIDDEN], 0),
    "mlp.linear_fc2.weight": ([HIDDEN, INNER], 1),
}


def bytes_of(cuts: Cuts) -> int:
    return sum(2 * torch.Size(shape).numel() for shape, _ in cuts.values())


def save_with_adapter(layers: int, path: Path) -> None:
    """The adapter, which has every linear layer, goes beside the model."""
    from peft import LoraConfig, get_peft_model
    from transformers import AutoConfig, AutoModelForCausalLM

    sizes = {"hidden_size": HIDDEN, "intermediate_size": INNER, "num_key_value_heads": KEY_HEADS}
    config = AutoConfig.for_model("llama", num_hidden_layers=layers, **sizes)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(path)
    lora = LoraConfig(r=LORA_RANK, target_modules="all-linear", init_lora_weights=False)
    get_peft_model(model, lora).save_pretrained(str(path.with_name("adapter")))


def piece(shape: list[int], axis: int | None) -> torch.Tensor:
    if axis is None:
        return torch.ones(shape, dtype=torch.bfloat16)
    return torch.rand([size // RANKS if own == axis else size for own, size in enumerate(shape)]).bfloat16()


def common_state(layers: int) -> dict[str, object]:
    args = Namespace(
        num_layers=layers,
        hidden_size=HIDDEN,
        num_attention_heads=HEADS,
        group_query_attention=True,
        num_query_groups=KEY_HEADS,
        layernorm_epsilon=1e-5,
        vocab_size=VOCABULARY,
        tensor_model_parallel_size=RANKS,
    )
    return {"args": args, "iteration": 1}


def save_mp_rank(layers: int, path: Path) -> None:
    cuts = ENDS | {
        f"decoder.layers.{layer}.{name}": cut for layer in range(layers) for name, cut in LAYER.items()
    }
    for rank in range(RANKS):
        (own := path / f"mp_rank_{rank:02}").mkdir(parents=True)
        model = {name: piece(*cut) for name, cut in cuts.items()}
        torch.save({"model": model} | common_state(layers), own / "model_optim_rng.pt")


def save_torch_dist(rank: int, store: str, layers: int, path: Path) -> None:
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=RANKS)
    mesh = init_device_mesh("cpu", (RANKS,))
    stacks: Cuts = {
        f"decoder.layers.{name}": ([layers, *shape], None if axis is None else axis + 1)
        for name, (shape, axis) in LAYER.items()
    }
    state = {
        key: piece(shape, axis)
        if axis is None
        else DTensor.from_local(piece(shape, axis), mesh, [Shard(axis)])
        for key, (shape, axis) in (ENDS | stacks).items()
    }
    save(state, checkpoint_id=path)
    if rank == 0:
        torch.save(common_state(layers), path / "common.pt")
        (path / "metadata.json").write_text(json.dumps({"sharded_backend": "torch_dist"}))
    dist.destroy_process_group()


def main(kind: str, size: int, path: Path) -> None:
    layers = max(1, round((size - bytes_of(ENDS)) / bytes_of(LAYER)))
    if kind == "llama-mp-rank":
        save_mp_rank(layers, path)
    elif kind == "llama-torch-dist":
        with tempfile.TemporaryDirectory() as scratch:
            spawn(save_torch_dist, args=(f"{scratch}/store", layers, path), nprocs=RANKS)
    else:
        save_with_adapter(layers, path)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
