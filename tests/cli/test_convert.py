import argparse
import collections
import json
import os
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from judge import assert_same, assert_same_values, bits, load
from program import ROOT, ckpt, ckpt_json, refusal
from training import Net, adamw, train

FLOAT8 = [torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz]
TARGETS = [torch.float64, torch.float32, torch.float16, torch.bfloat16, *FLOAT8]


def training_checkpoint():
    model = nn.DataParallel(Net())
    optimizer = adamw(model.parameters())
    train(model, optimizer, 0, 1)
    tree = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": 1}
    torch.save(tree, "in.pt")
    return tree


def hard_floats():
    """Random bits, and each half-precision value with the ties beside it and their neighbours."""
    every = torch.arange(-(2**15), 2**15).to(torch.int16)
    values = [torch.randint(-(2**31), 2**31, (200_000,)).to(torch.int32).view(torch.float32)]
    for dtype in torch.float16, torch.bfloat16:
        grid = every.view(dtype).double()
        ties = ((grid + grid.roll(1)) / 2).float()
        values += [grid.float(), ties, ties.nextafter(ties * 2), ties.nextafter(ties * 0)]
    return torch.cat([*values, torch.tensor([65519.99, 65520.0, 3.3961e38, 3.4e38, 1e-45])])


@pytest.mark.parametrize("target", TARGETS, ids=str)
def test_casts_agree_with_torch_bit_for_bit(target):
    sources = {
        str(dtype): torch.arange(256).to(torch.uint8).view(dtype) for dtype in [*FLOAT8, torch.float8_e8m0fnu]
    }
    sources |= {
        str(dtype): torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)
        for dtype in (torch.float16, torch.bfloat16)
    }
    sources["float32"] = hard_floats()
    sources["float64"] = torch.cat(
        [hard_floats().double() * (1 + 2**-40), torch.tensor([1e300, -1e-300], dtype=torch.float64)]
    )
    torch.save(sources, "in.pt")
    ckpt("convert", "in.pt", "out.pt", "--dtype", target, "--allow-non-finite")
    for name, got in load("out.pt").items():
        want = sources[name].to(target)
        is_nan = want.double().isnan()
        assert got.dtype == target
        assert torch.equal(got.double().isnan(), is_nan), name
        assert torch.equal(bits(got).view(len(got), -1)[~is_nan], bits(want).view(len(want), -1)[~is_nan]), (
            name
        )


def test_a_cast_leaves_integers_steps_and_ties_and_refuses_to_overflow():
    big = torch.tensor([1e6, 1.0, float("inf")])
    optimizer = {
        "state": {0: {"step": torch.tensor(2049.0), "exp_avg": torch.ones(3)}},
        "param_groups": [{"params": [0]}],
    }
    torch.save(
        {
            "model": {"a.weight": big, "b.weight": big.detach(), "a.count": torch.tensor(7)},
            "optimizer": optimizer,
        },
        "in.pt",
    )
    assert '"model/a.weight": the cast overflows' in refusal("convert", "in.pt", "out.pt", "--dtype", "fp16")
    ckpt("convert", "in.pt", "out.pt", "--dtype", "fp16", "--allow-non-finite")
    result = load("out.pt")
    assert result["model"]["a.count"].dtype == torch.int64
    assert result["model"]["a.weight"].data_ptr() == result["model"]["b.weight"].data_ptr()
    assert_same_values(
        {0: {"step": torch.tensor(2049.0), "exp_avg": torch.ones(3)}}, result["optimizer"]["state"]
    )
    assert "cannot cast to int8" in refusal("convert", "in.pt", "other.pt", "--dtype", "int8")


def test_one_command_from_a_run_to_a_loadable_model():
    tree = training_checkpoint()
    said = ckpt("convert", "in.pt", "out.safetensors", "--strip-prefix", "--dtype", "bfloat16").stderr
    assert "left out optimizer, epoch" in said
    want = {key.removeprefix("module."): tensor.bfloat16() for key, tensor in tree["model"].items()}
    assert_same_values(want, safetensors.torch.load_file("out.safetensors"))


