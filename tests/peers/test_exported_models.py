"""The graphs of torchvision's, timm's and transformers' models."""

from functools import partial
from pathlib import Path

import pytest
import timm
import torch
import torchvision
import transformers
from torch import nn

from configs import written
from exported import (
    BATCH,
    assert_first_step_is_pythons,
    changed,
    ddp_steps,
    export,
    graph_config,
    images,
    tokens,
)
from judge import assert_same_values, load
from program import ckpt, ckpt_json
from training import run_on_ranks

CONVOLUTIONAL = {
    "resnet50": partial(torchvision.models.resnet50, num_classes=7),
    "vgg11_bn": partial(torchvision.models.vgg11_bn, num_classes=7),
    "regnet": partial(torchvision.models.regnet_y_400mf, num_classes=7),
}
VISION = CONVOLUTIONAL | {
    "vit": partial(timm.create_model, "vit_tiny_patch16_224", img_size=32, depth=2, drop_path_rate=0.3),
}
SMALL = {"num_hidden_layers": 2, "num_attention_heads": 2, "hidden_size": 16, "vocab_size": 11}
LANGUAGE = {
    "gpt2": partial(transformers.GPT2Config, **SMALL, bos_token_id=0, eos_token_id=0),
    "llama": partial(transformers.LlamaConfig, **SMALL, num_key_value_heads=1, intermediate_size=32),
}


class WithLoss(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.model = transformers.AutoModelForCausalLM.from_config(config)

    def forward(self, input_ids):
        return self.model(input_ids, labels=input_ids, use_cache=False).loss


@pytest.mark.parametrize("name", VISION)
def test_a_vision_model_has_pythons_loss_and_gradients(name):
    assert_first_step_is_pythons(VISION[name](), images(size=32))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", LANGUAGE)
def test_a_language_model_has_pythons_loss_and_gradients(name, dynamic):
    assert_first_step_is_pythons(WithLoss(LANGUAGE[name]()), tokens(), dynamic)


def with_parallel_features(model):
    """What the ImageNet example does to a VGG."""
    model.features = nn.DataParallel(model.features)
    return model


@pytest.mark.parametrize("name", CONVOLUTIONAL)
def test_five_ddp_steps_end_with_pythons_bits_and_verify(name):
    model, data = CONVOLUTIONAL[name](), images(size=32)
    torch.save(model, "module.pt")
    torch.save(data, "data.pt")
    export(model, (data["input"][:BATCH],))
    jobs = [partial(ddp_steps, "module.pt", "data.pt", 5, "python.pt")]
    if name == "vgg11_bn":
        jobs.append(partial(ddp_steps, "module.pt", "data.pt", 1, "example.pt", with_parallel_features))
    run_on_ranks(2, Path.cwd(), *jobs)
    ckpt("train", written(graph_config()), "--model", "model.pt2", "--nproc", 2, "--steps", 5, "--out", "run")
    assert_same_values(load("python.pt")["state_dict"], load("run/last.pt")["model"])

    original = "example.pt" if name == "vgg11_bn" else "python.pt"
    ckpt("strip-prefix", original, "plain.pt", "--anywhere")
    verify = ["--model", "model.pt2", "--against", original, "--steps", 1]
    assert "loads strictly" in ckpt("verify", "plain.pt", *verify).stdout

    weights = load("plain.pt")["state_dict"]
    one = next(key for key in weights if key.endswith("running_mean")).replace("running_mean", "weight")
    other = one.replace("weight", "bias")
    changed(
        "plain.pt",
        "bad.pt",
        lambda saved: saved["state_dict"].update({one: weights[other], other: weights[one]}),
    )
    assert f"at model/{one}, followed by model/{other}\n" in ckpt("verify", "bad.pt", *verify, code=1).stdout
    changed(
        "plain.pt",
        "bad.pt",
        lambda saved: [state["momentum_buffer"].zero_() for state in saved["optimizer"]["state"].values()],
    )
    assert (
        f"at optimizer/state/{next(iter(weights))}/momentum_buffer"
        in ckpt("verify", "bad.pt", *verify, code=1).stdout
    )


def test_the_hubs_resnet50_has_pythons_accuracy():
    model = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    torch.save(model.state_dict(), "hub.pt")
    inputs = nn.functional.interpolate(torch.randn(37, 3, 4, 4), 96, mode="bicubic") * 2
    ranking = model(inputs).topk(8).indices
    # The targets are Python's first to eighth guesses in turn, so a wrong logit would move the counts.
    places = torch.arange(37) % 8
    torch.save({"input": inputs, "target": ranking[torch.arange(37), places]}, "val.pt")
    export(timm.create_model("resnet50").eval(), (inputs[:BATCH],))
    (phase,) = ckpt_json("verify", "hub.pt", "--model", "model.pt2", "--data", "val.pt")["trial"]["phases"]
    assert phase["meters"]["accuracy"] == {"top_1": 5 / 37, "top_5": 25 / 37}
