import json
import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

import moved_runs
from faults import INJECTOR
from hub_models import llama, save_model
from judge import assert_same_values, flip_bit, load
from program import BINARY, ckpt, ckpt_json, files_in, refusal
from python_sharded import read_dcp
from training import Net, adamw, run_on_ranks, train

LAYOUTS = ["dcp", "deepspeed", "zero"]


@pytest.fixture(scope="module")
def moved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("moved")
    run_on_ranks(2, folder, partial(moved_runs.ddp, "ddp"), partial(moved_runs.zero, "zero"))
    (folder / "params.json").write_text(json.dumps(moved_runs.parameter_names("module.")))
    options = ["--world-size", 3, "--params", folder / "params.json"]
    to_fsdp2 = moved_runs.recipe(folder / "ddp.pt", folder / "as-dcp", "--to", "dcp", *options[2:])
    to_zero = moved_runs.recipe(folder / "zero", folder / "as-zero", "--to", "zero", *options)
    run_on_ranks(
        3,
        folder,
        partial(moved_runs.fsdp2, "ddp-moved", to_fsdp2),
        partial(moved_runs.fsdp2, "ddp-control", to_fsdp2, fresh_moments=True),
        partial(moved_runs.zero, "zero-moved", to_zero),
        partial(moved_runs.zero, "zero-control", to_zero, fresh_moments=True),
    )
    return folder


@pytest.mark.parametrize("run", ["ddp", "zero"])
def test_a_run_goes_on_at_another_size_and_not_without_its_moments(moved, run):
    assert moved_runs.distance(moved, run, f"{run}-moved") < 1e-6
    assert moved_runs.distance(moved, run, f"{run}-control") > 1e-3


def test_positions_that_cannot_be_named_ask_for_params(moved):
    assert "--params" in refusal("reshard", moved / "ddp.pt", "out", "--to", "dcp")
    ckpt("reshard", moved / "ddp.pt", "out", "--to", "dcp", "--weights-only", "--strip-prefix")
    assert list(read_dcp("out")) == ["model"]
    assert "stem.weight" in read_dcp("out")["model"]


def save_run(path="run.pt", make_optimizer=adamw, **more):
    """Returns what was saved, with the optimizer's state under names."""
    model = Net()
    optimizer = make_optimizer(model.parameters())
    train(model, optimizer, 0, 2)
    state, names = optimizer.state_dict(), list(model.state_dict())
    torch.save({"model": model.state_dict(), "optimizer": state, **more}, path)
    named = {names[index]: moments for index, moments in state["state"].items()}
    groups = [group | {"params": names} for group in state["param_groups"]]
    return {"model": dict(model.state_dict()), "optimizer": {"state": named, "param_groups": groups}, **more}


@pytest.mark.parametrize("ranks", [1, 3, 16])
def test_pytorch_reads_back_all_that_a_dict_can_hold(ranks):
    extra = {
        "strided": torch.randn(6, 4, 3, 3).to(memory_format=torch.channels_last),
        "empty": torch.empty(0, 3),
        "scalar": torch.tensor(3, dtype=torch.int16),
        "flags": torch.rand(5) > 0.5,
        "nested": [None, {"a": torch.randn(3).bfloat16()}, [torch.randn(2, dtype=torch.complex128)]],
        "tuple": (torch.ones(2), 1),
        "nothing": {},
    }
    want = save_run(extra=extra)
    ckpt("reshard", "run.pt", "out", "--to", "dcp", "--world-size", ranks, "--max-shard-size", "4KB")
    got = read_dcp("out")
    assert got["optimizer"].pop("param_groups") == want["optimizer"].pop("param_groups")
    assert_same_values(want, got)
    assert ckpt_json("inspect", "out")["world_size"] == ranks


def test_the_circle_through_every_layout_loses_nothing():
    want = save_run(epoch=7)
    source = "run.pt"
    for step, (layout, ranks) in enumerate(
        [("zero", 3), ("deepspeed", 2), ("dcp", 5), ("zero", 1), ("dcp", 2)]
    ):
        ckpt("reshard", source, source := f"step{step}", "--to", layout, "--world-size", ranks)
    got = read_dcp(source)
    assert (got["optimizer"]["param_groups"], got["epoch"]) == (want["optimizer"]["param_groups"], 7)
    assert_same_values((want["model"], want["optimizer"]["state"]), (got["model"], got["optimizer"]["state"]))


