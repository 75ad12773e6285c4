"""Strict comparison of what PyTorch loads, and ways to damage a file."""

import pickle
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

WRITERS = {
    "zip": torch.save,
    "legacy": lambda saved, path: torch.save(saved, path, _use_new_zipfile_serialization=False),
    "safetensors": safetensors.torch.save_file,
}


def load(path, weights_only=True, **options):
    return torch.load(path, weights_only=weights_only, **options)


def bits(tensor):
    plain = tensor.detach().resolve_conj().resolve_neg()
    return torch.empty(plain.shape, dtype=plain.dtype).copy_(plain).reshape(-1).view(torch.uint8)


def assert_same_tensor(want, got, path):
    assert (want.dtype, want.shape, want.layout, want.device) == (
        got.dtype,
        got.shape,
        got.layout,
        got.device,
    ), path
    assert want.requires_grad == got.requires_grad, path
    if want.is_quantized:
        assert torch.equal(want, got), path
    elif want.layout != torch.strided:
        assert torch.equal(want.to_dense(), got.to_dense()), path
    elif not want.is_meta:
        assert torch.equal(bits(want), bits(got)), path


def assert_same(want, got, path="", seen=None):
    """Types, order, attributes, shared references and the bits of every tensor."""
    seen = {} if seen is None else seen
    assert type(want) is type(got), path
    if isinstance(want, dict | list | torch.Tensor) or hasattr(want, "__dict__"):
        if id(want) in seen:
            assert seen[id(want)][1] is got, path
            return
        seen[id(want)] = (want, got)
    if isinstance(want, torch.Tensor):
        assert_same_tensor(want, got, path)
    elif isinstance(want, np.ndarray):
        np.testing.assert_array_equal(want, got, strict=True)
    elif isinstance(want, dict):
        assert list(want) == list(got), path
        for key in want:
            assert_same(want[key], got[key], f"{path}/{key}", seen)
    elif isinstance(want, list | tuple):
        assert len(want) == len(got), path
        for index, (one, other) in enumerate(zip(want, got, strict=True)):
            assert_same(one, other, f"{path}/{index}", seen)
    elif isinstance(want, float):
        assert pickle.dumps(want) == pickle.dumps(got), path
    elif isinstance(want, type) or not hasattr(want, "__dict__"):
        assert want == got, path
    if hasattr(want, "__dict__") and not isinstance(want, type):
        assert_same(vars(want), vars(got), f"{path}/__dict__", seen)


def assert_same_values(want, got):
    """The same tensors and numbers, in any order and any kind of dict."""
    torch.testing.assert_close(got, want, rtol=0, atol=0)


def flip_bit(path, tensor):
    """Flips one bit in the middle of a tensor's bytes in a file."""
    content = bytearray(Path(path).read_bytes())
    stored = bits(tensor).numpy().tobytes()
    content[content.index(stored) + len(stored) // 2] ^= 1
    Path(path).write_bytes(content)
