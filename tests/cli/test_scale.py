"""Inputs that are large or numerous enough to take paths of their own."""

import shutil

import pytest
import safetensors.torch
import torch

from program import ROOT, ckpt, ckpt_json, refusal


@pytest.mark.parametrize(
    ("shape", "order", "dtype"),
    [((3001, 4500), (1, 0), torch.float32), ((90, 70, 4501), (2, 0, 1), torch.bfloat16)],
)
def test_a_permuted_tensor_of_several_bands(shape, order, dtype):
    tensor = torch.rand(shape).to(dtype).permute(order)
    torch.save({"weight": tensor}, "in.pt")
    ckpt("convert", "in.pt", "out.safetensors", "--threads", 5)
    assert torch.equal(safetensors.torch.load_file("out.safetensors")["weight"], tensor)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32, torch.int64])
def test_transposed_matrices_of_whole_and_partial_tiles(dtype):
    sizes = (2, 15, 16, 33, 70)
    saved = {f"{a}x{b}": torch.randint(0, 256, (a, b), dtype=dtype).T for a in sizes for b in sizes}
    torch.save(saved, "in.pt")
    ckpt("convert", "in.pt", "out.safetensors")
    torch.testing.assert_close(safetensors.torch.load_file("out.safetensors"), saved)


def test_a_model_file_of_another_step_is_found_among_equal_ones():
    shutil.copytree(ROOT / "tests/recorded/stage3", "run")
    name = "run/global_step3/zero_pp_rank_{}_mp_rank_00_model_states.pt"
    saved = torch.load(name.format(0), weights_only=False) | {"frozen_param_shapes": None}
    torch.save(saved, name.format(0))
    torch.save(saved | {"global_steps": 2}, name.format(1))
    assert '"global_steps" is 2' in refusal("consolidate", "run", "out.pt")


def test_statistics_are_exact_when_a_chunk_starts_with_an_outlier():
    tensor = torch.randn(20_000) * 1e-3 + 5
    tensor[::4096] = 1e6
    torch.save([tensor, torch.full((9000,), 0.1)], "in.pt")
    varied, constant = (entry["stats"] for entry in ckpt_json("inspect", "--stats", "in.pt")["tensors"])
    assert varied["std"] == pytest.approx(tensor.double().std().item(), rel=1e-10)
    assert constant["std"] == 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_largest_relative_difference_is_found_in_any_tile(dtype):
    first = (torch.rand(900_000) + 1).to(dtype)
    second = (first * 1.25).to(dtype)
    second[700_001] = first[700_001] * 1.27
    torch.save({"weight": first}, "a.pt")
    torch.save({"weight": second}, "b.pt")
    (found,) = ckpt_json("diff", "a.pt", "b.pt", code=1)["differences"]
    assert found["max_relative"] == ((first.double() - second.double()).abs() / first.double()).max().item()


def test_tensors_nested_in_attributes_without_end_are_refused():
    tensor = torch.ones(1)
    for _ in range(101):
        inner, tensor = tensor, torch.ones(1)
        tensor.inner = inner
    torch.save(tensor, "in.pt")
    assert "nested" in refusal("convert", "in.pt", "out.pt")
