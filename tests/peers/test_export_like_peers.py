"""transformers, PEFT, timm and diffusers get the live model's outputs from `export` and `merge-lora`."""

from functools import partial
from pathlib import Path

import diffusers
import pytest
import timm
import torch
import transformers
from peft import LoraConfig, PeftModel, get_peft_model

from hub_models import prefixed, weights_in
from judge import assert_same_values, load
from pretrained import fine_tune_under_zero_3, loaded, logits_of, shaken, tiny
from program import ckpt, ckpt_json
from training import run_on_ranks

TABLED = [
    "llama",
    "mistral",
    "mixtral",
    "qwen2",
    "qwen3",
    "qwen3_moe",
    "gemma",
    "gemma2",
    "gemma3_text",
    "gpt2",
]
CLASSIFIER = transformers.AutoModelForSequenceClassification
REAL_MODEL = "distilbert/distilgpt2"


def assert_same_logits(want, got, within=1e-5):
    torch.testing.assert_close(got, want, rtol=0, atol=within)


@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize("model_type", [*TABLED, "gpt_neox", "olmoe", "qwen2_moe", "phi3"])
def test_a_state_dict_becomes_what_save_pretrained_writes(model_type, is_tied):
    model = shaken(tiny(model_type, tie_word_embeddings=is_tied))
    model.save_pretrained("expected")
    model.config.save_pretrained("base")
    torch.save(
        {"pytorch-lightning_version": "2", "state_dict": prefixed("lm.", model.state_dict())}, "run.ckpt"
    )
    result = ckpt_json("export", "run.ckpt", "out", "--base-model", "base")
    assert result["checked_against"] == ("family-table" if model_type in TABLED else None)
    assert_same_values(weights_in("expected"), weights_in("out"))
    assert_same_logits(logits_of(model), logits_of(loaded("out")))


@pytest.mark.parametrize(
    "name", ["google-bert/bert-base-uncased", "distilbert/distilbert-base-uncased", REAL_MODEL]
)
def test_a_run_may_have_another_head_than_its_base_on_the_hub(name):
    model = CLASSIFIER.from_pretrained(name, num_labels=3).eval()
    model.config.architectures = [type(model).__name__]
    model.config.save_pretrained("step")
    torch.save(
        {key: one for key, one in model.state_dict().items() if "embeddings" not in key},
        "step/pytorch_model.bin",
    )
    assert ckpt_json("export", "step", "out", "--base-model", name)["checked_against"] == "base-model"
    assert_same_logits(logits_of(model), logits_of(loaded("out")))


def test_an_encoder_decoder_keeps_one_of_its_tied_embeddings():
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small").eval()
    model.save_pretrained("expected")
    torch.save(model.state_dict(), "weights.pt")
    ckpt("export", "weights.pt", "out", "--base-model", "google-t5/t5-small")
    assert_same_values(weights_in("expected"), weights_in("out"))


