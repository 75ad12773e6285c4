"""`zero` and `fsdp` take the steps that `ddp` takes, and their files are those of PyTorch's own."""

import os
import signal
import subprocess
import time
from functools import partial
from pathlib import Path

import pytest
import torch

import python_sharded
import python_trainer
from configs import CONVNET, MLP, SGD, TRANSFORMER, config_for, write_data, written
from judge import assert_same_values, flip_bit, load
from processes import children_of, state_of, wait_until
from program import BINARY, ckpt, ckpt_json, refusal
from training import run_on_ranks

ADAMW = {"name": "adamw", "lr": 0.001}
EMA = {"hooks": [{"name": "ema_model_weights", "decay": 0.9}]}
AGAINST_PYTHON = {
    "mlp": {"optimizer": ADAMW, "clip_grad_norm": 0.5},
    "transformer": {"model": TRANSFORMER, "optimizer": SGD | {"lr": 0.005}},
}
AGAINST_DDP = {
    "dropout-batchnorm-ema": {"model": MLP | {"dropout": 0.3, "use_batchnorm": True}, **EMA},
    "tied-frozen": {"model": TRANSFORMER, "frozen": ["position.*", "blocks.0.*"], "optimizer": ADAMW},
    "frozen-start": {"frozen": ["mlp.0.*"], "clip_grad_norm": 0.1},
    "unused": {"model": MLP | {"unused_dim": 1}, "distributed": {"find_unused_parameters": True}},
    "sync-batchnorm-larc": {
        "model": CONVNET,
        "optimizer": SGD | {"use_larc": True},
        "distributed": {"batch_norm_sync_mode": "pytorch"},
    },
    "autocast": {"amp_args": {"amp_type": "pytorch", "dtype": "bfloat16"}},
}


