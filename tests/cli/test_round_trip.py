"""PyTorch writes, ckpt rewrites, PyTorch reads."""

import argparse
import collections
import os
import random
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from torch import nn

from judge import assert_same, assert_same_values, bits, load
from program import ckpt, ckpt_json, refusal
from random_values import DTYPES, NEW_DTYPES, random_tensor, random_tree
from training import Net


def deflate(path):
    with zipfile.ZipFile(path) as original:
        members = {name: original.read(name) for name in original.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as repacked:
        for name, content in members.items():
            repacked.writestr(name, content)


@pytest.mark.parametrize("seed", range(120))
def test_random_trees_load_as_the_same_object(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    form = ["zip", "deflated", "legacy"][seed % 3]
    protocol = rng.choice([2, 2, 3, 4, 5])
    tree = random_tree(rng, DTYPES if form == "legacy" else DTYPES + NEW_DTYPES)
    torch.save(tree, "in.pt", pickle_protocol=protocol, _use_new_zipfile_serialization=form != "legacy")
    if form == "deflated":
        deflate("in.pt")
    ckpt("convert", "in.pt", "out.pt")
    assert_same(load("in.pt", weights_only=False), load("out.pt", mmap=True))
    with zipfile.ZipFile("out.pt") as written:
        assert written.testzip() is None
    ckpt("diff", "in.pt", "out.pt")


@pytest.mark.parametrize("seed", range(30))
def test_random_tensors_go_to_safetensors_and_back(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    dtypes = [dtype for dtype in DTYPES + NEW_DTYPES if dtype != torch.complex128]
    weights = {f"layer{index}.weight": random_tensor(rng, dtypes) for index in range(12)}
    torch.save(weights, "in.pt")
    ckpt("convert", "in.pt", "out.safetensors")
    ckpt("convert", "out.safetensors", "back.pt")
    for result in safetensors.torch.load_file("out.safetensors"), load("back.pt"):
        assert result.keys() == weights.keys()
        for key, tensor in weights.items():
            assert (result[key].dtype, result[key].shape) == (tensor.dtype, tensor.shape)
            assert torch.equal(bits(result[key]), bits(tensor))


def test_unusual_tensors_survive():
    tagged = torch.ones(2)
    tagged.note = "kept"
    scales, zeros = torch.tensor([0.1, 0.2]), torch.tensor([0, 1])
    tree = {
        "parameter": nn.Parameter(torch.randn(3)),
        "leaf": torch.randn(3, requires_grad=True),
        "sparse": torch.eye(3).to_sparse(),
        "csr": torch.eye(3).to_sparse_csr(),
        "meta": torch.empty(2, 3, device="meta"),
        "quantized": torch.quantize_per_tensor(torch.randn(4), 0.1, 3, torch.quint8),
        "per_channel": torch.quantize_per_channel(torch.randn(2, 3), scales, zeros, 0, torch.qint8),
        "negated": torch.randn(3, dtype=torch.complex64).conj().imag,
        "channels_last": torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
        "tagged": tagged,
    }
    torch.save(tree, "in.pt")
    ckpt("convert", "in.pt", "out.pt")
    assert_same(load("in.pt"), load("out.pt"))
    assert load("out.pt")["channels_last"].is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("protocol", [2, 5])
def test_unknown_classes_and_cycles_are_written_back(protocol):
    cycle = []
    cycle.append(cycle)
    tree = {
        "module": Net(),
        "args": argparse.Namespace(lr=0.1, data=Path("a/b")),
        "array": np.arange(6).reshape(2, 3),
        "counts": collections.defaultdict(list, a=[1]),
        "cycle": cycle,
        "sets": [{1, 2}, frozenset("a")],
    }
    torch.save(tree, "in.pt", pickle_protocol=protocol)
    ckpt("convert", "in.pt", "out.pt")
    assert_same(load("in.pt", weights_only=False), load("out.pt", weights_only=False))


def test_ties_and_shared_storages_stay_shared():
    base = torch.randn(6, 4)
    torch.save({"a.weight": base, "b.weight": base.detach(), "row": base[2]}, "in.pt")
    ckpt("convert", "in.pt", "out.pt")
    result = load("out.pt")
    assert result["a.weight"].data_ptr() == result["b.weight"].data_ptr()
    assert result["row"].data_ptr() == result["a.weight"][2].data_ptr()


def test_storages_lie_where_torch_computes_them(monkeypatch):
    monkeypatch.setenv("TORCH_SERIALIZATION_DEBUG", "1")
    monkeypatch.setattr(torch.utils.serialization.config.load, "calculate_storage_offsets", True)
    tree = {f"t{size}": torch.randn(size) for size in [1, 0, 15, 16, 17, 200_000, *range(20, 32)]}
    torch.save(tree, "in.pt")
    ckpt("convert", "in.pt", "out.pt")
    result = load("out.pt", mmap=True)
    assert_same(tree, result)
    assert all(tensor.data_ptr() % 64 == 0 for tensor in result.values())


def test_more_records_than_a_plain_zip_can_list():
    count = 66_000
    safetensors.numpy.save_file(
        {f"{index}.weight": np.array([index]) for index in range(count)}, "in.safetensors"
    )
    ckpt("convert", "in.safetensors", "out.pt")
    assert sorted(tensor.item() for tensor in load("out.pt", weights_only=False).values()) == list(
        range(count)
    )
    ckpt("diff", "in.safetensors", "out.pt")


def test_output_bytes_depend_on_neither_name_nor_threads():
    torch.save({"a.weight": torch.randn(900, 900).t(), "b.weight": torch.randn(500_000)}, "in.pt")
    ckpt("convert", "in.pt", "one.pt", "--threads", 1)
    ckpt("convert", "in.pt", "seven.pth", "--threads", 7)
    assert Path("one.pt").read_bytes() == Path("seven.pth").read_bytes()


def test_torchscript_gives_its_weights():
    model = Net()
    torch.jit.script(model).save("script.pt")
    ckpt("convert", "script.pt", "out.pt")
    assert_same_values(model.state_dict(), load("out.pt"))
    assert "code" in refusal("convert", "script.pt", "--in-place")


def test_a_files_code_is_listed_and_never_run():
    class Payload:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    torch.save({"x": Payload()}, "in.pt")
    assert "posix.mkdir" in ckpt_json("inspect", "in.pt")["classes"]
    ckpt("convert", "in.pt", "out.pt")
    assert not Path("ran").exists()
    load("out.pt", weights_only=False)
    assert Path("ran").exists()
