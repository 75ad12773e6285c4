"""Seeded random shardings, made by PyTorch's own code."""

import json
import math
import random
import resource
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

from fake_ranks import Boxes, as_rank
from judge import assert_same_values, load
from program import ROOT, ckpt, refusal


def random_boxes(rng, offsets, sizes, depth):
    dims = [dim for dim, size in enumerate(sizes) if size > 1]
    if not dims or depth == 0:
        return [(offsets, sizes)]
    dim = rng.choice(dims)
    cut = rng.randrange(1, sizes[dim])
    halves = [(offsets[dim], cut), (offsets[dim] + cut, sizes[dim] - cut)]
    return [
        box
        for start, size in halves
        for box in random_boxes(
            rng,
            [*offsets[:dim], start, *offsets[dim + 1 :]],
            [*sizes[:dim], size, *sizes[dim + 1 :]],
            depth - 1,
        )
    ]


@pytest.mark.parametrize("seed", range(15))
def test_dcp_cut_into_random_boxes(seed):
    rng = random.Random(seed)
    shapes = [[rng.randint(1, 9) for _ in range(rng.randint(1, 4))] for _ in range(6)] + [[700, 600]]
    whole = {
        f"t{index}.weight": torch.randn(shape).to(rng.choice([torch.float32, torch.bfloat16]))
        for index, shape in enumerate(shapes)
    }
    cut = {
        key: Boxes(tensor, random_boxes(rng, [0] * tensor.dim(), list(tensor.shape), 3))
        for key, tensor in whole.items()
    }
    dcp.save(cut, checkpoint_id="run", no_dist=True)
    ckpt("consolidate", "run", "out.pt")
    assert_same_values(whole, load("out.pt"))


def save_dtensors(mesh_shape, tensors):
    Path("run").mkdir()
    for rank in range(math.prod(mesh_shape)):
        with as_rank(rank, math.prod(mesh_shape)):
            mesh = init_device_mesh("cpu", mesh_shape)
            local = {
                key: distribute_tensor(tensor, mesh, placements, src_data_rank=None)
                for key, (tensor, placements) in tensors.items()
            }
            torch.save(local, f"run/model_rank{rank}.pt")


@pytest.mark.parametrize("seed", range(10))
def test_dtensors_on_random_meshes(seed):
    rng = random.Random(seed)
    mesh_shape = tuple(rng.randint(2, 3) for _ in range(rng.randint(1, 2)))
    tensors = {}
    for index in range(8):
        tensor = torch.randn([rng.randint(1, 9) for _ in range(rng.randint(1, 3))])
        tensors[f"t{index}.weight"] = (
            tensor,
            [rng.choice([Replicate(), *map(Shard, range(tensor.dim()))]) for _ in mesh_shape],
        )
    save_dtensors(mesh_shape, tensors)
    ckpt("consolidate", "run", "out.pt")
    assert_same_values({"model": {key: tensor for key, (tensor, _) in tensors.items()}}, load("out.pt"))


def test_1024_ranks_with_256_descriptors():
    whole = {"a.weight": torch.randn(2048, 3), "b.weight": torch.randn(1500)}
    save_dtensors((1024,), {key: (tensor, [Shard(0)]) for key, tensor in whole.items()})
    done = ckpt(
        "consolidate",
        "run",
        "out.pt",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256)),
    )
    assert "1024 ranks" in done.stdout
    assert_same_values({"model": whole}, load("out.pt"))


def test_partial_sums_are_refused():
    Path("run").mkdir()
    for rank in range(2):
        with as_rank(rank, 2):
            torch.save(
                {"fc.weight": DTensor.from_local(torch.ones(2), init_device_mesh("cpu", (2,)), [Partial()])},
                f"run/rank{rank}.pt",
            )
    assert "Partial" in refusal("consolidate", "run", "out.pt")


def test_tensor_parallelism_without_axes_is_refused():
    Path("run").mkdir()
    for rank, part in enumerate(torch.randn(8, 4).chunk(2)):
        torch.save({"fc.weight": part.clone()}, f"run/consolidated.0{rank}.pth")
    assert "along which axes" in refusal("consolidate", "run", "out.pt")


def save_zero(model, groups, ranks, kind=torch.optim.Adam):
    """Writes each rank's file, and returns the state that one plain optimizer would have."""

    def stepped(optimizer):
        for parameter in model.values():
            parameter.grad = parameter.detach().clone() if parameter.requires_grad else None
        optimizer.step()
        return optimizer.state_dict()

    def parameter_groups():
        return [{"params": [model[name] for name in names]} for names in groups]

    Path("run").mkdir()
    torch.save(model.state_dict(), "run/model.pt")
    for rank in range(ranks):
        with as_rank(rank, ranks):
            torch.save(
                stepped(ZeroRedundancyOptimizer(parameter_groups(), kind, lr=0).optim),
                f"run/optimizer_{rank}.pt",
            )
    Path("params.json").write_text(json.dumps(groups))
    return stepped(kind(parameter_groups(), lr=0))


def assert_same_optimizer(want, got):
    assert_same_values(want["state"], got["state"])
    assert [group["params"] for group in want["param_groups"]] == [
        group["params"] for group in got["param_groups"]
    ]


