"""recover keeps a parameter's optimizer state if all of it survives, and otherwise none of it."""

import copy
import json
import os
import shutil
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_optimizer_state_dict
from torch.distributed.optim import ZeroRedundancyOptimizer

from fake_ranks import as_rank
from judge import assert_same_values, bits, load
from program import ROOT, ckpt, ckpt_json, refusal
from training import Net, adamw, loss_at, train

RECORDED = ROOT / "tests/recorded"
NAMES = [name for name, _ in Net().named_parameters()]


def trained(groups=lambda model: model.parameters()):
    model = Net()
    optimizer = adamw(groups(model))
    train(model, optimizer, 0, 1)
    return model, optimizer


def by_shape(model):
    return [{"params": [one for one in model.parameters() if one.dim() == dims]} for dims in (2, 1)]


def resumed_states(saved, groups=lambda model: model.parameters()):
    """The states that PyTorch attaches to the parameters, by name. It must be able to train on from them."""
    model = Net()
    optimizer = adamw(groups(model))
    optimizer.load_state_dict(copy.deepcopy(saved))
    states = {
        name: {key: torch.as_tensor(value).clone() for key, value in optimizer.state[one].items()}
        for name, one in model.named_parameters()
        if one in optimizer.state
    }
    train(model, optimizer, 1, 1)
    return states


def recover(folder, whole, *flags, groups=lambda model: model.parameters()):
    """The parameters that keep their state. It must be that of `whole`, and the rest must be listed."""
    result = ckpt_json("recover", folder, "out.pt", "--force", *flags, code=1)
    kept = resumed_states(load("out.pt")["optimizer"], groups)
    want = resumed_states(whole, groups)
    assert_same_values({name: want[name] for name in kept}, kept)
    assert sum("optimizer/state/" in loss["path"] for loss in result["lost"]) == len(want) - len(kept)
    assert not {loss["parameter"].removeprefix("module.") for loss in result["lost"]} & kept.keys()
    return set(kept)


def copy_of(run):
    shutil.copytree(RECORDED / run, "run")
    ckpt("consolidate", "run", "whole.pt")
    return load("whole.pt")


def cut_inside(file, tensor, elements):
    content = Path(file).read_bytes()
    os.truncate(file, content.index(bits(tensor).numpy().tobytes()) + elements * tensor.element_size())


def optimizer_file(rank):
    return next(Path("run").glob(f"*/zero_pp_rank_{rank}_*optim_states.pt"))


def deepspeed_state(rank):
    """DeepSpeed's classes become placeholders, so that the file loads without it."""

    class Unpickler(torch.serialization.pickle.Unpickler):
        def find_class(self, module, name):
            if not module.startswith("deepspeed"):
                return super().find_class(module, name)
            return type(name, (), {"__init__": lambda *_: None})

    module = type("pickle", (), {"Unpickler": Unpickler})
    return load(optimizer_file(rank), weights_only=False, pickle_module=module)["optimizer_state_dict"]


@pytest.mark.parametrize("rank", [0, 1])
def test_deepspeed_stage_2_without_a_rank(rank):
    whole = copy_of("stage2")
    gone = set(deepspeed_state(rank)["param_slice_mappings"][0])
    os.remove(optimizer_file(rank))
    assert recover("run", whole["optimizer"]) == set(NAMES) - gone
    assert_same_values(whole["model"], load("out.pt")["model"])
    ckpt("recover", "run", "filled.pt", "--fill-from", RECORDED / "stage2", code=1)
    ckpt("diff", "whole.pt", "filled.pt")


