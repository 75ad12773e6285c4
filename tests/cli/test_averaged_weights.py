"""The averaged weights of each trainer, as it saves them."""

from pathlib import Path

import pytest
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel

from judge import assert_same_values, load
from program import ckpt, ckpt_json, refusal


def net():
    return nn.ModuleDict({"bn": nn.BatchNorm1d(3), "body": nn.Linear(3, 3), "fc": nn.Linear(3, 2)})


def spelt(model, form):
    return {form.format(key): value for key, value in model.state_dict().items()}


LAYOUTS = {
    "torchvision": lambda raw, mean: {
        "model": spelt(raw, "{}"),
        "model_ema": AveragedModel(mean).state_dict(),
    },
    "timm": lambda raw, mean: {"state_dict": spelt(raw, "{}"), "state_dict_ema": spelt(mean, "module.{}")},
    "ddp": lambda raw, mean: {"model": spelt(raw, "module.{}"), "ema": spelt(mean, "{}")},
    "compiled": lambda raw, mean: {
        "model": spelt(raw, "_orig_mod.{}"),
        "ema": spelt(mean, "module._orig_mod.{}"),
    },
    "own attribute": lambda raw, mean: {
        "model": spelt(raw, "{}"),
        "ema": spelt(mean, "shadow.{}") | {"decay": torch.tensor(0.9)},
    },
    "mmengine": lambda raw, mean: {
        "state_dict": spelt(mean, "{}"),
        "ema_state_dict": {"steps": torch.tensor(8)} | spelt(raw, "module.{}"),
    },
    "lightning": lambda raw, mean: {"state_dict": spelt(mean, "{}"), "current_model_state": spelt(raw, "{}")},
    "ema-pytorch": lambda raw, mean: {
        "model": spelt(raw, "{}"),
        "ema": {"initted": torch.tensor(True), "step": torch.tensor(8)}
        | spelt(raw, "online_model.{}")
        | spelt(mean, "ema_model.{}"),
    },
    "torchtitan": lambda raw, mean: (
        spelt(raw, "{}") | {"ema": spelt(mean, "state.{}.ema_params.decay_0p999")}
    ),
}


@pytest.fixture(params=LAYOUTS)
def mean(request):
    average = net()
    torch.save(LAYOUTS[request.param](net(), average), "in.pt")
    return average.state_dict()


def averaged_weights(path):
    ckpt("convert", path, "ema.pt", "--ema", "--force")
    return dict(load("ema.pt"))


def test_ema_gives_the_average_under_the_model_s_names(mean):
    assert_same_values(dict(mean), averaged_weights("in.pt"))
    net().load_state_dict(load("ema.pt"))
    ckpt("publish", "in.pt", "release", "--name", "net", "--ema")
    assert_same_values(dict(mean), dict(load(next(Path("release").glob("*.pth")))))


def test_the_average_follows_a_renaming(mean):
    ckpt("rename", "in.pt", "out.pt", "--map", r"^(module\.|_orig_mod\.)?fc\.=\1head.")
    assert_same_values(
        {key.replace("fc.", "head."): value for key, value in mean.items()}, averaged_weights("out.pt")
    )
    assert not [
        entry["path"] for entry in ckpt_json("inspect", "out.pt")["tensors"] if "fc." in entry["path"]
    ]


def test_the_average_follows_a_prefix_there_and_back(mean):
    ckpt("strip-prefix", "in.pt", "plain.pt")
    ckpt("add-prefix", "plain.pt", "nested.pt", "--prefix", "backbone.")
    assert_same_values(
        {f"backbone.{key}": value for key, value in mean.items()}, averaged_weights("nested.pt")
    )
    ckpt("strip-prefix", "nested.pt", "back.pt", "--prefix", "backbone.")
    ckpt("diff", "plain.pt", "back.pt")


def test_the_average_loses_what_the_model_loses(mean):
    ckpt("strip-prefix", "in.pt", "plain.pt")
    ckpt("convert", "plain.pt", "out.pt", "--exclude", "fc.*")
    assert not [
        entry["path"] for entry in ckpt_json("inspect", "out.pt")["tensors"] if "fc." in entry["path"]
    ]
    ckpt("convert", "plain.pt", "head.pt", "--include", "fc.*")
    assert_same_values({key: mean[key] for key in ("fc.weight", "fc.bias")}, averaged_weights("head.pt"))


