"""The options that choose weights mean the same on every command."""

import json
from pathlib import Path

import pytest
import torch
from torch import nn

from judge import assert_same, assert_same_values, load
from program import ckpt, ckpt_json, refusal


def encoder(classes=2):
    return nn.ModuleDict({"conv": nn.Conv2d(2, 3, 1), "bn": nn.BatchNorm2d(3), "fc": nn.Linear(3, classes)})


def moco():
    return nn.ModuleDict({"encoder_q": encoder(), "encoder_k": encoder()})


def without(start, weights):
    return {name: tensor for name, tensor in weights.items() if not name.startswith(start)}


def digest(*arguments):
    return [weights["digest"] for weights in ckpt_json("hash", "--weights", *arguments)["weights"]]


@pytest.fixture
def models():
    model, average = moco(), moco()
    wrapped = nn.DataParallel(model)
    averaged = torch.optim.swa_utils.AveragedModel(average)
    torch.save({"model": wrapped.state_dict(), "model_ema": averaged.state_dict(), "epoch": 7}, "last.pth")
    return model, average


@pytest.mark.parametrize(
    ("options", "chosen"),
    [
        ("--ema", lambda _, average: average.state_dict()),
        ("--submodule encoder_q", lambda model, _: model.encoder_q.state_dict()),
        ("--submodule module.encoder_k.bn.", lambda model, _: model.encoder_k.bn.state_dict()),
        ("--ema --submodule encoder_k", lambda _, average: average.encoder_k.state_dict()),
        (
            "--submodule encoder_q --exclude fc.*",
            lambda model, _: without("fc", model.encoder_q.state_dict()),
        ),
        (
            "--at model --anywhere --include encoder_q.*",
            lambda model, _: without("encoder_k", model.state_dict()),
        ),
    ],
)
def test_every_command_takes_the_same_weights(models, options, chosen):
    want, options = chosen(*models), options.split()
    torch.save({"model": want}, "want.pth")
    ckpt("convert", "last.pth", "converted.pth", *options)
    ckpt("average", "last.pth", "last.pth", "-o", "mean.pth", *options)
    ckpt("publish", "last.pth", "release", "--name", "net", *options)
    for path in "converted.pth", "mean.pth", *Path("release").glob("*.pth"):
        assert_same_values(want, load(path))
    assert digest("last.pth", "want.pth", *options) == 2 * digest("want.pth")
    ckpt("diff", "last.pth", "want.pth", *options)
    ckpt("diff", "last.pth", "want.pth", "--weights", code=1)


def test_a_submodule_has_its_own_module_versions(models):
    ckpt("convert", "last.pth", "out.pth", "--submodule", "encoder_q")
    assert_same(models[0].encoder_q.state_dict(), load("out.pth"))


@pytest.mark.parametrize("command", ["diff plain.pth plain.pth", "average plain.pth plain.pth -o out.pth"])
def test_a_choice_that_applies_to_no_input_is_an_error(command):
    torch.save(encoder().state_dict(), "plain.pth")
    assert "EMA" in refusal(*command.split(), "--ema")
    assert "it has bn, conv, fc" in refusal(*command.split(), "--submodule", "head")
    assert "matches no entry" in refusal(*command.split(), "--exclude", "head.*")


def test_globs_see_through_wrappers_but_not_through_a_layer_named_module():
    names = ["fc.weight", "conv.weight"]
    torch.save({f"module._orig_mod.{name}": torch.ones(2) for name in names}, "wrapped.pth")
    ckpt("convert", "wrapped.pth", "a.pth", "--exclude", "fc.*")
    assert list(load("a.pth")) == ["module._orig_mod.conv.weight"]
    torch.save({name: torch.ones(2) for name in ["module.fc.weight", *names]}, "real.pth")
    ckpt("convert", "real.pth", "b.pth", "--exclude", "fc.*")
    assert list(load("b.pth")) == ["module.fc.weight", "conv.weight"]


def test_the_manifest_traces_a_release_to_its_source(models):
    options = ["--ema", "--submodule", "encoder_q", "--dtype", "float16"]
    ckpt("publish", Path("last.pth").resolve(), "release", "--name", "net", *options)
    text = Path("release/net.json").read_text()
    manifest = json.loads(text)
    (source,) = digest("last.pth", "--ema")
    assert manifest["source"] == {
        "weights_digest": source,
        "averaged": True,
        "epoch": 7,
        "step": None,
        "metric": None,
    }
    assert manifest["learned_parameters"] == sum(tensor.numel() for tensor in encoder().parameters())
    assert manifest["batch_norm_statistics"] == sum(tensor.numel() for tensor in encoder().buffers())
    assert "last.pth" not in text


@pytest.mark.parametrize(
    ("saved", "fault", "fix"),
    [
        (moco, "missing", "--submodule encoder_q"),
        (lambda: encoder(classes=1), "fc.bias is [1] instead of [2]", "ckpt transfer --to model.pth"),
        (lambda: nn.ModuleDict({**encoder(), "aux": nn.Linear(1, 1)}), "aux.bias", "--exclude 'aux.*'"),
        (
            lambda: nn.ModuleDict({**encoder(), "fc": nn.DataParallel(nn.Linear(3, 2))}),
            "module",
            "--anywhere",
        ),
    ],
)
def test_weights_that_the_model_would_not_load_fail_with_their_fix(saved, fault, fix):
    torch.save(encoder().state_dict(), "model.pth")
    torch.save(saved().state_dict(), "in.pth")
    published = refusal("publish", "in.pth", "release", "--name", "net", "--like", "model.pth")
    for said in published, ckpt("check", "in.pth", "--like", "model.pth", code=1).stdout:
        assert fault in said
        assert fix in said


def test_publish_removes_the_wrappers_that_fail_a_check():
    torch.save({"model": encoder().state_dict(), "epoch": 0}, "model.pth")
    torch.save(nn.DataParallel(encoder()).state_dict(), "in.pth")
    assert "ckpt strip-prefix" in ckpt("check", "in.pth", "--like", "model.pth", code=1).stdout
    ckpt("publish", "in.pth", "release", "--name", "net", "--like", "model.pth")
    ckpt("check", next(Path("release").glob("*.pth")), "--like", "model.pth")
