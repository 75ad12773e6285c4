"""--reflink, on a file system that tests/faults/inject.cpp imitates. The benchmark uses a real XFS."""

import os
import re

import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp

from faults import INJECTOR
from judge import assert_same, flip_bit
from program import ckpt, refusal


def file_system(has_reflinks):
    return os.environ | {"LD_PRELOAD": INJECTOR, "CKPT_REFLINKS": "yes" if has_reflinks else "no"}


def percent_shared(*arguments):
    said = ckpt(*arguments, "--reflink", env=file_system(True)).stderr
    return int(re.search(r"shares (\d+)%", said)[1])


@pytest.fixture
def weights():
    sizes = {"a": (700, 301), "bias": (3,), "b": (513, 517), "c": (300_001,)}
    weights = {name: torch.randn(size) for name, size in sizes.items()}
    wrapped = {f"module.{name}": tensor for name, tensor in weights.items()}
    torch.save(wrapped, "in.pt")
    safetensors.torch.save_file(wrapped, "in.safetensors")
    return weights


@pytest.mark.parametrize("mmap", [False, True])
def test_torch_loads_a_file_that_shares_its_blocks(weights, mmap):
    assert percent_shared("strip-prefix", "in.pt", "out.pt") >= 98
    assert_same(weights, torch.load("out.pt", mmap=mmap))


def test_safetensors_loads_a_file_that_shares_its_blocks(weights):
    assert percent_shared("strip-prefix", "in.safetensors", "out.safetensors") >= 98
    torch.testing.assert_close(safetensors.torch.load_file("out.safetensors"), weights, rtol=0, atol=0)


def test_tensors_that_change_are_written(weights):
    torch.save(weights | {"turned": weights["b"].T.clone()}, "in.pt")
    assert percent_shared("convert", "in.pt", "out.pt", "--dtype", "bfloat16") == 0
    assert torch.equal(torch.load("out.pt")["turned"], weights["b"].T.bfloat16())


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_shards_are_shared_where_they_line_up(weights):
    dcp.save(weights, checkpoint_id="whole")
    ckpt("reshard", "whole", "in", "--to", "dcp", "--world-size", 2)
    assert percent_shared("consolidate", "in", "out.pt") >= 45
    assert_same(weights, torch.load("out.pt"))


def test_shared_blocks_are_verified(weights):
    flip_bit("in.pt", weights["b"])
    assert "CRC" in refusal("strip-prefix", "in.pt", "out.pt", "--reflink", env=file_system(True))


@pytest.mark.usefixtures("weights")
def test_an_output_that_cannot_share_blocks_is_refused():
    assert "XFS" in refusal("strip-prefix", "in.pt", "out.pt", "--reflink", env=file_system(False))
    assert "folder" in refusal("strip-prefix", "in.pt", "out", "--reflink", "--format", "hub")
