from pathlib import Path

import pytest
import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.optim.swa_utils import AveragedModel

from judge import assert_same, load
from program import ckpt, ckpt_json, refusal
from training import Net, adamw, train


def with_batch_norm():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3))


def keys_after(command, keys, *flags):
    torch.save(dict.fromkeys(keys, torch.ones(1)), "in.pt")
    done = ckpt(command, "in.pt", "out.pt", *flags)
    return list(load("out.pt")), done.stdout + done.stderr


@pytest.mark.parametrize(
    "wrap",
    [
        nn.DataParallel,
        lambda model: nn.DataParallel(nn.DataParallel(model)),
        lambda model: nn.DataParallel(checkpoint_wrapper(model)),
        lambda model: nn.ModuleDict({"_orig_mod": nn.DataParallel(model)}),
    ],
)
def test_strip_gives_what_the_plain_model_saves(wrap):
    torch.save(wrap(with_batch_norm()).state_dict(), "in.pt")
    ckpt("strip-prefix", "in.pt", "out.pt")
    assert_same(with_batch_norm().state_dict(), load("out.pt"))


def test_add_gives_what_the_wrapped_model_saves():
    torch.save({"model": with_batch_norm().state_dict(), "epoch": 3}, "in.pt")
    assert "model: renamed 7 of 7 keys" in ckpt("add-prefix", "in.pt", "out.pt").stdout
    assert_same({"model": nn.DataParallel(with_batch_norm()).state_dict(), "epoch": 3}, load("out.pt"))
    assert "wrapped twice" in ckpt("add-prefix", "out.pt", "twice.pt").stderr


def test_optimizer_names_follow():
    def trained(model):
        optimizer = adamw(model.named_parameters())
        train(model, optimizer, 0, 1)
        return {"model": model.state_dict(), "optimizer": optimizer.state_dict()}

    torch.save(trained(nn.DataParallel(Net())), "in.pt")
    report = ckpt_json("strip-prefix", "in.pt", "out.pt")
    assert [(part["path"], part["changed"]) for part in report["renamed"]] == [
        ("model", 14),
        ("optimizer", 14),
    ]
    assert_same(trained(Net()), load("out.pt"))


def test_an_averaged_models_module_is_a_real_name():
    average = AveragedModel(Net())
    torch.save({"model": nn.DataParallel(Net()).state_dict(), "swa": average.state_dict()}, "in.pt")
    ckpt("strip-prefix", "in.pt", "out.pt")
    assert_same({"model": Net().state_dict(), "swa": average.state_dict()}, load("out.pt"))


def test_an_inner_module_that_may_be_a_dataparallel_s_needs_a_choice():
    keys = ["features.module.0.weight", "fc.weight"]
    assert keys_after("strip-prefix", keys, "--keep-inner-modules")[0] == keys
    assert "--anywhere" in refusal("strip-prefix", "in.pt", "other.pt")
    assert "--anywhere" in refusal("publish", "in.pt", "release", "--name", "net")
    ckpt("publish", "in.pt", "release", "--name", "net", "--anywhere")
    assert list(load(next(Path("release").glob("*.pth")))) == ["features.0.weight", "fc.weight"]
    assert keys_after("strip-prefix", keys, "--anywhere", "--force")[0] == ["features.0.weight", "fc.weight"]


@pytest.mark.parametrize(
    "keys", [["head.module.weight", "head.norm.weight"], ["module.head.module.weight", "module.fc.weight"]]
)
def test_an_inner_module_with_siblings_or_inside_ddp_is_a_real_name(keys):
    assert keys_after("strip-prefix", keys)[0] == [key.removeprefix("module.") for key in keys]


@pytest.mark.parametrize(
    ("make", "command"),
    [
        (lambda: {"module.fc.weight": torch.ones(1).numpy()}, "strip-prefix"),
        (lambda: torch.nn.DataParallel(torch.nn.Linear(2, 2)), "strip-prefix"),
        (lambda: torch.nn.Linear(2, 2), "add-prefix"),
    ],
)
def test_names_that_cannot_be_changed_in_place_are_refused(make, command):
    torch.save(make(), "in.pt")
    assert "ckpt convert" in refusal(command, "in.pt", "out.pt")


def test_a_given_prefix_goes_once_and_the_other_keys_are_listed():
    keys, said = keys_after("strip-prefix", ["model.model.weight", "loss.weight"], "--prefix", "model.")
    assert keys == ["model.weight", "loss.weight"]
    assert "unchanged: loss.weight" in said


def test_colliding_keys_are_refused():
    torch.save({"_orig_mod.fc.weight": torch.ones(1), "fc.weight": torch.zeros(1)}, "in.pt")
    assert 'would both become "fc.weight"' in refusal("strip-prefix", "in.pt", "out.pt")


def test_at_limits_the_change():
    wrapped = {"module.fc.weight": torch.ones(1)}
    torch.save({"student": dict(wrapped), "teacher": dict(wrapped)}, "in.pt")
    ckpt("strip-prefix", "in.pt", "--in-place", "--at", "teacher")
    assert {name: list(weights) for name, weights in load("in.pt").items()} == {
        "student": ["module.fc.weight"],
        "teacher": ["fc.weight"],
    }


