"""Codes and their scales are not plain numbers."""

import json

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from judge import assert_same, bits, load
from program import ckpt, refusal


def codes(dtype):
    """Of which some are NaN, if the dtype is a 16-bit float."""
    pattern = torch.full((4, 8), 255 if dtype == torch.bfloat16 else 60, dtype=torch.uint8)
    return pattern.view(dtype)


def scale():
    return torch.rand(4, 1) / 3


SCHEMES = {
    "fp8": lambda: {
        "fc.weight": codes(torch.float8_e4m3fn),
        "fc.weight_scale_inv": scale(),
        "fc.input_scale": scale(),
    },
    "comfy": lambda: {
        "fc.weight": codes(torch.float8_e4m3fn),
        "fc.scale_weight": scale(),
        "scaled_fp8": codes(torch.float8_e5m2),
    },
    "fp8 with a bare scale": lambda: {"fc.weight": codes(torch.float8_e4m3fn), "fc.scale": scale()},
    "fp8 with a quantizer": lambda: {
        "fc.weight": codes(torch.float8_e4m3fn),
        "fc.weight_quantizer._scale": scale(),
    },
    "fused experts": lambda: {
        "experts.up_proj": codes(torch.float8_e4m3fn),
        "experts.up_proj_scale": scale(),
    },
    "gptq": lambda: {
        "fc.qweight": codes(torch.int32),
        "fc.qzeros": codes(torch.int32),
        "fc.scales": scale().half(),
    },
    "compressed-tensors": lambda: {"fc.weight_packed": codes(torch.int32), "fc.weight_scale": scale()},
    "mxfp4": lambda: {"mlp.down_proj_blocks": codes(torch.uint8), "mlp.down_proj_scales": codes(torch.uint8)},
    "torchao": lambda: {"fc._weight_qdata": codes(torch.int8), "fc._weight_scale": scale()},
    "quanto": lambda: {"fc.weight._data": codes(torch.float8_e4m3fn), "fc.weight._scale": scale()},
    "bitsandbytes 8-bit": lambda: {"fc.weight": codes(torch.int8), "fc.SCB": scale()},
    "bitsandbytes 4-bit in bfloat16": lambda: {
        "fc.weight": codes(torch.bfloat16),
        "fc.weight.absmax": scale(),
        "fc.weight.quant_map": scale(),
        "fc.weight.quant_state.bitsandbytes__nf4": codes(torch.uint8),
    },
}


@pytest.mark.parametrize("scheme", SCHEMES)
def test_quantized_weights_are_neither_cast_nor_averaged_nor_taken_for_nan(scheme):
    quantized, plain = SCHEMES[scheme](), {"fc.bias": torch.randn(4), "norm.weight": torch.randn(4)}
    save_file(quantized | plain, "in.safetensors")
    ckpt("check", "in.safetensors")
    ckpt("publish", "in.safetensors", "release", "--name", "net", "--dtype", "float64")
    ckpt("convert", "in.safetensors", "out.safetensors", "--dtype", "float64")
    got = load_file("out.safetensors")
    for name, want in (quantized | {name: tensor.double() for name, tensor in plain.items()}).items():
        assert (got[name].dtype, bits(got[name]).tolist()) == (want.dtype, bits(want).tolist()), name
    assert "quantized" in refusal("average", "in.safetensors", "in.safetensors", "-o", "mean.pt")


def test_scales_and_integers_of_a_plain_model_are_plain():
    model = {
        "attn.logit_scale": torch.rand(2),
        "attn.relative_position_index": torch.ones(2, 2, dtype=torch.int32),
        "attn.bias": torch.ones(2, 2, dtype=torch.uint8),
        "attn.scale": torch.rand(2),
        "conv.weight": torch.rand(2, 2),
        "conv.weight_scale": torch.rand(2),
        "quant.fake_quant_enabled": torch.ones(1, dtype=torch.uint8),
        "quant.scale": torch.rand(1),
        "fc.weight": torch.ones(2, 2).to(torch.float8_e4m3fn),
    }
    save_file(model, "in.safetensors")
    ckpt("average", "in.safetensors", "in.safetensors", "-o", "mean.pt")
    ckpt("convert", "in.safetensors", "out.pt", "--dtype", "float16")
    assert {tensor.dtype for tensor in load("out.pt").values() if tensor.is_floating_point()} == {
        torch.float16
    }


def test_no_tolerance_applies_to_packed_codes():
    for name, number in ("a.pt", 1.0), ("b.pt", 1.0078125):
        torch.save(
            {"fc.weight": torch.full((2, 1), number).bfloat16(), "fc.weight.absmax": torch.ones(1)}, name
        )
    ckpt("diff", "a.pt", "b.pt", "--rtol", "0.1", code=1)


def test_an_8_bit_optimizer_keeps_its_tables():
    state = {"step": 1, "state1": codes(torch.uint8), "qmap1": torch.linspace(-1, 1, 256), "absmax1": scale()}
    optimizer = {"state": {0: state}, "param_groups": [{"params": [0]}]}
    torch.save({"model": {"fc.weight": torch.randn(4, 8)}, "optimizer": optimizer}, "in.pt")
    ckpt("convert", "in.pt", "out.pt", "--dtype", "bfloat16")
    assert_same(optimizer, load("out.pt")["optimizer"])


def test_a_sparse_tensor_is_cast_too():
    sparse = torch.eye(3).to_sparse()
    torch.save({"graph.edges": sparse}, "in.pt")
    ckpt("convert", "in.pt", "out.pt", "--dtype", "float64")
    torch.testing.assert_close(load("out.pt")["graph.edges"], sparse.double())


def metadata_of(path):
    with safe_open(path, "pt") as file:
        return file.metadata()


def test_names_in_the_metadata_follow_and_needed_metadata_is_never_dropped():
    def described(prefix, names=("fc.weight", "fc.bias")):
        layers = {"layers": {f"{prefix}fc": {"format": "float8"}}}
        return {"tensor_names": [prefix + name for name in names], "_quantization_metadata": layers} | {
            prefix + name: {} for name in names
        }

    def parsed(path):
        return {key: json.loads(text) for key, text in metadata_of(path).items()}

    tensors = SCHEMES["torchao"]() | {"fc.bias": torch.ones(4)}
    metadata = {key: json.dumps(value) for key, value in described("module.").items()}
    save_file({f"module.{name}": tensor for name, tensor in tensors.items()}, "in.safetensors", metadata)
    ckpt("strip-prefix", "in.safetensors", "plain.safetensors")
    assert parsed("plain.safetensors") == described("")
    ckpt("convert", "plain.safetensors", "less.safetensors", "--exclude", "*.bias")
    assert parsed("less.safetensors") == described("", ["fc.weight"])
    assert "would not follow" in refusal(
        "rename", "plain.safetensors", "out.safetensors", "--map", "_weight_=_kernel_"
    )
    for command in (
        ["convert", "in.safetensors", "out.pt"],
        ["publish", "in.safetensors", "release", "--name", "net"],
    ):
        assert "--drop-metadata" in refusal(*command)
        ckpt(*command, "--drop-metadata")