def random_zero_run(seed):
    rng = random.Random(seed)
    shapes = [(2,), (3,), (6,), (2, 3), (3, 2), (4, 4), (5, 7)]
    frozen_share, left_out_share = rng.choice([0, 0.3]), rng.choice([0, 0, 0.2])
    model = nn.ParameterDict()
    groups = [[] for _ in range(rng.choice([1, 1, 2, 3]))]
    for index in range(rng.randint(4, 14)):
        model[f"p{index}"] = nn.Parameter(torch.randn(rng.choice(shapes)), rng.random() >= frozen_share)
        if index == 0 or rng.random() >= left_out_share:
            rng.choice(groups).append(f"p{index}")
    groups = [names for names in groups if names]
    return save_zero(
        model, groups, rng.randint(2, 5), rng.choice([torch.optim.Adam, torch.optim.Adafactor])
    ), len(groups) == 1 and len(groups[0]) == len(model)


@pytest.mark.parametrize("seed", range(80))
def test_zero_is_right_or_asks_for_params(seed):
    want, is_one_group_of_all = random_zero_run(seed)
    done = ckpt("consolidate", "run", "out.pt", code=None)
    if done.returncode == 0:
        assert_same_optimizer(want, load("out.pt")["optimizer"])
    else:
        assert not is_one_group_of_all or len(want["state"]) < len(want["param_groups"][0]["params"])
        assert "--params FILE" in done.stderr or "--world-size N" in done.stderr
    ckpt("consolidate", "run", "named.pt", "--params", "params.json")
    assert_same_optimizer(want, load("named.pt")["optimizer"])


@pytest.mark.parametrize("frozen", [False, True])
def test_zero_with_1000_parameters_of_repeated_shapes(frozen):
    shapes = [(4, 4), (4,), (8, 4), (8,), (4, 8)]
    model = nn.ParameterDict()
    for index in range(1000):
        model[f"p{index}"] = nn.Parameter(torch.randn(shapes[index % 5]), not frozen or index > 700)
    groups = [[name for name, parameter in model.items() if parameter.dim() == dim] for dim in (2, 1)]
    want = save_zero(model, [list(model)] if frozen else groups, 4)
    assert "model's order" in ckpt("consolidate", "run", "out.pt").stderr
    assert_same_optimizer(want, load("out.pt")["optimizer"])


def test_ambiguous_zero_names_candidates_and_weights_need_no_params():
    model = nn.ParameterDict(
        [(name, nn.Parameter(torch.randn(size))) for name, size in [("a", 4), ("b", 2), ("c", 4)]]
    )
    save_zero(model, [["b", "c"]], 2)
    assert "a, c" in refusal("consolidate", "run", "out.pt")
    ckpt("consolidate", "run", "out.safetensors")
    ckpt("consolidate", "run", "out.pt", "--params", "params.json")
    assert load("out.pt")["optimizer"]["state"][1]["exp_avg"].shape == (4,)
    Path("params.json").write_text('[["a", "b", "c"]]')
    assert "groups of [3] names" in refusal("consolidate", "run", "other.pt", "--params", "params.json")


def test_what_only_a_later_rank_has_is_not_dropped_in_silence():
    Path("run").mkdir()
    shared = {"model": {"fc.weight": torch.ones(2)}}
    for rank in range(2):
        torch.save(shared | {"class_centers": torch.randn(3, 2)}, f"run/model_{rank}_step100.pt")
    assert '"class_centers" differs from rank to rank' in refusal("consolidate", "run", "out.pt")
    ckpt("consolidate", "run", "weights.pt", "--weights-only")
    ckpt("consolidate", "run", "out.pt", "--allow-partial")
    assert_same_values(load("run/model_0_step100.pt"), load("out.pt"))
    torch.save(shared | {"optimizer": {"state": {}, "param_groups": []}}, "run/model_1_step100.pt")
    assert "has an optimizer" in refusal("consolidate", "run", "other.pt")


@pytest.mark.parametrize("name", ["weights.pt", "pytorch_model.bin"])
def test_the_model_beside_optimizer_shards_may_have_any_name(name):
    model = nn.ParameterDict({f"p{size}": nn.Parameter(torch.randn(size)) for size in (2, 5, 3)})
    want = save_zero(model, [list(model)], 2)
    Path("run/model.pt").rename(f"run/{name}")
    for rank in range(2):
        Path(f"run/optimizer_{rank}.pt").rename(f"run/zero_optim_rank{rank}.pt")
    ckpt("consolidate", "run", "out.pt")
    assert_same_optimizer(want, load("out.pt")["optimizer"])


def test_the_small_pieces_of_many_ranks_come_out_in_order():
    ranks, piece = 40, 37
    subprocess.run(
        [
            sys.executable,
            ROOT / "tools/bench/synthetic.py",
            f"ranks-{ranks}",
            str(12_000 * ranks * piece),
            "in",
        ],
        check=True,
    )
    ckpt("consolidate", "in", "out.pt", "--threads", 4)
    saved, got = load("in/zero_pp_rank_0_mp_rank_00_optim_states.pt")["optimizer_state_dict"], load("out.pt")
    moments = [state["exp_avg_sq"] for state in got["optimizer"]["state"].values()]
    for flat, whole in [
        (saved["fp32_flat_groups"][0], list(got["model"].values())),
        (saved["optimizer_state_dict"]["state"][0]["exp_avg_sq"], moments),
    ]:
        assert torch.equal(flat.view(-1, 1, piece).expand(-1, ranks, -1), torch.stack(whole))
