"""A part of a model is never taken for the whole."""

import argparse
import json
import os
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from huggingface_hub import save_torch_state_dict
from safetensors.torch import load_file, save_file
from torch import nn

from judge import assert_same_values, load
from program import ckpt, refusal

COMMANDS = [
    "convert {} out.pt",
    "strip-prefix {} out.pt",
    "average {0} {0} -o out.pt",
    "publish {} release --name net",
    "reshard {} out --to dcp",
    "recover {} out.pt",
    "hash --weights {}",
    "diff {0} {0}",
]


def weights():
    return {f"layers.{index}.weight": torch.randn(4, 4) for index in range(3)}


def hub_shard():
    os.mkdir("model")
    save_torch_state_dict(weights(), "model", max_shard_size=70)
    return "model/model-00002-of-00003.safetensors"


def hub_shard_by_itself():
    return Path(hub_shard()).rename("model-00002-of-00003.safetensors")


def shard_that_only_its_index_knows():
    save_file({"a.weight": torch.ones(2)}, "first.safetensors")
    index = {"weight_map": {"a.weight": "first.safetensors", "b.weight": "second.safetensors"}}
    Path("model.safetensors.index.json").write_text(json.dumps(index))
    return "first.safetensors"


def megatron_stage():
    args = argparse.Namespace(tensor_model_parallel_size=1, pipeline_model_parallel_size=2)
    torch.save({"args": args, "iteration": 3, "model": weights()}, "stage.pt")
    return "stage.pt"


def llama_rank_without_its_sibling():
    os.mkdir("llama")
    Path("llama/params.json").write_text(json.dumps({"dim": 4, "n_heads": 2, "vocab_size": 8}))
    half = {"tok_embeddings.weight": torch.ones(4, 4), "output.weight": torch.ones(4, 4)}
    torch.save(half, "llama/consolidated.00.pth")
    return "llama/consolidated.00.pth"


def rank_with_other_weights_than_its_sibling():
    for rank in range(2):
        torch.save(weights(), f"model_rank{rank}.pt")
    return "model_rank0.pt"


def piece_that_is_numbered_among_others():
    for rank in range(2):
        torch.save(weights(), f"model.{rank}-of-2.pt")
    return "model.1-of-2.pt"


def meta_s_rank_of_another_architecture():
    for rank in range(2):
        torch.save(weights(), f"consolidated.{rank:02}.pth")
    return "consolidated.00.pth"


def rank_in_a_folder_of_its_own():
    for rank in range(2):
        os.mkdir(f"tp_rank_{rank:02}_pp_rank_00")
        torch.save(weights(), f"tp_rank_{rank:02}_pp_rank_00/model.pt")
    return "tp_rank_01_pp_rank_00/model.pt"


def stage_3_model_that_was_not_gathered():
    torch.save({name: torch.empty(0) for name in weights()}, "pytorch_model.bin")
    return "pytorch_model.bin"


def frozen_torchscript():
    torch.jit.freeze(torch.jit.script(nn.Linear(4, 4).eval()), preserved_attrs=["bias"]).save("frozen.pt")
    return "frozen.pt"


@pytest.mark.parametrize(
    "make",
    [
        hub_shard,
        hub_shard_by_itself,
        shard_that_only_its_index_knows,
        megatron_stage,
        llama_rank_without_its_sibling,
        rank_with_other_weights_than_its_sibling,
        piece_that_is_numbered_among_others,
        meta_s_rank_of_another_architecture,
        rank_in_a_folder_of_its_own,
        stage_3_model_that_was_not_gathered,
        frozen_torchscript,
    ],
)
def test_a_part_is_refused_but_shown_and_taken_on_request(make):
    part = make()
    for command in COMMANDS:
        assert "--allow-partial" in refusal(*command.format(part).split()), command
    assert "warning" in ckpt("inspect", part).stderr
    ckpt("convert", part, "out.pt", "--allow-partial")


