import io
import itertools
import json
import os
import shutil
import struct
from pathlib import Path

import pytest
import torch

from judge import WRITERS, assert_same_values, bits, flip_bit, load
from program import ROOT, ckpt, ckpt_json, refusal
from training import Net, adamw, train


def weights():
    return {
        f"layer{index}": torch.randn(40 + 30 * index).to(dtype)
        for index, dtype in enumerate([torch.float32, torch.bfloat16] * 3)
    }


def rescued_from(content, *more):
    Path("damaged").write_bytes(content)
    Path("out").unlink(missing_ok=True)
    done = ckpt("recover", "damaged", "out", "--json", *more, code=None)
    assert Path("out").exists() == (done.returncode < 2)
    return (load("out"), json.loads(done.stdout), done.returncode) if done.returncode < 2 else ({}, {}, 2)


@pytest.mark.parametrize("writer", WRITERS)
def test_cut_at_every_97th_byte_gives_each_whole_tensor_and_no_other(writer):
    WRITERS[writer](saved := weights(), "whole")
    content = Path("whole").read_bytes()
    for size in [*range(0, len(content), 97), len(content)]:
        whole = {key: one for key, one in saved.items() if bits(one).numpy().tobytes() in content[:size]}
        got, result, code = rescued_from(content[:size])
        assert_same_values(whole, got)
        assert code == (0 if len(whole) == len(saved) else 1 if whole else 2)
        assert code == 2 or {loss["path"] for loss in result["lost"]} == saved.keys() - whole.keys()


def test_a_zip_whose_end_is_zeros_gives_no_zeros():
    torch.save(saved := weights(), "whole")
    content = Path("whole").read_bytes()
    size = content.index(bits(saved["layer3"]).numpy().tobytes()) + 50
    got, _, _ = rescued_from(content[:size].ljust(len(content), b"\0"))
    assert_same_values({key: saved[key] for key in ("layer0", "layer1", "layer2")}, got)


def test_a_checkpoint_inside_a_tensor_does_not_pass_for_the_lost_ones():
    torch.save(
        {"first": torch.ones(9), "inner": torch.ones(9), "last": torch.zeros(9)}, inner := io.BytesIO()
    )
    blob = torch.frombuffer(bytearray(inner.getvalue() + bytes(500)), dtype=torch.uint8)
    torch.save({"first": torch.randn(9), "inner": blob, "last": torch.randn(9)}, outer := io.BytesIO())
    content = outer.getvalue()
    got, _, _ = rescued_from(content[: content.index(inner.getvalue()) + len(inner.getvalue()) + 100])
    assert list(got) == ["first"]


def test_what_is_lost_is_left_out_or_filled_and_listed():
    def state():
        return {
            "model": weights(),
            "list": [torch.randn(30)],
            "sparse": torch.randn(30).to_sparse(),
            "epoch": 3,
        }

    torch.save(older := state(), "older.pt")
    torch.save(saved := state(), "in.pt")
    for tensor in (saved["model"]["layer2"], saved["list"][0], saved["sparse"].values()):
        flip_bit("in.pt", tensor)
    assert "ckpt recover" in refusal("convert", "in.pt", "out")
    content = Path("in.pt").read_bytes()

    got, result, code = rescued_from(content)
    assert (code, [loss["path"] for loss in result["lost"]]) == (1, ["model/layer2", "list/0", "sparse"])
    del saved["model"]["layer2"]
    assert_same_values({"model": saved["model"], "list": [None], "epoch": 3}, got)

    got, result, code = rescued_from(content, "--fill-from", "older.pt")
    assert (code, [loss["filled"] for loss in result["lost"]]) == (1, [True] * 3)
    assert_same_values(older | {"model": saved["model"] | {"layer2": older["model"]["layer2"]}}, got)
    assert "input" in refusal("recover", "in.pt", "older.pt", "--force", "--fill-from", "older.pt")


def test_a_hub_folder_with_a_shard_missing_and_one_cut_off():
    torch.save(saved := {name: torch.randn(100) for name in "abcdef"}, "in.pt")
    ckpt("convert", "in.pt", "hub", "--format", "hub", "--max-shard-size", "800B")
    os.remove("hub/model-00001-of-00003.safetensors")
    os.truncate(last := "hub/model-00003-of-00003.safetensors", os.path.getsize(last) - 1)
    assert "ckpt recover" in refusal("inspect", "hub")
    ckpt("recover", "hub", "out", code=1)
    assert_same_values({name: saved[name] for name in "cde"}, load("out"))


