"""The trainer keeps good checkpoints, obeys its config, and `verify` compares all that it is given."""

import os
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
import torch

from configs import built_in, written
from judge import load
from processes import wait_until
from program import BINARY, ckpt, ckpt_json, files_in, refusal


@pytest.mark.parametrize("strategy", ["single", "zero"])
def test_overflowed_moments_do_not_replace_a_checkpoint(strategy):
    data = {"input": torch.randn(32, 192), "target": torch.arange(32) % 2}
    torch.save(data, "data.pt")
    dataset = {"train": {"name": "tensors", "path": "data.pt", "batchsize_per_replica": 8}}
    train = [
        "train",
        written(built_in(dataset=dataset, optimizer={"name": "adam", "lr": 0.001})),
        "--strategy",
        strategy,
        "--out",
        "run",
    ]
    last = ckpt_json(*train, "--steps", 2)["checkpoint"]
    before = files_in("run")
    data["input"][:, 0] = 1e30
    torch.save(data, "data.pt")
    assert "exp_avg_sq has NaN or infinity" in ckpt(*train, "--resume", last, code=2).stderr
    assert files_in("run") == before


def test_two_runs_cannot_share_a_folder():
    endless = written(built_in(num_epochs=10**6))
    with subprocess.Popen([BINARY, "train", endless, "--out", "run", "-q"]) as first:
        try:
            wait_until(Path("run/last.pt").exists)
            assert "another run is saving" in ckpt("train", "--out", "run", "--force", code=2).stderr
        finally:
            first.terminate()


@pytest.mark.parametrize("strategy", ["single", "fsdp"])
def test_a_checkpoint_that_arrives_during_a_run_survives(strategy):
    torch.save({"fc.weight": torch.ones(2)}, "mine.pt")
    mine = Path("mine.pt").read_bytes()
    last = Path("run/last" if strategy == "fsdp" else "run/last.pt")
    train = [
        BINARY,
        "train",
        written(built_in(num_epochs=10**6)),
        "--strategy",
        strategy,
        "--out",
        "run",
        "-q",
        "-f",
    ]
    with subprocess.Popen(train) as run:
        try:
            wait_until(last.exists)
            os.replace("mine.pt", "run/last.pt")
            for _ in range(2):
                written_at = last.stat().st_mtime_ns
                wait_until(lambda: run.poll() is not None or last.stat().st_mtime_ns != written_at)  # noqa: B023
        finally:
            run.terminate()
    assert Path("run/last.pt").read_bytes() == mine


def test_another_run_s_phases_need_force():
    os.mkdir("run")
    Path("run/model_phase-0_end.torch").write_text("the only copy")
    assert "another run's checkpoint" in refusal("train", "--out", "run", "--layout", "classy")


def test_a_changed_hyperparameter_needs_a_choice_and_a_private_run_stays_private():
    old, new = (written(built_in(optimizer={"name": "sgd", "lr": lr}), f"{lr}.json") for lr in (0.05, 0.0005))
    ckpt("train", old, "--steps", 2, "--out", "run")
    os.chmod("run/last.pt", 0o600)
    resume = ["train", new, "--steps", 1, "--resume", "run/last.pt", "--out"]
    assert '"lr" at 0.05' in refusal(*resume, "out")
    for choice, lr in ("config", 0.0005), ("saved", 0.05):
        ckpt(*resume, choice, "--hyperparameters", choice)
        assert load(f"{choice}/last.pt")["optimizer"]["param_groups"][0]["lr"] == lr
        assert os.stat(f"{choice}/last.pt").st_mode & 0o077 == 0


def listening_addresses(pid):
    sockets = set()
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):  # closed since it was listed
            sockets.add(os.readlink(link))
    rows = [
        row.split() for table in Path("/proc/net").glob("tcp*") for row in table.read_text().splitlines()[1:]
    ]
    return [row[1].split(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]


@pytest.mark.parametrize("address", ["127.0.0.1", "localhost"])
def test_a_local_job_listens_on_loopback_alone(address):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        job = {
            "RANK": "0",
            "WORLD_SIZE": "2",
            "MASTER_ADDR": address,
            "MASTER_PORT": str(free.getsockname()[1]),
        }
    with subprocess.Popen(
        [BINARY, "train", "--out", "run"], env=os.environ | job
    ) as rank:  # it waits for rank 1
        try:
            store_and_gloo = wait_until(lambda: len(found := listening_addresses(rank.pid)) > 1 and found)
        finally:
            rank.kill()
    assert set(store_and_gloo) == {"0100007F"}


def test_verify_compares_all_that_both_hold_and_names_wrappers():
    ckpt("train", "--nproc", 2, "--steps", 3, "--out", "run")
    saved = load("run/last.pt")
    average = {key.removeprefix("module."): value + 0.01 for key, value in saved["model"].items()}
    saved |= {"model_ema": average, "scaler": {"scale": 1024.0}}
    torch.save(saved, "original.pt")
    ckpt("strip-prefix", "original.pt", "plain.pt")
    assert "loads strictly" in ckpt("verify", "plain.pt", "--against", "original.pt", "--steps", 1).stdout

    spoilt = {"model_ema": {key: value * 0 for key, value in average.items()}, "scaler": {"scale": 1.0}}
    torch.save(saved | spoilt | {"data": saved["data"] | {"batch": 0}}, "spoilt.pt")
    result = ckpt_json("verify", "spoilt.pt", "--against", "original.pt", "--steps", 1, code=1)
    failed = {check["check"] for check in result["checks"] if not check["passed"]}
    assert failed == {"same model_ema", "same scaler", "same data", "same position in the data"}
    assert any("module." in note["text"] for note in result["notes"])
    ckpt("convert", "original.pt", "less.pt", "--exclude", "model_ema")
    assert (
        "both have model_ema"
        in ckpt("verify", "less.pt", "--against", "original.pt", "--steps", 1, code=1).stdout
    )
