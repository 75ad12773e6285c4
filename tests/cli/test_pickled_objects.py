"""Objects that ordinary trainers pickle beside their weights, or around them."""

import argparse
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from foreign import foreign_object
from judge import assert_same, assert_same_values, load
from program import ckpt, refusal


def test_a_model_with_traced_children_gives_its_weights():
    model = nn.Sequential(
        torch.fx.symbolic_trace(nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))), nn.Linear(4, 2)
    )
    torch.save(model, "in.pt")
    ckpt("convert", "in.pt", "out.pt", "--weights-only")
    assert_same_values(model.state_dict(), load("out.pt"))


def test_safe_turns_an_omegaconf_config_into_its_values(monkeypatch):
    def node(name, **attributes):
        return foreign_object(monkeypatch, f"omegaconf.{name}", _metadata=argparse.Namespace(), **attributes)

    sizes = node(
        "listconfig.ListConfig", _content=[node("nodes.AnyNode", _val=size) for size in (8, signal.SIGTERM)]
    )
    config = node("dictconfig.DictConfig", _content={"lr": node("nodes.FloatNode", _val=0.1), "sizes": sizes})
    sizes._parent = config
    torch.save({"fc.weight": torch.ones(2), "config": config}, "in.pt")
    ckpt("convert", "in.pt", "out.pt", "--safe")
    assert load("out.pt")["config"] == {"lr": 0.1, "sizes": [8, 15]}


class Calls:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("extra", [signal.SIGUSR1, Calls(getattr, (nn.Linear, "forward"))])
def test_routine_globals_do_not_stop_a_release(extra):
    model = nn.Linear(2, 2).state_dict()
    torch.save({"model": model, "args": argparse.Namespace(extra=extra)}, "in.pt")
    ckpt("publish", "in.pt", "release", "--name", "net")
    assert_same_values(model, load(next(Path("release").glob("*.pth"))))


def test_a_global_that_acts_stops_a_release():
    torch.save({"model": nn.Linear(2, 2).state_dict(), "args": Calls(os.system, ("true",))}, "in.pt")
    assert "system" in refusal("publish", "in.pt", "release", "--name", "net")


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_large_array_is_copied_compared_and_made_a_tensor(protocol):
    saved = {"table": np.random.default_rng(0).standard_normal((300, 700)), "text": "é" * 100_000}
    torch.save(saved, "in.pt", pickle_protocol=protocol)
    ckpt("convert", "in.pt", "out.pt")
    assert_same(saved, load("out.pt", weights_only=False))
    ckpt("diff", "in.pt", "out.pt")
    ckpt("convert", "in.pt", "safe.pt", "--safe")
    assert torch.equal(load("safe.pt")["table"], torch.from_numpy(saved["table"]))
    saved["table"][-1, -1] += 1
    torch.save(saved, "other.pt", pickle_protocol=protocol)
    ckpt("diff", "in.pt", "other.pt", code=1)
