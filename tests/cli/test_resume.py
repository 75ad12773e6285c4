"""Real runs over Gloo are consolidated, and go on in one process as if nothing had happened."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import torch_jobs
from judge import load
from program import ckpt, ckpt_json, refusal
from training import FAR_OFF, WITHIN_ROUNDING, Net, distance_after_resuming, run_on_ranks

RANKS = 3
NAMES = [name for name, _ in Net().named_parameters()]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    run_on_ranks(
        RANKS,
        folder,
        torch_jobs.fsdp2,
        torch_jobs.fsdp1,
        torch_jobs.zero,
        torch_jobs.ddp,
        torch_jobs.other_orders,
        torch_jobs.parts,
    )
    return folder


@pytest.mark.parametrize(
    ("layout", "flags"),
    [
        ("fsdp2", []),
        ("fsdp2", ["--optimizer-keys", "index"]),
        ("fsdp2-ranks", []),
        ("fsdp1", []),
        ("fsdp1", ["--optimizer-keys", "index"]),
        ("fsdp1-ranks", []),
        ("fsdp1-full.pt", []),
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


@pytest.mark.parametrize("layout", ["fsdp1", "fsdp1-full.pt", "fsdp2", "zero"])
@pytest.mark.parametrize(
    "commands", [["strip-prefix"], ["consolidate", "strip-prefix"], ["recover", "strip-prefix"]]
)
def test_every_way_to_a_plain_file_resumes_with_no_option(runs, layout, commands):
    path = runs / layout
    for command in commands:
        ckpt(command, path, path := f"{command}.pt")
    end = load(runs / f"{layout.split('-')[0]}-end.pt")
    assert distance_after_resuming(load(path), end) < WITHIN_ROUNDING


def test_fsdp1s_optimizer_by_itself_needs_the_model_s_order(runs):
    saved = load(runs / "fsdp1-full.pt")
    torch.save(saved["optimizer"], "optimizer.pt")
    assert "--params" in refusal("convert", "optimizer.pt", "out.pt")
    Path("params.json").write_text(json.dumps([NAMES]))
    ckpt("convert", "optimizer.pt", "out.pt", "--params", "params.json")
    assert (
        distance_after_resuming(saved | {"optimizer": load("out.pt")}, load(runs / "fsdp1-end.pt"))
        < WITHIN_ROUNDING
    )


def test_opening_and_diff_see_the_saved_order_and_asking_for_it_lasts(runs):
    ckpt("consolidate", runs / "fsdp1", "saved.pt", "--param-order", "saved")
    ckpt("diff", runs / "fsdp1", "saved.pt")
    ckpt("strip-prefix", "saved.pt", "plain.pt")
    assert load("plain.pt")["optimizer"]["param_groups"][0]["params"] != NAMES
    ckpt("diff", "saved.pt", "plain.pt")


@pytest.mark.parametrize(
    ("run", "needs"),
    [
        ("fsdp2-head-first-adam", None),
        ("original-head-first-adam", None),
        ("original-head-first-sgd", None),
        ("fsdp2-head-first-sgd", "saved"),
        ("flat-sgd", "model"),
    ],
)
def test_the_script_s_own_order_stays_and_a_doubtful_one_is_refused(runs, run, needs):
    if needs:
        assert f"--param-order {needs}" in refusal("consolidate", runs / run, "full.pt")
    ckpt("consolidate", runs / run, "full.pt", *(["--param-order", needs] if needs else []))
    end = load(runs / f"{run}-end.pt")
    resumed = distance_after_resuming(load("full.pt"), end, make_optimizer=torch_jobs.optimizer_for(run))
    assert resumed < WITHIN_ROUNDING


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


def test_a_folder_without_its_last_rank_is_refused(runs):
    shutil.copytree(runs / "zero", "cut", ignore=shutil.ignore_patterns("rank2.pt"))
    for flags in [], ["--world-size", RANKS]:
        refusal("consolidate", "cut", "full.pt", *flags)
        assert ckpt("check", "cut", *flags, code=None).returncode != 0
    ckpt("consolidate", "cut", "weights.pt", "--weights-only")
    ckpt("consolidate", runs / "zero", "full.pt", "--world-size", RANKS)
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
        assert "open its folder" in refusal("consolidate", runs / shard, "full.pt")


def test_one_rank_s_file_is_whole_only_under_plain_ddp(runs):
    assert "one rank's partition of the optimizer" in refusal("convert", runs / "zero/rank0.pt", "out.pt")
    shutil.copy(runs / "zero/rank1.pt", ".")
    assert "one rank's partition" in refusal("convert", "rank1.pt", "out.pt")
    assert "one rank's shard" in refusal("strip-prefix", runs / "fsdp2-ranks/rank0.pt", "out.pt")
    for rank in range(2):
        shutil.copy(runs / f"zero/rank{rank}.pt", f"ckpt_{rank}.pt")
    assert "one rank's partition" in refusal("convert", "ckpt_0.pt", "out.pt")
    ckpt("convert", runs / "zero/rank0.pt", "weights.pt", "--weights-only")
    ckpt("convert", runs / "ddp/rank1.pt", "whole.pt")


def test_a_ranks_own_optimizer_in_dcp_is_refused(runs):
    assert "does not have the shapes" in refusal("consolidate", runs / "fsdp1-raw-dcp", "full.pt")
    ckpt("consolidate", runs / "fsdp1-raw-dcp", "weights.pt", "--weights-only")


def test_weights_that_differ_by_rank_in_rank_local_dcp_are_refused(runs):
    assert '"model/expert.weight" differs from rank to rank' in refusal(
        "consolidate", runs / "own-experts", "out.pt"
    )


def test_hugging_face_shards_need_their_count_unless_a_short_piece_proves_it(runs):
    assert "--world-size" in refusal("consolidate", runs / "even-pieces", "out.pt")
    for name, flags, rows in ("even-pieces", ["--world-size", RANKS], 6), ("short-piece", [], 8):
        ckpt("consolidate", runs / name, f"{name}.pt", *flags)
        assert load(f"{name}.pt")["weight"].tolist() == list(range(rows))
    assert "one rank's shard" in refusal(
        "convert", next((runs / "short-piece").rglob("shard-00001*")), "out.pt"
    )


def test_weights_at_the_top_of_a_dcp_folder(runs):
    ckpt("consolidate", runs / "fsdp2-flat", "full.pt", "--param-order", "model")
    ckpt("consolidate", runs / "fsdp2-flat", "bare.pt", "--weights-only")
    both = {"model": load("bare.pt"), "optimizer": load("full.pt")["optimizer"]}
    assert distance_after_resuming(both, load(runs / "fsdp2-end.pt")) < WITHIN_ROUNDING


def test_a_stale_data_file_is_no_rank(runs):
    shutil.copytree(runs / "fsdp2", "run")
    shutil.copy("run/__0_0.distcp", "run/__3_0.distcp")
    assert ckpt_json("inspect", "run")["world_size"] == RANKS
