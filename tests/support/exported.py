"""Exports models, and trains them in Python on the batches and with the seeds of `ckpt train`."""

from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from configs import written
from judge import assert_same_values, load
from program import ckpt_json
from training import save_on_rank_0

BATCH = 4
SGD = {"lr": 0.01, "momentum": 0.9}


def export(model, inputs, path="model.pt2", dynamic=False):
    shapes = tuple({0: torch.export.Dim.DYNAMIC} for _ in inputs) if dynamic else None
    torch.export.save(torch.export.export(model, inputs, dynamic_shapes=shapes), path)
    return path


def graph_config(data="data.pt", batch=BATCH, **more):
    return {
        "num_epochs": 8,
        "dataset": {"train": {"name": "tensors", "path": str(data), "batchsize_per_replica": batch}},
        "optimizer": {"name": "sgd", **SGD},
    } | more


def seed_of_batch(batch, rank=0):
    """The formula of docs/training-config.md, for the seed 0."""
    return (batch * 0x9E3779B97F4A7C15 + rank * 0xBF58476D1CE4E5B9) % 2**64


def loss_of(model, inputs, targets):
    output = model(inputs)
    return output if output.ndim == 0 else F.cross_entropy(output.flatten(0, -2), targets.flatten())


def loaded_graph(path, eager):
    """torch.export.load unties the weights."""
    graph = torch.export.load(path).module()
    first_names = {}
    for name, parameter in eager.named_parameters(remove_duplicate=False):
        owner, _, own = name.rpartition(".")
        setattr(graph.get_submodule(owner), own, graph.get_parameter(first_names.setdefault(parameter, name)))
    return graph


def first_step(model, data):
    torch.manual_seed(seed_of_batch(0))
    loss = loss_of(model, data["input"][:BATCH], data["target"][:BATCH])
    loss.backward()
    return loss.item(), {name: one.grad for name, one in model.named_parameters(remove_duplicate=False)}


def assert_first_step_is_pythons(model, data, dynamic=False):
    """After one step of SGD, each momentum buffer is its parameter's gradient."""
    torch.set_num_threads(1)
    torch.save(data, "data.pt")
    export(model.train(), (data["input"][:BATCH],), dynamic=dynamic)
    config = written(graph_config())
    result = ckpt_json("train", config, "--model", "model.pt2", "--steps", 1, "--out", "run")
    ckpt_json(
        "convert", "run/last.pt", "named.pt", "--optimizer-keys", "name", "--params", groups_file(model)
    )
    ours = {name: state["momentum_buffer"] for name, state in load("named.pt")["optimizer"]["state"].items()}

    loss, gradients = first_step(loaded_graph("model.pt2", model), data)
    assert result["losses"] == [loss]
    assert list(ours) == [name for group in groups_of(model) for name in group]
    assert_same_values({name: gradients[name] for name in ours}, ours)
    eager_loss, gradients = first_step(model, data)
    torch.testing.assert_close(loss, eager_loss)
    torch.testing.assert_close(ours, {name: gradients[name] for name in ours})

    saved = load("run/last.pt")["model"]
    assert list(saved) == list(model.state_dict())
    model.load_state_dict(saved, strict=True)


def groups_of(model):
    """The trainer's groups: all else, and then batch norm."""
    groups = [], []
    for name, parameter in model.named_parameters():
        owner = model.get_submodule(name.rpartition(".")[0])
        if parameter.requires_grad:
            groups[hasattr(owner, "running_mean")].append(name)
    return [group for group in groups if group]


def groups_file(model):
    return written(groups_of(model), "params.json")


def ddp_steps(model_file, data_file, steps, target, wrap=DistributedDataParallel):
    """A job for run_on_ranks. It saves as the ImageNet example does, with one parameter group."""
    model = wrap(torch.load(model_file, weights_only=False).train())
    optimizer = torch.optim.SGD(model.parameters(), **SGD)
    rank, ranks = dist.get_rank(), dist.get_world_size()
    inputs, targets = (load(data_file)[key][rank::ranks].split(BATCH) for key in ("input", "target"))
    for step in range(steps):
        torch.manual_seed(seed_of_batch(step, rank))
        loss_of(model, inputs[step], targets[step]).backward()
        optimizer.step()
        optimizer.zero_grad()
    save_on_rank_0(
        {"epoch": 1, "state_dict": model.state_dict(), "optimizer": optimizer.state_dict()}, target
    )


def changed(source, target, change):
    saved = load(source)
    change(saved)
    torch.save(saved, target)
    return Path(target)


def images(samples=40, size=6, classes=7):
    return {"input": torch.randn(samples, 3, size, size), "target": torch.randint(classes, (samples,))}


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(4, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4)
        self.conv2, self.bn2 = nn.Conv2d(4, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4, momentum=0.3)
        self.shortcut = nn.Conv2d(4, 4, 1)

    def forward(self, x):
        out = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        out += self.shortcut(x)
        return out.relu_()


class ConvNet(nn.Module):
    """It works in place across layers, as a ResNet does."""

    def __init__(self, classes=7, dropout=0.25):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 4, 3), Residual(), Residual(), nn.AdaptiveAvgPool2d(1))
        self.dropout, self.fc = nn.Dropout(dropout), nn.Linear(4, classes)

    def forward(self, x):
        return self.fc(self.dropout(self.features(x).flatten(1)))


class LanguageModel(nn.Module):
    """It has a tie, a frozen layer, both kinds of buffer, sizes in its graph, regions and its own loss."""

    def __init__(self):
        super().__init__()
        self.start = nn.Parameter(torch.randn(1, 1, 8))
        self.register_buffer("mask", torch.full((6, 6), -torch.inf).triu(1))
        self.register_buffer("frequencies", torch.rand(8), persistent=False)
        self.embedding, self.frozen = nn.Embedding(11, 8), nn.Linear(8, 8).requires_grad_(False)
        self.qkv, self.norm, self.head = nn.Linear(8, 24), nn.LayerNorm(8), nn.Linear(8, 11, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, tokens):
        batch, length = tokens.shape
        start = self.start.expand(batch, -1, -1)
        x = self.frozen(self.embedding(tokens))
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            positions = (torch.arange(length)[:, None] * self.frequencies + self.start[0]).sin()
        x = torch.cat([start, x[:, :-1]], 1) + positions
        q, k, v = self.qkv(self.norm(x)).view(batch, length, 3, 2, 4).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, self.mask, 0.1 if self.training else 0.0)
        logits = self.head(x + mixed.transpose(1, 2).reshape(batch, length, 8))
        return F.cross_entropy(logits.view(batch * length, -1), tokens.flatten())


def tokens(samples=40):
    sequences = torch.randint(11, (samples, 6))
    return {"input": sequences, "target": sequences}