def test_selection():
    tree = training_checkpoint()
    ckpt("convert", "in.pt", "weights.pt", "--weights-only")
    assert_same(tree["model"], load("weights.pt"))
    ckpt("convert", "in.pt", "at.pt", "--at", "optimizer/state/0")
    assert_same(tree["optimizer"]["state"][0], load("at.pt"))
    ckpt("convert", "in.pt", "some.pt", "--include", "*.head.*", "--include", "epoch", "--exclude", "*.bias")
    assert_same_values(
        {"model": {"module.head.weight": tree["model"]["module.head.weight"]}, "epoch": 1}, load("some.pt")
    )
    assert "model, optimizer, epoch" in refusal("convert", "in.pt", "out.pt", "--at", "weights")
    assert "leave nothing" in refusal("convert", "in.pt", "out.pt", "--include", "nothing")


def test_several_models_need_at():
    torch.save({"generator": Net().state_dict(), "discriminator": nn.Linear(2, 2).state_dict()}, "in.pt")
    assert "--at" in refusal("convert", "in.pt", "out.safetensors")
    ckpt("convert", "in.pt", "out.safetensors", "--at", "generator")
    Net().load_state_dict(safetensors.torch.load_file("out.safetensors"))


def test_a_small_view_of_a_large_storage_is_written_small():
    large = torch.randn(1000, 1000)
    torch.save({"all": large, "row": large[500], "column": large[:, 7]}, "in.pt")
    ckpt("convert", "in.pt", "out.pt", "--exclude", "all")
    assert os.path.getsize("out.pt") < 20_000
    assert_same_values({"row": large[500], "column": large[:, 7]}, load("out.pt"))