def test_deepspeed_weights_that_lose_their_master_copy_are_listed():
    whole = copy_of("stage2")
    file = next(Path("run").glob("*/mp_rank_00_model_states.pt"))
    saved = load(file, weights_only=False)
    saved["module"] = {name: weight.bfloat16() for name, weight in saved["module"].items()}
    torch.save(saved, file)
    masters = deepspeed_state(1)["single_partition_of_fp32_groups"][0]
    cut_inside(optimizer_file(1), masters, len(masters) - 1)
    assert recover("run", whole["optimizer"]) == set(NAMES)
    assert_same_values(whole["model"] | {"head.bias": saved["module"]["head.bias"]}, load("out.pt")["model"])
    (loss,) = ckpt_json("recover", "run", "again.pt", code=1)["lost"]
    assert loss["path"] == "master_weights"
    assert loss["reason"].endswith(": head.bias")


def test_deepspeed_stage_3_keeps_what_lies_before_the_cut():
    whole = copy_of("stage3")
    os.remove(next(Path("run").glob("*/zero_pp_rank_0_*model_states.pt")))
    assert [loss["path"] for loss in ckpt_json("recover", "run", "same.pt", code=1)["lost"]] == ["rank_0"]
    ckpt("diff", "whole.pt", "same.pt")
    moment = deepspeed_state(0)["optimizer_state_dict"]["state"][0]["exp_avg_sq"]
    cut_inside(optimizer_file(0), moment, 25 + 4 + 3)  # each rank has half of 49, 7 and 7 elements
    assert recover("run", whole["optimizer"]) == {"stem.weight", "stem.bias"}
    os.remove(optimizer_file(0))
    assert "nothing can be rescued" in refusal("recover", "run", "none.pt")
    assert "ckpt recover" not in refusal("inspect", "run")


def save_as_pipeline():
    """Rewrites the recorded stage 2 run as a pipeline of one stage, with a file for each layer."""
    (tag,) = Path("run").glob("global_step*")
    saved = load(tag / "mp_rank_00_model_states.pt", weights_only=False)
    layers = list(dict.fromkeys(name.rpartition(".")[0] for name in saved["module"]))

    numbered = {}
    for number, layer in enumerate(layers):
        own = {kind: saved["module"][f"{layer}.{kind}"] for kind in ("weight", "bias")}
        numbered |= {f"{number}.{kind}": one.shape for kind, one in own.items()}
        torch.save(own, tag / f"layer_{number:02}-model_states.pt")
    saved |= {"module": None, "param_shapes": [numbered]}
    torch.save(saved, tag / "mp_rank_00_model_states.pt")
    for rank in 0, 1:
        state = deepspeed_state(rank) | {"zero_stage": 1}
        del state["param_slice_mappings"], state["loss_scaler"]
        torch.save({"optimizer_state_dict": state}, optimizer_file(rank))
    return tag


@pytest.mark.parametrize("damage", [os.remove, lambda file: os.truncate(file, 100)])
def test_a_pipeline_without_a_layer_s_file(damage):
    shutil.copytree(RECORDED / "stage2", "run")
    tag = save_as_pipeline()
    ckpt("consolidate", "run", "whole.pt")
    damage(tag / "layer_00-model_states.pt")
    assert [loss["path"] for loss in ckpt_json("recover", "run", "out.pt", code=1)["lost"]] == ["layer_00"]
    ckpt("diff", "whole.pt", "out.pt")

    for rank in 0, 1:
        os.remove(optimizer_file(rank))
    lost = {loss["path"] for loss in ckpt_json("recover", "run", "less.pt", code=1)["lost"]}
    assert lost == {"layer_00", "model/0.weight", "model/0.bias", "optimizer"}


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize(
    ("run", "flags"), [("oss", ["--sharded-by", "oss-unfrozen"]), ("fairscale-fsdp", [])]
)
def test_fairscale_without_a_rank(run, flags, rank):
    whole = copy_of(run)
    os.remove(f"run/rank{rank}.pt")
    if flags:
        assert "--sharded-by" in ckpt("recover", "run", "model.pt", "--world-size", 2, code=1).stderr
    elif rank == 1:
        assert "--world-size" in refusal("recover", "run", "none.pt")
    assert 0 < len(recover("run", whole["optimizer"], "--world-size", 2, *flags)) < len(NAMES)
    ckpt("recover", "run", "filled.pt", "--world-size", 2, *flags, "--fill-from", RECORDED / run, code=1)
    assert_same_values(whole["optimizer"]["state"], load("filled.pt")["optimizer"]["state"])


