"""A tiny Llama and its LoRA as the files that transformers and PEFT write, without those libraries."""

import json
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

HIDDEN, HEAD_SIZE, INNER, VOCABULARY = 16, 4, 24, 13
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "dtype": "float32",
    "hidden_size": HIDDEN,
    "intermediate_size": INNER,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_hidden_layers": 2,
    "vocab_size": VOCABULARY,
    "tie_word_embeddings": False,
}
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
LAYER_SHAPES = {
    "input_layernorm": (HIDDEN,),
    "post_attention_layernorm": (HIDDEN,),
    "self_attn.q_proj": (HIDDEN, HIDDEN),
    "self_attn.k_proj": (2 * HEAD_SIZE, HIDDEN),
    "self_attn.v_proj": (2 * HEAD_SIZE, HIDDEN),
    "self_attn.o_proj": (HIDDEN, HIDDEN),
    "mlp.gate_proj": (INNER, HIDDEN),
    "mlp.up_proj": (INNER, HIDDEN),
    "mlp.down_proj": (HIDDEN, INNER),
}


def llama(vocabulary=VOCABULARY, dtype=torch.float32, layers=2):
    shapes = {EMBEDDING: (vocabulary, HIDDEN), HEAD: (vocabulary, HIDDEN), "model.norm.weight": (HIDDEN,)}
    for layer in range(layers):
        shapes |= {f"model.layers.{layer}.{name}.weight": shape for name, shape in LAYER_SHAPES.items()}
    return {name: torch.randn(shape).to(dtype) for name, shape in shapes.items()}


def without(weights, *parts):
    return {name: tensor for name, tensor in weights.items() if not any(part in name for part in parts)}


def prefixed(prefix, weights):
    return {prefix + name: tensor for name, tensor in weights.items()}


def save_model(folder, weights=None, config=CONFIG, tokenizer="base", **changes):
    (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config | changes))
    if tokenizer:
        (folder / "tokenizer.json").write_text(tokenizer)
    if weights:
        save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def weights_in(folder):
    return {name: one for file in Path(folder).glob("*.safetensors") for name, one in load_file(file).items()}


def config_in(folder, name="config.json"):
    return json.loads(Path(folder, name).read_text())


def lora_for(weights, modules, rank=3):
    tensors = {}
    for module in modules:
        outputs, inputs = weights[f"{module}.weight"].shape
        tensors[f"{module}.lora_A.weight"] = torch.randn(rank, inputs)
        tensors[f"{module}.lora_B.weight"] = torch.randn(outputs, rank)
    return tensors


def save_adapter(folder, tensors, **settings):
    (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
    config = {"peft_type": "LORA", "r": 3, "lora_alpha": 6} | settings
    (folder / "adapter_config.json").write_text(json.dumps(config))
    save_file(prefixed("base_model.model.", tensors), folder / "adapter_model.safetensors", {"format": "pt"})
    return folder


def merged(weights, tensors, scale=2):
    """The plain formula, in float64."""
    result = dict(weights)
    for name, a in tensors.items():
        if (module := name.removesuffix(".lora_A.weight")) != name:
            weight = weights[f"{module}.weight"]
            update = tensors[f"{module}.lora_B.weight"].double() @ a.double()
            result[f"{module}.weight"] = (weight + scale * update).to(weight.dtype)
    return result
