"""--dequantize against the code of compressed-tensors and transformers."""

import pytest
import torch
from compressed_tensors.quantization import QuantizationArgs, dequantize, quantize
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from judge import assert_same_values
from program import ckpt


def ours(stored, *options):
    save_file(stored, "in.safetensors")
    ckpt("convert", "in.safetensors", "out.safetensors", "--dequantize", *options)
    (weight,) = load_file("out.safetensors").values()
    return weight


def random_bytes(low, high, *shape):
    return torch.randint(low, high, shape, dtype=torch.uint8)


@pytest.mark.parametrize("kind", ["float", "int"])
@pytest.mark.parametrize(
    ("scales", "settings"),
    [
        ((1,), {"strategy": "tensor"}),
        ((256, 1), {"strategy": "channel"}),
        ((256, 6), {"strategy": "group", "group_size": 64}),
        ((2, 3), {"strategy": "block", "block_structure": [128, 128]}),
    ],
)
def test_like_compressed_tensors(kind, scales, settings):
    arguments = QuantizationArgs(num_bits=8, type=kind, **settings)
    scale = torch.rand(scales) / 50 + 0.01
    codes = quantize(torch.randn(256, 384), scale, None, arguments, dtype=arguments.pytorch_dtype())
    got = ours({"fc.weight": codes, "fc.weight_scale": scale}, "--dtype", "float32")
    assert_same_values(dequantize(codes, scale, None, arguments), got)


@pytest.mark.parametrize("scheme", ["block", "mxfp8", "mxfp4"])
def test_like_the_fp8_quantizer_of_transformers(scheme):
    codes = (torch.randn(256, 384) * 50).to(torch.float8_e4m3fn)
    scales = torch.rand(2, 3) if scheme == "block" else random_bytes(110, 130, 256, 12)
    if scheme == "mxfp4":
        codes = random_bytes(0, 256, 256, 192).view(torch.int8)
    want = Fp8Dequantize(None)._dequantize_one(codes, scales, torch.bfloat16)
    assert_same_values(want, ours({"fc.weight": codes, "fc.weight_scale_inv": scales}))


def test_like_gpt_oss_in_transformers():
    blocks, scales = random_bytes(0, 256, 4, 720, 90, 16), random_bytes(110, 130, 4, 720, 90)
    got = ours({"experts.down_proj_blocks": blocks, "experts.down_proj_scales": scales})
    assert_same_values(convert_moe_packed_tensors(blocks, scales), got)


def test_transformers_loads_the_dequantized_folder():
    sizes = {"hidden_size": 128, "intermediate_size": 256, "vocab_size": 64, "num_hidden_layers": 1}
    model = LlamaForCausalLM(LlamaConfig(num_attention_heads=2, **sizes)).bfloat16()
    stored, want = model.state_dict(), model.state_dict()
    for name in [name for name in stored if name.endswith("_proj.weight")]:
        stored[name] = (stored[name] * 1000).to(torch.float8_e4m3fn)
        stored[f"{name}_scale_inv"] = scales = torch.rand([size // 128 for size in stored[name].shape])
        want[name] = Fp8Dequantize(None)._dequantize_one(stored[name], scales, torch.bfloat16)
    model.config.dtype = torch.bfloat16
    model.config.quantization_config = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    model.config.save_pretrained("fp8")
    save_file(stored, "fp8/model.safetensors")
    ckpt("convert", "fp8", "plain", "--format", "hub", "--dequantize")
    assert_same_values(want, AutoModelForCausalLM.from_pretrained("plain").state_dict())
