"""--dequantize gives the bits of a plain PyTorch formula, or refuses by name."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from judge import assert_same_tensor, load
from program import ckpt, ckpt_json, refusal

E4M3 = torch.float8_e4m3fn
FP4_VALUES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def fp8(*shape, dtype=E4M3):
    return (torch.randn(shape) * 50).to(dtype)


def whole(low, high, *shape, dtype=torch.uint8):
    return torch.randint(low, high, shape, dtype=dtype)


def by_block(codes, scales, rows, columns):
    spread = scales.float().repeat_interleave(rows, -2).repeat_interleave(columns, -1)
    return codes.float() * spread[..., : codes.shape[-2], : codes.shape[-1]]


def unpacked(pairs):
    return FP4_VALUES[torch.stack([pairs & 15, pairs >> 4], -1).long()].flatten(-2)


def scaled(codes, scales, name="weight_scale"):
    """By broadcasting, from the first dimension on."""
    spread = scales.float().reshape(*scales.shape, *[1] * (codes.dim() - scales.dim()))
    return {"fc.weight": codes, f"fc.{name}": scales}, {"fc.weight": codes.float() * spread}


def blocks(codes, rows, columns):
    *leading, height, width = codes.shape
    scales = torch.rand(*leading, -(-height // rows), -(-width // columns))
    stored = {"fc.weight": codes, "fc.weight_scale_inv": scales}
    return stored, {"fc.weight": by_block(codes, scales, rows, columns)}


def microscaled(name, codes, values):
    exponents = whole(110, 130, values.shape[0], values.shape[1] // 32)
    stored = {f"fc.{name}": codes, "fc.weight_scale": exponents}
    return stored, {"fc.weight": by_block(values, 2.0 ** (exponents - 127.0), 1, 32)}


def gpt_oss():
    pairs, exponents = whole(0, 256, 3, 10, 2, 16), whole(110, 130, 3, 10, 2)
    values = by_block(unpacked(pairs).flatten(-2), 2.0 ** (exponents - 127.0), 1, 32)
    return {"mlp.up_proj_blocks": pairs, "mlp.up_proj_scales": exponents}, {"mlp.up_proj": values.mT}


def asymmetric():
    codes, points = whole(-128, 128, 5, 9, dtype=torch.int8), whole(-9, 9, 5, 1, dtype=torch.int8)
    scales = torch.rand(5, 1)
    stored = {"fc.weight": codes, "fc.weight_scale": scales, "fc.weight_zero_point": points}
    return stored, {"fc.weight": (codes.float() - points) * scales}


KINDS = {
    "tensor": ("FP8 with tensor scales", lambda: scaled(fp8(7, 9), torch.rand(()))),
    "comfy": ("FP8 with tensor scales", lambda: scaled(fp8(7, 9), torch.rand(1), "scale_weight")),
    "e5m2": ("FP8 with tensor scales", lambda: scaled(fp8(7, 9, dtype=torch.float8_e5m2), torch.rand(1))),
    "channel": ("FP8 with channel scales", lambda: scaled(fp8(9, 9), torch.rand(9, 1).bfloat16())),
    "flat channel": ("FP8 with channel scales", lambda: scaled(fp8(9, 9), torch.rand(9))),
    "convolution": ("FP8 with channel scales", lambda: scaled(fp8(6, 4, 3, 3), torch.rand(6))),
    "block": ("FP8 with block scales", lambda: blocks(fp8(1024, 768), 128, 128)),
    "transposed": ("FP8 with block scales", lambda: blocks(fp8(256, 384).T, 128, 128)),
    "experts": ("FP8 with block scales", lambda: blocks(fp8(3, 64, 96), 32, 32)),
    "int8": (
        "int8 with channel scales",
        lambda: scaled(whole(-128, 128, 5, 9, dtype=torch.int8), torch.rand(5, 1).half()),
    ),
    "zero points": ("int8 with channel scales", asymmetric),
    "mxfp8": ("MXFP8", lambda: microscaled("weight", codes := fp8(5, 96), codes)),
    "mxfp4": ("MXFP4", lambda: microscaled("weight_packed", pairs := whole(0, 256, 5, 48), unpacked(pairs))),
    "gpt-oss": ("MXFP4", gpt_oss),
}


def assert_rounded_once(want, got, dtype):
    assert set(got) == set(want)
    for name, values in want.items():
        assert_same_tensor(values.to(dtype), got[name], name)


@pytest.mark.parametrize("kind", KINDS)
def test_each_scheme_gives_the_formula_s_bits(kind):
    scheme, make = KINDS[kind]
    stored, want = make()
    torch.save(stored | ({} if kind == "gpt-oss" else {"fc.input_scale": torch.rand(())}), "in.pt")
    parameters = sum(values.numel() for values in want.values())
    (part,) = ckpt_json("inspect", "in.pt")["parts"]
    assert part["quantization"] == {"scheme": scheme, "parameters": parameters}
    assert ckpt_json("convert", "in.pt", "out.safetensors", "--dequantize")["dequantized"] == 1
    assert_rounded_once(want, load_file("out.safetensors"), torch.bfloat16)
    for dtype in torch.float16, torch.float32:
        ckpt("convert", "in.pt", "out.pt", "--dequantize", "--dtype", dtype, "--force")
        assert_rounded_once(want, load("out.pt"), dtype)
    ckpt("diff", "in.pt", "out.safetensors", "--dequantize")


def test_pytorch_s_own_quantized_tensors_and_layers():
    weight = torch.randn(6, 5)
    tensors = {
        "a.weight": torch.quantize_per_tensor(weight, 0.037, 3, torch.quint8),
        "b.weight": torch.quantize_per_channel(weight, torch.rand(5) / 9, torch.arange(5), 1, torch.qint8),
    }
    plain = torch.nn.Sequential(torch.nn.Linear(5, 6))
    dynamic = torch.ao.quantization.quantize_dynamic(plain)
    torch.save(tensors, "tensors.pt")
    torch.save(dynamic.state_dict(), "layer.pt")
    ckpt("convert", "tensors.pt", "out.pt", "--dequantize", "--dtype", "float32")
    assert_rounded_once(
        {name: one.dequantize() for name, one in tensors.items()}, load("out.pt"), torch.float32
    )
    ckpt("convert", "layer.pt", "out.safetensors", "--dequantize", "--dtype", "float32")
    plain.load_state_dict(load_file("out.safetensors"))
    assert torch.equal(plain[0].weight, dynamic[0].weight().dequantize())


def hub_model(stored, **config):
    Path("model").mkdir()
    save_file(stored, "model/model.safetensors")
    Path("model/config.json").write_text(json.dumps(config))


def test_the_config_gives_the_block_size_and_the_dtype_and_loses_its_quantization():
    stored, want = blocks(fp8(300, 200), 128, 128)
    quantization = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    rest = {"model_type": "llama", "dtype": "float16", "rms_norm_eps": 1e-05, "limits": [0.0, float("inf")]}
    hub_model(stored, **rest, quantization_config=quantization)
    ckpt("convert", "model", "plain", "--format", "hub", "--dequantize")
    assert_rounded_once(want, load_file("plain/model.safetensors"), torch.float16)
    assert json.loads(Path("plain/config.json").read_text()) == rest
    ckpt("convert", "model", "wide", "--format", "hub", "--dequantize", "--dtype", "float32")
    assert json.loads(Path("wide/config.json").read_text())["dtype"] == "float32"


def test_a_block_size_that_the_shapes_leave_open_is_asked_for():
    stored, want = blocks(fp8(300, 200), 128, 128)
    save_file(stored, "in.safetensors")
    assert "--block-size" in refusal("convert", "in.safetensors", "out.pt", "--dequantize")
    assert "does not fit" in refusal(
        "convert", "in.safetensors", "out.pt", "--dequantize", "--block-size", 64
    )
    assert "no effect" in refusal("convert", "in.safetensors", "out.pt", "--block-size", 128)
    ckpt("convert", "in.safetensors", "out.pt", "--dequantize", "--block-size", "128x128")
    assert_rounded_once(want, load("out.pt"), torch.bfloat16)
    other = {name.replace("fc", "head"): one for name, one in blocks(fp8(512, 256), 128, 128)[0].items()}
    save_file(stored | other, "two.safetensors")
    ckpt("convert", "two.safetensors", "two.pt", "--dequantize", "--include", "fc.weight")
    assert_rounded_once(want, load("two.pt"), torch.bfloat16)


@pytest.mark.parametrize(
    ("name", "entries"),
    [
        ("GPTQ", {"qweight": torch.int32, "qzeros": torch.int32, "g_idx": torch.int32, "scales": torch.half}),
        ("bitsandbytes", {"weight": torch.uint8, "weight.absmax": torch.float}),
        ("NVFP4", {"weight": torch.uint8, "weight_scale": E4M3, "weight_scale_2": torch.float}),
        ("weight_offset", {"weight": torch.int8, "weight_scale": torch.float, "weight_offset": torch.float}),
        ("no scale", {"weight": E4M3}),
    ],
)
def test_other_schemes_are_refused_by_name(name, entries):
    save_file({f"fc.{key}": torch.ones(4, 4).to(dtype) for key, dtype in entries.items()}, "in.safetensors")
    assert name in refusal("convert", "in.safetensors", "out.pt", "--dequantize")


def test_a_product_that_overflows_is_refused():
    save_file(scaled(fp8(4, 4), torch.tensor(1e6))[0], "in.safetensors")
    assert "too large" in refusal("convert", "in.safetensors", "out.pt", "--dequantize", "--dtype", "float16")


def test_diff_measures_what_quantization_cost():
    weight = torch.randn(64, 64)
    scale = weight.abs().max() / 448
    stored, restored = scaled((weight / scale).to(E4M3), scale)
    save_file({"fc.weight": weight}, "plain.safetensors")
    save_file(stored, "fp8.safetensors")
    report = ckpt_json("diff", "plain.safetensors", "fp8.safetensors", "--dequantize", code=1)
    (changed,) = report["differences"]
    cost = (restored["fc.weight"] - weight).norm() / weight.norm()
    assert changed["relative_l2"] == pytest.approx(cost.item())


def test_the_scales_of_plain_layers_stay():
    stored, want = scaled(fp8(4, 4), torch.rand(()))
    plain = {
        "head.weight": torch.rand(2, 4),
        "head.output_scale": torch.rand(()),
        "input_scale": torch.rand(4),
    }
    save_file(stored | plain, "in.safetensors")
    ckpt("convert", "in.safetensors", "out.pt", "--dequantize", "--dtype", "float32")
    assert_rounded_once(want | plain, load("out.pt"), torch.float32)


def test_a_pickled_quantized_model_is_not_rewritten():
    torch.save(torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(torch.nn.Linear(4, 4))), "in.pt")
    assert "pickled object" in refusal("convert", "in.pt", "out.pt", "--dequantize")
