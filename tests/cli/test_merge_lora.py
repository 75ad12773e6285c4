"""`ckpt merge-lora` follows PEFT's formulas, and refuses what it cannot merge."""

import pytest
import torch

from hub_models import (
    EMBEDDING,
    HEAD,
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
from judge import assert_same_values
from program import ckpt, files_in, refusal

Q, UP = "model.layers.0.self_attn.q_proj", "model.layers.1.mlp.up_proj"


def merge(*options, out="out"):
    ckpt("merge-lora", "base", "adapter", out, *options)
    return weights_in(out)


@pytest.mark.parametrize("shape", [(1, 1), (5, 17), (1031, 523), (2, 300_001)])
def test_any_shape_gives_the_sum_and_the_same_bytes_at_any_thread_count(shape):
    weights = {"fc.weight": torch.randn(shape)}
    tensors = lora_for(weights, ["fc"])
    save_model("base", weights, config={"model_type": "unlisted"})
    save_adapter("adapter", tensors)
    torch.testing.assert_close(merge("--threads", 1, "--scale", -0.25), merged(weights, tensors, -0.5))
    merge("--threads", 5, "--scale", -0.25, out="other")
    assert files_in("out") == files_in("other")


def test_the_sum_is_rounded_once():
    weights = llama(dtype=torch.bfloat16)
    tensors = {name: (one * 8).round() / 64 for name, one in lora_for(weights, [Q, UP]).items()}
    save_model("base", weights)
    save_adapter("adapter", tensors)
    assert_same_values(merged(weights, tensors), merge())


def test_the_first_pattern_that_matches_gives_rank_and_alpha():
    weights = llama()
    of_q, of_up = lora_for(weights, [Q], rank=4), lora_for(weights, [UP])
    save_model("base", weights)
    alphas = {"proj": 100, r"layers\.0\..*": 1.5, "q_proj": 9}
    save_adapter("adapter", of_q | of_up, use_rslora=True, rank_pattern={"q_proj": 4}, alpha_pattern=alphas)
    torch.testing.assert_close(merge(), merged(merged(weights, of_q, 1.5 / 2), of_up, 6 / 3**0.5))


@pytest.mark.parametrize("is_conv1d", [False, True])
def test_dora_gives_each_output_its_magnitude(is_conv1d):
    weights, magnitudes = {"fc.weight": torch.randn(600, 600)}, torch.rand(600)
    tensors = lora_for(weights, ["fc"])
    turn = (lambda one: one.T.contiguous()) if is_conv1d else (lambda one: one)
    save_model("base", {"fc.weight": turn(weights["fc.weight"])}, config={"model_type": "unlisted"})
    save_adapter(
        "adapter", tensors | {"fc.lora_magnitude_vector": magnitudes}, use_dora=True, fan_in_fan_out=is_conv1d
    )
    direction = torch.nn.functional.normalize(merged(weights, tensors)["fc.weight"])
    torch.testing.assert_close(merge()["fc.weight"], turn(direction * magnitudes[:, None]))


def test_lora_on_one_end_of_a_tie_unties_the_result():
    weights = llama()
    weights[HEAD] = weights[EMBEDDING]
    tensors = lora_for(weights, ["lm_head"])
    save_model("base", without(weights, HEAD), tie_word_embeddings=True)
    save_adapter("adapter", tensors)
    torch.testing.assert_close(merge(), merged(weights, tensors))
    assert config_in("out")["tie_word_embeddings"] is False


def test_a_new_head_changes_the_architecture_and_the_labels():
    weights, score = llama(), {"score.weight": torch.randn(3, 16)}
    tensors = lora_for(weights, [Q])
    save_model("base", weights)
    save_adapter("adapter", tensors | score, task_type="SEQ_CLS", modules_to_save=["classifier", "score"])
    torch.testing.assert_close(merge(), without(merged(weights, tensors), HEAD) | score)
    assert config_in("out")["architectures"] == ["LlamaForSequenceClassification"]
    assert len(config_in("out")["id2label"]) == 3


@pytest.mark.parametrize(
    ("settings", "more", "complaint"),
    [
        ({"peft_type": "IA3"}, {}, "IA3"),
        ({"init_lora_weights": "pissa_niter_4"}, {}, "pissa_niter_4"),
        ({"layer_replication": [[0, 2]]}, {}, "layer_replication"),
        ({"use_newest_trick": True}, {}, "use_newest_trick"),
        ({"r": 4}, {}, "rank 4"),
        ({"lora_alpha": None}, {}, "lora_alpha"),
        ({"use_dora": True}, {}, "use_dora"),
        (
            {},
            {"model.gone.lora_A.weight": torch.ones(3, 2), "model.gone.lora_B.weight": torch.ones(2, 3)},
            "model.gone",
        ),
        ({}, {f"{UP}.lora_A.weight": torch.ones(3, 16)}, UP),
        ({}, {f"{Q}.lora_B.weight": torch.ones(9, 3)}, "another model"),
        ({}, {f"{Q}.lora_E": torch.ones(3)}, "lora_E"),
        ({}, {"stray.weight": torch.ones(3)}, "stray.weight"),
        ({}, {EMBEDDING: torch.ones(15, 16)}, "vocabulary"),
    ],
)
def test_nothing_is_skipped(settings, more, complaint):
    weights = llama()
    save_model("base", weights)
    save_adapter("adapter", lora_for(weights, [Q]) | more, **settings)
    assert complaint in refusal("merge-lora", "base", "adapter", "out")


def test_an_embedding_that_is_a_scalar_is_refused():
    save_model(
        "base", llama() | {EMBEDDING: torch.tensor(1.0)}, model_type="unlisted", tie_word_embeddings=True
    )
    name = "model.embed_tokens.lora_embedding_{}".format
    save_adapter("adapter", {name("A"): torch.ones(3, 13), name("B"): torch.ones(16, 3)})
    assert "has the shape []" in refusal("merge-lora", "base", "adapter", "out")


def test_a_quantized_target_needs_dequantize():
    weights = llama()
    codes = weights[f"{Q}.weight"].to(torch.float8_e4m3fn)
    quantized = weights | {f"{Q}.weight": codes, f"{Q}.weight_scale": torch.tensor([0.5])}
    save_model("base", quantized, quantization_config={"quant_method": "fp8"})
    tensors = lora_for(weights, [Q])
    save_adapter("adapter", tensors)
    assert "--dequantize" in refusal("merge-lora", "base", "adapter", "out")
    torch.testing.assert_close(
        merge("--dequantize"), merged(weights | {f"{Q}.weight": codes.float() / 2}, tensors)
    )
    assert "quantization_config" not in config_in("out")


@pytest.mark.parametrize(
    ("model_type", "module", "is_transposed"),
    [("gpt_oss", Q, False), ("gpt2", "transformer.h.0.attn.c_proj", True), ("gpt2", "score", False)],
)
def test_the_kind_of_layer_says_whether_a_square_weight_is_transposed(model_type, module, is_transposed):
    name, weight = f"{module}.weight", torch.randn(8, 8)
    tensors = lora_for({name: weight}, [module])
    turn = (lambda one: one.T.contiguous()) if is_transposed else (lambda one: one)
    save_model("base", {name: turn(weight)}, config={"model_type": model_type})
    save_adapter("adapter", tensors, fan_in_fan_out=not is_transposed)
    torch.testing.assert_close(merge()[name], turn(merged({name: weight}, tensors)[name]))


BERT = {"model_type": "bert", "architectures": ["BertForMaskedLM"], "vocab_size": 9}
WORDS, QUERY = "bert.embeddings.word_embeddings", "bert.encoder.layer.0.query"


def save_bert():
    weights = {
        f"{WORDS}.weight": torch.randn(9, 4),
        f"{QUERY}.weight": torch.randn(4, 4),
        "cls.predictions.bias": torch.ones(9),
    }
    save_model("base", weights, config=BERT)
    return weights


def test_a_tied_embedding_that_cannot_be_untied_is_refused():
    save_bert()
    save_adapter(
        "adapter",
        {f"{WORDS}.lora_embedding_A": torch.ones(3, 9), f"{WORDS}.lora_embedding_B": torch.ones(4, 3)},
    )
    assert "cannot be untied" in refusal("merge-lora", "base", "adapter", "out")


@pytest.mark.parametrize(
    ("head", "lost"), [({"classifier.weight": torch.ones(2, 4)}, "bert.pooler"), ({}, "the head for SEQ_CLS")]
)
def test_a_layer_that_would_be_random_is_refused(head, lost):
    save_adapter(
        "adapter", lora_for(save_bert(), [QUERY]) | head, task_type="SEQ_CLS", modules_to_save=["classifier"]
    )
    assert lost in refusal("merge-lora", "base", "adapter", "out")


def test_a_base_that_is_deeper_or_incomplete_is_refused():
    save_adapter("adapter", lora_for(weights := llama(), [Q]), target_modules=["q_proj"])
    assert "fewer layers" in refusal("merge-lora", save_model("base", weights), "adapter", "out")
    assert "model.norm.weight" in refusal(
        "merge-lora", save_model("cut", without(weights, "model.norm")), "adapter", "out"
    )


def test_an_adapter_is_not_exported_without_the_other_weights_that_the_run_trained():
    save_model("base", weights := llama())
    save_adapter("adapter", tensors := lora_for(weights, [Q]))
    live = {name.replace(Q, f"{Q}.base_layer"): one.bfloat16() for name, one in weights.items()}
    live |= {name.replace(".weight", ".default.weight"): one for name, one in tensors.items()}
    options = ["--base-model", "base", "--adapter-config", "adapter/adapter_config.json"]
    torch.save(prefixed("base_model.model.", live), "frozen.pt")
    ckpt("export", "frozen.pt", "out", *options)
    live["model.norm.weight"] += 1
    torch.save(prefixed("base_model.model.", live), "unfrozen.pt")
    assert "model.norm.weight; merge" in refusal("export", "unfrozen.pt", "other", *options)