def save_zero(ranks, groups=lambda model: model.parameters()):
    """Returns each rank's parameters, and the state that one optimizer has after the same step."""
    model, optimizer = trained(groups)
    os.mkdir("run")
    owned = []
    for rank in range(ranks):
        own = Net()
        loss_at(own, 0).backward()
        with as_rank(rank, ranks):
            local = ZeroRedundancyOptimizer(groups(own), torch.optim.AdamW, lr=0.05).optim
        local.step()
        torch.save({"model": model.state_dict(), "optimizer": local.state_dict()}, f"run/rank{rank}.pt")
        owned.append({name for name, one in own.named_parameters() if one in local.state})
    return owned, optimizer.state_dict()


def test_zero_redundancy_optimizer_with_a_rank_missing_and_one_truncated():
    owned, whole = save_zero(3)
    os.remove("run/rank1.pt")
    assert recover("run", whole, "--world-size", 3) == owned[0] | owned[2]
    *_, last = load("run/rank2.pt")["optimizer"]["state"].values()
    cut_inside("run/rank2.pt", last["exp_avg_sq"], 1)
    assert len(owned[0] | owned[2]) - len(recover("run", whole, "--world-size", 3)) == 1
    os.truncate("run/rank0.pt", 100)
    assert recover("run", whole, "--world-size", 3) < owned[2]


def test_the_groups_of_a_lost_rank_are_not_guessed():
    owned, whole = save_zero(2, by_shape)
    os.remove("run/rank0.pt")
    assert "--params" in ckpt("recover", "run", "model.pt", code=1).stderr
    assert list(load("model.pt")) == ["model"]
    groups = [[name for name, one in Net().named_parameters() if one.dim() == dims] for dims in (2, 1)]
    Path("params.json").write_text(json.dumps(groups))
    flags = ["--params", "params.json", "--world-size", 2, "--sharded-by", "zero"]
    assert recover("run", whole, *flags, groups=by_shape) == owned[1]


def save_layers(folder, width=8, frozen=0, kind=torch.optim.AdamW, **settings):
    """Six like layers under ZeroRedundancyOptimizer on two ranks."""
    model = torch.nn.Sequential(*(torch.nn.Linear(width, width, bias=False) for _ in range(6)))
    model(torch.randn(width)).sum().backward()
    weights = copy.deepcopy(model.state_dict())
    os.mkdir(folder)
    for rank in 0, 1:
        with as_rank(rank, 2):
            local = ZeroRedundancyOptimizer(list(model[frozen:].parameters()), kind, **settings).optim
        local.step()
        torch.save({"model": weights, "optimizer": local.state_dict()}, f"{folder}/rank{rank}.pt")
    Path("params.json").write_text(json.dumps([list(model[frozen:].state_dict())]))
    return ["--world-size", 2, "--sharded-by", "zero"]


def test_state_that_a_frozen_layer_would_shift_needs_the_parameter_list():
    flags = save_layers("run", frozen=1)
    os.remove("run/rank1.pt")
    assert "--params" in ckpt("recover", "run", "model.pt", *flags, code=1).stderr
    assert list(load("model.pt")) == ["model"]
    lost = ckpt_json("recover", "run", "out.pt", *flags, "--params", "params.json", code=1)["lost"]
    assert [loss["parameter"] for loss in lost] == ["2.weight", "4.weight"]


@pytest.mark.parametrize(
    ("older", "fits"),
    [({}, True), ({"width": 4}, False), ({"kind": torch.optim.SGD, "momentum": 0.9}, False)],
)
def test_a_lost_rank_is_filled_only_from_a_like_run(older, fits):
    save_layers("older", **older)
    flags = [*save_layers("run"), "--params", "params.json"]
    os.remove("run/rank1.pt")
    lost = ckpt_json("recover", "run", "out.pt", *flags, "--fill-from", "older", code=1)["lost"]
    assert [loss["filled"] for loss in lost] == [fits] * 3


