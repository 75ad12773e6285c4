"""Small configs for the trainer."""

import json
from pathlib import Path

import torch

from program import ckpt

MLP = {"name": "mlp", "input_dim": 48, "output_dim": 5, "hidden_dims": [16, 16]}
CONVNET = {"name": "convnet", "channels": [4, 4], "num_classes": 5}
TRANSFORMER = {
    "name": "transformer",
    "vocab_size": 11,
    "max_length": 6,
    "dim": 8,
    "num_heads": 2,
    "num_layers": 2,
}
SGD = {"name": "sgd", "lr": 0.05, "momentum": 0.9, "weight_decay": 0.01}


def write_data(folder):
    """100 samples, which neither the ranks nor the batches divide."""
    data = torch.Generator().manual_seed(0)
    torch.save(
        {
            "input": torch.randn(100, 3, 4, 4, generator=data),
            "target": torch.randint(5, (100,), generator=data),
        },
        folder / "images.pt",
    )
    tokens = torch.randint(11, (100, 7), generator=data)
    torch.save({"input": tokens[:, :-1], "target": tokens[:, 1:]}, folder / "tokens.pt")


def config_for(folder, model=MLP, optimizer=SGD, **more):
    data = {
        "name": "tensors",
        "path": str(folder / ("tokens.pt" if model is TRANSFORMER else "images.pt")),
        "batchsize_per_replica": 6,
    }
    return {
        "num_epochs": 8,
        "model": model,
        "loss": {"name": "CrossEntropyLoss"},
        "dataset": {"train": data | {"use_shuffle": True}, "test": data},
        "optimizer": optimizer,
    } | more


def built_in(**changes):
    return json.loads(ckpt("train", "--print-config").stdout) | changes


def written(config, path="config.json"):
    Path(path).write_text(json.dumps(config))
    return path
