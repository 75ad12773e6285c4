"""Writes each fuzz target's seeds, from the values that the tests use: make_seeds.py FOLDER"""

import argparse
import contextlib
import io
import json
import os
import pickle
import random
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp

import configs
from exported import export
from folder_seeds import FOLDERS, parts_here
from old_tar import save_as_tar
from program import ROOT, ckpt
from random_values import random_tree
from reply_seeds import CALLS


def training_state():
    """Every storage has 96 bytes, as in the archive that the pickle target makes."""
    model = torch.nn.DataParallel(torch.nn.Linear(4, 6, bias=False))
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
    model(torch.ones(1, 4)).sum().backward()
    optimizer.step()
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": 3}


def values():
    state = training_state()
    unusual = [np.arange(3.0), argparse.Namespace(lr=1e-3), {1, 2}, b"\xff", 10**30, torch.ones(4, 6).t()]
    rest = [torch.nn.Sequential(torch.nn.Linear(4, 6, bias=False)), torch.eye(2).to_sparse()]
    return [state, {"extra": unusual}, *rest, *(random_tree(random.Random(seed)) for seed in range(6))]


def saved(value, **options):
    torch.save(value, content := io.BytesIO(), **options)
    return content.getvalue()


def deflated(content):
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(new := io.BytesIO(), "w") as archive:
        for name in old.namelist():
            archive.writestr(name, old.read(name), zipfile.ZIP_DEFLATED)
    return new.getvalue()


class Gated(torch.nn.Sequential):
    def forward(self, x):
        with torch.no_grad():
            gate = x.view(x.shape[0] * 2)[0] + x.split(1, dim=1)[0]
        return super().forward(x) * gate


def exported_records():
    """In the form that the target `pt2` takes, and without the stack traces."""
    model = Gated(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    archive = zipfile.ZipFile(export(model, (torch.ones(3, 2),), "scratch.pt2", dynamic=True))
    names = "models/model", "data/weights/model_weights_config", "data/constants/model_constants_config"
    parsed = [
        json.loads(
            archive.read(f"scratch/{name}.json"),
            object_hook=lambda item: item | {"metadata": {}} if "metadata" in item else item,
        )
        for name in names
    ]
    lines = [json.dumps(one, separators=(",", ":")).encode() for one in parsed]
    return b"\n".join([*lines, archive.read("scratch/data/sample_inputs/model.pt")])


def joined(parts):
    return b"".join(b"\n==> %s <==\n%s" % (name.encode(), content) for name, content in parts)


def seeds_in_parts():
    for target, makers in FOLDERS.items():
        for make in makers:
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                make()
                content = joined(parts_here())
            yield target, content
    for call, *replies in CALLS:
        yield "replies", joined([(call, b""), *replies])


def seeds():
    torch.manual_seed(0)
    weights = {"a.weight": torch.randn(30, 20), "a.bias": torch.randn(3)}
    for value in values():
        yield "zip", saved(value)
        for protocol in (2, 4):
            yield (
                "pickle",
                zipfile.ZipFile(io.BytesIO(saved(value, pickle_protocol=protocol))).read("archive/data.pkl"),
            )
    for protocol in range(6):
        yield "pickle", pickle.dumps(values()[1]["extra"][:5], protocol)
    for value in values()[:4]:
        yield "legacy", saved(value, _use_new_zipfile_serialization=False)
    yield "zip", deflated(saved(training_state()))
    torch.jit.script(torch.nn.Linear(2, 2)).save("scratch")
    yield "zip", Path("scratch").read_bytes()
    save_as_tar({"a.bias": weights["a.bias"], "b": torch.ones(2, 2)}, "scratch")
    yield "tar", Path("scratch").read_bytes()[:4096]
    yield (
        "safetensors",
        safetensors.torch.save({"a": torch.ones(2, 3).half(), "b": torch.arange(3)}, {"format": "pt"}),
    )

    dcp.save(training_state(), checkpoint_id="folder", no_dist=True)
    metadata = Path("folder/.metadata").read_bytes()
    yield "dcp", b"%d\n" % len(metadata) + metadata + Path("folder/__0_0.distcp").read_bytes()
    shutil.rmtree("folder")

    safetensors.torch.save_file(weights, "scratch")
    ckpt("pack", "scratch", "scratch.ckz", "--force")
    for path in [Path("scratch.ckz"), *(ROOT / "tests/stored").glob("*.ckz")]:
        yield "packed", path.read_bytes()

    yield "pt2", exported_records()

    yield "config", ckpt("train", "--print-config").stdout.encode()
    steps = {"name": "multistep", "values": [0.1, 0.01], "milestones": [4]}
    composite = {
        "name": "composite",
        "lengths": [0.5, 0.5],
        "schedulers": [steps, {"name": "constant", "value": 1}],
    }
    zero = {"name": "zero", "base_optimizer": configs.SGD, "param_schedulers": {"lr": composite}}
    for model in (configs.CONVNET, configs.TRANSFORMER):
        more = {
            "hooks": [{"name": "ema_model_weights", "decay": 0.9}],
            "mixup": {"alpha": 1},
            "meters": {"accuracy": {"topk": [1]}},
        }
        yield "config", json.dumps(configs.config_for(Path("data"), model, zero, **more)).encode()

    yield from seeds_in_parts()

    torch.serialization.set_crc32_options(False)  # so that a changed pickle still gets read
    yield "zip", saved(training_state())


if __name__ == "__main__":
    os.makedirs(sys.argv[1], exist_ok=True)
    os.chdir(sys.argv[1])
    for number, (target, content) in enumerate(seeds()):
        if len(content) > 30_000 and target not in FOLDERS:  # it would slow the fuzzer and teach it nothing
            continue
        Path(target).mkdir(exist_ok=True)
        Path(target, f"seed-{number}").write_bytes(content)