@pytest.mark.parametrize("scale", [1, 2])
def test_a_whole_optimizer_is_filled_in_the_model_s_order_and_only_from_the_same_model(scale):
    whole = copy_of("stage2")
    older = copy.deepcopy(whole)
    older["optimizer"]["param_groups"][0]["params"].reverse()
    older["optimizer"]["param_groups"][0].pop("param_names", None)
    older["model"]["head.bias"] = older["model"]["head.bias"].repeat(scale)
    torch.save(older, "older.pt")
    for rank in 0, 1:
        os.remove(optimizer_file(rank))
    flags = ["--fill-from", "older.pt", "--param-order", "model"]
    (loss,) = ckpt_json("recover", "run", "out.pt", *flags, code=1)["lost"]
    assert loss["filled"] == (scale == 1)
    if loss["filled"]:
        assert_same_values(resumed_states(whole["optimizer"]), resumed_states(load("out.pt")["optimizer"]))


def test_copies_of_the_whole_optimizer_mend_each_other():
    model, optimizer = trained()
    os.mkdir("run")
    for rank in 0, 2:
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, f"run/rank{rank}.pt")
    cut_inside("run/rank0.pt", optimizer.state[model.neck.weight]["exp_avg"], 1)
    assert recover("run", optimizer.state_dict()) == set(NAMES)


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("keys", ["name", "index", "flat"])
def test_a_dcp_folder_without_a_file(keys):
    model, optimizer = trained()
    options = StateDictOptions(flatten_optimizer_state_dict=keys == "flat")
    saved = (
        optimizer.state_dict()
        if keys == "index"
        else get_optimizer_state_dict(model, optimizer, options=options)
    )
    writer = dcp.FileSystemWriter("run", thread_count=8)
    dcp.save({"model": model.state_dict(), "optimizer": saved}, storage_writer=writer, no_dist=True)
    places = dcp.FileSystemReader("run").read_metadata().storage_data
    files = {index.fqn.removeprefix("optimizer."): place.relative_path for index, place in places.items()}
    gone = files["state.stem.bias.exp_avg" if keys == "flat" else "param_groups.0.params"]
    os.remove(f"run/{gone}")
    entries = {
        name: [
            f"state.{index if keys == 'index' else name}.{key}" for key in ("step", "exp_avg", "exp_avg_sq")
        ]
        for index, name in enumerate(NAMES)
    }
    survivors = {name for name in NAMES if all(files[entry] != gone for entry in entries[name])}
    assert 0 < len(survivors) < len(NAMES)

    ckpt("recover", "run", "out.pt", code=1)
    got = load("out.pt")["optimizer"]
    if keys == "flat":
        states = {key: value for key, value in got.items() if key.startswith("state.")}
        assert_same_values({key: saved[key] for name in survivors for key in entries[name]}, states)
        return
    got["param_groups"][0] = saved["param_groups"][0] | {"params": None} | got["param_groups"][0]
    want = resumed_states(saved)
    assert_same_values({name: want[name] for name in survivors}, resumed_states(got))


def test_an_older_state_replaces_all_of_a_parameter_s_state():
    model, optimizer = trained()
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "older.pt")
    train(model, optimizer, 1, 1)
    torch.save({"model": model.state_dict(), "optimizer": (saved := optimizer.state_dict())}, "in.pt")
    cut_inside("in.pt", optimizer.state[model.head.bias]["exp_avg_sq"], 1)
    assert recover("in.pt", saved) == set(NAMES[:-1])
    ckpt("recover", "in.pt", "filled.pt", "--fill-from", "older.pt", code=1)
    last = len(NAMES) - 1
    want = saved["state"] | {last: load("older.pt")["optimizer"]["state"][last]}
    assert_same_values(want, load("filled.pt")["optimizer"]["state"])