def test_an_average_of_the_parameters_alone_gets_the_model_s_buffers_and_ties():
    raw, mean = net(), net()
    for model in raw, mean:
        model["twin"] = nn.Linear(3, 3, bias=False)
        model["twin"].weight = model["body"].weight
    raw["bn"](torch.randn(4, 3))
    torch.save(
        {"model": raw.state_dict(), "ema": {name: p.detach() for name, p in mean.named_parameters()}}, "in.pt"
    )
    assert_same_values(dict(mean.state_dict()) | dict(raw.named_buffers()), averaged_weights("in.pt"))


def test_what_is_not_the_true_average_is_refused():
    torch.save(LAYOUTS["mmengine"](net(), net()), "mmengine.pt")
    assert "not averaged" in refusal("convert", "mmengine.pt", "out.pt", "--ema", "--at", "ema_state_dict")
    assert [part["role"] for part in ckpt_json("inspect", "mmengine.pt")["parts"]] == [
        "weights",
        "unaveraged-weights",
    ]
    both = spelt(net(), "state.{}.ema_params.decay_0p9") | spelt(net(), "state.{}.ema_params.decay_0p99")
    torch.save({"model": net().state_dict(), "ema": both}, "two.pt")
    assert "several averages" in refusal("convert", "two.pt", "out.pt", "--ema")
    torch.save({"model": net().state_dict(), "avg_meter": {"loss.sum": torch.ones(3)}}, "meter.pt")
    assert "not those of the model" in refusal("convert", "meter.pt", "out.pt", "--ema")


def test_the_mean_of_averaged_models_is_a_plain_state_dict():
    models = net(), net()
    for index, model in enumerate(models):
        torch.save(LAYOUTS["torchvision"](net(), model), f"{index}.pt")
    ckpt("average", "0.pt", "1.pt", "-o", "mean.pt", "--at", "model_ema")
    net().load_state_dict(load("mean.pt"))
    torch.testing.assert_close(
        load("mean.pt")["fc.weight"], (models[0]["fc"].weight + models[1]["fc"].weight) / 2
    )


def test_an_average_belongs_to_the_model_that_it_is_called_after():
    teacher, student, mean = net(), net(), net()
    student["bn"](torch.randn(4, 3))
    average = {name: p.detach() for name, p in mean.named_parameters()}
    models = {"teacher": teacher.state_dict(), "student": student.state_dict()}
    torch.save(models | {"student_ema": average}, "in.pt")
    assert_same_values(average | dict(student.named_buffers()), averaged_weights("in.pt"))
    for glob, keeps_head in ("teacher/fc.*", True), ("student/fc.*", False), ("student/*", True):
        ckpt("convert", "in.pt", "out.pt", "--exclude", glob, "--force")
        assert ("fc.weight" in load("out.pt")["student_ema"]) == keeps_head
    torch.save(models | {"ema": average}, "in.pt")
    assert "which of the models" in refusal("convert", "in.pt", "other.pt", "--ema")
    assert "which model" in refusal("convert", "in.pt", "other.pt", "--exclude", "student/fc.*")


@pytest.mark.parametrize(
    "make",
    [
        lambda: {"model": net().state_dict(), "ema": AveragedModel(net())},
        lambda: {
            "model": net().state_dict(),
            "ema": {"shadow_params": [p.detach() for p in net().parameters()]},
        },
        lambda: spelt(net(), "{}") | spelt(net(), "ema.module.{}"),
        lambda: (
            spelt(net(), "{}") | {"ema." + key.replace(".", ""): p for key, p in net().named_parameters()}
        ),
    ],
)
def test_an_edit_is_refused_where_the_average_cannot_follow(make):
    torch.save(make(), "in.pt")
    assert "averag" in refusal("convert", "in.pt", "out.pt", "--exclude", "fc.*")
    ckpt("convert", "in.pt", "out.pt", "--exclude", "fc.*", "--exclude", "ema*")
    ckpt("add-prefix", "in.pt", "ddp.pt")
