"""What `ckpt train` should do with a config, in plain PyTorch."""

import copy
import math

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

OPTIMIZERS = {
    "sgd": torch.optim.SGD,
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "rmsprop": torch.optim.RMSprop,
}


class Mlp(nn.Module):
    def __init__(self, input_dim, output_dim, hidden_dims, use_batchnorm=False, unused_dim=0):
        super().__init__()
        self.mlp = nn.Sequential()
        for hidden in hidden_dims:
            self.mlp.extend(
                [nn.Linear(input_dim, hidden), *[nn.BatchNorm1d(hidden)] * use_batchnorm, nn.ReLU()]
            )
            input_dim = hidden
        self.mlp.append(nn.Linear(input_dim, output_dim))
        if unused_dim:
            self.unused = nn.Linear(input_dim, unused_dim)

    def forward(self, x):
        return self.mlp(x.flatten(1))


class ConvNet(nn.Module):
    def __init__(self, channels, num_classes):
        super().__init__()
        self.features = nn.Sequential()
        for before, after in zip([3, *channels], channels, strict=False):
            self.features.extend(
                [nn.Conv2d(before, after, 3, padding=1, bias=False), nn.BatchNorm2d(after), nn.ReLU()]
            )
        self.classifier = nn.Linear(channels[-1], num_classes)

    def forward(self, x):
        return self.classifier(self.features(x).mean((2, 3)))


class Block(nn.Module):
    def __init__(self, dim, heads):
        super().__init__()
        self.heads = heads
        self.attention_norm, self.qkv, self.out = (
            nn.LayerNorm(dim),
            nn.Linear(dim, 3 * dim, bias=False),
            nn.Linear(dim, dim),
        )
        self.mlp_norm, self.up, self.down = (
            nn.LayerNorm(dim),
            nn.Linear(dim, 4 * dim),
            nn.Linear(4 * dim, dim),
        )

    def forward(self, x):
        qkv = self.qkv(self.attention_norm(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.out(F.scaled_dot_product_attention(*qkv, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.mlp_norm(x))))


class Transformer(nn.Module):
    def __init__(self, vocab_size, max_length, dim, num_heads, num_layers):
        super().__init__()
        self.embedding, self.position = nn.Embedding(vocab_size, dim), nn.Embedding(max_length, dim)
        self.blocks = nn.Sequential(*(Block(dim, num_heads) for _ in range(num_layers)))
        self.norm, self.head = nn.LayerNorm(dim), nn.Linear(dim, vocab_size, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, x):
        return self.head(self.norm(self.blocks(self.embedding(x) + self.position(torch.arange(x.shape[1])))))


def make_model(config):
    settings = dict(config["model"])
    torch.manual_seed(0)
    return {"mlp": Mlp, "convnet": ConvNet, "transformer": Transformer}[settings.pop("name")](**settings)


def make_optimizer(config, model, make=None):
    settings = {
        key: value for key, value in config["optimizer"].items() if key not in ("name", "param_schedulers")
    }
    normed = [
        p for m in model.modules() if isinstance(m, nn.BatchNorm1d | nn.BatchNorm2d) for p in m.parameters()
    ]
    groups = [{"params": [p for p in model.parameters() if all(p is not q for q in normed)]}]
    groups += [{"params": normed, "weight_decay": 0}] if normed else []
    kind = OPTIMIZERS[config["optimizer"]["name"]]
    return make(groups, kind, **settings) if make else kind(groups, **settings)


def batches(config, ranks, rank):
    dataset = config["dataset"]["train"]
    data = torch.load(dataset["path"])
    samples = TensorDataset(data["input"], data["target"])
    sampler = DistributedSampler(samples, ranks, rank)
    for epoch in range(config["num_epochs"]):
        sampler.set_epoch(epoch)
        yield from DataLoader(samples, dataset["batchsize_per_replica"], sampler=sampler)


def loss_of(config, logits, target):
    logits, target = logits.flatten(0, -2).float(), target.flatten()
    if smoothing := config["loss"].get("smoothing_param"):
        target = (F.one_hot(target, logits.shape[1]) + smoothing / logits.shape[1]) / (1 + smoothing)
    return F.cross_entropy(logits, target)


def train(config, source, steps, target):
    """Takes `steps` more steps from the checkpoint `source`, on all ranks or alone."""
    ranks, rank = (dist.get_world_size(), dist.get_rank()) if dist.is_initialized() else (1, 0)
    saved = torch.load(source)
    model = make_model(config)
    model.load_state_dict({key.removeprefix("module."): tensor for key, tensor in saved["model"].items()})
    average = copy.deepcopy(model.state_dict())
    optimizer = make_optimizer(config, model)
    if "optimizer" in saved:
        optimizer.load_state_dict(saved["optimizer"])
    wrapped = (
        DistributedDataParallel(model, find_unused_parameters=hasattr(model, "unused"))
        if ranks > 1
        else model
    )

    global_batch = config["dataset"]["train"]["batchsize_per_replica"] * ranks
    per_step = config.get("simulated_global_batchsize", global_batch) // global_batch
    first = saved.get("step", 0)
    all_batches = list(batches(config, ranks, rank))
    for index in range(first * per_step, (first + steps) * per_step):
        inputs, labels = all_batches[index]
        completes_step = (index + 1) % per_step == 0
        wrapped.require_backward_grad_sync = completes_step
        with torch.autocast("cpu", torch.bfloat16, enabled="amp_args" in config):
            logits = wrapped(inputs)
        loss_of(config, logits, labels).backward()
        if completes_step:
            take_step(config, model, optimizer, per_step, index / len(all_batches))
        for hook in config.get("hooks", []):
            for key, tensor in model.state_dict().items():
                average[key] = (
                    torch.lerp(tensor, average[key], hook["decay"]) if tensor.is_floating_point() else tensor
                )
    if rank == 0:
        torch.save(
            {
                "model": wrapped.state_dict(),
                "optimizer": optimizer.state_dict(),
                "step": first + steps,
                "ema": average,
            },
            target,
        )


def take_step(config, model, optimizer, per_step, where):
    for parameter in model.parameters():
        if parameter.grad is not None:
            parameter.grad /= per_step
    if "clip_grad_norm" in config:
        nn.utils.clip_grad_norm_(model.parameters(), config["clip_grad_norm"])
    for option, cosine in config["optimizer"].get("param_schedulers", {}).items():
        start, end = cosine["start_value"], cosine["end_value"]
        for group in optimizer.param_groups:
            group[option] = end + 0.5 * (start - end) * (1 + math.cos(math.pi * where))
    optimizer.step()
    optimizer.zero_grad()
