"""An output goes where the user said, and leaves the place as its users need it."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
import torch

from faults import can_mount, finish, save_run, start, stopped_at
from program import BINARY, ckpt, files_in, refusal


def test_the_current_folder_is_filled_and_stays_the_same_folder():
    save_run("in.pt", 1)
    os.mkdir("model")
    Path("model/config.json").write_text("{}")
    inode = os.stat("model").st_ino
    for options in [], ["--force", "--max-shard-size", "20B"], ["--force"]:
        ckpt("convert", "../in.pt", ".", "--format", "hub", *options, cwd="model")
        ckpt("diff", "--weights", "in.pt", "model")
    assert sorted(os.listdir("model")) == ["config.json", "model.safetensors"]
    assert os.stat("model").st_ino == inode


@pytest.mark.skipif(not can_mount(), reason="needs user namespaces")
def test_a_volume_takes_a_folder_and_then_another():
    save_run("in.pt", 1)
    os.mkdir("out")
    write = '"$0" reshard in.pt out --to dcp'
    steps = [
        "mount -t tmpfs none out",
        "mkdir out/lost+found",
        write,
        f"{write} --force",
        "test -f out/.metadata",
    ]
    script = " && ".join(steps)
    subprocess.run(["unshare", "-rm", "sh", "-c", script, BINARY], check=True, capture_output=True)


@pytest.mark.skipif(os.getuid() != 0, reason="only root may give a file away")
def test_what_is_replaced_keeps_its_owner_and_group():
    save_run("in.pt", 1)
    ckpt("reshard", "in.pt", "run", "--to", "dcp")
    paths = ["in.pt", "run", "run/.metadata"]
    for path in paths:
        os.chown(path, 1234, 4321)
    os.chmod("run", 0o2770)
    ckpt("reshard", "in.pt", "run", "--to", "dcp", "--world-size", 2, "--force")
    ckpt("strip-prefix", "in.pt", "--in-place")
    assert {(os.stat(path).st_uid, os.stat(path).st_gid) for path in paths} == {(1234, 4321)}
    assert os.stat("run/__1_0.distcp").st_gid == 4321


@pytest.mark.parametrize("has_weights", [False, True])
def test_of_two_writers_to_one_folder_the_later_is_refused(has_weights, flag):
    save_run("first.pt", 1)
    save_run("second.pt", 2)
    os.mkdir("out")
    if has_weights:
        ckpt("convert", "first.pt", "out", "--format", "hub", "--max-shard-size", "20B")
    slow = stopped_at("convert first.pt out --format hub --max-shard-size 20B --force", "write 1", flag)
    ckpt("convert", "second.pt", "out", "--format", "hub", "--force")
    assert "another program wrote it" in finish(slow)
    assert os.listdir("out") == ["model.safetensors"]
    ckpt("diff", "--weights", "second.pt", "out")


@pytest.mark.parametrize(("days", "is_cleared"), [(0, False), (3, True)])
def test_without_locks_only_an_old_leftover_is_cleared(days, is_cleared, flag):
    save_run("in.pt", 1)
    start("convert in.pt out", f"write 1 {-signal.SIGKILL}", flag).wait()
    (leftover,) = Path().glob(".ckpt-*")
    os.utime(leftover, (time.time() - days * 86400,) * 2)
    assert start("convert in.pt out", "lock 1 38", flag).wait() == 0  # ENOSYS
    assert leftover.exists() != is_cleared


def test_a_folder_protects_its_own_files_and_no_others():
    save_run("in.pt", 1)
    ckpt("reshard", "in.pt", "run", "--to", "deepspeed")
    for member in filter(Path.is_file, Path("run").rglob("*")):
        assert "it is an input" in refusal("convert", "run", member, "--weights-only", "--force")
    for _ in range(2):
        ckpt("convert", "run", "run/optimizer.pt", "--at", "optimizer", "--force")


def test_the_parameter_list_is_an_input_too():
    save_run("in.pt", 1)
    Path("params.json").write_text('[["module.a"]]')
    assert "it is an input" in refusal(
        "convert", "in.pt", "params.json", "--params", "params.json", "--force"
    )


def test_each_moved_base_of_a_chain_can_be_named():
    weight = torch.randn(64, 64)
    for step in range(3):
        torch.save({"fc.weight": weight + step / 1000}, f"{step}.pt")
    ckpt("pack", "1.pt", "1.ckz", "--base", "0.pt")
    ckpt("pack", "2.pt", "2.ckz", "--base", "1.ckz")
    os.remove("1.pt")
    os.renames("0.pt", "archive/first.pt")
    ckpt("diff", "2.ckz", "2.pt", "--base", "archive/first.pt")
    os.renames("1.ckz", "elsewhere/second.ckz")
    before = files_in(".")
    ckpt("unpack", "2.ckz", "back.pt", "--base", "archive/first.pt", "--base", "elsewhere/second.ckz")
    assert Path("back.pt").read_bytes() == before[Path("2.pt")]