def batch_of_12(folder, ranks, frozen=(), **changes):
    config = config_for(folder, **changes)
    config["model"] = config["model"] | {"frozen": frozen} if frozen else config["model"]
    config["dataset"]["train"] |= {"batchsize_per_replica": 12 // ranks, "num_samples": 100}
    return config


def train(config, strategy, ranks, steps, out, *more):
    arguments = ["--strategy", *strategy.split(), "--nproc", ranks, "--steps", steps, "--out", out]
    return ckpt_json("train", written(config), *arguments, *more)


def tensors_of(path):
    ckpt("consolidate", path, "whole.pt", "--force", "--strip-prefix", "--optimizer-keys", "index")
    saved = load("whole.pt")
    return dict(saved["model"]), saved["optimizer"]["state"], dict(saved.get("ema", {}))


def assert_close(want, got):
    torch.testing.assert_close(got, want, rtol=1e-4, atol=2e-6)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    write_data(folder)
    return folder


@pytest.fixture(scope="module")
def runs(data):
    """All runs stay within the 8 whole batches of the first epoch, which any number of ranks deals alike."""
    jobs = []
    for name, changes in AGAINST_PYTHON.items():
        torch.save(python_trainer.make_model(config_for(data, **changes)).state_dict(), data / f"{name}.pt")
        config = written(batch_of_12(data, 2, **changes), data / "config.json")
        start = ["--resume", data / f"{name}.pt", "--steps", 4]
        ckpt("train", config, "--strategy", "fsdp", *start, "--out", data / f"{name}-our-half")
        on_3 = batch_of_12(data, 3, **changes)
        jobs += [
            partial(python_sharded.fsdp2, on_3, None, 0, 8, f"{name}-whole"),
            partial(python_sharded.fsdp2, on_3, None, 0, 4, f"{name}-half"),
            partial(python_sharded.fsdp2, on_3, f"{name}-our-half/last", 4, 8, f"{name}-from-ours"),
            partial(python_sharded.zero, on_3, 8, f"{name}-zero"),
        ]
    run_on_ranks(3, data, *jobs)
    return data


@pytest.mark.parametrize("name", AGAINST_PYTHON)
def test_fsdp2_and_we_resume_from_each_other_at_another_size(runs, name):
    def read(folder):
        saved = python_sharded.read_dcp(folder)
        return saved["model"], saved["optimizer"]["state"]

    config = batch_of_12(runs, 2, **AGAINST_PYTHON[name])
    ours = train(config, "fsdp", 2, 4, "ours", "--resume", runs / f"{name}-half")
    uninterrupted = read(runs / f"{name}-whole")
    assert_close(uninterrupted, read(ours["checkpoint"]))
    assert_close(uninterrupted, read(runs / f"{name}-from-ours"))
    with pytest.raises(AssertionError):
        assert_close(uninterrupted, read(runs / f"{name}-half"))


@pytest.mark.parametrize("name", AGAINST_PYTHON)
def test_zero_files_equal_those_of_zero_redundancy_optimizer(runs, name):
    train(batch_of_12(runs, 3, **AGAINST_PYTHON[name]), "zero", 3, 8, "ours", "--resume", runs / f"{name}.pt")
    for rank in range(3):
        want, got = load(runs / f"{name}-zero/rank{rank}.pt"), load(f"ours/last/optimizer-rank{rank}-of-3.pt")
        assert_close(want["optimizer"]["state"], got["state"])
        assert want["optimizer"]["param_groups"] == got["param_groups"]
        assert_close(want["model"], load("ours/last/model.pt")["model"])


@pytest.mark.parametrize("name", AGAINST_DDP)
def test_sharding_changes_nothing(data, name):
    """On 4 ranks, 5 rows give an uneven and an empty shard, and the test batches come out uneven."""
    # bfloat16, and batch norm over three samples, would magnify the order of a longer sum.
    ranks = 2 if name in ("autocast", "dropout-batchnorm-ema") else 4
    config = batch_of_12(data, ranks, **AGAINST_DDP[name])
    config["dataset"]["train"] |= {"num_samples": 96}
    config["dataset"]["test"] |= {"num_samples": 25}
    ddp = train(config, "ddp", ranks, 10, "ddp")
    for strategy in ["zero", "fsdp", "fsdp --checkpoint-activations"]:
        sharded = train(config, strategy, ranks, 10, strategy)
        assert_close(tensors_of(ddp["checkpoint"]), tensors_of(sharded["checkpoint"]))
        assert [phase["loss"] for phase in sharded["phases"]] == pytest.approx(
            [phase["loss"] for phase in ddp["phases"]], rel=1e-5
        )


@pytest.mark.parametrize("first", ["ddp", "zero", "fsdp"])
def test_any_strategy_resumes_from_any_between_two_steps(data, first):
    """A phase has 8 batches and a step takes 3, so gradients are waiting when the first phase is saved."""
    config = batch_of_12(data, 2, optimizer=ADAMW, simulated_global_batchsize=36, num_epochs=2, **EMA)
    config["dataset"]["train"]["num_samples"] = 96
    want = tensors_of(train(config, first, 2, 99, "whole")["checkpoint"])
    half = train(config | {"num_epochs": 1}, first, 2, 99, "half")["checkpoint"]
    for strategy, ranks in {"single": 1, "dp": 2, "ddp": 3, "zero": 4, "fsdp": 3, first: 2}.items():
        end = train(config, strategy, ranks, 99, strategy, "--resume", half, "--global-batch", 12)
        (assert_same_values if strategy == first else assert_close)(want, tensors_of(end["checkpoint"]))


def test_classy_visions_zero_deals_in_the_given_order_and_saves_the_gathered_form(data):
    config = batch_of_12(data, 2, optimizer={"name": "zero", "base_optimizer": SGD}, num_epochs=1, **EMA)
    result = ckpt_json(
        "train", written(config | {"use_sharded_ddp": True}), "--out", "zero", "--layout", "classy"
    )
    assert result["strategy"] == "zero"
    hands = [load(f"zero/last/optimizer-rank{rank}-of-2.pt")["state"].values() for rank in range(2)]
    assert [[state["momentum_buffer"].numel() for state in hand] for hand in hands] == [
        [768],
        [16, 256, 16, 80, 5],
    ]

    ckpt("train", written(config | {"optimizer": SGD}), "--nproc", 2, "--out", "ddp", "--layout", "classy")
    want, got = (load(f"{run}/checkpoint.torch")["classy_state_dict"] for run in ("ddp", "zero"))
    assert_same_values(want["optimizer"]["optim"], got["optimizer"]["optim"])
    assert_same_values((want["base_model"], want["hooks"]), (got["base_model"], got["hooks"]))


def test_a_change_of_strategy_leaves_one_last_checkpoint(data):
    config = batch_of_12(data, 2)
    last = train(config, "ddp", 2, 1, "run")["checkpoint"]
    for strategy in ["fsdp", "zero", "ddp"]:
        assert "exists" in refusal("train", "config.json", "--strategy", strategy, "--out", "run")
        last = train(config, strategy, 2, 1, "run", "--resume", last)["checkpoint"]
        assert list(Path("run").iterdir()) == [Path(last)]
    assert load(last)["step"] == 4


def test_damage_shows_though_no_rank_reads_a_whole_tensor(data):
    config = batch_of_12(data, 2)
    last = train(config, "ddp", 2, 1, "run")["checkpoint"]
    flip_bit(last, load(last)["model"]["module.mlp.0.weight"])
    error = refusal("train", "config.json", "--strategy", "fsdp", "--resume", last, "--out", "next")
    assert "mlp.0.weight" in error
    assert "CRC" in error


def start_large_run(data, strategy, *more):
    config = batch_of_12(data, 2, model=MLP | {"hidden_dims": [1024, 1024, 1024]}, num_epochs=10_000)
    config["dataset"] = {"train": config["dataset"]["train"] | {"num_samples": 12}}
    command = [BINARY, "train", written(config), "--strategy", strategy, "-q", *more]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


def staged_names(folder):
    return [name for top, _, names in os.walk(folder) if "/.ckpt-" in top for name in names]


def freeze_before_commit(rank):
    """Stops the rank while shards are staged, but not yet the file that makes them a checkpoint."""

    def is_half_written():
        names = staged_names("run/last")
        return any(name.endswith((".pt", ".distcp")) for name in names) and not (
            {"deal.json", ".metadata"} & set(names) or any(Path("run/last").glob("ckpt-replaced-*"))
        )

    if not is_half_written():
        return False
    os.kill(rank, signal.SIGSTOP)
    wait_until(lambda: state_of(rank) == "T")
    if is_half_written():
        return True
    os.kill(rank, signal.SIGCONT)
    return False


def test_an_fsdp_rank_reads_only_its_own_slices(data):
    assert start_large_run(data, "ddp", "--steps", "1", "--out", "run").wait() == 0
    size = Path("run/last.pt").stat().st_size
    read = {}
    for out, resume in {"fresh": [], "resumed": ["--resume", "run/last.pt"]}.items():
        run = start_large_run(data, "fsdp", "--nproc", "4", "--out", out, *resume)
        while run.poll() is None and not Path(out).exists():  # rank 0 makes it once all have loaded
            time.sleep(0.005)
        read[out] = [int(Path(f"/proc/{pid}/io").read_text().split()[1]) for pid in children_of(run)]
        run.terminate()
        run.wait()
    for fresh, resumed in zip(read["fresh"], read["resumed"], strict=True):
        assert 0.2 * size < resumed - fresh < 0.3 * size


@pytest.mark.parametrize("strategy", ["zero", "fsdp"])
@pytest.mark.parametrize("victim", [0, 1])
def test_killing_a_rank_during_a_save_keeps_the_previous_checkpoint(data, strategy, victim):
    run = start_large_run(data, strategy, "--out", "run")
    wait_until(Path("run/last").exists)
    rank = children_of(run)[victim]
    wait_until(lambda: freeze_before_commit(rank))
    os.kill(rank, signal.SIGKILL)
    assert run.wait() == 2
    assert f"rank {victim} died" in run.stderr.read()
    assert ckpt_json("check", "run/last")["passed"]
    for half_written in Path("run/last").glob(".*/files"):
        done = ckpt("inspect", half_written, code=None)
        # Rank 0 may have finished the staged files without the victim, and then they must be whole.
        if done.returncode == 0 and "model.pt, the only checkpoint" not in done.stderr:
            assert ckpt_json("check", half_written)["tensors"] == ckpt_json("check", "run/last")["tensors"]
    step = ckpt_json("inspect", "run/last")["step"]
    assert start_large_run(data, strategy, "--resume", "run/last", "--steps", "1", "--out", "run").wait() == 0
    assert ckpt_json("inspect", "run/last")["step"] == step + 1
    assert os.listdir("run") == ["last"]
    assert not staged_names("run")
