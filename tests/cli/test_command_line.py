"""The rules that all commands share: bad input, outputs, signals and streams."""

import os
import resource
import signal
import subprocess
import time
from pathlib import Path

import pytest
import safetensors.torch
import torch

from judge import assert_same, assert_same_values, load
from program import BINARY, ROOT, ckpt, refusal
from training import Net


@pytest.fixture(autouse=True)
def _input(_in_scratch_folder):
    torch.save(Net().state_dict(), "in.pt")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "LFS"),
        (b"<!DOCTYPE html><html>404</html>", "HTML"),
        (bytes(4096), "zeros"),
    ],
)
def test_a_foreign_file_is_called_what_it_is(content, cause):
    Path("model.pt").write_bytes(content)
    assert cause in refusal("strip-prefix", "model.pt", "out.pt")


@pytest.mark.parametrize("form", ["zip", "legacy", "safetensors"])
def test_a_file_cut_anywhere_is_refused(form):
    if form == "safetensors":
        safetensors.torch.save_file(Net().state_dict(), "in.pt")
    else:
        torch.save(Net().state_dict(), "in.pt", _use_new_zipfile_serialization=form == "zip")
    content = Path("in.pt").read_bytes()
    for size in [*range(1, len(content), 97), len(content) - 1]:
        Path("cut.pt").write_bytes(content[:size])
        assert refusal("convert", "cut.pt", "out.pt").startswith("ckpt: cut.pt: ")


def test_no_flipped_bit_in_a_zip_changes_the_result():
    content = Path("in.pt").read_bytes()
    for position in range(0, len(content), 13):
        damaged = bytearray(content)
        damaged[position] ^= 1 << position % 8
        Path("damaged.pt").write_bytes(damaged)
        code = ckpt("convert", "damaged.pt", "out.pt", "--force", code=None).returncode
        assert code in (0, 2)
        if code == 0:
            assert_same(Net().state_dict(), load("out.pt"))


def test_a_folder_of_several_checkpoints_lists_them():
    os.link("in.pt", "other.pt")
    assert "It holds in.pt, other.pt" in refusal("inspect", ".")
    os.remove("in.pt")
    assert "opened other.pt" in ckpt("inspect", ".").stderr


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ([], "name a command"),
        (["convert", "in.pt", "out.pt", "--dtype", ""], "expected a dtype"),
        (["strip"], "unknown command"),
        (["convert", "in.pt"], "name an output"),
        (["convert", "in.pt", "out.pt", "--in-place"], "not both"),
        (["convert", "in.pt", "out.pt", "--typo"], "--typo"),
        (["convert", "in.pt", "out.pt", "--dtype", "fp17"], "expected a dtype"),
        (["convert", "in.pt", "out.pt", "--threads", "0"], "from 1"),
        (["convert", "in.pt", "out.pt", "--max-shard-size", "1GB"], "--format hub"),
        (["convert", "in.pt", "out.pt", "--tag", "x"], "DeepSpeed"),
        (["convert", "missing.pt", "out.pt"], "No such file"),
        (["convert", "in.pt", "nowhere/out.pt"], "no folder"),
        (["convert", "in.pt", "in.pt", "--force"], "--in-place"),
        (["convert", "in.pt", "--in-place", "--format", "safetensors"], "cannot change its format"),
        (["convert", "in.pt", ".", "--format", "hub", "--force"], "checkpoint"),
    ],
)
def test_usage_errors(arguments, reason):
    assert reason in refusal(*arguments)


def test_an_existing_output_needs_force_and_a_dry_run_writes_nothing():
    assert "would write out.pt" in ckpt("convert", "in.pt", "out.pt", "--dry-run").stdout
    assert os.listdir() == ["in.pt"]
    Path("out.pt").write_text("precious")
    assert "--force" in refusal("convert", "in.pt", "out.pt")
    assert ckpt("convert", "in.pt", "out.pt", "--force", "--sync", "-q").stdout == ""
    assert_same(Net().state_dict(), load("out.pt"))


def test_a_failed_write_keeps_the_old_file():
    Path("out.pt").write_text("precious")
    error = refusal(
        "convert",
        "in.pt",
        "out.pt",
        "--force",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
    )
    assert "out.pt" in error


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_nothing_behind(number):
    torch.save({"fc.weight": torch.ones(1).expand(2**29)}, "in.pt")
    with subprocess.Popen(
        [BINARY, "convert", "in.pt", "out.safetensors"],
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        while len(os.listdir()) == 1 and process.poll() is None:
            time.sleep(0.001)
        process.send_signal(number)
    assert (process.returncode, os.listdir()) == (-number, ["in.pt"])


def test_a_full_standard_output_is_trouble():
    with open("/dev/full", "w") as full:
        assert (
            subprocess.run([BINARY, "hash", "in.pt"], stdout=full, stderr=subprocess.DEVNULL).returncode == 2
        )


def test_the_samples_are_one_training_run_saved_in_two_ways():
    ckpt("strip-prefix", ROOT / "samples/ddp.pt", "plain.pt")
    ckpt("consolidate", ROOT / "samples/fsdp-step-3", "full.pt")
    torch.testing.assert_close(load("plain.pt")["model"], load("full.pt")["model"])
    subprocess.run(
        [BINARY.with_name("export-weights"), ROOT / "samples/ddp.pt", "out.safetensors"], check=True
    )
    want = {key: tensor.bfloat16() for key, tensor in load("plain.pt")["model"].items()}
    assert_same_values(want, safetensors.torch.load_file("out.safetensors"))


def test_the_checkpoint_that_keys_are_fitted_to_is_an_input():
    torch.save(Net().state_dict(), "like.pt")
    assert "it is an input" in refusal("rename", "in.pt", "like.pt", "--like", "like.pt", "--force")
