"""EMA weights that have no state dict of their own."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from hub_models import prefixed
from judge import assert_same_values, load
from program import ckpt, refusal


def network():
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 2))


def stable_diffusion(model, average):
    flat = {f"unet{name.replace('.', '')}": tensor.data for name, tensor in average.named_parameters()}
    counters = {"decay": torch.tensor(0.99), "num_updates": torch.tensor(5)}
    frozen = {"vae.weight": torch.ones(2, 2)}
    saved = prefixed("model.unet.", model.state_dict()) | frozen | prefixed("model_ema.", flat | counters)
    return {"state_dict": saved}, prefixed("model.unet.", average.state_dict()) | frozen


def ema_pytorch_in_lightning(model, average):
    holder = prefixed("ema_model.", average.state_dict()) | prefixed("online_model.", model.state_dict())
    holder |= {"initted": torch.tensor(True), "step": torch.tensor(9)}
    saved = prefixed("net.", model.state_dict()) | prefixed("ema.", holder)
    return {"state_dict": saved}, prefixed("net.", average.state_dict())


def averaged_model_in_lightning(model, average):
    inner = torch.optim.swa_utils.AveragedModel(average).state_dict()
    saved = prefixed("net.", model.state_dict()) | prefixed("net_ema.", inner)
    return {"state_dict": saved}, prefixed("net.", average.state_dict())


def torch_ema(model, average):
    shadow = {"decay": 0.99, "shadow_params": [parameter.data for parameter in average.parameters()]}
    return {"model": model.state_dict(), "ema": shadow}, average.state_dict()


@pytest.mark.parametrize(
    "trainer", [stable_diffusion, ema_pytorch_in_lightning, averaged_model_in_lightning, torch_ema]
)
def test_the_average_gets_the_model_s_names(trainer):
    saved, want = trainer(network(), network())
    torch.save(saved, "in.pt")
    ckpt("convert", "in.pt", "out.pt", "--ema")
    assert_same_values(want, load("out.pt"))
    ckpt("publish", "in.pt", "release", "--name", "net", "--ema")
    assert_same_values(want, load(next(Path("release").glob("*.pth"))))


def test_a_list_that_fits_the_model_in_two_ways_needs_the_names():
    model = {"a.weight": torch.randn(2, 2), "b.weight": torch.randn(2, 2)}
    torch.save({"model": model, "ema": {"shadow_params": [average := torch.randn(2, 2)]}}, "in.pt")
    assert "--params" in refusal("convert", "in.pt", "out.pt", "--ema")
    Path("params.json").write_text(json.dumps([["b.weight"]]))
    ckpt("convert", "in.pt", "out.pt", "--ema", "--params", "params.json")
    assert_same_values(model | {"b.weight": average}, load("out.pt"))


def test_a_layer_that_is_named_ema_is_no_average():
    torch.save({"conv.weight": torch.randn(2, 2), "ema.conv1x1.weight": torch.randn(2, 2)}, "in.pt")
    assert "EMA" in refusal("convert", "in.pt", "out.pt", "--ema")


def test_diffusers_keeps_the_average_in_a_folder_of_its_own():
    models = {"unet": network().state_dict(), "unet_ema": network().state_dict()}
    for name, weights in models.items():
        Path("step", name).mkdir(parents=True)
        save_file(weights, f"step/{name}/diffusion_pytorch_model.safetensors")
        Path("step", name, "config.json").write_text("{}")
    torch.save({"step": 1}, "step/random_states_0.pkl")
    ckpt("convert", "step", "out.pt", "--ema")
    assert_same_values(models["unet_ema"], load("out.pt"))
    assert "unet_ema" in refusal("convert", "step", "other.pt")


def test_ema_pytorch_shows_which_of_two_like_parts_it_averages():
    encoder, decoder, average = (network().state_dict() for _ in range(3))
    holder = (
        prefixed("online_model.", decoder) | prefixed("ema_model.", average) | {"initted": torch.tensor(True)}
    )
    torch.save(
        prefixed("encoder.", encoder) | prefixed("decoder.", decoder) | prefixed("ema.", holder), "in.pt"
    )
    ckpt("convert", "in.pt", "out.pt", "--ema")
    assert_same_values(prefixed("encoder.", encoder) | prefixed("decoder.", average), load("out.pt"))


def test_averaged_gradients_are_no_averaged_weights():
    torch.save({"model": network().state_dict(), "avg_grads": network().state_dict()}, "in.pt")
    assert "no averaged copy" in refusal("convert", "in.pt", "out.pt", "--ema")
