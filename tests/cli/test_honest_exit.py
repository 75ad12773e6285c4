"""Exit 0 stands for all that was asked, and for nothing that was not read."""

import os
import zipfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from judge import assert_same_values, flip_bit, load
from program import ckpt, ckpt_json, refusal


@pytest.mark.parametrize(
    "command",
    [
        "convert in.pt out.pt --exclude hyperparameters",
        "convert in.pt out.pt --include fc.* --include head.*",
        "diff in.pt in.pt --exclude head.*",
        "reshard in.pt out --to dcp --exclude head.*",
    ],
)
def test_a_glob_that_matches_nothing_is_an_error(command):
    torch.save({"model": {"fc.weight": torch.ones(2)}, "hyper_parameters": {"token": "private"}}, "in.pt")
    assert "matches no entry" in refusal(*command.split())
    ckpt(*command.split(), "--allow-unmatched")


@pytest.mark.parametrize(
    "command",
    [
        "convert in.pt out.pt --world-size 2",
        "convert in.pt out.pt --base in.pt",
        "convert in.pt out.pt --sharded-by oss",
        "convert in.pt out.pt --keep-inner-modules",
        "diff in.pt in.pt --world-size 2",
        "hash --weights in.pt in.pt --tag latest",
        "recover in.pt out.pt --tag latest",
        "rename in.pt out.pt --map ^head=fc",
        "strip-prefix in.pt out.pt --prefix model.",
        "reshard in.pt out --to deepspeed --max-shard-size 1GB",
    ],
)
def test_an_option_that_cannot_be_obeyed_is_refused(command):
    torch.save({"fc.weight": torch.ones(2)}, "in.pt")
    ckpt(*command.split(), code=2)
    assert os.listdir() == ["in.pt"]


def test_hash_check_fails_for_a_line_that_it_cannot_read():
    Path("a").write_text("a")
    line = ckpt("hash", "a").stdout
    Path("SUMS").write_text(line + line[1:])
    assert "line 2" in ckpt("hash", "--check", "SUMS", code=1).stderr


def test_check_reads_every_rank_s_copy_and_the_files_beside_the_shards():
    weights = {"fc.weight": torch.randn(40, 40)}
    os.mkdir("run")
    for rank in range(2):
        torch.save({"model": weights}, f"run/rank{rank}.pt")
    save_file(weights, "run/ema.safetensors")
    Path("run/tokens.bin").write_bytes(b"no checkpoint")
    ckpt("check", "run")
    flip_bit("run/rank1.pt", weights["fc.weight"][3])
    os.truncate("run/ema.safetensors", 200)
    subjects = {finding["subject"] for finding in ckpt_json("check", "run", code=1)["findings"]}
    assert subjects == {"rank1.pt/model/fc.weight", "ema.safetensors"}


def test_check_reads_the_code_of_torchscript():
    torch.jit.script(nn.Linear(2, 2)).save("in.pt")
    ckpt("check", "in.pt")
    with zipfile.ZipFile("in.pt") as archive:
        record = next(entry for entry in archive.infolist() if entry.filename.endswith("constants.pkl"))
        content = archive.read(record)
    data = bytearray(Path("in.pt").read_bytes())
    data[data.index(content, record.header_offset)] ^= 1
    Path("in.pt").write_bytes(data)
    ckpt("check", "in.pt", code=1)


def test_check_fails_for_source_that_loading_would_run():
    torch.save(torch.fx.symbolic_trace(nn.Sequential(nn.Linear(2, 2))), "in.pt")
    assert "reduce_graph_module" in ckpt("check", "in.pt", code=1).stdout


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("hole", [slice(-100_000, None), slice(-300, None), slice(-300_000, -200_000)])
def test_recover_does_not_take_an_unfinished_download_s_zeros_for_weights(legacy, hole):
    weights = {f"layers.{index}.weight": torch.randn(200, 200) for index in range(5)}
    torch.save(weights, "whole", _use_new_zipfile_serialization=False) if legacy else save_file(
        weights, "whole"
    )
    data = bytearray(Path("whole").read_bytes())
    data[hole] = bytes(len(data[hole]))
    Path("cut").write_bytes(data)
    lost = {entry["path"] for entry in ckpt_json("recover", "cut", "out.pt", code=1)["lost"]}
    assert len(lost) == 1
    assert_same_values({name: weights[name] for name in weights.keys() - lost}, load("out.pt"))
    ckpt("recover", "cut", "filled.pt", "--fill-from", "whole", code=1)
    assert_same_values(weights, load("filled.pt"))
    ckpt("recover", "cut", "zeros.pt", "--accept-zeros")


def test_recover_takes_whole_tensors_of_zeros_between_others_for_true():
    weights = {
        "a.weight": torch.randn(200, 200),
        "b.lora_B": torch.zeros(200, 200),
        "c.weight": torch.randn(9),
        "d.bias": torch.zeros(9),
    }
    save_file(weights, "in.safetensors")
    ckpt("recover", "in.safetensors", "out.pt")
    assert_same_values(weights, load("out.pt"))


def test_check_and_publish_refuse_a_download_that_stopped_halfway():
    save_file({f"layers.{index}.weight": torch.randn(64, 64) for index in range(5)}, "whole.safetensors")
    data = Path("whole.safetensors").read_bytes()
    Path("cut.safetensors").write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
    ckpt("check", "cut.safetensors", code=1)
    assert "--accept-zeros" in refusal("publish", "cut.safetensors", "release", "--name", "net")
    ckpt("check", "cut.safetensors", "--accept-zeros")


def trainer_s_folder(name, moment):
    os.mkdir(name)
    save_file({"fc.weight": torch.ones(40)}, f"{name}/model.safetensors")
    torch.save({"state": {0: {"exp_avg": moment}}, "param_groups": [{"params": [0]}]}, f"{name}/optimizer.pt")
    Path(name, "trainer_state.json").write_bytes(os.urandom(2000))


def test_diff_and_recover_do_not_pass_over_the_optimizer_beside_hub_weights():
    trainer_s_folder("a", torch.ones(40))
    trainer_s_folder("b", torch.zeros(40))
    assert "optimizer.pt" in ckpt("diff", "a", "b", code=1).stdout
    ckpt("diff", "a", "b", "--weights")
    os.truncate("a/optimizer.pt", 300)
    assert [entry["path"] for entry in ckpt_json("recover", "a", "out.pt", code=1)["lost"]] == [
        "optimizer.pt"
    ]


def test_check_reads_every_block_of_a_packed_folder():
    trainer_s_folder("run", torch.ones(40))
    ckpt("pack", "run", "run.ckz")
    ckpt("check", "run.ckz")
    flip_bit(
        "run.ckz", torch.frombuffer(bytearray(Path("run/trainer_state.json").read_bytes()), dtype=torch.uint8)
    )
    assert "trainer_state.json" in ckpt("check", "run.ckz", code=1).stdout