@pytest.mark.parametrize(
    ("maps", "renamed"),
    [
        ([r"^layers\.(\d+)\.=blocks.\1."], ["blocks.10.weight", "fc.weight"]),
        ([r"(\w+)\.weight=$1.w", "fc=head"], ["layers.10.w", "head.w"]),
        ([r"(fc)=\12"], ["layers.10.weight", "fc2.weight"]),
        (["^=net."], ["net.layers.10.weight", "net.fc.weight"]),
        ([r"(.*)=net.\1"], ["net.layers.10.weight", "net.fc.weight"]),
        ([r"fc(?=\.)=head"], ["layers.10.weight", "head.weight"]),
    ],
)
def test_rename_by_maps(maps, renamed):
    flags = [word for one in maps for word in ("--map", one)]
    assert keys_after("rename", ["layers.10.weight", "fc.weight"], *flags)[0] == renamed


@pytest.mark.parametrize(
    ("text", "reason"),
    [("fc", "expected REGEX="), ("(=x", "not a regular"), (r"a=\2", "no group 2"), ("a|b=c", "both")],
)
def test_bad_maps_are_refused(text, reason):
    torch.save({"a.w": torch.ones(1), "b.w": torch.ones(1)}, "in.pt")
    assert reason in refusal("rename", "in.pt", "out.pt", "--map", text)


def test_rename_like_finds_several_prefixes_and_says_what_is_left():
    source = nn.ModuleDict({"encoder": Net(), "decoder": with_batch_norm(), "extra": nn.Embedding(9, 9)})
    target = nn.ModuleDict(
        {"trunk": nn.ModuleDict({"net": Net()}), "top": with_batch_norm(), "new": nn.PReLU()}
    )
    torch.save({"state_dict": nn.DataParallel(source).state_dict()}, "in.pt")
    torch.save(target.state_dict(), "target.pt")
    like = ckpt_json("rename", "in.pt", "out.pt", "--like", "target.pt")["like"]
    assert [(change["from"], change["to"]) for change in like["changes"]] == [
        ("module.encoder.", "trunk.net."),
        ("module.decoder.", "top."),
    ]
    left = target.load_state_dict(load("out.pt")["state_dict"], strict=False)
    assert (like["missing"], like["unexpected"]) == (left.missing_keys, left.unexpected_keys)
    assert like["missing"] == ["new.weight"]


def test_rename_like_does_not_guess_between_equal_fits():
    torch.save(nn.ModuleDict({"student": Net(), "teacher": Net()}).state_dict(), "in.pt")
    torch.save(Net().state_dict(), "target.pt")
    assert "pass --map" in refusal("rename", "in.pt", "out.pt", "--like", "target.pt")


def numbered(numbers):
    return nn.ModuleDict({str(number): nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)) for number in numbers})


@pytest.mark.parametrize(
    ("source", "target", "missing"),
    [
        (numbered([0, 1, 2]), numbered([1, 2, 3]), "3.0.weight"),
        (
            nn.ModuleDict({"net": Net(), "lm_head": nn.Linear(3, 3)}),
            nn.ModuleDict({"net": Net(), "pooler": nn.Linear(3, 3)}),
            "pooler.weight",
        ),
    ],
)
def test_rename_like_neither_renumbers_nor_pairs_lone_layers(source, target, missing):
    torch.save(source.state_dict(), "in.pt")
    torch.save(target.state_dict(), "target.pt")
    like = ckpt_json("rename", "in.pt", "out.pt", "--like", "target.pt")["like"]
    assert like["changes"] == []
    assert missing in like["missing"]


def test_an_ema_keeps_the_module_that_the_model_lacks():
    def wrapped(times):
        return {"module." * times + "fc.weight": torch.ones(1)}

    torch.save({"state_dict": wrapped(1), "state_dict_ema": wrapped(2)}, "in.pt")
    assert "--at state_dict_ema" in ckpt("strip-prefix", "in.pt", "out.pt").stderr
    assert_same({"state_dict": wrapped(0), "state_dict_ema": wrapped(1)}, load("out.pt"))


def test_weights_may_share_their_dict_with_other_entries():
    def saved(model):
        return {**model.state_dict(), "epoch": 3, "optimizer": adamw(model.named_parameters()).state_dict()}

    torch.save(saved(nn.DataParallel(Net())), "in.pt")
    ckpt("strip-prefix", "in.pt", "out.pt")
    assert_same(saved(Net()), load("out.pt"))
    ckpt("add-prefix", "out.pt", "again.pt")
    assert_same(load("in.pt"), load("again.pt"))
    assert "epoch, optimizer" in ckpt("convert", "out.pt", "bare.pt", "--weights-only").stderr
    assert_same(dict(Net().state_dict()), load("bare.pt"))


@pytest.mark.parametrize("pattern", ["(a+)+b", "(a|a)*b", "(|)" * 40 + "b"])
def test_a_map_that_would_never_end_is_refused(pattern):
    torch.save({"a" * 60: torch.ones(1)}, "in.pt")
    assert "takes too long" in refusal("rename", "in.pt", "out.pt", "--map", f"{pattern}=c")
