"""Megatron's two layouts and Meta's give the model without parallelism, or are refused."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from hub_models import HEAD, VOCABULARY, config_in, llama, save_model, weights_in, without
from judge import assert_same_values, load
from megatron_runs import (
    PADDED,
    WORDS,
    as_megatron,
    as_meta,
    save_meta,
    save_ranks,
    save_torch_dist,
    stacked,
)
from program import ckpt, ckpt_json, files_in, refusal


def consolidated(*options, folder="run"):
    ckpt("consolidate", folder, "full.pt", "--force", *options)
    return load("full.pt", weights_only=False)


def change_rank(name, change):
    path = Path("run", name, "model_optim_rng.pt")
    change(saved := load(path, weights_only=False))
    torch.save(saved, path)


LAYOUTS = {
    "torch_dist": lambda whole: save_torch_dist("run", whole),
    "one rank": lambda whole: save_ranks("run", whole, ranks=1),
    "tensor": lambda whole: save_ranks("run", whole),
    "tensor and pipeline": lambda whole: save_ranks("run", whole, stages=3),
    "uneven pipeline": lambda whole: save_ranks("run", whole, stages=3, chunk_sizes=[1, 8, 3]),
    "virtual pipeline": lambda whole: save_ranks("run", whole, stages=2, chunk_sizes=[2] * 6),
}


@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_whole_model_and_its_export(layout, is_tied):
    weights = without(llama(layers=12), *[HEAD] * is_tied)
    LAYOUTS[layout](whole := as_megatron(weights))
    full = consolidated()
    assert_same_values(whole, full["model"])
    assert list(full["model"]) == list(whole)
    assert (full["iteration"], full["args"].num_layers) == (3, 12)

    assert "assumed that the model is a LlamaForCausalLM" in ckpt("export", "run", "out").stderr
    assert_same_values(weights, weights_in("out"))
    ckpt("export", "full.pt", "again")
    assert files_in("again") == files_in("out")
    wanted = {
        "rope_theta": 500,
        "rms_norm_eps": 1e-4,
        "vocab_size": VOCABULARY,
        "tie_word_embeddings": is_tied,
    }
    assert wanted.items() <= config_in("out").items()


def test_experts_are_numbered_across_their_ranks():
    name = "decoder.layers.0.mlp.experts.local_experts.{}.linear_fc2.weight".format
    experts = {name(number): torch.randn(4, 6) for number in range(6)}
    settings = {"num_experts": 6, "expert_model_parallel_size": 3, "num_layers": 1}
    save_ranks("template", as_megatron(llama(layers=1)), ranks=1, **settings)
    for rank in range(3):
        shutil.copytree("template/mp_rank_00", f"run/mp_rank_00_{rank:03}")
        own = {name(number): experts[name(2 * rank + number)] for number in range(2)}
        change_rank(f"mp_rank_00_{rank:03}", lambda saved, own=own: saved["model"].update(own))
    assert_same_values(
        experts, {key: one for key, one in consolidated()["model"].items() if "experts" in key}
    )


def test_the_tracker_chooses_the_iteration():
    models = {step: as_megatron(llama()) for step in (3, 4)}
    for step, whole in models.items():
        save_ranks(f"run/iter_{step:07}", whole, stages=2, more={"iteration": step})
    Path("run/latest_checkpointed_iteration.txt").write_text("3\n")
    assert_same_values(models[3], consolidated()["model"])
    shown = ckpt_json("inspect", "run")
    assert (shown["step"], shown["layout"]) == (
        3,
        "Megatron mp_rank (tensor parallel 2, pipeline parallel 2)",
    )
    Path("run/iter_0000004").rename("run/release")
    Path("run/latest_checkpointed_iteration.txt").write_text("release")
    assert_same_values(models[4], consolidated()["model"])


def swap(one, other):
    for old, new in (one, "spare"), (other, one), ("spare", other):
        Path("run", old).rename(Path("run", new))


def nudge(name, position):
    return lambda saved: saved["model"][name].view(-1)[position].add_(1)


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda: shutil.rmtree("run/mp_rank_01_001"), "there is no mp_rank_01_001"),
        (lambda: Path("run/mp_rank_00_001/model_optim_rng.pt").unlink(), "did not finish"),
        (lambda: shutil.copytree("run/mp_rank_01_001", "run/mp_rank_02_001"), "from another run"),
        (lambda: change_rank("mp_rank_01_000", lambda saved: saved.update(iteration=4)), "iteration is 4"),
        (
            lambda: change_rank("mp_rank_01_001", nudge("decoder.final_layernorm.weight", 0)),
            "final_layernorm",
        ),
        (
            lambda: change_rank("mp_rank_01_001", nudge("output_layer.weight", 77)),
            f"copies of {WORDS} differ",
        ),
        (lambda: swap("mp_rank_00_000", "mp_rank_01_000"), "saved by rank 1 and mp_rank_01_000 by rank 0"),
        (
            lambda: [swap(f"mp_rank_0{rank}_000", f"mp_rank_0{rank}_001") for rank in (0, 1)],
            "holds the embedding",
        ),
    ],
)
def test_missing_and_mixed_ranks_are_refused(damage, complaint):
    save_ranks("run", as_megatron(without(llama(), HEAD)), stages=2)
    damage()
    assert complaint in refusal("consolidate", "run", "full.pt")


def test_every_element_of_a_replica_is_compared():
    whole = as_megatron(llama()) | {"large.table": torch.randn(300_000)}
    save_ranks("run", whole)
    assert_same_values(whole, consolidated()["model"])
    change_rank("mp_rank_01", nudge("large.table", 123_457))
    assert "large.table" in refusal("consolidate", "run", "other.pt")


def test_the_user_says_how_an_unknown_tensor_was_cut():
    save_ranks("run", as_megatron(llama()))
    pieces = torch.randn(2, 4, 3)
    for rank in range(2):
        change_rank(
            f"mp_rank_{rank:02}", lambda saved, own=pieces[rank]: saved["model"].update({"my.fc": own})
        )
    assert "--split my.fc=0" in refusal("consolidate", "run", "full.pt")
    by_halves = torch.cat([*pieces[:, :2], *pieces[:, 2:]])
    for split, wanted in {"0": torch.cat([*pieces]), "1": torch.cat([*pieces], 1), "0:2": by_halves}.items():
        assert torch.equal(consolidated("--split", f"my.*={split}")["model"]["my.fc"], wanted)
    for split in "my.*=2", "my.*=0:3", "my.*=0:0", "my.*", "other=0":
        refusal("consolidate", "run", "other.pt", "--split", split)
    assert "split" in refusal("convert", "full.pt", "other.pt", "--split", "my.*=0")


@pytest.mark.parametrize("is_in_pieces", [False, True])
def test_named_optimizer_state_comes_along(is_in_pieces):
    whole = as_megatron(llama())
    moments = {name: torch.randn_like(one) for name, one in whole.items()}

    def stored(tensor):
        """Two flattened pieces, cut along the last axis."""
        pieces = torch.stack(tensor.chunk(2, -1)).view(*[1] * (tensor.dim() - 1), 2, -1)
        return pieces if is_in_pieces else tensor

    items = {f"optimizer.state.exp_avg.{key}": stored(one) for key, one in stacked(moments).items()}
    groups = [{"wd_mult": decay, "step": 3, "lr": 0.1} for decay in (1.0, 0.0)]
    save_torch_dist("run", whole, items, {"optimizer": {"optimizer": {"param_groups": groups}}})
    optimizer = consolidated()["optimizer"]
    wanted = {name: {"step": torch.tensor(3.0), "exp_avg": one} for name, one in moments.items()}
    assert_same_values(wanted, optimizer["state"])
    assert optimizer["param_groups"][1]["params"] == [name for name in whole if "layernorm" in name]
    assert ckpt_json("publish", "run", "release", "--name", "net")["totals"]["tensors"] == len(whole)


BUCKET = {"optimizer.distributed.dp_group_idx_0.gbuf_idx_0.bucket_idx_0.exp_avg": torch.ones(9)}
NUMBERED = {"optimizer": {"optimizer": {"state": {0: {"exp_avg": torch.ones(2)}}, "param_groups": []}}}


@pytest.mark.parametrize(
    "save",
    [
        lambda whole: save_torch_dist("run", whole, BUCKET),
        lambda whole: save_ranks("run", whole, more=NUMBERED),
    ],
)
def test_unnamed_optimizer_state_is_refused_but_the_weights_are_given(save):
    save(whole := as_megatron(llama()))
    assert "--weights-only" in refusal("consolidate", "run", "full.pt")
    assert_same_values(whole, consolidated("--weights-only"))


def test_a_folder_without_its_common_state_or_in_zarr_is_refused():
    save_torch_dist("run", as_megatron(llama()))
    Path("run/common.pt").unlink()
    assert "common.pt" in refusal("consolidate", "run", "full.pt")
    Path("zarr").mkdir()
    Path("zarr/metadata.json").write_text(json.dumps({"sharded_backend": "zarr"}))
    assert "zarr format" in refusal("consolidate", "zarr", "full.pt")


@pytest.mark.parametrize(
    "setting",
    [
        {"apply_layernorm_1p": True},
        {"rotary_interleaved": True},
        {"rotary_percent": 0.5},
        {"normalization": "LayerNorm"},
        {"multi_latent_attention": True},
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_a_setting_that_changes_the_meaning_stops_only_the_export(setting):
    save_torch_dist("run", whole := as_megatron(llama()), **setting)
    assert next(iter(setting)) in refusal("export", "run", "out")
    assert_same_values(whole, consolidated()["model"])


def test_the_run_corrects_the_base_models_config_and_the_base_gives_the_vocabulary():
    save_ranks("run", as_megatron(weights := llama()), vocab_size=None)
    assert f"kept all {PADDED} rows" in ckpt("export", "run", "padded").stderr
    said = ckpt("export", "run", "out", "--base-model", save_model("base", rope_theta=10_000)).stderr
    assert "changed rope_theta from 10000 to 500" in said
    assert_same_values(weights, weights_in("out"))
    other = save_model("other", num_attention_heads=2, num_key_value_heads=1)
    assert "attention heads" in refusal("export", "run", "wrong", "--base-model", other)


@pytest.mark.parametrize(("ranks", "embedding_axis"), [(1, 0), (2, 0), (2, 1), (4, 0)])
def test_metas_files_are_joined_and_exported(ranks, embedding_axis):
    save_meta("run", whole := as_meta(weights := llama(vocabulary=12)), ranks, embedding_axis)
    assert_same_values(whole, consolidated()["model"])
    ckpt("export", "run", "out")
    assert_same_values(weights, weights_in("out"))


def test_metas_missing_last_rank_and_unrecorded_scaling_are_refused():
    save_meta("run", as_meta(llama(vocabulary=12)), use_scaled_rope=True)
    assert "--base-model" in refusal("export", "run", "out")
    Path("run/consolidated.01.pth").unlink()
    assert "consolidated.01.pth" in refusal("consolidate", "run", "full.pt")


@pytest.mark.parametrize(
    ("save", "first", "second"),
    [
        (
            lambda: save_ranks("run", as_megatron(llama())),
            "mp_rank_00/model_optim_rng.pt",
            "mp_rank_01/model_optim_rng.pt",
        ),
        (
            lambda: save_meta("run", as_meta(llama(vocabulary=12))),
            "consolidated.00.pth",
            "consolidated.01.pth",
        ),
    ],
)
def test_a_copy_of_one_rank_in_place_of_another_is_refused(save, first, second):
    save()
    shutil.copy(f"run/{first}", f"run/{second}")
    assert "a copy of another's" in refusal("consolidate", "run", "full.pt")


def test_metas_first_file_alone_is_not_taken_for_the_model():
    save_meta("run", as_meta(llama(vocabulary=12)))
    for name in "params.json", "consolidated.01.pth":
        Path("run", name).unlink()
    assert "--world-size" in refusal("consolidate", "run", "full.pt")


def test_a_lost_output_layer_is_neither_tied_nor_taken_from_the_base():
    save_torch_dist("run", as_megatron(without(llama(), HEAD)), untie_embeddings_and_output_weights=True)
    assert HEAD in refusal("export", "run", "out")
    assert HEAD in refusal("export", "run", "out", "--base-model", save_model("base"))


def test_weights_without_their_arguments_are_exported_with_a_warning():
    save_torch_dist("run", as_megatron(llama()), rotary_seq_len_interpolation_factor=1, window_size=(-1, -1))
    ckpt("export", "run", "checked")
    consolidated("--weights-only")
    assert "but not its args" in ckpt("export", "full.pt", "out", "--base-model", save_model("base")).stderr
