"""Every command reads the weights of a .pt2 archive, and needs no LibTorch for it."""

import json
import zipfile

import pytest
import torch
from torch import nn

from exported import ConvNet, LanguageModel, export, images, tokens
from judge import assert_same_values, flip_bit, load
from program import ckpt, ckpt_json, refusal


def edit_graph(change, source="model.pt2", target="edited.pt2"):
    with zipfile.ZipFile(source) as original, zipfile.ZipFile(target, "w") as edited:
        for name in original.namelist():
            content = original.read(name)
            if name.endswith("models/model.json"):
                graph = json.loads(content)
                change(graph)
                content = json.dumps(graph)
            edited.writestr(name, content)
    return target


@pytest.mark.parametrize(("make", "data"), [(ConvNet, images), (LanguageModel, tokens)])
def test_the_state_dict_has_the_models_order_values_and_ties(make, data):
    model = make().to(memory_format=torch.channels_last)
    export(model, (data()["input"],))
    ckpt("convert", "model.pt2", "out.pt")
    assert list(load("out.pt")) == list(model.state_dict())
    assert_same_values(model.state_dict(), load("out.pt"))
    torch.save(model.state_dict(), "direct.pt")
    ours, direct = (ckpt_json("inspect", name) for name in ("model.pt2", "direct.pt"))
    assert ours["format"] == "torch-export"
    assert ours["totals"] == direct["totals"]
    assert "graph" in refusal("add-prefix", "model.pt2", "--in-place")


def test_a_flipped_bit_is_found():
    model = ConvNet()
    export(model, (images()["input"],))
    flip_bit("model.pt2", model.fc.weight)
    assert "fc.weight" in ckpt("check", "model.pt2", code=1).stdout


def test_an_unknown_schema_is_refused_by_its_version():
    export(ConvNet(), (images()["input"],))
    edited = edit_graph(lambda graph: graph["schema_version"].update(major=9, minor=1))
    assert "schema version 9.1" in refusal("inspect", edited)
    assert "schema version 9.1" in refusal("verify", "--model", edited)


@pytest.mark.parametrize(
    "target",
    [
        "torch.ops.aten.from_file.default",
        "torch.ops.mine.relu.default",
        "os.system",
        "torch.ops.aten.set_.default",
    ],
)
def test_other_operators_are_refused_by_name_but_the_weights_open(target):
    export(ConvNet(), (images()["input"],))
    edited = edit_graph(lambda graph: graph["graph_module"]["graph"]["nodes"][-1].update(target=target))
    assert target in refusal("train", "--model", edited, "--out", "run")
    ckpt("diff", edited, "model.pt2")


def test_an_archive_from_the_meta_device_describes_a_model():
    torch.save(ConvNet().state_dict(), "seven.pt")
    for classes in (7, 9):
        with torch.device("meta"):
            export(ConvNet(classes), (torch.empty(4, 3, 6, 6),), f"{classes}.pt2")
    ckpt("check", "seven.pt", "--like", "7.pt2")
    assert (
        "fc.weight is [7, 4] instead of [9, 4]" in ckpt("check", "seven.pt", "--like", "9.pt2", code=1).stdout
    )


class Scaled(nn.Module):
    """By its state dict, `scale` and `prior` could be parameters and `gain` a buffer."""

    def __init__(self, is_new):
        super().__init__()
        self.register_buffer("scale", torch.rand(3))
        self.body, self.head = nn.Linear(3, 3), nn.Linear(3, 5 if is_new else 2)
        if is_new:
            self.gain = nn.Parameter(torch.ones(3))
            self.head.register_buffer("prior", torch.rand(5))

    def forward(self, x):
        return self.head(self.body(x * self.scale))


def test_transfer_learns_from_an_archive_which_entries_are_buffers():
    old, new = Scaled(is_new=False), Scaled(is_new=True)
    trained = torch.optim.Adam(old.parameters())
    old(torch.randn(4, 3)).sum().backward()
    trained.step()
    torch.save({"model": old.state_dict(), "optimizer": trained.state_dict()}, "old.pt")
    torch.save(new.state_dict(), "new.pt")
    assert "cannot tell" in refusal("transfer", "old.pt", "out.pt", "--to", "new.pt", "--allow-mostly-new")

    ckpt("transfer", "old.pt", "out.pt", "--to", export(new, (torch.randn(4, 3),)), "--allow-mostly-new")
    new.load_state_dict(load("out.pt")["model"])
    resumed = torch.optim.Adam(new.parameters())
    resumed.load_state_dict(load("out.pt")["optimizer"])
    assert set(resumed.state) == set(new.body.parameters())
    assert_same_values(trained.state[old.body.weight], resumed.state[new.body.weight])
