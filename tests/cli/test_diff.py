import argparse

import pytest
import safetensors.torch
import torch
from torch import nn

from judge import flip_bit
from program import ckpt, ckpt_json, refusal
from training import Net, adamw, train

NAN = float("nan")


def differences(first, second, *flags):
    torch.save(first, "a.pt")
    torch.save(second, "b.pt")
    quiet = ckpt("diff", "a.pt", "b.pt", *flags, "-q", code=None)
    assert quiet.stdout == ""
    found = ckpt_json("diff", "a.pt", "b.pt", *flags, code=quiet.returncode)["differences"]
    assert quiet.returncode == bool(found)
    return found


def kinds(first, second, *flags):
    return [(entry["kind"], entry["path"]) for entry in differences(first, second, *flags)]


def test_format_order_and_strides_are_no_difference():
    matrix = torch.randn(900, 700)
    torch.save({"b": torch.tensor([NAN]), "a": nn.Parameter(matrix.t().contiguous().t())}, "a.pt")
    safetensors.torch.save_file({"a": matrix, "b": torch.tensor([NAN])}, "b.safetensors")
    assert ckpt("diff", "a.pt", "b.safetensors").stdout == "same: 2 tensors compared\n"


def test_each_kind_of_difference():
    first = {
        "gone": 1,
        "dtype": torch.ones(2),
        "shape": torch.ones(2),
        "lr": 0.1,
        "type": [1],
        "list": [1],
        "args": argparse.Namespace(a=1, b=2),
        "zero": torch.zeros(1),
        0: 1,
    }
    second = {
        "dtype": torch.ones(2).half(),
        "shape": torch.ones(1, 2),
        "lr": 0.2,
        "type": "1",
        "list": (1, 2),
        "args": argparse.Namespace(a=1, b=3),
        "zero": -torch.zeros(1),
        "0": 1,
    }
    assert kinds(first, second) == [
        ("only-in-first", "gone"),
        ("dtype", "dtype"),
        ("shape", "shape"),
        ("value", "lr"),
        ("type", "type"),
        ("only-in-second", "list/1"),
        ("value", "args/b"),
        ("only-in-first", "0"),
        ("only-in-second", "0"),
        ("elements", "zero"),
    ]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_figures_agree_with_torch(dtype):
    first = (torch.rand(700_001) + 1).to(dtype)
    second = first.clone()
    second[-5000:] *= 1 + torch.rand(5000).to(dtype)
    distance = (second.double() - first.double()).abs()
    (found,) = differences({"t": first}, {"t": second})
    assert (found["elements"], found["changed"], found["new_nans"]) == (
        len(first),
        (first != second).sum(),
        0,
    )
    assert (found["max_absolute"], found["max_relative"]) == (distance.max(), (distance / first).max())
    assert found["relative_l2"] == pytest.approx((distance.norm() / first.double().norm()).item(), rel=1e-10)


def test_new_nans_come_first_and_then_the_largest_change():
    first = {name: torch.ones(3) for name in ("small", "large", "broken")}
    found = differences(
        first,
        {"small": torch.ones(3) + 0.01, "large": torch.ones(3) + 5, "broken": torch.tensor([1, NAN, 1])},
    )
    assert [(entry["path"], entry["new_nans"]) for entry in found] == [
        ("broken", 1),
        ("large", 0),
        ("small", 0),
    ]


def test_integers_past_a_doubles_precision():
    assert kinds([torch.tensor([2**60]), 2**60], [torch.tensor([2**60 + 1]), 2**60 + 1]) == [
        ("value", "1"),
        ("elements", "0"),
    ]


@pytest.mark.parametrize(("rtol", "atol"), [(1e-3, 0), (0, 1e-3), (2e-3, 1e-4), (1, 0)])
def test_tolerances_are_those_of_isclose(rtol, atol):
    first = torch.cat([torch.randn(5000), torch.tensor([NAN, torch.inf, 0.0])])
    second = first.bfloat16()
    far = (~torch.isclose(first.double(), second.double(), rtol, atol, equal_nan=True)).sum()
    found = differences([first], [second], "--ignore-dtype", "--rtol", rtol, "--atol", atol)
    assert sum(entry["changed"] for entry in found) == far