def test_device_cpu(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:3")
        torch.save({"fc.weight": torch.ones(2)}, "in.pt")
    ckpt("convert", "in.pt", "kept.pt")
    assert ckpt_json("inspect", "kept.pt")["tensors"][0]["device"] == "cuda:3"
    ckpt("convert", "in.pt", "out.pt", "--device", "cpu")
    assert_same({"fc.weight": torch.ones(2)}, load("out.pt"))


Point = collections.namedtuple("Point", "x y")


class Payload:
    def __reduce__(self):
        return os.system, ("true",)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_safe_leaves_what_weights_only_loads(protocol):
    model, array = Net(), np.asfortranarray(np.arange(6, dtype=">f4").reshape(2, 3))
    tree = {
        "model": model,
        "args": argparse.Namespace(data=Path("/a/b"), best=np.float64(0.5), seen=np.int64(2**60), hook=len),
        "array": array,
        "names": np.array(["a"]),
        "counts": collections.defaultdict(list, a=[Payload(), 1]),
        "rest": [Point(1, 2), collections.deque([3]), frozenset([4]), b"", collections.Counter("aa")],
    }
    torch.save(tree, "in.pt", pickle_protocol=protocol)
    report = ckpt_json("convert", "in.pt", "out.pt", "--safe")
    want = {
        "model": collections.OrderedDict(model.state_dict().items()),
        "args": {"data": "/a/b", "best": 0.5, "seen": 2**60},
        "array": torch.arange(6.0).reshape(2, 3),
        "counts": {"a": [None, 1]},
        "rest": [(1, 2), [3], {4}, b"", collections.Counter("aa")],
    }
    assert_same(want, load("out.pt"))
    assert {entry["path"] for entry in report["simplified"] if entry["became"] is None} == {
        "names",
        "args/hook",
        "counts/a/0",
    }
    ckpt("check", "out.pt", "--strict")


def test_hub_folders_are_written_and_read():
    weights = Net().state_dict()
    torch.save(weights, "in.pt")
    ckpt("convert", "in.pt", "hub", "--format", "hub", "--max-shard-size", "300B")
    index = json.loads(Path("hub/model.safetensors.index.json").read_text())
    assert len(set(index["weight_map"].values())) > 3
    assert index["metadata"]["total_size"] == sum(tensor.nbytes for tensor in weights.values())
    assert_same_values(
        weights,
        {key: safetensors.torch.load_file(f"hub/{name}")[key] for key, name in index["weight_map"].items()},
    )

    Path("hub/config.json").write_text("{}")
    assert "--force" in refusal("convert", "in.pt", "hub", "--format", "hub")
    ckpt("convert", "in.pt", "hub", "--format", "hub", "--force")
    assert sorted(os.listdir("hub")) == ["config.json", "model.safetensors"]


@pytest.mark.parametrize("safe", [True, False])
def test_hub_folders_of_huggingface_hub_open(safe):
    Path("hub").mkdir()
    huggingface_hub.save_torch_state_dict(
        Net().state_dict(), "hub", max_shard_size=300, safe_serialization=safe
    )
    (index,) = Path("hub").glob("*.index.json")
    for source in "hub", index:
        ckpt("consolidate", source, "out.pt", "--force")
        assert_same_values(Net().state_dict(), load("out.pt"))
    index.unlink()
    assert "index.json is missing" in refusal("consolidate", "hub", "other.pt")


def test_a_hub_folder_may_have_its_config_first():
    Path("hub").mkdir()
    Path("hub/config.json").write_text("{}")
    torch.save(Net().state_dict(), "in.pt")
    ckpt("convert", "in.pt", "hub", "--format", "hub")
    assert sorted(os.listdir("hub")) == ["config.json", "model.safetensors"]


@pytest.mark.parametrize(
    ("tree", "flags"),
    [
        (lambda: nn.DataParallel(Net()), ["--strip-prefix"]),
        (lambda: {"model_state_dict": Net().state_dict(), "loss": nn.CrossEntropyLoss()}, []),
        (
            lambda: {
                "model": nn.Linear(2, 2).state_dict(),
                "swa": torch.optim.swa_utils.AveragedModel(Net()).state_dict(),
            },
            ["--ema"],
        ),
    ],
)
def test_the_weights_are_found_and_load_into_the_plain_model(tree, flags):
    torch.save(tree(), "in.pt")
    ckpt("convert", "in.pt", "out.safetensors", *flags)
    assert_same_values(Net().state_dict(), safetensors.torch.load_file("out.safetensors"))


WORK_ON_WEIGHTS = [
    ["convert", "in.pt", "out.pt", "--weights-only"],
    ["average", "in.pt", "in.pt", "-o", "out.pt"],
    ["publish", "in.pt", "release", "--name", "net"],
    ["diff", "--weights", "in.pt", "in.pt"],
    ["hash", "--weights", "in.pt"],
]


@pytest.mark.parametrize("command", WORK_ON_WEIGHTS)
def test_tensors_beside_the_state_dict_are_not_dropped_in_silence(command):
    torch.save({"backbone": Net().state_dict(), "projection": torch.ones(2, 2)}, "in.pt")
    assert "do not count as weights: projection" in ckpt(*command, "-q").stderr


@pytest.mark.parametrize("command", WORK_ON_WEIGHTS)
def test_a_pickled_quantized_module_is_refused(command):
    torch.save(torch.ao.quantization.quantize_dynamic(Net(), {nn.Linear}), "in.pt")
    assert "save its state_dict()" in refusal(*command)


def test_shards_whose_optimizer_was_never_read_say_that_it_is_left_out():
    said = ckpt("convert", ROOT / "samples/fsdp-step-3", "out.safetensors").stderr
    assert "left out any optimizer state, step" in said
    torch.save({"model": Net().state_dict(), "step": 3}, "in.pt")
    assert "left out step" in ckpt("convert", "in.pt", "other.safetensors").stderr
