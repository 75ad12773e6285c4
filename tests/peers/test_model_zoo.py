"""From the folders of real timm, torchvision, mmengine and Lightning runs to releases and to a new head."""

import copy
import json
from pathlib import Path

import pytest
import torch

import zoo_runs
from judge import assert_same_values, load
from program import ckpt, ckpt_json
from training import run_on_ranks


@pytest.mark.parametrize("trainer", ["torchvision", "timm", "mmengine", "lightning"])
def test_one_command_releases_the_average_and_another_traces_it(trainer):
    average, options = getattr(zoo_runs, f"run_{trainer}")()
    torch.save((model := zoo_runs.plain_model()).state_dict(), "model.pth")
    (file,) = ckpt_json(
        "publish", "run", "release", "--name", "net", "--ema", "--like", "model.pth", *options
    )["files"]
    url = Path(file["name"]).resolve().as_uri()
    model.load_state_dict(
        torch.hub.load_state_dict_from_url(url, "cache", check_hash=True, weights_only=True)
    )
    assert_same_values(average, model.state_dict())
    ckpt("diff", "run", file["name"], "--ema", *options)
    ckpt("diff", "run", file["name"], "--ema", "--step", 1 if trainer != "lightning" else 2, *options, code=1)

    listed = ckpt_json("inspect", "run")["run"]["checkpoints"]
    assert len(listed) == len(zoo_runs.ACCURACIES)
    if trainer != "torchvision":
        assert [entry["metric"]["value"] for entry in listed] == zoo_runs.ACCURACIES
        ckpt("publish", "run", "release", "--name", "best", "--ema", "--step", "best", *options)
        assert json.loads(Path("release/best.json").read_text())["source"]["metric"]["value"] == 30
        chosen = ckpt_json("average", "run", "--best", 2, "--ema", "-o", "mean.pth")["inputs"]
        assert [Path(one["name"]).name for one in chosen] == [entry["name"] for entry in listed[1:]]


def resumed(path, **settings):
    saved, (model, average, optimizer) = load(path), zoo_runs.resnet18(**settings)
    model.load_state_dict(
        {name.removeprefix("module."): tensor for name, tensor in saved["state_dict"].items()}
    )
    average.module.load_state_dict(saved["state_dict_ema"])
    optimizer.load_state_dict(saved["optimizer"])
    return model, average, optimizer


def test_a_transferred_resnet_follows_one_whose_head_was_changed_by_hand(tmp_path):
    run_on_ranks(2, tmp_path, zoo_runs.resnet18_under_ddp)
    assert "11,689,512 parameters" in ckpt("publish", "last.pth", "release", "--name", "resnet18").stdout
    fresh, *_ = zoo_runs.resnet18(num_classes=10)
    torch.save(fresh.state_dict(), "new.pth")
    assert ckpt_json("transfer", "last.pth", "start.pth", "--to", "new.pth")["replaced"] == [
        "fc.weight",
        "fc.bias",
    ]
    assert list(load("start.pth")["state_dict"]) == list(fresh.state_dict())

    by_hand, transferred = resumed("last.pth"), resumed("start.pth", num_classes=10)
    zoo_runs.change_head_by_hand(*by_hand, copy.deepcopy(fresh.fc))
    for run in by_hand, transferred:
        zoo_runs.fine_tune(*run, steps=3)
    for want, got in zip(by_hand[:2], transferred[:2], strict=True):
        assert_same_values(want.state_dict(), got.state_dict())
    assert_same_values(by_hand[2].state_dict()["state"], transferred[2].state_dict()["state"])