def save_run():
    model = Net()
    optimizer = adamw(model.parameters())
    train(model, optimizer, 0, 1)
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "in.pt")
    return dict(model.state_dict())


def assert_state_is_kept_unless_listed(weights, losses):
    lost = {loss["parameter"] for loss in losses}
    assert set() < lost < weights.keys()
    got, states = load("out"), load("in.pt")["optimizer"]["state"]
    keys = got["optimizer"]["param_groups"][0]["params"]
    kept = {keys[index]: states[index] for index, name in enumerate(weights) if name not in lost}
    assert_same_values(kept, got["optimizer"]["state"])
    assert_same_values(weights, dict(got["model"]))


def test_a_dcp_folder_with_a_file_missing_is_made_whole_from_an_older_one():
    saved = save_run()
    ckpt("reshard", "in.pt", "older", "--to", "dcp", "--max-shard-size", "8KB")
    shutil.copytree("older", "run")
    os.remove("run/__0_1.distcp")
    lost = {loss["path"] for loss in ckpt_json("recover", "run", "part.pt", code=1)["lost"]}
    assert 0 < len(lost) < 8
    assert_same_values(
        {key: one for key, one in saved.items() if f"model/{key}" not in lost}, load("part.pt")["model"]
    )
    ckpt("recover", "run", "filled.pt", "--fill-from", "older", code=1)
    ckpt("diff", "older", "filled.pt")


@pytest.mark.parametrize(
    ("layout", "shard"),
    [("zero", "optimizer-rank1-of-2.pt"), ("deepspeed", "universal/zero/head.bias/exp_avg.pt")],
)
def test_without_a_shard_of_its_optimizer_a_run_keeps_its_model_and_the_other_state(layout, shard):
    saved = save_run()
    ckpt("reshard", "in.pt", "run", "--to", layout, "--world-size", 2)
    os.remove(f"run/{shard}")
    assert_state_is_kept_unless_listed(saved, ckpt_json("recover", "run", "out", code=1)["lost"])


