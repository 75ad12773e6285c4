"""transfer gives what changing the model, its EMA and its optimizer by hand in Python gives."""

import json
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel

from judge import assert_same_values, load
from program import ROOT, ckpt, ckpt_json, refusal


def network(**changes):
    layers = {
        "stem": nn.Linear(30, 30),
        "norm": nn.BatchNorm1d(30),
        "neck": nn.Linear(30, 30),
        "fc": nn.Linear(30, 5),
    }
    model = nn.Sequential()
    for name, layer in (layers | changes).items():
        if layer is not None:
            model.add_module(name, layer)
    return model


def one_group(model):
    return model.parameters()


def by_decay(model):
    return [
        {"params": [p for p in model.parameters() if p.dim() == rank], "weight_decay": rank - 1}
        for rank in (1, 2)
    ]


def by_layer(model):
    head = [p for name, p in model.named_parameters() if not name.startswith(("stem", "norm"))]
    return [{"params": [*model.stem.parameters(), *model.norm.parameters()]}, {"params": head, "lr": 0.5}]


def save_trained(groups, wrap=lambda model: model):
    model = network()
    optimizer, average = torch.optim.AdamW(groups(model)), AveragedModel(model)
    for _ in range(2):
        model(torch.randn(4, 30)).square().sum().backward()
        optimizer.step()
        average.update_parameters(model)
    saved = {
        "model": wrap(model).state_dict(),
        "ema": average.state_dict(),
        "optimizer": optimizer.state_dict(),
    }
    torch.save(saved | {"epoch": 3}, "in.pt")
    return model, average, optimizer


def assert_as_by_hand(trained, fresh, groups):
    model, average, optimizer = trained
    out, old, old_average = load("out.pt"), model.state_dict(), average.module.state_dict()
    kept = {
        name for name, tensor in fresh.state_dict().items() if name in old and old[name].shape == tensor.shape
    }
    assert list(out["model"]) == list(fresh.state_dict())
    assert_same_values(fresh.state_dict() | {name: old[name] for name in kept}, out["model"])
    (new_average := AveragedModel(fresh)).load_state_dict(out["ema"])
    assert_same_values(
        fresh.state_dict() | {name: old_average[name] for name in kept}, new_average.module.state_dict()
    )
    (resumed := torch.optim.AdamW(groups(fresh))).load_state_dict(out["optimizer"])
    for name, parameter in fresh.named_parameters():
        assert_same_values(
            optimizer.state[model.get_parameter(name)] if name in kept else {}, resumed.state[parameter]
        )
    assert (out["epoch"], new_average.n_averaged) == (3, 2)
    assert all(
        out["ema"][f"module.{name}"].data_ptr() != tensor.data_ptr() for name, tensor in out["model"].items()
    )


def reversed_network():
    model = nn.Sequential()
    for name, layer in reversed(list(network().named_children())):
        model.add_module(name, layer)
    return model


CHANGES = {
    "resized": lambda: network(fc=nn.Linear(30, 2)),
    "dropped": lambda: network(neck=None),
    "deeper head": lambda: network(fc=nn.Sequential(nn.Linear(30, 4), nn.BatchNorm1d(4), nn.Linear(4, 2))),
    "reordered": reversed_network,
}


@pytest.mark.parametrize("wrap", [lambda model: model, nn.DataParallel], ids=["plain", "wrapped"])
@pytest.mark.parametrize("groups", [one_group, by_decay])
@pytest.mark.parametrize("change", CHANGES)
def test_the_model_its_average_and_its_optimizer_change_together(change, groups, wrap):
    trained = save_trained(groups, wrap)
    torch.save((fresh := CHANGES[change]()).state_dict(), "new.pt")
    ckpt("transfer", "in.pt", "out.pt", "--to", "new.pt")
    assert_as_by_hand(trained, fresh, groups)


def test_the_report_and_the_keys_are_the_new_model_s():
    save_trained(one_group)
    fresh = nn.DataParallel(network(neck=None, fc=nn.Linear(30, 2), out=nn.Linear(2, 1, bias=False)))
    torch.save(fresh.state_dict(), "new.pt")
    report = ckpt_json("transfer", "in.pt", "out.pt", "--to", "new.pt")
    assert [report[key] for key in ("replaced", "added", "dropped")] == [
        ["module.fc.weight", "module.fc.bias"],
        ["module.out.weight"],
        ["neck.weight", "neck.bias"],
    ]
    fresh.load_state_dict(load("out.pt")["model"])