def test_step_keeps_its_type_but_for_deepspeed():
    saved = save_run()
    for state in saved["optimizer"]["state"].values():
        state["step"] = 2
    torch.save(saved, "run.pt")
    for layout in LAYOUTS:
        ckpt("reshard", "run.pt", layout, "--to", layout, "--world-size", 2)
    assert type(read_dcp("dcp")["optimizer"]["state"]["head.bias"]["step"]) is int
    assert type(load("zero/optimizer-rank1-of-2.pt")["state"][0]["step"]) is int
    assert_same_values(torch.tensor(2.0), load("deepspeed/universal/zero/head.bias/step.pt"))


def test_what_a_layout_cannot_hold_is_named():
    save_run(make_optimizer=torch.optim.Adafactor)
    assert "--weights-only" in refusal("reshard", "run.pt", "out", "--to", "deepspeed")
    lines = moved_runs.recipe("run.pt", "out", "--to", "deepspeed", "--weights-only")
    lines += moved_runs.recipe("run.pt", "dcp", "--to", "dcp", "--weights-only")
    exec(lines, {"torch": torch, "model": (model := Net())})
    assert_same_values(load("run.pt")["model"], model.state_dict())

    save_run(make_optimizer=partial(torch.optim.SGD, momentum=0.9), milestones={3: 1})
    assert "stage 3" in ckpt("reshard", "run.pt", "sgd", "--to", "deepspeed").stderr
    assert "milestones" in ckpt("reshard", "run.pt", "keys", "--to", "dcp").stderr
    assert "--world-size" in refusal("reshard", "run.pt", "other", "--to", "zero")
    assert "--to" in refusal("reshard", "run.pt", "other")
    torch.save({"a.b": torch.ones(1), "a": {"b": torch.ones(1)}}, "clash.pt")
    assert '"a.b"' in refusal("reshard", "clash.pt", "other", "--to", "dcp")


def test_a_parameters_name_cannot_leave_the_folder():
    state = {"state": {"../../x": {"exp_avg": torch.ones(2)}}, "param_groups": [{"params": ["../../x"]}]}
    torch.save({"model": {"../../x": torch.ones(2)}, "optimizer": state}, "run.pt")
    assert "not a valid file name" in refusal("reshard", "run.pt", "out", "--to", "deepspeed")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_replacing_and_damage(layout):
    saved = save_run()
    to = ["--to", layout, "--world-size", 2]
    for old in LAYOUTS:
        ckpt("reshard", "run.pt", f"was-{old}", "--to", old, "--world-size", 3)
        assert "--force" in refusal("reshard", "run.pt", f"was-{old}", *to)
        assert "input" in refusal("reshard", f"was-{old}", f"was-{old}", *to, "--force")
        ckpt("reshard", "run.pt", f"was-{old}", *to, "--force")
    assert files_in("was-dcp") == files_in("was-deepspeed") == files_in("was-zero")
    flip_bit("run.pt", saved["optimizer"]["state"]["neck.weight"]["exp_avg"])
    assert "CRC" in refusal("reshard", "run.pt", "out", *to)


