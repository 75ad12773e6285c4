import pytest
import torch
from torch import nn

from program import ckpt, ckpt_json
from training import Block, Net, adamw, train


def save_training_checkpoint():
    model = Net()
    model.blocks.append(Block())
    model.neck.weight = model.stem.weight
    optimizer = adamw(model.parameters())
    train(model, optimizer, 0, 2)
    torch.save({"model": nn.DataParallel(model).state_dict(), "optimizer": optimizer.state_dict()}, "in.pt")
    return model


def test_json():
    model = save_training_checkpoint()
    found = ckpt_json("inspect", "in.pt")
    assert (found["format"], found["step"], found["world_size"]) == ("torch-zip", 2, None)
    weights, optimizer = found["parts"]
    assert (weights["role"], weights["wrappers"]) == ("weights", ["module"])
    assert weights["totals"]["elements"] == sum(parameter.numel() for parameter in model.parameters())
    assert optimizer["optimizer"]["groups"][0]["settings"]["betas"] == [0.9, 0.999]
    assert found["tensors"][14] == {
        "path": "model/module.neck.weight",
        "dtype": "float32",
        "shape": [7, 7],
        "bytes": 196,
        "device": "cpu",
        "tied_to": "model/module.stem.weight",
    }


def test_text_folds_repeated_layers():
    save_training_checkpoint()
    text = ckpt("inspect", "in.pt").stdout
    for expected in (
        "module.blocks.{0..2}.norm.weight",
        "wrapped in module",
        "lr=0.05",
        "collections.OrderedDict",
    ):
        assert expected in text
    assert "module.blocks.1.norm.weight" in ckpt("inspect", "in.pt", "--all").stdout


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.float64, torch.int16])
def test_statistics_agree_with_torch(dtype):
    tensor = (torch.randn(300_007) * 3 + 1000).to(dtype)
    tensor[::7] = 0
    torch.save([tensor, torch.tensor([1, torch.nan, 3, torch.inf]), torch.empty(0)], "in.pt")
    plain, faulty, empty = (entry["stats"] for entry in ckpt_json("inspect", "--stats", "in.pt")["tensors"])
    exact = tensor.double()
    want = {
        "min": 0,
        "max": exact.max(),
        "mean": exact.mean(),
        "std": exact.std(),
        "zero_share": (exact == 0).double().mean(),
    }
    assert {name: plain[name] for name in want} == pytest.approx(
        {name: float(value) for name, value in want.items()}, rel=1e-12
    )
    assert (faulty["mean"], faulty["nans"], faulty["infinities"], empty["mean"]) == (2, 1, 1, "nan")
    assert "1 NaN, 1 infinite" in ckpt("inspect", "--stats", "in.pt").stdout


def test_control_characters_do_not_reach_the_terminal():
    torch.save({"\x1b[2J.weight": torch.ones(1), "note": "\x07\x9b"}, "in.pt")
    for flags in [], ["--json"], ["--stats"]:
        assert not {"\x1b", "\x07", "\x9b"} & set(ckpt("inspect", "in.pt", *flags).stdout)