def test_an_unclear_group_is_asked_for():
    trained = save_trained(by_layer)
    torch.save((fresh := network(out=nn.Linear(5, 3))).state_dict(), "new.pt")
    assert "--params" in refusal("transfer", "in.pt", "out.pt", "--to", "new.pt")
    names = {parameter: name for name, parameter in fresh.named_parameters()}
    Path("params.json").write_text(
        json.dumps([[names[p] for p in group["params"]] for group in by_layer(fresh)])
    )
    ckpt("transfer", "in.pt", "out.pt", "--to", "new.pt", "--params", "params.json")
    assert_as_by_hand(trained, fresh, by_layer)


def test_mostly_new_weights_need_a_word():
    save_trained(one_group)
    torch.save(nn.ModuleDict({"net": network()}).state_dict(), "new.pt")
    assert "ckpt rename --like new.pt" in refusal("transfer", "in.pt", "out.pt", "--to", "new.pt")
    assert ckpt_json("transfer", "in.pt", "out.pt", "--to", "new.pt", "--allow-mostly-new")["kept"] == []


def test_a_tied_weight_that_was_saved_once_fills_both_keys():
    torch.save({"embed.weight": (trained := torch.randn(9, 4))}, "in.pt")
    torch.save(dict.fromkeys(["embed.weight", "head.weight"], torch.zeros(9, 4)), "new.pt")
    ckpt("transfer", "in.pt", "out.pt", "--to", "new.pt")
    assert_same_values({"embed.weight": trained, "head.weight": trained}, load("out.pt"))


def test_shards_with_named_state_are_transferred():
    fresh = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 5))
    torch.save(fresh.state_dict(), "new.pt")
    ckpt("transfer", ROOT / "samples/fsdp-step-3", "out.pt", "--to", "new.pt")
    assert list(load("out.pt")["optimizer"]["state"]) == ["0.weight", "0.bias", "2.weight", "2.bias"]
    assert "input" in refusal("transfer", "out.pt", "new.pt", "--to", "new.pt", "--force")


def test_an_average_that_cannot_follow_is_refused():
    model = network()
    torch.save({"model": model.state_dict(), "ema": {"shadow_params": list(model.parameters())}}, "in.pt")
    torch.save(CHANGES["resized"]().state_dict(), "new.pt")
    assert "shadow_params" in refusal("transfer", "in.pt", "out.pt", "--to", "new.pt")


def test_other_frozen_layers_need_both_lists():
    trained = save_trained(lambda model: model.stem.parameters())
    torch.save(network().state_dict(), "new.pt")
    Path("old.json").write_text(json.dumps([["stem.weight", "stem.bias"]]))
    Path("new.json").write_text(json.dumps([["neck.weight", "neck.bias"]]))
    command = ["transfer", "in.pt", "out.pt", "--to", "new.pt", "--params", "new.json"]
    assert "--old-params" in refusal(*command)
    ckpt(*command, "--old-params", "old.json")
    assert trained[2].state
    assert load("out.pt")["optimizer"]["state"] == {}


@pytest.mark.parametrize("change", ["loss", "frozen norm"])
def test_what_may_be_a_buffer_is_asked_about(change):
    save_trained(one_group)
    weights = network(crit=nn.CrossEntropyLoss(torch.ones(5)) if change == "loss" else None).state_dict()
    if change == "frozen norm":
        del weights["norm.num_batches_tracked"]
    torch.save(weights, "new.pt")
    assert "--params" in refusal("transfer", "in.pt", "out.pt", "--to", "new.pt")


def test_weights_may_be_untied_but_different_ones_cannot_be_tied():
    tied, untied = network(), network()
    tied.neck.weight = tied.stem.weight
    for name, model in {"tied": tied, "untied": untied}.items():
        torch.save(
            {"model": model.state_dict(), "optimizer": torch.optim.Adam(model.parameters()).state_dict()},
            name,
        )
    ckpt("transfer", "tied", "out.pt", "--to", "untied")
    torch.optim.Adam(untied.parameters()).load_state_dict(load("out.pt")["optimizer"])
    assert "ties" in refusal("transfer", "untied", "other.pt", "--to", "tied")


def test_one_of_several_models_changes_and_the_rest_stays():
    trained = save_trained(one_group)
    torch.save(load("in.pt") | {"teacher": (teacher := network().state_dict())}, "in.pt")
    torch.save((fresh := CHANGES["resized"]()).state_dict(), "new.pt")
    ckpt("transfer", "in.pt", "out.pt", "--to", "new.pt", "--at", "model")
    assert_as_by_hand(trained, fresh, one_group)
    assert_same_values(teacher, load("out.pt")["teacher"])


def test_a_new_head_needs_values():
    save_trained(one_group)
    torch.save(CHANGES["resized"]().to("meta").state_dict(), "new.pt")
    assert "meta device" in refusal("transfer", "in.pt", "out.pt", "--to", "new.pt")
