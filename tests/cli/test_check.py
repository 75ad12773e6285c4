import argparse
import os
import pickle
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
import torch
from torch import nn

from judge import flip_bit, load
from program import ROOT, ckpt, ckpt_json, refusal
from training import Net, adamw, train


def findings(path, *flags, code):
    return [
        (entry["kind"], entry["subject"], entry["fails"])
        for entry in ckpt_json("check", path, *flags, code=code)["findings"]
    ]


def trained():
    model = Net()
    optimizer = adamw(model.parameters())
    train(model, optimizer, 0, 1)
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict()}


def save_pickle(path, content):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", content)
        archive.writestr("archive/version", "3\n")


def test_a_sound_checkpoint_passes():
    torch.save(trained(), "in.pt")
    done = ckpt("check", "in.pt", "--strict")
    assert (done.stdout, done.stderr) == ("in.pt: OK, 56 tensors read\n", "")
    ckpt("convert", "in.pt", "out.safetensors")
    assert "no checksum" in ckpt("check", "out.safetensors").stderr


def test_flipped_bits_are_named_by_check_and_refused_by_the_rest():
    tree = trained()
    torch.save(tree, "in.pt")
    flip_bit("in.pt", tree["model"]["neck.weight"])
    flip_bit("in.pt", tree["optimizer"]["state"][0]["exp_avg"])
    assert findings("in.pt", code=1) == [
        ("damage", "model/neck.weight", True),
        ("damage", "optimizer/state/0/exp_avg", True),
    ]
    for command in (
        ["convert", "in.pt", "out.pt"],
        ["convert", "in.pt", "out.safetensors", "--dtype", "bfloat16"],
        ["strip-prefix", "in.pt", "--in-place"],
        ["average", "in.pt", "in.pt", "-o", "out.pt"],
        ["hash", "--weights", "in.pt"],
        ["inspect", "--stats", "in.pt"],
        ["publish", "in.pt", "release", "--name", "net"],
    ):
        assert "neck.weight" in refusal(*command)


def test_non_finite_values_fail_in_weights_but_not_in_metrics():
    tree = trained() | {"best_loss": torch.tensor(torch.inf)}
    torch.save(tree, "in.pt")
    assert findings("in.pt", code=0) == [("non-finite", "best_loss", False)]
    tree["model"]["head.bias"] = torch.tensor([torch.nan, -torch.inf]).bfloat16()
    torch.save(tree, "in.pt")
    assert "model/head.bias: 1 NaN and 1 infinite" in ckpt("check", "in.pt", code=1).stdout
    ckpt("check", "in.pt", "--allow-non-finite")


@pytest.mark.parametrize("keys", ["index", "name"])
def test_optimizer_state_must_fit_its_parameters(keys):
    torch.save(trained(), "in.pt")
    ckpt("convert", "in.pt", "keyed.pt", "--optimizer-keys", keys)
    assert findings("keyed.pt", code=0) == []
    tree = load("keyed.pt")
    tree["model"]["head.weight"] = torch.ones(10, 7)
    torch.save(tree, "in.pt")
    assert findings("in.pt", code=1) == [("optimizer", "optimizer", True)]


@pytest.mark.parametrize(
    "function", [os.system, eval, exec, subprocess.Popen, __import__, getattr, open, pickle.loads]
)
def test_globals_that_run_code_fail(function):
    torch.save({"model": Net().state_dict(), "x": function}, "in.pt")
    assert [(kind, fails) for kind, _, fails in findings("in.pt", code=1)] == [("runs-code", True)]
    if function is not getattr:
        assert "can run code" in refusal("publish", "in.pt", "release", "--name", "net")


def test_a_call_whose_result_is_thrown_away_is_seen():
    save_pickle("in.pt", b"\x80\x02cos\nsystem\nX\x04\x00\x00\x00true\x85R0}.")
    assert findings("in.pt", code=1) == [("runs-code", "os.system", True)]


def test_code_in_a_folders_metadata_is_seen():
    shutil.copytree(ROOT / "samples/fsdp-step-3", "run")
    assert findings("run", "--strict", code=0) == []
    metadata = pickle.loads(Path("run/.metadata").read_bytes())
    metadata.extra = eval
    Path("run/.metadata").write_bytes(pickle.dumps(metadata))
    assert findings("run", code=1) == [("runs-code", "builtins.eval", True)]


def test_unknown_classes_warn_and_fail_when_strict():
    torch.save({"args": argparse.Namespace()}, "in.pt")
    assert findings("in.pt", code=0) == [("unknown-class", "argparse.Namespace", False)]
    assert findings("in.pt", "--strict", code=1) == [("unknown-class", "argparse.Namespace", True)]


def test_all_that_torch_allows_is_allowed():
    names = [name.rpartition(".") for name in torch._weights_only_unpickler._get_allowed_globals()]
    save_pickle(
        "in.pt", b"\x80\x02(" + "".join(f"c{module}\n{name}\n" for module, _, name in names).encode() + b"l."
    )
    assert findings("in.pt", code=0) == []


def test_the_classes_are_those_that_torch_names():
    torch.save({"model": nn.Sequential(nn.Linear(2, 2)), "args": argparse.Namespace(path=Path())}, "in.pt")
    assert {subject for _, subject, _ in findings("in.pt", code=0)} == set(
        torch.serialization.get_unsafe_globals_in_checkpoint("in.pt")
    )


def test_a_protocol_that_weights_only_cannot_read():
    torch.save(Net().state_dict(), "in.pt", pickle_protocol=4)
    with pytest.raises(pickle.UnpicklingError):
        load("in.pt")
    assert findings("in.pt", "--strict", code=1) == [("unknown-class", "pickle protocol 4", True)]


@pytest.mark.parametrize(
    "kind", [torch.optim.LBFGS, torch.optim.Adam, torch.optim.Adafactor, torch.optim.Rprop]
)
def test_sound_optimizers_pass_with_a_parameter_outside_the_model(kind):
    model, loose = nn.Linear(2, 3), nn.Parameter(torch.ones(5))
    optimizer = kind([*model.parameters(), loose])

    def loss():
        total = model(torch.ones(2)).square().sum() + loose.square().sum()
        total.backward()
        return total

    optimizer.step(loss)
    torch.save(
        {"model": model.state_dict(), "log_alpha": loose, "optimizer": optimizer.state_dict()}, "in.pt"
    )
    assert findings("in.pt", code=0) == []