def test_a_packed_file_with_a_damaged_block():
    torch.save(saved := {name: torch.randn(10_000) for name in "abc"}, "in.pt")
    ckpt("pack", "in.pt", "in.ckz")
    content = bytearray(Path("in.ckz").read_bytes())
    content[len(content) // 2] ^= 1
    assert_same_values({name: saved[name] for name in "ac"}, rescued_from(content)[0])


def block_ends(content):
    """Where each block ends in the packed file and in the original, by the layout in docs/packing.md."""
    position, offset = 24 + struct.unpack_from("<Q", content, 12)[0], 0
    while position < len(content) - 20 - struct.unpack("<Q", content[-20:-12])[0]:
        size, stored_size, *_, kind = struct.unpack_from("<IIIBBB", content, position)
        position, offset = position + (31 if kind else 19) + stored_size, offset + size
        yield position, offset


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("sizes", [(900, 1500, 2000), (9, 900, 9, 900)])
def test_a_damaged_block_of_a_packed_file_costs_only_the_tensors_that_need_it(writer, sizes):
    WRITERS[writer](saved := {str(index): torch.randn(size) for index, size in enumerate(sizes)}, "in")
    ckpt("pack", "in", "in.ckz")
    original, content = Path("in").read_bytes(), Path("in.ckz").read_bytes()
    starts = {key: original.index(bits(one).numpy().tobytes()) for key, one in saved.items()}
    # A legacy storage follows its size, and a zip record is followed by its CRC.
    before, after = {"legacy": (8, 0), "zip": (0, 8), "safetensors": (0, 0)}[writer]
    # The first block describes the tensors, so nothing is rescued without it.
    for (_, first), (stored_end, end) in itertools.pairwise(block_ends(content)):
        damaged = bytearray(content)
        damaged[stored_end - 1] ^= 1
        got = rescued_from(damaged)[0]
        apart = {
            key for key, at in starts.items() if at - before >= end or at + saved[key].nbytes + after <= first
        }
        assert_same_values({key: saved[key] for key in apart | got.keys()}, got)


@pytest.mark.parametrize(("writer", "more"), [*((name, []) for name in WRITERS), ("zip", ["--base", "base"])])
def test_a_truncated_packed_file_gives_each_tensor_in_whole_blocks(writer, more):
    saved = {
        "a": torch.randn(900),
        "b": torch.randn(150_000),
        "c": torch.randn(9),
        "d": torch.randn(900).half(),
    }
    WRITERS[writer](saved, "in")
    WRITERS[writer](saved | {"b": saved["b"] * 1.0001}, "base")
    ckpt("pack", "in", "in.ckz", *more)
    original, content = Path("in").read_bytes(), Path("in.ckz").read_bytes()
    ends = dict(block_ends(content))
    for size in [10, 30, *ends, *(end - 1 for end in ends), len(content) - 1]:
        left = original[: max([offset for end, offset in ends.items() if end <= size], default=0)]
        whole = {key: one for key, one in saved.items() if bits(one).numpy().tobytes() in left}
        got, result, code = rescued_from(content[:size])
        assert_same_values(whole, got)
        assert code == (0 if len(whole) == len(saved) else 1 if whole else 2)
        assert code == 2 or result["unverified"] == 0
    assert "ckpt recover" in refusal("convert", "damaged", "other")
    got, _, code = rescued_from(content[: len(content) // 2].ljust(len(content), b"\0"))
    # The legacy format orders its storages by their addresses in memory.
    starts = {key: original.index(bits(one).numpy().tobytes()) for key, one in saved.items()}
    assert_same_values({key: one for key, one in saved.items() if starts[key] < starts["b"]}, got)
    assert code == (1 if got else 2)


@pytest.mark.parametrize("layout", ["dcp", "deepspeed", "zero", "hub"])
def test_a_truncated_packed_folder_has_the_files_that_describe_the_rest(layout):
    saved = save_run()
    if layout == "hub":
        ckpt("convert", "in.pt", "run", "--format", "hub", "--max-shard-size", "300B")
    elif layout == "dcp":
        ckpt("reshard", "in.pt", "run", "--to", "dcp", "--max-shard-size", "8KB")
    else:
        ckpt("reshard", "in.pt", "run", "--to", layout, "--world-size", 2)
    ckpt("pack", "run", "run.ckz")
    content = Path("run.ckz").read_bytes()
    *_, (end, _), _ = block_ends(content)
    got, _, code = rescued_from(content[:end])
    got = got.get("model", got)
    assert (code, len(got) > 0) == (1, True)
    assert_same_values({name: saved[name] for name in got}, dict(got))


def test_a_truncated_packed_file_of_version_1_is_refused():
    Path("cut.ckz").write_bytes((ROOT / "tests/stored/version-1.ckz").read_bytes()[:-100])
    assert "version 1" in refusal("recover", "cut.ckz", "out")
    assert "ckpt recover" not in refusal("inspect", "cut.ckz")


def test_a_missing_last_rank_is_not_taken_for_a_smaller_run():
    saved = save_run()
    ckpt("reshard", "in.pt", "dealt", "--to", "zero", "--world-size", 3)
    os.mkdir("run")
    for rank in range(2):
        torch.save(
            {"model": saved, "optimizer": load(f"dealt/optimizer-rank{rank}-of-3.pt")}, f"run/rank{rank}.pt"
        )
    done = ckpt("recover", "run", "unsure", code=None)
    assert "--world-size" in done.stderr if done.returncode == 2 else done.returncode == 1
    losses = ckpt_json("recover", "run", "out", "--world-size", 3, code=1)["lost"]
    assert_state_is_kept_unless_listed(saved, losses)

    ckpt("convert", "in.pt", "hub", "--format", "hub", "--max-shard-size", "300B")
    os.remove("hub/model.safetensors.index.json")
    assert "nothing can be rescued" in refusal("recover", "hub", "other")


def test_only_what_fits_and_is_sound_fills_a_gap():
    tied, kept = torch.randn(30), torch.ones(3)
    saved = {
        "kept": kept,
        "a": tied,
        "b": tied,
        "sparse": torch.randn(30).to_sparse(),
        "bad": torch.randn(30),
    }
    older = {
        "a": torch.randn(30),
        "b": torch.randn(30),
        "sparse": torch.randn(3).to_sparse(),
        "bad": torch.randn(30),
    }
    torch.save(older, "older.pt")
    flip_bit("older.pt", older["bad"])
    torch.save(saved, "in.pt")
    content = Path("in.pt").read_bytes()
    got, result, _ = rescued_from(content[: content.index(b"/data/1")], "--fill-from", "older.pt")
    assert [loss["filled"] for loss in result["lost"]] == [False] * 4
    assert_same_values({"kept": kept}, got)
