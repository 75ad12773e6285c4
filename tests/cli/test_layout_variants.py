"""Variants of the sharded layouts, made by editing real runs as the producers' sources describe."""

import shutil
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file

from foreign import foreign_class, load_with_stand_ins
from judge import assert_same_values, load
from program import ROOT, ckpt, refusal

RECORDED = ROOT / "tests/recorded"


def edited_run(stage, pattern, edit):
    shutil.copytree(RECORDED / stage, "run")
    for rank, file in enumerate(sorted(Path("run").glob(f"*/{pattern}"))):
        saved = load_with_stand_ins(file)
        if "optimizer_state_dict" in saved:
            saved["optimizer_state_dict"]["zero_stage"] = 2
        edit(saved, rank)
        torch.save(saved, file)


@pytest.mark.parametrize("stage", ["stage2", "stage3"])
@pytest.mark.parametrize(
    "entries",
    [
        {"checkpoint_parallel_dimensions": {"tp_degree": 2, "pp_degree": 1}},
        {"ds_config": "configs/zero.json"},
    ],
    ids=["ulysses", "config file"],
)
def test_deepspeed_runs_that_split_no_weight_give_the_same_result(stage, entries):
    edited_run(stage, "*model_states.pt", lambda saved, _: saved.update(entries))
    ckpt("diff", "run", RECORDED / stage, "--include", "/model", "--include", "/optimizer")


def inner_optimizer(saved):
    return saved["optimizer_state_dict"]["base_optimizer_state"]


@pytest.mark.parametrize(
    "edit",
    [
        lambda saved, rank: inner_optimizer(saved)["param_groups"][0].update(d=0.1 + rank),
        lambda saved, _: inner_optimizer(saved)["state"][0].update(absmax1=torch.rand(2)),
    ],
    ids=["prodigy", "8-bit"],
)
def test_the_weights_outlive_an_optimizer_that_cannot_be_rebuilt(edit):
    edited_run("stage2", "*optim_states.pt", edit)
    said = refusal("consolidate", "run", "out.pt")
    assert "--weights-only" in said
    assert "damaged" not in said
    ckpt("inspect", "run")
    ckpt("consolidate", "run", "out.pt", "--weights-only")
    ckpt("diff", "out.pt", RECORDED / "stage2", "--weights")


def test_state_that_is_spread_over_the_ranks_is_joined():
    model = {f"{index}.weight": torch.randn(3, 3) for index in range(4)}
    state = {index: {"momentum_buffer": torch.randn(3, 3)} for index in range(4)}
    Path("run").mkdir()
    for rank in range(2):
        own = {index: state[index] for index in range(rank, 4, 2)}
        optimizer = {"state": own, "param_groups": [{"lr": 0.1, "params": list(state)}]}
        torch.save({"model": model, "optimizer": optimizer}, f"run/rank{rank}.pt")
    ckpt("consolidate", "run", "out.pt")
    assert_same_values(state, load("out.pt")["optimizer"]["state"])


def test_a_torchao_training_wrapper_gives_its_weight(monkeypatch):
    name = "torchao.float8.fsdp_utils.WeightWithDynamicFloat8CastTensor"
    kind = foreign_class(monkeypatch, name, torch.Tensor)
    kind.__torch_dispatch__ = classmethod(lambda *_, **__: NotImplemented)
    kind.detach = kind.cpu = lambda self: self
    kind.is_pinned = lambda _: False
    wrapper = torch.Tensor._make_wrapper_subclass(kind, (4, 4))
    wrapper._tensor = torch.randn(4, 4)
    torch.save({"fc.weight": wrapper}, "file.pt")
    dcp.save({"fc.weight": wrapper}, checkpoint_id="folder")
    for path in "file.pt", "folder":
        ckpt("convert", path, "out.safetensors", "--force")
        assert torch.equal(load_file("out.safetensors")["fc.weight"], wrapper._tensor)