def under_torchrun(*arguments, through=()):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--no-python", "--nproc-per-node", "3"]
    meeting = ["--standalone", "--local-addr", "127.0.0.1"]
    command = [*launcher, *meeting, *through, BINARY, *map(str, arguments), "--distributed"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize(
    "command",
    [
        "reshard --to dcp --world-size 4",
        "reshard --to deepspeed",
        "consolidate --format hub --max-shard-size 300B --dtype bfloat16",
    ],
)
def test_three_workers_write_the_bytes_of_one(command):
    save_run()
    ckpt("reshard", "run.pt", "in", "--to", "zero", "--world-size", 2)
    ckpt(*command.split(), "in", "alone")
    job = under_torchrun(*command.split(), "in", "together")
    assert job.communicate()[0].count("wrote together") == 1
    assert job.returncode == 0
    assert files_in("alone") == files_in("together")
    assert sorted(os.listdir()) == ["alone", "in", "run.pt", "together"]


def test_three_workers_export_the_bytes_of_one():
    save_model("run", llama())
    ckpt("export", "run", "alone", "--max-shard-size", "3kB")
    job = under_torchrun("export", "run", "together", "--max-shard-size", "3kB")
    assert job.communicate()[0].count("wrote together") == 1
    assert files_in("alone") == files_in("together")


def test_damage_fails_the_job():
    flip_bit("run.pt", save_run()["model"]["neck.weight"])
    job = under_torchrun("reshard", "run.pt", "out", "--to", "dcp", "--world-size", 3)
    assert "neck.weight" in job.communicate()[1]
    assert job.returncode != 0
    assert not Path("out").exists()
    assert "torchrun" in refusal("reshard", "run.pt", "out", "--to", "dcp", "--distributed")


def test_a_rerun_after_a_killed_worker_keeps_the_sound_parts(flag):
    torch.save({f"layer{index}.weight": torch.randn(12, 1000) for index in range(300)}, "run.pt")
    command = ["reshard", "run.pt", "out", "--to", "dcp", "--world-size", 3, "--max-shard-size", "1KB"]
    killed_at_a_write = ["env", f"LD_PRELOAD={INJECTOR}", f"CKPT_FAULT=write 100 {-signal.SIGKILL} {flag}"]
    job = under_torchrun(*command, through=killed_at_a_write)
    job.communicate()
    assert flag.exists()
    assert job.returncode != 0
    assert not Path("out").exists()

    damaged, kept = (next(Path().glob(f".*/files/{name}")) for name in first_finished_files(2))
    damaged.write_bytes(damaged.read_bytes()[::-1])
    written_at = kept.stat().st_mtime_ns
    job = under_torchrun(*command)
    job.communicate()
    assert job.returncode == 0
    assert Path("out", kept.name).stat().st_mtime_ns == written_at
    ckpt(*[word if word != "out" else "alone" for word in command])
    assert files_in("alone") == files_in("out")
    assert sorted(os.listdir()) == ["alone", "out", "run.pt"]


def first_finished_files(count):
    receipts = [receipt.read_text().split() for receipt in Path().glob(".*/files/.receipt-*")]
    return [words[1] for words in receipts if words[1:] and words[1].endswith(".distcp")][:count]


def resume_with_the_dcp_lines(model, optimizer, *arguments):
    exec(
        ckpt_json("reshard", *arguments, "--to", "dcp")["recipe"],
        {"torch": torch, "model": model, "optimizer": optimizer},
    )


def test_the_dcp_lines_bring_every_setting_and_pass_over_empty_groups():
    model = Net()
    optimizer = torch.optim.SGD(
        [{"params": model.named_parameters(), "initial_lr": 0.5}], lr=0.1, momentum=0.9
    )
    train(model, optimizer, 0, 2)
    state = optimizer.state_dict()
    state["param_groups"].insert(0, state["param_groups"][0] | {"params": [], "param_names": [], "lr": 7.0})
    torch.save({"teacher": Net().state_dict(), "model": model.state_dict(), "optimizer": state}, "run.pt")

    fresh = Net()
    plain = torch.optim.SGD(fresh.parameters())
    resume_with_the_dcp_lines(fresh, plain, "run.pt", "out")
    assert plain.param_groups[0]["initial_lr"] == 0.5
    train(model, optimizer, 2, 2)
    train(fresh, plain, 2, 2)
    assert_same_values(model.state_dict(), fresh.state_dict())

    assert "teacher" in ckpt("reshard", "run.pt", "again", "--to", "dcp").stderr
    assert "--exclude" in refusal("reshard", "run.pt", "one", "--to", "deepspeed")
    ckpt("reshard", "run.pt", "one", "--to", "deepspeed", "--exclude", "teacher")
    ckpt("reshard", "run.pt", "teacher", "--to", "dcp", "--weights-only", "--at", "teacher")
    assert_same_values(dict(Net().state_dict()), read_dcp("teacher")["model"])


def test_the_dcp_lines_refuse_other_groups_and_load_a_compiled_models_names():
    model = moved_runs.RichNet()
    optimizer = torch.optim.AdamW(moved_runs.groups_of(model))
    train(model, optimizer, 0, 1)
    weights = {f"_orig_mod.{key}": tensor for key, tensor in model.state_dict().items()}
    torch.save({"model": weights, "optimizer": optimizer.state_dict()}, "run.pt")
    Path("params.json").write_text(json.dumps(moved_runs.parameter_names("_orig_mod.")))
    arguments = ["run.pt", "out", "--force", "--params", "params.json"]

    fresh = moved_runs.RichNet(blank=True)
    groups = moved_runs.groups_of(fresh)
    with pytest.raises(AssertionError, match="other groups"):
        resume_with_the_dcp_lines(fresh, torch.optim.AdamW(groups[::-1]), *arguments)
    with pytest.raises(ValueError, match="zip"):
        resume_with_the_dcp_lines(fresh, torch.optim.AdamW(fresh.parameters()), *arguments)
    resume_with_the_dcp_lines(fresh, torch.optim.AdamW(groups), *arguments)
    assert_same_values(model.state_dict(), fresh.state_dict())


def test_replacing_keeps_the_users_own_files():
    save_run()
    ckpt("reshard", "run.pt", "out", "--to", "deepspeed")
    Path("out/universal/notes.txt").write_text("mine")
    ckpt("reshard", "run.pt", "out", "--to", "dcp", "--force")
    assert sorted(map(str, files_in("out"))) == [
        ".metadata",
        "__0_0.distcp",
        "universal",
        "universal/notes.txt",
    ]
