"""Sound files that look odd open and pass, and a refusal names the true cause."""

import os
import shutil
import zipfile
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch import nn

from judge import assert_same_values, load
from program import ckpt, refusal


@pytest.mark.parametrize(
    "view",
    [lambda: torch.ones(1, 9).expand(10**11, 9), lambda: torch.randn(200_000).unfold(0, 100_000, 1)],
    ids=["expanded", "unfolded"],
)
def test_a_huge_view_is_refused_only_where_it_would_be_written_out(view):
    torch.save({"module.mask": (saved := view())}, "in.pt")
    for command in "inspect in.pt", "inspect in.pt --stats", "check in.pt", "diff in.pt in.pt":
        ckpt(*command.split())
    ckpt("strip-prefix", "in.pt", "out.pt")
    copy = load("out.pt")["mask"]
    assert (copy.shape, copy.stride()) == (saved.shape, saved.stride())
    assert torch.equal(copy[-1], saved[-1])
    assert "--limit expansion=N" in refusal("convert", "in.pt", "out.safetensors")


def test_zeros_that_were_zipped_again_open():
    torch.save({"buffer": torch.zeros(1 << 23)}, "plain.pt")
    with (
        zipfile.ZipFile("plain.pt") as plain,
        zipfile.ZipFile("in.pt", "w", zipfile.ZIP_DEFLATED) as deflated,
    ):
        for name in plain.namelist():
            deflated.writestr(name, plain.read(name))
    ckpt("diff", "in.pt", "plain.pt", "--limit", "inflation=1")


def test_check_passes_idle_observers_but_not_their_nans():
    model = nn.Sequential(nn.Linear(2, 2))
    model.qconfig = torch.ao.quantization.get_default_qat_qconfig()
    weights = torch.ao.quantization.prepare_qat(model).state_dict()
    torch.save(weights, "in.pt")
    ckpt("check", "in.pt")
    next(tensor for name, tensor in weights.items() if name.endswith("min_val") and tensor.numel()).fill_(
        torch.nan
    )
    torch.save(weights, "in.pt")
    ckpt("check", "in.pt", code=1)


@pytest.mark.parametrize(("group", "code"), [({"rank": 2}, 0), ({}, 1)])
def test_only_projected_moments_may_have_another_shape(group, code):
    state = {0: {"step": 1, "exp_avg": torch.randn(2, 32), "exp_avg_sq": torch.rand(2, 32)}}
    optimizer = {"state": state, "param_groups": [group | {"params": [0]}]}
    torch.save({"model": {"fc.weight": torch.randn(16, 32)}, "optimizer": optimizer}, "in.pt")
    ckpt("check", "in.pt", code=code)


def test_check_names_every_bad_shard_at_once():
    state = {f"{index}.weight": torch.randn(32, 32) for index in range(8)}
    dcp.save(state, storage_writer=dcp.FileSystemWriter("step", thread_count=4))
    sound, short, *missing = sorted(Path("step").glob("*.distcp"))
    os.truncate(short, 500)
    for file in missing:
        file.unlink()
    said = refusal("check", "step")
    assert [file.name in said for file in (sound, short, *missing)] == [False, True, True, True]


def test_inspect_cuts_a_vocabulary_short():
    words = ["".join(chr(97 + int(digit)) for digit in str(index)) for index in range(5000)]
    torch.save({"vocabulary": dict.fromkeys(words, 1), "model": {"fc.weight": torch.ones(2)}}, "in.pt")
    shown = ckpt("inspect", "in.pt").stdout
    assert "fc.weight" in shown
    assert len(shown.splitlines()) < 40
    assert len(ckpt("inspect", "in.pt", "--all").stdout.splitlines()) > 5000


def test_a_folder_of_epochs_is_not_mixed_shards():
    Path("run").mkdir()
    for epoch in range(3):
        torch.save({"model": nn.Linear(2, 2).state_dict(), "epoch": epoch}, f"run/model_{epoch}.pth")
    shutil.copy("run/model_2.pth", "run/checkpoint.pth")
    for file in Path("run").iterdir():
        file.rename(file.with_suffix(".pt"))  # which no known trainer would write
    said = refusal("convert", "run", "out.pt")
    assert "model_1.pt" in said
    assert "mixed" not in said


def test_two_prefixes_that_fit_are_both_named():
    plain = nn.Linear(2, 3).state_dict()
    torch.save(plain, "plain.pt")
    torch.save({f"{net}.{name}": plain[name] for net in ("student", "teacher") for name in plain}, "both.pt")
    said = refusal("rename", "plain.pt", "out.pt", "--like", "both.pt")
    assert "student." in said
    assert "teacher." in said


def test_at_chooses_a_state_dict_that_has_another_inside():
    outer = nn.Linear(2, 2).state_dict()
    torch.save({"state_dict": outer | {"state_dict": {"other.weight": torch.ones(3)}}}, "in.pt")
    ckpt("convert", "in.pt", "out.pt", "--at", "state_dict", "--weights-only")
    assert_same_values(outer, load("out.pt"))
