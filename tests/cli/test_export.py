"""`ckpt export` writes a whole model's folder, or refuses."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp

from hub_models import (
    CONFIG,
    EMBEDDING,
    HEAD,
    HEAD_SIZE,
    config_in,
    llama,
    lora_for,
    merged,
    prefixed,
    save_adapter,
    save_model,
    weights_in,
    without,
)
from judge import assert_same_values, load
from program import ROOT, ckpt, ckpt_json, files_in, refusal

Q = "model.layers.1.self_attn.q_proj"


def trainer_step(number, weights, is_finished=True, **changes):
    step = save_model(f"run/checkpoint-{number}", weights, tokenizer="run", **changes)
    torch.save({"state": {}, "param_groups": [{"params": []}]}, step / "optimizer.pt")
    (step / "zero_to_fp32.py").touch()
    if is_finished:
        state = {"best_model_checkpoint": "elsewhere/checkpoint-9", "best_metric": 0.5, "loss": float("nan")}
        (step / "trainer_state.json").write_text(json.dumps(state))


def lightning_file(weights):
    torch.save({"pytorch-lightning_version": "2.6", "epoch": 0, "state_dict": weights}, "last.ckpt")
    return "last.ckpt"


def test_the_newest_whole_step_is_taken_and_training_state_stays_behind():
    steps = {number: llama() for number in (9, 10, 11)}
    for number, weights in steps.items():
        trainer_step(number, weights, is_finished=number < 11)
    said = ckpt("export", "run", "out", "--max-shard-size", "5kB").stderr
    assert re.search("opened checkpoint-10.*passed over checkpoint-11.*trainer_state.json", said, re.DOTALL)
    assert_same_values(steps[10], weights_in("out"))
    others = {path.name for path in Path("out").iterdir() if path.suffix != ".safetensors"}
    assert others == {"config.json", "tokenizer.json", "model.safetensors.index.json"}
    ckpt("export", "run", "best", "--step", "best")
    assert_same_values(steps[9], weights_in("best"))


def test_a_run_is_never_replaced_but_an_older_export_goes_whole():
    trainer_step(1, llama())
    trainer_step(2, llama())
    for target in ("run", "run/checkpoint-1", "run/checkpoint-2"):
        refusal("export", "run", target, "--force")
    ckpt("export", "run", "out")
    fresh = files_in("out")
    Path("out/chat_template.jinja").write_text("stale")
    assert "--force" in refusal("export", "run", "out")
    ckpt("export", "run", "out", "--force")
    assert files_in("out") == fresh
    save_model("base")
    assert "input" in refusal(
        "export", lightning_file(prefixed("net.", llama())), "base", "--base-model", "base", "-f"
    )


@pytest.mark.parametrize("are_equal", [True, False])
def test_the_config_agrees_with_the_weights(are_equal):
    weights = llama(vocabulary=15)
    if are_equal:
        weights[HEAD] = weights[EMBEDDING].clone()
    dcp.save({"model": weights}, checkpoint_id="run/step-5", no_dist=True)
    save_model("base", tie_word_embeddings=True, quantization_config={"quant_method": "bitsandbytes"})
    ckpt("export", "run", "out", "--base-model", "base")
    assert config_in("out") == CONFIG | {"vocab_size": 15, "tie_word_embeddings": are_equal}
    assert_same_values(without(weights, HEAD) if are_equal else weights, weights_in("out"))
    ckpt("diff", "--weights", "run", "out")
    ckpt("export", "run", "half", "--base-model", "base", "--dtype", "bfloat16")
    assert config_in("half")["dtype"] == "bfloat16"


def test_deepspeeds_masters_are_rounded_to_the_dtype_of_training():
    shutil.copytree(ROOT / "tests/recorded/stage2", "run")
    for path in Path("run").rglob("*model_states.pt"):
        saved = load(path, weights_only=False)
        torch.save(saved | {"module": {key: one.bfloat16() for key, one in saved["module"].items()}}, path)
    save_model("base", config={"model_type": "unlisted"})
    result = ckpt_json("export", "run", "out", "--base-model", "base")
    assert (result["dtype"], result["checked_against"]) == ("bfloat16", None)


def test_any_attribute_name_goes_and_frozen_weights_come_from_the_base():
    base, trained = llama(dtype=torch.bfloat16), without(llama(), "layers.0", "embed")
    save_model("base", base)
    result = ckpt_json(
        "export", lightning_file(prefixed("_orig_mod.llm.", trained)), "out", "--base-model", "base"
    )
    assert (result["prefix"], set(result["from_base"])) == ("llm.", base.keys() - trained.keys())
    assert_same_values({name: one.float() for name, one in base.items()} | trained, weights_in("out"))
    save_model("bare")
    assert "missing" in refusal("export", "last.ckpt", "other", "--base-model", "bare")


@pytest.mark.parametrize("base", [None, llama()])
@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"v_head.weight": torch.ones(2, 2)}, "cannot be placed (v_head.weight)"),
        ({f"{Q}.weight": torch.ones(8, 16)}, "[8, 16] instead of [16, 16]"),
        ({EMBEDDING: torch.ones(15, 16)}, "lm_head.weight"),
    ],
)
def test_what_does_not_fit_is_listed(base, change, complaint):
    save_model("base", base)
    torch.save(llama() | change, "weights.pt")
    assert complaint in refusal("export", "weights.pt", "out", "--base-model", "base")


def test_several_models_and_a_missing_config_are_asked_about():
    student = llama()
    lightning_file(prefixed("student.", student) | prefixed("teacher.", llama()))
    save_model("base")
    assert "--prefix student." in refusal("export", "last.ckpt", "out", "--base-model", "base")
    assert "--base-model" in refusal("export", "last.ckpt", "out", "--prefix", "student")
    ckpt("export", "last.ckpt", "out", "--base-model", "base", "--prefix", "student")
    assert_same_values(student, weights_in("out"))


def test_the_base_may_be_a_name_in_the_hubs_cache(monkeypatch):
    save_model("home/hub/models--org--tiny/snapshots/abc")
    Path("home/hub/models--org--tiny/refs").mkdir()
    Path("home/hub/models--org--tiny/refs/main").write_text("abc")
    monkeypatch.delenv("HF_HUB_CACHE", raising=False)
    monkeypatch.setenv("HF_HOME", "home")
    torch.save(llama(), "weights.pt")
    assert "cache" in refusal("export", "weights.pt", "out", "--base-model", "org/other")
    ckpt("export", "weights.pt", "out", "--base-model", "org/tiny")
    assert Path("out/tokenizer.json").read_text() == "base"


def test_a_models_own_code_comes_along():
    base = save_model("base", model_type="mine", auto_map={"AutoModel": "modeling_mine.Mine"})
    for name, text in {"modeling_mine": "from .layers import Block", "layers": "", "train": ""}.items():
        (base / f"{name}.py").write_text(text)
    torch.save(llama(), "weights.pt")
    assert "not checked" in ckpt("export", "weights.pt", "out", "--base-model", "base").stdout
    assert {path.stem for path in Path("out").glob("*.py")} == {"modeling_mine", "layers"}


def as_torchtitan(weights, is_fused):
    def paired(rows):
        return rows.unflatten(0, (-1, 2, HEAD_SIZE // 2)).transpose(1, 2).flatten(0, 2)

    titan = {
        "tok_embeddings": weights[EMBEDDING],
        "norm": weights["model.norm.weight"],
        "output": weights[HEAD],
    }
    for layer in range(2):
        own = {name.split(".")[-2]: one for name, one in weights.items() if f".{layer}." in name}
        q, k, v = paired(own["q_proj"]), paired(own["k_proj"]), own["v_proj"]
        parts = {"attention.wq": q, "attention.wk": k, "attention.wv": v}
        parts |= {"feed_forward.w1": own["gate_proj"], "feed_forward.w3": own["up_proj"]}
        if is_fused:
            qkv = torch.cat([one.unflatten(0, (2, -1)) for one in (q, k, v)], 1).flatten(0, 1)
            parts = {
                "attention.qkv_linear.wqkv": qkv,
                "feed_forward.w13": torch.stack([own["gate_proj"], own["up_proj"]]),
            }
        parts |= {"attention.wo": own["o_proj"], "feed_forward.w2": own["down_proj"]}
        parts |= {"attention_norm": own["input_layernorm"], "ffn_norm": own["post_attention_layernorm"]}
        titan |= prefixed(f"layers.{layer}.", parts)
    return {f"{name}.weight": one for name, one in titan.items()}


@pytest.mark.parametrize("is_fused", [False, True])
def test_torchtitans_rows_are_put_into_transformers_order(is_fused):
    weights = llama()
    dcp.save(as_torchtitan(weights, is_fused), checkpoint_id="run/checkpoint/step-3", no_dist=True)
    ckpt("export", "run", "out", "--base-model", save_model("base"))
    assert_same_values(weights, weights_in("out"))
    assert "qwen3" in refusal(
        "export", "run", "other", "--base-model", save_model("qwen", model_type="qwen3")
    )
    assert "heads" in refusal(
        "export", "run", "other", "--base-model", save_model("wide", num_key_value_heads=1)
    )


def in_training(weights, tensors):
    wrapped = {name.replace(f"{Q}.", f"{Q}.base_layer."): one for name, one in weights.items()}
    named = {name.replace(".weight", ".default.weight"): one for name, one in tensors.items()}
    return prefixed("base_model.model.", wrapped | named)


def test_a_run_with_an_adapter_gives_the_adapter_or_the_merged_model():
    weights = llama()
    tensors = lora_for(weights, [Q])
    actor = Path("run/global_step_4/actor")
    save_model(actor / "huggingface")
    torch.save(in_training(weights, tensors), actor / "model_world_size_1_rank_0.pt")
    assert "--adapter-config" in refusal("export", "run", "out")

    (actor / "lora_train_meta.json").write_text('{"r": 3, "lora_alpha": 6}')
    ckpt("export", "run", "adapter")
    assert_same_values(prefixed("base_model.model.", tensors), weights_in("adapter"))
    assert config_in("adapter", "adapter_config.json")["target_modules"] == [Q]
    assert not Path("adapter/config.json").exists()
    ckpt("export", "run/global_step_4", "model", "--merge")
    torch.testing.assert_close(weights_in("model"), merged(weights, tensors))


def test_a_run_whose_embedding_is_a_scalar_still_gives_its_adapter():
    weights = llama()
    tensors = lora_for(weights, [Q])
    torch.save(in_training(weights | {EMBEDDING: torch.tensor(1.0)}, tensors), "run.pt")
    config = save_adapter("settings", {}) / "adapter_config.json"
    ckpt("export", "run.pt", "out", "--base-model", save_model("base"), "--adapter-config", config)
    assert_same_values(prefixed("base_model.model.", tensors), weights_in("out"))


def test_the_root_of_a_run_gives_its_tokenizer_and_is_never_replaced():
    save_model("run/checkpoint-2", llama(), tokenizer=None)
    Path("run/tokenizer.json").write_text("root")
    ckpt("export", "run", "out", "--base-model", save_model("base"))
    assert Path("out/tokenizer.json").read_text() == "root"
    save_model("run", llama())
    assert "a run is never replaced" in refusal("export", "out", "run", "--force")