LORAS = {
    "all-linear experts": ("qwen3_moe", {}, {"target_modules": "all-linear"}),
    "mixtral": ("mixtral", {}, {"target_modules": "all-linear"}),
    "one fused parameter": (
        "mixtral",
        {},
        {"target_modules": [], "target_parameters": ["experts.gate_up_proj"]},
    ),
    "transposed experts": (
        "gpt_oss",
        {"num_local_experts": 4, "intermediate_size": 16},
        {"target_modules": ["q_proj"], "target_parameters": ["experts.gate_up_proj", "experts.down_proj"]},
    ),
    "tied embedding": ("llama", {"tie_word_embeddings": True}, {"target_modules": ["embed_tokens"]}),
    "tied head": ("llama", {"tie_word_embeddings": True}, {"target_modules": ["lm_head", "v_proj"]}),
    "tied together": (
        "llama",
        {"tie_word_embeddings": True},
        {"target_modules": ["embed_tokens"], "ensure_weight_tying": True},
    ),
    "saved embedding": ("llama", {"tie_word_embeddings": True}, {"modules_to_save": ["embed_tokens"]}),
    "saved together": (
        "llama",
        {"tie_word_embeddings": True},
        {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
    ),
    "head with another saved name": ("gpt_neox", {}, {"target_modules": ["lm_head"]}),
    "tied head with another name": ("biogpt", {}, {"target_modules": ["embed_tokens", "q_proj"]}),
    "dora": ("llama", {}, {"target_modules": ["embed_tokens", "k_proj"], "use_dora": True}),
    "conv1d": ("gpt2", {}, {"target_modules": ["c_proj", "lm_head"]}),
    "biases": ("qwen2", {}, {"bias": "lora_only"}),
}


@pytest.mark.parametrize("case", LORAS)
def test_a_merged_model_gives_the_live_logits(case):
    model_type, settings, lora = LORAS[case]
    base = shaken(tiny(model_type, **settings))
    base.save_pretrained("base")
    live = shaken(get_peft_model(base, LoraConfig(r=2, lora_alpha=3, task_type="CAUSAL_LM", **lora)))
    live.save_pretrained("adapter")
    ckpt("merge-lora", "base", "adapter", "out")
    assert_same_logits(logits_of(live), logits_of(loaded("out")))

    torch.save(live.state_dict(), "run.pt")
    from_run = ["--base-model", "base", "--adapter-config", "adapter/adapter_config.json"]
    ckpt("export", "run.pt", "merged", "--merge", *from_run)
    assert_same_logits(logits_of(live), logits_of(loaded("merged")))
    ckpt("export", "run.pt", "exported", *from_run)
    assert_same_logits(
        logits_of(live), logits_of(PeftModel.from_pretrained(loaded("base"), "exported").eval())
    )


@pytest.mark.parametrize(
    "name",
    ["tiny", "modernbert", "google-bert/bert-base-uncased", "distilbert/distilbert-base-uncased", REAL_MODEL],
)
def test_an_adapter_brings_a_new_head(name):
    tiny("llama").save_pretrained("tiny")
    sizes = {
        "vocab_size": 30,
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "pad_token_id": 0,
    }
    transformers.ModernBertForMaskedLM(transformers.ModernBertConfig(**sizes)).save_pretrained("modernbert")
    targets = {"modernbert": ["Wqkv"], "distilbert/distilbert-base-uncased": ["q_lin"]}.get(name)
    live = shaken(
        get_peft_model(
            CLASSIFIER.from_pretrained(name, num_labels=3),
            LoraConfig(r=2, lora_alpha=1, task_type="SEQ_CLS", target_modules=targets),
        )
    )
    live.save_pretrained("adapter")
    ckpt("merge-lora", name, "adapter", "out")
    assert_same_logits(logits_of(live), logits_of(loaded("out")), 1e-4)


def test_new_tokens_stay_tied():
    tiny("llama", tie_word_embeddings=True).save_pretrained("base")
    base = loaded("base")
    base.resize_token_embeddings(27)
    live = shaken(get_peft_model(base, LoraConfig(task_type="CAUSAL_LM")))
    live.save_pretrained("adapter")
    ckpt("merge-lora", "base", "adapter", "out")
    assert "lm_head.weight" not in weights_in("out")
    assert_same_logits(logits_of(live), logits_of(loaded("out")))


@pytest.mark.parametrize("has_lora", [False, True])
def test_a_real_model_that_was_fine_tuned_under_zero_3(has_lora):
    run_on_ranks(2, Path.cwd(), partial(fine_tune_under_zero_3, REAL_MODEL, "run", has_lora))
    live, original = load("run.pt"), transformers.AutoModelForCausalLM.from_pretrained(REAL_MODEL).eval()
    assert (live - logits_of(original)).abs().max() > 0.01
    torch.set_num_threads(1)
    ckpt("export", "run", "out", "--base-model", REAL_MODEL)
    assert_same_logits(
        live, logits_of(PeftModel.from_pretrained(original, "out").eval() if has_lora else loaded("out"))
    )
    assert transformers.AutoTokenizer.from_pretrained("out")("Hello").input_ids == [15496]
    if has_lora:
        ckpt("merge-lora", REAL_MODEL, "run", "merged")
        # The logits of this model are near 100, where float32 has steps of 1e-5.
        torch.testing.assert_close(logits_of(loaded("merged")), live, rtol=1e-5, atol=0)


def test_timm_loads_a_model_with_a_new_head():
    model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True, num_classes=5).eval()
    torch.save({"state_dict": prefixed("module.", model.state_dict())}, "last.pth.tar")
    ckpt("export", "last.pth.tar", "out", "--base-model", "timm/resnet18.a1_in1k", "--max-shard-size", "1MB")
    assert_same_values(model.state_dict(), timm.create_model("local-dir:out", pretrained=True).state_dict())


def test_diffusers_loads_a_sharded_model():
    make = partial(
        diffusers.UNet2DModel,
        block_out_channels=(32,),
        down_block_types=["DownBlock2D"],
        up_block_types=["UpBlock2D"],
    )
    make().save_pretrained("base")
    model = make()
    torch.save(prefixed("unet.", model.state_dict()), "last.pt")
    ckpt("export", "last.pt", "out", "--base-model", "base", "--max-shard-size", "200kB")
    assert_same_values(model.state_dict(), diffusers.UNet2DModel.from_pretrained("out").state_dict())