def test_a_prefix_takes_one_line():
    def saved(model):
        return {"model": model.state_dict(), "optimizer": adamw(model.named_parameters()).state_dict()}

    for wrap in nn.DataParallel, lambda model: nn.ModuleDict({"backbone": model}):
        (found,) = differences(saved(wrap(Net())), saved(Net()))
        assert (found["kind"], found["path"], found["keys"]) == ("prefix", "model", 14)
        assert kinds(saved(wrap(Net())), saved(Net()), "--ignore-prefix") == []
        changed = saved(Net())
        changed["model"]["head.bias"] += 1
        assert kinds(changed, saved(wrap(Net())), "--ignore-prefix") == [("elements", "model/head.bias")]


def test_one_renamed_layer_is_not_a_prefix():
    renamed = {key.replace("head", "fc"): tensor for key, tensor in Net().state_dict().items()}
    assert len(kinds(Net().state_dict(), renamed, "--ignore-prefix")) == 4


def test_weights_and_filters():
    weights = Net().state_dict()
    changed = weights | {"head.bias": torch.ones(2)}
    assert kinds({"model": weights, "epoch": 1}, weights, "--weights") == []
    assert kinds(
        {"model": weights, "ema": dict(weights)}, {"model": weights, "ema": changed}, "--weights"
    ) == [("elements", "ema/head.bias")]
    assert kinds({"state_dict": weights}, changed, "--weights") == [("elements", "head.bias")]
    assert (
        kinds({"model": weights, "epoch": 1}, {"model": changed}, "--include", "model", "--exclude", "head.*")
        == []
    )
    assert "nothing to compare" in refusal("diff", "a.pt", "b.pt", "--include", "typo")


def test_the_report_shows_which_layers_trained():
    model = Net()
    torch.save(model.state_dict(), "a.pt")
    train(model, adamw([*model.blocks[1].parameters(), model.head.bias]), 0, 1)
    torch.save(model.state_dict(), "b.pt")
    modules = ckpt_json("diff", "a.pt", "b.pt", code=1)["modules"]
    assert {module["path"]: module["changed_tensors"] for module in modules} == {
        "stem": 0,
        "blocks.0": 0,
        "blocks.1": 4,
        "neck": 0,
        "head": 1,
    }
    text = ckpt("diff", "a.pt", "b.pt", code=1).stdout
    assert "unchanged: stem, blocks.0, neck" in text
    assert "different: 5 of 14 compared tensors changed" in text


def test_damage_is_trouble_and_not_a_difference():
    tensor = torch.randn(100)
    torch.save([tensor], "a.pt")
    flip_bit("a.pt", tensor)
    assert "CRC" in refusal("diff", "a.pt", "a.pt")


def test_equal_bytes_do_not_excuse_either_files_crc():
    saved = {"a": torch.randn(300_000)}
    torch.save(saved, "damaged.pt")
    flip_bit("damaged.pt", saved["a"])
    torch.save(torch.load("damaged.pt"), "same.pt")
    assert "damaged.pt" in refusal("diff", "same.pt", "damaged.pt")
    assert "damaged.pt" in refusal("diff", "damaged.pt", "same.pt")


def test_a_new_infinity_comes_before_any_finite_change():
    old = torch.tensor([1, torch.inf, torch.inf, torch.nan])
    torch.save({"large": torch.ones(1), "overflown": old}, "a.pt")
    torch.save({"large": -torch.ones(1), "overflown": torch.tensor([1, 1, -1, 1]) * torch.inf}, "b.pt")
    found = ckpt_json("diff", "a.pt", "b.pt", code=1)["differences"]
    assert [(entry["path"], entry["new_infinities"]) for entry in found] == [("overflown", 3), ("large", 0)]
    assert "3 new infs" in ckpt("diff", "a.pt", "b.pt", code=1).stdout
