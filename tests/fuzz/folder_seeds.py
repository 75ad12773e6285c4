"""The seeds of the targets that read a folder. Each function in FOLDERS fills the current folder with one."""

import json
import shutil
import zipfile
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

import hub_models as hub
import megatron_runs as megatron
from fake_ranks import as_rank
from foreign import load_with_stand_ins
from program import ROOT, ckpt

RECORDED = ROOT / "tests/recorded"
Q = "model.layers.0.self_attn.q_proj"


def parts_here():
    """The current folder in the form that the targets take, with each archive's records by themselves."""
    for path in sorted(filter(Path.is_file, Path().rglob("*"))):
        if path.suffix not in (".pt", ".pth", ".bin"):
            yield str(path), path.read_bytes()
            continue
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                if (record := name.partition("/")[2]).startswith("data"):
                    yield f"{path}!{record}", archive.read(name)


def tiny_llama(layers=1, **sizes):
    return hub.llama(dtype=torch.bfloat16, layers=layers, **sizes)


def copy_of(folder):
    return lambda: shutil.copytree(folder, "run")


def universal():
    ckpt("reshard", RECORDED / "stage2", "run", "--to", "deepspeed")


def edit_model_file(run, edit):
    shutil.copytree(RECORDED / run, "run")
    (file,) = Path("run").glob("*/mp_rank_00_model_states.pt")
    edit(saved := load_with_stand_ins(file), file.parent)
    torch.save(saved, file)


def experts():
    def edit(saved, tag):
        saved["num_experts"] = [2]
        for number in range(2):
            name = f"moe.deepspeed_moe.experts.deepspeed_experts.{number}.weight"
            torch.save({name: torch.ones(2)}, tag / f"layer_0_expert_{number}_mp_rank_00_model_states.pt")

    edit_model_file("stage2", edit)


def pipeline():
    (tag := Path("run/global_step1")).mkdir(parents=True)
    for stage in range(2):
        layer = torch.nn.Linear(2, 2)
        optimizer = torch.optim.Adam(layer.parameters())
        layer(torch.ones(2)).sum().backward()
        optimizer.step()
        saved = {"module": None, "optimizer": optimizer.state_dict(), "mp_world_size": 2, "dp_world_size": 1}
        torch.save(saved | {"global_steps": 1}, tag / f"mp_rank_{stage:02}_model_states.pt")
        torch.save(layer.state_dict(), tag / f"layer_{stage:02}-model_states.pt")


def mixed_precision(is_flat):
    """Stage 0 with master weights, which FusedAdam keeps in one buffer."""
    flat = torch.randn(8)
    masters = [flat] if is_flat else [flat[:6].view(2, 3).clone(), flat[6:].clone()]
    state = {index: {"step": 1, "exp_avg": torch.randn_like(one)} for index, one in enumerate(masters)}
    optimizer = {"optimizer_state_dict": {"state": state, "param_groups": [{"params": list(state)}]}}
    optimizer |= {"fp32_groups_flat": masters} if is_flat else {"fp32_groups": [masters]}
    weight, bias = flat.half().split(6)
    saved = {
        "module": {"weight": weight.view(2, 3), "bias": bias},
        "optimizer": optimizer,
        "dp_world_size": 1,
    }
    Path("run").mkdir()
    torch.save(saved, "run/mp_rank_00_model_states.pt")


def zero(has_params=False):
    model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.Linear(3, 4))
    model(torch.ones(2)).sum().backward()
    Path("run").mkdir()
    torch.save(model.state_dict(), "run/model.pt")
    for rank in range(2):
        with as_rank(rank, 2):
            optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, lr=0).optim
            optimizer.step()
            torch.save(optimizer.state_dict(), f"run/optimizer_{rank}.pt")
    if has_params:
        Path("params.json").write_text(json.dumps([list(model.state_dict())]))


def dtensors():
    whole = {
        "a.weight": (torch.randn(5, 3), [Shard(0), Shard(1)]),
        "a.bias": (torch.randn(3), [Replicate(), Shard(0)]),
    }
    Path("run").mkdir()
    for rank in range(4):
        with as_rank(rank, 4):
            mesh = init_device_mesh("cpu", (2, 2))
            own = {
                key: distribute_tensor(one, mesh, cuts, src_data_rank=None)
                for key, (one, cuts) in whole.items()
            }
            torch.save(own, f"run/model_rank{rank}.pt")


def spread_state():
    model = {f"{index}.weight": torch.randn(2, 2) for index in range(2)}
    Path("run").mkdir()
    for rank in range(2):
        state = {
            "state": {rank: {"momentum_buffer": torch.randn(2, 2)}},
            "param_groups": [{"params": [0, 1]}],
        }
        torch.save({"model": model, "optimizer": state}, f"run/rank{rank}.pt")


