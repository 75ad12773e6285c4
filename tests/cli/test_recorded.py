"""Folders that the real DeepSpeed and FairScale wrote; tests/peers/record_runs.py makes them."""

import shutil

import pytest
import torch

from judge import flip_bit, load
from program import ROOT, ckpt, refusal
from training import FAR_OFF, WITHIN_ROUNDING, distance_after_resuming

RECORDED = ROOT / "tests/recorded"


@pytest.mark.parametrize("run", ["stage0", "stage2", "stage3", "oss", "fairscale-fsdp"])
def test_training_resumes_with_no_option_and_not_without_its_moments(run):
    ckpt("consolidate", RECORDED / run, "full.pt")
    ckpt("strip-prefix", "full.pt", "plain.pt")
    end = load(RECORDED / f"{run}-end.pt")
    assert distance_after_resuming(load("plain.pt"), end) < WITHIN_ROUNDING
    assert distance_after_resuming(load("plain.pt"), end, zero_moments=True) > FAR_OFF
    ckpt("check", RECORDED / run)


@pytest.mark.parametrize(
    "pattern", ["stage3/*/*0*model_states.pt", "stage2/*/*1*optim_states.pt", "fairscale-fsdp/rank0.pt"]
)
def test_a_shard_is_known_by_its_content(pattern):
    shutil.copy(next(RECORDED.glob(pattern)), "renamed.pt")
    assert "one rank's shard" in refusal("convert", "renamed.pt", "out.pt")


def test_a_whole_file_may_have_any_name():
    shutil.copy(next(RECORDED.glob("stage2/*/mp_rank_00_model_states.pt")), "zero_pp_rank_0-1.pt")
    assert "warning" not in ckpt("convert", "zero_pp_rank_0-1.pt", "out.pt", "--weights-only").stderr


def test_a_run_without_its_frozen_weights_consolidates_but_is_no_model():
    run = RECORDED / "frozen-excluded"
    ckpt("consolidate", run, "full.pt")
    assert "stem.weight" not in load("full.pt")["model"]
    assert "frozen" in refusal("consolidate", run, "hub", "--format", "hub")
    assert "frozen" in refusal("publish", run, "release", "--name", "net")
    assert "frozen" in refusal("average", run, run, "-o", "hub", "--format", "hub")
    ckpt("publish", run, "release", "--name", "net", "--allow-partial")


def test_check_reads_the_weights_that_the_master_weights_replace():
    shutil.copytree(RECORDED / "stage2", "run")
    (file,) = (RECORDED / "stage2").glob("*/mp_rank_00_model_states.pt")
    flip_bit(
        "run" / file.relative_to(RECORDED / "stage2"), load(file, weights_only=False)["module"]["neck.weight"]
    )
    assert file.name in ckpt("check", "run", code=1).stdout


def test_model_weights_that_are_not_the_masters_need_a_word():
    shutil.copytree(RECORDED / "stage2", "run")
    (file,) = (RECORDED / "stage2").glob("*/mp_rank_00_model_states.pt")
    saved = load(file, weights_only=False)
    saved["module"] = {name: weight + 1 for name, weight in saved["module"].items()}
    torch.save(saved, "run" / file.relative_to(RECORDED / "stage2"))
    assert "--allow-mixed" in refusal("consolidate", "run", "out.pt")
    ckpt("diff", "run", RECORDED / "stage2", "--allow-mixed")


def test_a_tag_applies_to_a_packed_folder_of_any_name_and_must_apply_to_one_input():
    ckpt("pack", RECORDED / "stage2", "run.packed")
    ckpt("consolidate", "run.packed", "full.pt")
    ckpt("pack", "full.pt", "full.ckz")
    ckpt("diff", "run.packed", "full.ckz", "--tag", "global_step3")
    assert "global_step9" in refusal("diff", "run.packed", "full.ckz", "--tag", "global_step9")
    assert "a tag" in refusal("diff", "full.pt", "full.ckz", "--tag", "global_step3")
