"""No command with default options loses a file. test_faults.py has those that arrive during a run."""

import json
import os
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from judge import assert_same_values
from program import ckpt, files_in, refusal


def save_steps(count):
    steps = [{"fc.weight": torch.randn(30, 30)} for _ in range(count)]
    for index, weights in enumerate(steps):
        torch.save(weights, f"{index}.pt")
    return steps


@pytest.mark.parametrize("length", [2, 3])
def test_packed_files_never_form_a_circle(length):
    save_steps(length)
    for index in range(1, length):
        ckpt("pack", f"{index}.pt", f"{index}.ckz", "--base", f"{index - 1}.pt")
    assert "would need the other" in refusal("pack", "0.pt", "0.ckz", "--base", f"{length - 1}.pt")
    ckpt("pack", "0.pt", "0.ckz")
    want = Path(f"{length - 1}.pt").read_bytes()
    for index in range(length):
        os.remove(f"{index}.pt")
    ckpt("unpack", f"{length - 1}.ckz", "back.pt")
    assert Path("back.pt").read_bytes() == want


def test_identical_steps_form_a_chain_and_no_circle():
    for index in range(3):
        save_file({"fc.weight": torch.ones(30, 30)}, f"{index}.safetensors")
    for index in 1, 2:
        ckpt("pack", f"{index}.safetensors", f"{index}.ckz", "--base", f"{index - 1}.safetensors")
    refusal("pack", "0.safetensors", "0.ckz", "--base", "1.safetensors")


def test_a_chain_ends_where_unpack_would_give_up():
    save_steps(103)
    ckpt("pack", "0.pt", "0.ckz")
    for index in range(1, 101):
        ckpt("pack", f"{index}.pt", f"{index}.ckz", "--base", f"{index - 1}.pt")
    assert "chain of 100" in refusal("pack", "101.pt", "101.ckz", "--base", "100.pt")
    ckpt("unpack", "100.ckz", "back.pt")
    assert Path("back.pt").read_bytes() == Path("100.pt").read_bytes()


def test_force_does_not_replace_the_only_copy_of_a_base():
    save_steps(3)
    ckpt("pack", "0.pt", "0.ckz")
    ckpt("pack", "1.pt", "1.ckz", "--base", "0.ckz")
    assert "1.ckz needs" in refusal("pack", "2.pt", "0.ckz", "--force")
    ckpt("pack", "0.pt", "0.ckz", "--force", "--level", "3")


@pytest.mark.parametrize("layout", [["dcp"], ["deepspeed"], ["zero", "--world-size", 2]])
def test_weights_do_not_take_the_place_of_a_run(layout):
    model = torch.nn.Linear(2, 2)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "in.pt")
    ckpt("reshard", "in.pt", "run", "--to", *layout)
    assert "optimizer state" in refusal("convert", "in.pt", "run", "--format", "hub", "--force")
    assert "optimizer state" in refusal(
        "reshard", "in.pt", "run", "--to", *layout, "--weights-only", "--force"
    )
    ckpt("reshard", "in.pt", "run", "--to", *layout, "--force")


@pytest.mark.parametrize("has_weights", [False, True])
def test_a_diffusers_folder_gets_the_name_that_diffusers_loads(has_weights):
    (weights,) = save_steps(1)
    os.mkdir("unet")
    Path("unet/config.json").write_text(json.dumps({"_class_name": "UNet2DModel"}))
    if has_weights:
        torch.save({"fc.weight": torch.ones(1)}, "unet/diffusion_pytorch_model.bin")
    ckpt("convert", "0.pt", "unet", "--format", "hub", "--force")
    assert set(map(str, files_in("unet"))) == {"config.json", "diffusion_pytorch_model.safetensors"}
    assert_same_values(weights, load_file("unet/diffusion_pytorch_model.safetensors"))


@pytest.mark.parametrize(
    "command", ["pack 0.pt {}", "unpack 0.ckz {}", "convert 0.pt {}", "reshard 0.pt {} --to dcp"]
)
def test_standard_output_is_no_output(command):
    save_steps(1)
    ckpt("pack", "0.pt", "0.ckz")
    assert "pipe" in refusal(*command.format("-").split())
    os.symlink("/proc/self/fd/1", "stdout")
    ckpt(*command.format("stdout").split(), "--force", code=2)
    assert os.path.islink("stdout")


def test_a_circle_is_seen_across_step_folders_and_under_any_name():
    save_steps(3)
    for index in range(3):
        os.renames(f"{index}.pt", f"step{index}/model.pt")
    ckpt("pack", "step0/model.pt", "step0/model.packed", "--base", "step1/model.pt")
    ckpt("pack", "step1/model.pt", "step1/model.ckz", "--base", "step2/model.pt")
    assert "would need the other" in refusal(
        "pack", "step2/model.pt", "step2/model.ckz", "--base", "step0/model.pt"
    )


def test_no_command_replaces_a_plain_base_until_it_is_packed():
    save_steps(3)
    ckpt("pack", "1.pt", "1.ckz", "--base", "0.pt")
    ckpt("pack", "2.pt", "2.ckz")
    for command in "convert 0.pt --in-place --dtype float16", "unpack 2.ckz 0.pt --force":
        assert "1.ckz needs" in refusal(*command.split())
    ckpt("pack", "0.pt", "0.ckz")
    ckpt("unpack", "2.ckz", "0.pt", "--force")
    ckpt("diff", "1.pt", "1.ckz")


def test_unpacking_other_files_into_a_checkpoint_keeps_it():
    save_steps(1)
    ckpt("convert", "0.pt", "hub", "--format", "hub")
    os.mkdir("notes")
    Path("notes/config.json").write_text("{}")
    ckpt("pack", "notes", "notes.ckz")
    ckpt("unpack", "notes.ckz", "hub", "--force")
    assert sorted(os.listdir("hub")) == ["config.json", "model.safetensors"]
