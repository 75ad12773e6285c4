"""Lazy tensors."""

import os
import random
import re
from pathlib import Path

import pytest
import safetensors.torch
import torch

import libckpt
from judge import assert_same, assert_same_tensor, assert_same_values, flip_bit, load
from program import ROOT, ckpt
from random_values import random_tensor
from training import Net


def random_index(rng, shape):
    def bound(size):
        return rng.choice([None, rng.randint(-size - 1, size + 1)])

    index = [
        rng.randrange(-size, size)
        if size and rng.random() < 0.25
        else slice(bound(size), bound(size), rng.choice([None, None, 2, 3]))
        for size in shape
    ]
    start = rng.randint(0, len(index))
    index[start : rng.randint(start, len(index))] = [...]
    if rng.random() < 0.2:
        index.insert(rng.randint(0, len(index)), None)
    return tuple(index)


def assert_slices_alike(rng, want, lazy):
    assert (lazy.shape, lazy.dtype, lazy.ndim, lazy.numel()) == (
        want.shape,
        want.dtype,
        want.ndim,
        want.numel(),
    )
    assert_same_tensor(want, lazy.read(), "")
    for _ in range(10):
        index = random_index(rng, want.shape)
        assert_same_tensor(want[index], lazy[index], index)


@pytest.mark.parametrize("seed", range(5))
def test_random_slices_of_random_views(seed):
    rng = random.Random(seed)
    torch.save(tensors := [random_tensor(rng) for _ in range(30)], "in.pt")
    with libckpt.open("in.pt") as lazy:
        for want, got in zip(tensors, lazy, strict=True):
            assert_slices_alike(rng, want, got)


@pytest.mark.parametrize("run", ["samples/fsdp-step-3", "tests/recorded/stage2", "tests/recorded/stage3"])
def test_random_slices_across_shards(run):
    ckpt("consolidate", ROOT / run, "full.pt")
    with libckpt.open(ROOT / run, dtype="float32") as lazy:
        for key, want in load("full.pt")["model"].items():
            assert_slices_alike(random.Random(key), want, lazy["model"][key])


@pytest.mark.parametrize(
    ("index", "error"),
    [(3, IndexError), ((0, 0, 0), IndexError), (slice(None, None, -1), ValueError), ([0], TypeError)],
)
def test_a_bad_index_is_refused(index, error):
    torch.save(torch.zeros(3, 2), "in.pt")
    with libckpt.open("in.pt") as lazy, pytest.raises(error):
        lazy[index]


def bytes_read():
    return int(re.search(r"rchar: (\d+)", Path("/proc/self/io").read_text())[1])


def test_a_storage_is_verified_once_and_only_if_it_is_touched():
    weights = {"sound": torch.randn(1000, 1000), "damaged": torch.randn(1000, 1000)}
    torch.save(weights, "in.pt")
    flip_bit("in.pt", weights["damaged"])
    checked, unchecked = libckpt.open("in.pt"), libckpt.open("in.pt", verify=False)
    for lazy, least, most in (
        (checked["sound"], 4e6, 4.1e6),
        (checked["sound"], 0, 1e5),
        (unchecked["damaged"], 0, 1e5),
    ):
        before = bytes_read()
        lazy[:10]
        assert least <= bytes_read() - before < most
    with pytest.raises(libckpt.CorruptError, match="damaged"):
        checked["damaged"][:10]


def test_a_slice_does_not_touch_the_other_shards():
    torch.save({"weight": (weight := torch.randn(400, 300))}, "in.pt")
    ckpt("reshard", "in.pt", "shards", "--to", "dcp", "--world-size", 2)
    flip_bit("shards/__1_0.distcp", weight[200:])
    (lazy,) = libckpt.open("shards", weights=True).values()
    assert_same_values(weight[100:200, ::7], lazy[100:200, ::7])
    with pytest.raises(libckpt.CorruptError):
        lazy[199:201]


def test_lazy_tensors_are_saved_with_their_ties_also_over_their_own_file():
    model = Net()
    model.neck.weight = model.stem.weight
    torch.save(want := model.state_dict(), "in.pt")
    os.chmod("in.pt", 0o600)
    with libckpt.open("in.pt") as lazy:
        libckpt.save(lazy, "whole.pt")
        libckpt.save(
            {key: tensor for key, tensor in lazy.items() if "head" in key} | {"new": torch.ones(2)},
            "part.safetensors",
        )
        libckpt.save({"model": lazy}, "in.pt")
    assert_same(want, whole := load("whole.pt"))
    assert whole["neck.weight"].data_ptr() == whole["stem.weight"].data_ptr()
    assert_same({"model": want}, load("in.pt"))
    assert sorted(safetensors.torch.load_file("part.safetensors")) == ["head.bias", "head.weight", "new"]
    assert os.stat("whole.pt").st_mode & 0o777 == 0o600


def test_the_shards_of_an_open_folder_are_not_overwritten():
    ckpt("reshard", ROOT / "samples/ddp.pt", "shards", "--to", "dcp", "--world-size", 2)
    with pytest.raises(libckpt.BadRequestError, match="input"):
        libckpt.save(libckpt.open("shards"), "shards/__0_0.distcp")


@pytest.mark.parametrize(
    "wrap", [lambda one: {"a": one}, lambda one: [one], lambda one: (one,), lambda one: one]
)
def test_any_root_is_a_context_manager_and_is_saved_as_itself(wrap):
    torch.save(want := wrap(torch.randn(2, 3)), "in.pt")
    with libckpt.open("in.pt") as lazy:
        assert "LazyTensor(float32, [2, 3])" in repr(lazy)
        libckpt.save(lazy, "out.pt")
    assert_same(want, load("out.pt"))


def test_a_pickled_module_opens():
    torch.save(model := torch.nn.Linear(2, 3), "in.pt")
    with libckpt.open("in.pt") as lazy:
        assert_same_values(model.weight.data, lazy._parameters["weight"].read())
        assert "torch.nn.modules.linear.Linear" in repr(lazy)


def test_closing_releases_the_files_and_a_change_of_folder_does_no_harm(monkeypatch):
    ckpt("reshard", ROOT / "samples/ddp.pt", "shards", "--to", "dcp", "--world-size", 2)
    before = os.listdir("/proc/self/fd")
    with libckpt.open("shards", weights=True) as lazy:
        monkeypatch.chdir("/")
        assert_same_values(
            load(ROOT / "samples/ddp.pt")["model"]["module.0.bias"], lazy["module.0.bias"].read()
        )
    assert len(os.listdir("/proc/self/fd")) <= len(before)
    with pytest.raises(ValueError, match="closed"):
        lazy["module.0.bias"].read()
