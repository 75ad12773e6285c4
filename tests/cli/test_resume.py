"""Real runs over Gloo are consolidated, and go on in one process as if nothing had happened."""

import shutil

import pytest

import torch_jobs
from judge import load
from program import ckpt, ckpt_json, refusal
from training import FAR_OFF, WITHIN_ROUNDING, Net, distance_after_resuming, run_on_ranks

RANKS = 3
NAMES = [name for name, _ in Net().named_parameters()]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    run_on_ranks(RANKS, folder, torch_jobs.fsdp2, torch_jobs.fsdp1, torch_jobs.zero, torch_jobs.ddp)
    return folder


@pytest.mark.parametrize(
    ("layout", "flags"),
    [
        ("fsdp2", []),
        ("fsdp2", ["--optimizer-keys", "index"]),
        ("fsdp2-ranks", []),
        ("fsdp1", ["--param-order", "model"]),
        ("fsdp1-ranks", ["--param-order", "model"]),
        ("zero", ["--strip-prefix"]),
        ("zero", ["--strip-prefix", "--optimizer-keys", "name"]),
        ("ddp", ["--strip-prefix"]),
    ],
)
def test_training_resumes_exactly_and_not_without_its_moments(runs, layout, flags):
    ckpt("consolidate", runs / layout, "full.pt", *flags)
    end = load(runs / f"{layout.split('-')[0]}-end.pt")
    assert distance_after_resuming(load("full.pt"), end) < WITHIN_ROUNDING
    assert distance_after_resuming(load("full.pt"), end, zero_moments=True) > FAR_OFF


def test_fsdp1s_saved_order_gets_a_warning(runs):
    assert "--param-order model" in ckpt("consolidate", runs / "fsdp1", "full.pt", "-q").stderr
    assert load("full.pt")["optimizer"]["param_groups"][0]["params"] != NAMES


@pytest.mark.parametrize(("keys", "listed"), [("name", NAMES), ("index", list(range(len(NAMES))))])
@pytest.mark.parametrize("layout", ["fsdp2", "zero"])
def test_optimizer_keys(runs, layout, keys, listed):
    ckpt("consolidate", runs / layout, "full.pt", "--strip-prefix", "--optimizer-keys", keys)
    optimizer = load("full.pt")["optimizer"]
    assert optimizer["param_groups"][0]["params"] == listed
    assert set(optimizer["state"]) == set(listed)


def test_consolidate_and_inspect_say_what_they_found(runs):
    assert "DCP, 3 ranks, step 3, 56 tensors" in ckpt("consolidate", runs / "fsdp2", "full.pt").stdout
    found = ckpt_json("inspect", runs / "fsdp2")
    assert (found["format"], found["world_size"], len(found["files"])) == ("dcp", RANKS, RANKS + 1)


def test_a_counted_world_size_is_said_and_can_be_checked(runs):
    assert "comes from the files found" in ckpt("consolidate", runs / "zero", "full.pt").stderr
    assert (
        "files found" not in ckpt("consolidate", runs / "zero", "full.pt", "-f", "--world-size", RANKS).stderr
    )
    assert "given as 4" in refusal("consolidate", runs / "zero", "other.pt", "--world-size", 4)


@pytest.mark.parametrize(
    ("layout", "name"),
    [
        ("fsdp2", "__1_0.distcp"),
        ("fsdp2-ranks", "rank2.pt"),
        ("fsdp1-ranks", "rank2.pt"),
        ("zero", "rank1.pt"),
        ("zero", "rank0.pt"),
    ],
)
def test_a_missing_rank_is_named(runs, layout, name):
    shutil.copytree(runs / layout, "run", ignore=shutil.ignore_patterns(name))
    assert name in refusal("consolidate", "run", "full.pt")


@pytest.mark.parametrize(
    ("layout", "name"),
    [
        ("fsdp2", "__1_0.distcp"),
        ("rank-local", "__1_0.distcp"),
        ("fsdp2-ranks", "rank1.pt"),
        ("zero", "rank1.pt"),
    ],
)
def test_a_shard_of_another_step_is_named(runs, layout, name):
    shutil.copytree(runs / layout, "run")
    shutil.copy(runs / f"{layout}-later" / name, "run")
    error = refusal("consolidate", "run", "full.pt")
    assert name in error
    assert "different steps" in error


def test_what_cannot_be_rebuilt_is_refused_with_the_reason(runs):
    assert "LOCAL_STATE_DICT" in refusal("consolidate", runs / "fsdp1-local", "full.pt")
    assert "--weights-only" in refusal("consolidate", runs / "fsdp1-raw-optimizer", "full.pt")
    ckpt("consolidate", runs / "fsdp1-raw-optimizer", "full.pt", "--weights-only")
    Net().load_state_dict(load("full.pt"), strict=True)


def test_one_shard_is_not_taken_for_the_whole(runs):
    for shard in "fsdp2/__0_0.distcp", "fsdp2-ranks/rank0.pt", "fsdp1-ranks/rank1.pt":
        assert "name its folder" in refusal("consolidate", runs / shard, "full.pt")


def test_a_ranks_own_optimizer_in_dcp_gets_a_warning(runs):
    assert "does not fit the model" in ckpt("consolidate", runs / "fsdp1-raw-dcp", "full.pt", "-q").stderr


def test_weights_at_the_top_of_a_dcp_folder(runs):
    ckpt("consolidate", runs / "fsdp2-flat", "full.pt", "--param-order", "model")
    ckpt("consolidate", runs / "fsdp2-flat", "bare.pt", "--weights-only")
    both = {"model": load("bare.pt"), "optimizer": load("full.pt")["optimizer"]}
    assert distance_after_resuming(both, load(runs / "fsdp2-end.pt")) < WITHIN_ROUNDING


def test_a_stale_data_file_is_no_rank(runs):
    shutil.copytree(runs / "fsdp2", "run")
    shutil.copy("run/__0_0.distcp", "run/__3_0.distcp")
    assert ckpt_json("inspect", "run")["world_size"] == RANKS