def shards(stem, suffix, save, weights=None, **config):
    weights = weights or tiny_llama()
    hub.save_model("run", **config)
    files = {name: f"{stem}-0000{1 + ('mlp' in name)}-of-00002{suffix}" for name in weights}
    for file in set(files.values()):
        save({name: one for name, one in weights.items() if files[name] == file}, f"run/{file}")
    Path(f"run/{stem}{suffix}.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))


def quantized():
    weights = tiny_llama()
    weights |= {
        f"{Q}.weight": weights[f"{Q}.weight"].to(torch.float8_e4m3fn),
        f"{Q}.weight_scale_inv": torch.ones(2, 2),
    }
    settings = {"quant_method": "fp8", "weight_block_size": [8, 8]}
    shards("pytorch_model", ".bin", torch.save, weights, num_hidden_layers=1, quantization_config=settings)
    Path("dequantize").touch()


def mixtral(folder="run"):
    weights = hub.without(tiny_llama(), "mlp")
    block = "model.layers.0.block_sparse_moe"
    weights[f"{block}.gate.weight"] = torch.ones(2, hub.HIDDEN)
    for name in (f"{block}.experts.{expert}.w{number}.weight" for expert in "01" for number in "123"):
        weights[name] = torch.ones((hub.HIDDEN, 2) if "w2" in name else (2, hub.HIDDEN))
    sizes = {
        "num_hidden_layers": 1,
        "num_local_experts": 2,
        "intermediate_size": 2,
        "head_dim": hub.HEAD_SIZE,
    }
    hub.save_model(folder, weights, model_type="mixtral", architectures=["MixtralForCausalLM"], **sizes)


def torch_dist():
    whole = megatron.as_megatron(tiny_llama())
    items = {f"optimizer.state.exp_avg.{key}": one for key, one in megatron.stacked(whole).items()}
    groups = [{"wd_mult": decay, "step": 3} for decay in (1.0, 0.0)]
    megatron.save_torch_dist("run", whole, items, {"optimizer": {"optimizer": {"param_groups": groups}}})


def mp_ranks(layers, **layout):
    whole = {name: one.bfloat16() for name, one in megatron.as_megatron(tiny_llama(layers)).items()}
    megatron.save_ranks("run/iter_0000003", whole, **layout)
    Path("run/latest_checkpointed_iteration.txt").write_text("3")


def meta():
    megatron.save_meta(
        "run", megatron.as_meta(tiny_llama(vocabulary=4)), n_layers=1, rope_theta=500, multiple_of=8
    )


def adapter(more=None, merges=True, **settings):
    hub.save_model("base", weights := tiny_llama(), num_hidden_layers=1)
    tensors = hub.lora_for(weights, [Q]) | (more or {})
    hub.save_adapter("run", tensors, target_modules=["q_proj"], bias="none", **settings)
    # In a pickle, a shape can change without the offsets of the other tensors.
    Path("run/adapter_model.safetensors").unlink()
    torch.save(hub.prefixed("base_model.model.", tensors), "run/adapter_model.bin")
    if merges:
        Path("merge").touch()


def adapter_of_experts():
    mixtral("base")
    name = "model.layers.0.mlp.experts.lora_{}.weight".format
    tensors = {name("A"): torch.ones(6, 2), name("B"): torch.ones(hub.HIDDEN, 6)}
    hub.save_adapter("run", tensors, target_parameters=["experts.down_proj"])
    Path("merge").touch()


def adapter_of_verl():
    weights = tiny_llama()
    lora = {
        name.replace(".weight", ".default.weight"): one for name, one in hub.lora_for(weights, [Q]).items()
    }
    weights[f"{Q}.base_layer.weight"] = weights.pop(f"{Q}.weight")
    hub.save_model("run/huggingface", num_hidden_layers=1)
    torch.save(hub.prefixed("base_model.model.", weights | lora), "run/model_world_size_1_rank_0.pt")
    Path("run/lora_train_meta.json").write_text('{"r": 3, "lora_alpha": 6, "task_type": "CAUSAL_LM"}')
    Path("merge").touch()


EMBEDDING_LORA = {
    "model.embed_tokens.lora_embedding_A": torch.ones(3, hub.VOCABULARY),
    "model.embed_tokens.lora_embedding_B": torch.ones(hub.HIDDEN, 3),
}
FOLDERS = {
    "deepspeed": [
        *(copy_of(RECORDED / run) for run in ("stage0", "stage2", "stage3", "frozen-excluded")),
        universal,
        experts,
        pipeline,
        lambda: mixed_precision(is_flat=False),
        lambda: mixed_precision(is_flat=True),
    ],
    "ranks": [
        *(copy_of(RECORDED / run) for run in ("oss", "fairscale-fsdp")),
        copy_of(ROOT / "tests/stored/deal-1"),
        zero,
        lambda: zero(has_params=True),
        dtensors,
        spread_state,
    ],
    "hub": [
        lambda: shards("model", ".safetensors", save_file, num_hidden_layers=1),
        lambda: shards(
            "pytorch_model",
            ".bin",
            torch.save,
            hub.without(tiny_llama(), hub.HEAD),
            num_hidden_layers=1,
            tie_word_embeddings=True,
        ),
        quantized,
        mixtral,
    ],
    "megatron": [lambda: mp_ranks(1), lambda: mp_ranks(2, ranks=1, stages=2), torch_dist, meta],
    "adapter": [
        lambda: adapter(
            use_rslora=True, rank_pattern={"q_proj": 3}, alpha_pattern={r"layers\.[0-9]+\.(a|.*)": 2}
        ),
        lambda: adapter(
            {f"{Q}.lora_magnitude_vector": torch.ones(hub.HIDDEN)}, use_dora=True, fan_in_fan_out=False
        ),
        lambda: adapter(
            {"score.weight": torch.ones(3, hub.HIDDEN)}, task_type="SEQ_CLS", modules_to_save=["score"]
        ),
        lambda: adapter(EMBEDDING_LORA, merges=False),
        lambda: adapter(hub.without(tiny_llama(vocabulary=15), "layers", "norm")),
        adapter_of_experts,
        adapter_of_verl,
    ],
}
