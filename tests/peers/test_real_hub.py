"""hf:// against the Hub itself."""

import os

from huggingface_hub import hf_hub_download

from program import ckpt, ckpt_json

MODEL = "openai-community/gpt2"


def test_gpt2_equals_its_local_copy():
    local = hf_hub_download(MODEL, "model.safetensors")
    no_cache = os.environ | {"HF_HUB_CACHE": "empty"}
    assert (
        ckpt_json("inspect", f"hf://{MODEL}", env=no_cache)["tensors"]
        == ckpt_json("inspect", local)["tensors"]
    )
    ckpt("diff", f"hf://{MODEL}/model.safetensors", local, env=no_cache)
