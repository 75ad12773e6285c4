"""The real weights of openai-community/gpt2."""

from pathlib import Path

import pytest
import torch
from transformers import GPT2LMHeadModel

import peer_jobs
from judge import load
from program import ckpt
from training import run_on_ranks

TOKENS = torch.tensor([[464, 2068, 7586, 21831]])


@pytest.fixture(scope="module")
def original():
    return GPT2LMHeadModel.from_pretrained("openai-community/gpt2").eval()


@pytest.fixture(scope="module")
def wrapped(original, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpt2")
    run_on_ranks(2, folder, peer_jobs.ddp_gpt2)
    return folder / "gpt2-ddp.pt"


def test_stripped_weights_load_strictly(original, wrapped):
    model = GPT2LMHeadModel(original.config).eval()
    with pytest.raises(RuntimeError, match="Missing key"):
        model.load_state_dict(load(wrapped, mmap=True), strict=True)
    ckpt("strip-prefix", wrapped, "plain.pt")
    model.load_state_dict(load("plain.pt", mmap=True), strict=True)
    assert torch.equal(model(TOKENS).logits, original(TOKENS).logits)


def test_transformers_loads_our_hub_folder(original, wrapped):
    ckpt("convert", wrapped, "hub", "--strip-prefix", "--format", "hub", "--max-shard-size", "200MB")
    assert len(list(Path("hub").glob("*.safetensors"))) > 2
    original.config.save_pretrained("hub")
    model, report = GPT2LMHeadModel.from_pretrained("hub", output_loading_info=True)
    assert not any(report.values())
    assert torch.equal(model.eval()(TOKENS).logits, original(TOKENS).logits)
