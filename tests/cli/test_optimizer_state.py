"""Optimizer state stays with its parameter, whatever is dropped, cast or asked for."""

import json
from pathlib import Path

import pytest
import torch
from torch import nn

from judge import load
from program import ckpt, refusal
from training import Net, train


def trained(choose=lambda model: model.parameters(), model=None):
    model = model or Net()
    optimizer = torch.optim.Adam(choose(model))
    train(model, optimizer, 0, 2)
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "in.pt")
    return {
        name: optimizer.state[p]["exp_avg"] for name, p in model.named_parameters() if p in optimizer.state
    }


def moments_after_loading(path, choose=lambda model: model.parameters()):
    model = Net()
    optimizer = torch.optim.Adam(choose(model))
    optimizer.load_state_dict(load(path)["optimizer"])
    return {
        name: optimizer.state[p]["exp_avg"] for name, p in model.named_parameters() if p in optimizer.state
    }


def by_decay(model):
    return [{"params": [p for p in model.parameters() if p.dim() == dims]} for dims in (2, 1)]


def write_params(*groups):
    Path("params.json").write_text(json.dumps(groups))
    return "--params", "params.json"


@pytest.mark.parametrize("choose", [nn.Module.parameters, nn.Module.named_parameters, by_decay])
@pytest.mark.parametrize(
    "flags", [["--exclude", "neck.*"], ["--exclude", "/model/neck.*", "--optimizer-keys", "name"]]
)
def test_a_dropped_layer_takes_its_state_along_and_leaves_its_place(choose, flags):
    want = {name: moment for name, moment in trained(choose).items() if not name.startswith("neck.")}
    ckpt("convert", "in.pt", "out.pt", *flags)
    torch.testing.assert_close(moments_after_loading("out.pt", choose), want, rtol=0, atol=0)
    ckpt("check", "out.pt")


def test_state_that_may_be_a_dropped_layer_s_needs_params():
    def tuned(model):
        return [*model.neck.parameters(), *model.head.parameters()]

    want = trained(tuned)
    assert "--params" in refusal("convert", "in.pt", "out.pt", "--exclude", "stem.*")
    ckpt("convert", "in.pt", "out.pt", "--exclude", "stem.*", *write_params(list(want)))
    torch.testing.assert_close(moments_after_loading("out.pt", tuned), want)


def test_a_pickled_optimizer_cannot_keep_a_dropped_layer():
    model = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 4))
    torch.save({"model": model.state_dict(), "optimizer": torch.optim.Adam(model.parameters())}, "in.pt")
    assert "--exclude /optimizer" in refusal("convert", "in.pt", "out.pt", "--exclude", "model/1.*")
    ckpt("convert", "in.pt", "out.pt", "--exclude", "model/1.*", "--exclude", "/optimizer")
    assert {key: list(value) for key, value in load("out.pt").items()} == {"model": ["0.weight", "0.bias"]}


def test_a_tied_weight_keeps_its_state_while_it_has_a_name():
    model = Net()
    model.neck.weight = model.stem.weight
    count = len(trained(model=model))
    ckpt("convert", "in.pt", "out.pt", "--exclude", "stem.weight")
    assert len(load("out.pt")["optimizer"]["state"]) == count


@pytest.mark.parametrize("keys", [[], ["--optimizer-keys", "index"], ["--optimizer-keys", "name"]])
def test_params_give_the_order_even_of_state_that_has_names(keys):
    want = trained(nn.Module.named_parameters)
    order = sorted(want)
    ckpt("convert", "in.pt", "out.pt", *write_params(order), *keys)
    ckpt("strip-prefix", "out.pt", "again.pt")
    got = moments_after_loading("again.pt", lambda model: [model.get_parameter(name) for name in order])
    torch.testing.assert_close(got, want)


def test_options_for_the_optimizer_are_obeyed_or_refused():
    names = list(trained(nn.Module.named_parameters))
    convert = ["convert", "in.pt", "out.pt"]
    assert "does not list all" in refusal(*convert, *write_params(names[1:]))
    assert "has 2 groups" in refusal(*convert, *write_params(names[:2], names[2:]))
    assert "another order" in refusal(*convert, *write_params(names[::-1]), "--param-order", "saved")
    torch.save(Net().state_dict(), "in.pt")
    assert "no optimizer state" in refusal(*convert, "--optimizer-keys", "name")


@pytest.mark.parametrize("dtype", [torch.float16, torch.float8_e5m2])
def test_a_cast_to_a_small_range_spares_the_moments(dtype):
    want = trained()
    ckpt("convert", "in.pt", "out.pt", "--dtype", dtype)
    assert load("out.pt")["model"]["head.weight"].dtype == dtype
    torch.testing.assert_close(moments_after_loading("out.pt"), want, rtol=0, atol=0)


def test_one_optimizer_over_two_models_loses_the_state_of_the_one_that_is_dropped():
    encoder, decoder = nn.Linear(3, 3), nn.Linear(3, 3)
    optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()])
    decoder(encoder(torch.ones(3))).sum().backward()
    optimizer.step()
    torch.save(
        {
            "encoder": encoder.state_dict(),
            "decoder": decoder.state_dict(),
            "optimizer": optimizer.state_dict(),
        },
        "in.pt",
    )
    ckpt("convert", "in.pt", "out.pt", "--exclude", "decoder")
    assert list(load("out.pt")["optimizer"]["state"]) == [0, 1]


def test_a_cast_knows_moments_counters_and_rates_wherever_they_are():
    spared = {
        "step": torch.tensor(2049.0),
        "opt": {0: {"exp_avg_sq": torch.full((2,), 1e-9)}},
        "model_ema.decay": torch.tensor(0.9999),
    }
    torch.save(spared | {"fc.weight": torch.ones(2)}, "in.pt")
    ckpt("convert", "in.pt", "out.pt", "--dtype", "float16")
    torch.testing.assert_close(load("out.pt"), spared | {"fc.weight": torch.ones(2).half()}, rtol=0, atol=0)