def test_whole_files_with_numbers_in_their_names_are_no_parts():
    for name in (
        "rank_model_0.pth",
        "rank_model_1.pth",
        "lora_rank4.pt",
        "lora_rank8.pt",
        "model-00001-of-00001.bin",
    ):
        torch.save(weights(), name)
    torch.jit.trace(nn.Sequential(nn.Linear(2, 2), nn.Hardtanh()), torch.ones(2)).save("traced.pt")
    for name in os.listdir():
        assert "warning" not in ckpt("convert", name, f"{name}.safetensors").stderr


def test_weights_inside_a_script_object_are_kept_or_refused():
    model = torch.ao.quantization.quantize_dynamic(
        nn.ModuleDict({"lstm": nn.LSTM(2, 2), "fc": nn.Linear(2, 2)})
    )
    torch.save(model.state_dict(), "in.pt")
    for command in (
        "hash --weights in.pt",
        "publish in.pt out --name net",
        "convert in.pt out.pt --safe",
        "average in.pt in.pt -o out.pt",
    ):
        assert "lstm._all_weight_values.0.param" in refusal(*command.split()), command
    ckpt("convert", "in.pt", "out.pt")
    model.load_state_dict(load("out.pt", weights_only=False))


@pytest.mark.parametrize(
    "layer", ["base_model.model.q_proj.lora_", "transformer.attn.lora_", "lora_unet_attn.lora_"]
)
def test_an_adapter_is_itself_and_never_a_model_s_folder(layer):
    adapter = {f"{layer}A.weight": torch.randn(2, 4), f"{layer}B.weight": torch.randn(4, 2)}
    save_file(adapter, "adapter_model.safetensors")
    assert "adapter" in refusal("convert", "adapter_model.safetensors", "hub", "--format", "hub")
    ckpt("hash", "--weights", "adapter_model.safetensors")
    ckpt("publish", "adapter_model.safetensors", "release", "--name", "net")
    assert_same_values(adapter, load(next(Path("release").glob("*.pth"))))


def test_a_model_with_lora_layers_of_its_own_is_a_model():
    save_file({f"fc.{name}": torch.ones(2, 2) for name in ("weight", "lora_A", "lora_B")}, "in.safetensors")
    ckpt("convert", "in.safetensors", "hub", "--format", "hub")
    assert len(load_file("hub/model.safetensors")) == 3


def test_a_schedule_s_milestones_are_numbers_again():
    scheduler = torch.optim.lr_scheduler.MultiStepLR(torch.optim.SGD([torch.ones(1)], lr=1), [1])
    dcp.save({"model": weights(), "scheduler": scheduler.state_dict()}, checkpoint_id="run", no_dist=True)
    ckpt("consolidate", "run", "full.pt")
    scheduler.load_state_dict(load("full.pt")["scheduler"])
    scheduler.step()
    assert scheduler.get_last_lr() == [pytest.approx(0.1)]


class OnTpu:
    """Pickles as torch does a tensor of a device without storage."""

    def __init__(self, rebuild, data, dtype):
        self.recipe = rebuild, (data, dtype, "xla:0", False)

    def __reduce_ex__(self, protocol):
        return self.recipe


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_tensors_of_xla_are_plain_tensors_that_stay_there_unless_moved(dtype):
    want = {name: torch.randn(2, 3).to(dtype) for name in ("a.weight", "b.weight")}
    saved = {
        "a.weight": OnTpu(torch._utils._rebuild_device_tensor_from_cpu_tensor, want["a.weight"], dtype),
        "b.weight": OnTpu(
            torch._utils._rebuild_device_tensor_from_numpy, want["b.weight"].float().numpy(), dtype
        ),
    }
    torch.save(saved, "in.pt")
    ckpt("convert", "in.pt", "cpu.pt", "--device", "cpu")
    assert_same_values(want, load("cpu.pt"))
    ckpt("convert", "in.pt", "same.pt")
    assert_same_values(want, load("same.pt", map_location="cpu"))
    with pytest.raises((NotImplementedError, RuntimeError), match=r"(?i)xla"):
        load("same.pt")
