"""What a job costs, counted at the server."""

import json
import struct
import time
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp

import libckpt
from judge import assert_same_values, load
from program import ckpt

LAYERS = 300


@pytest.fixture
def adam_folder(bucket):
    """4 ranks and 1,200 items: a weight, two moments and a step count for each layer."""
    names = [f"layers.{layer}.weight" for layer in range(LAYERS)]
    state = {
        name: {
            "step": torch.tensor(3.0),
            "exp_avg": torch.randn(256, 256),
            "exp_avg_sq": torch.rand(256, 256),
        }
        for name in names
    }
    optimizer = {
        "state": state,
        "param_groups": [{"lr": 0.1, "betas": (0.9, 0.99), "eps": 1e-8, "params": names}],
    }
    saved = {"model": {name: torch.randn(256, 256) for name in names}, "optimizer": optimizer}
    dcp.save(saved, storage_writer=dcp.FileSystemWriter("run", thread_count=4))
    return bucket.upload("run")


def test_inspecting_a_file_takes_its_two_ends(bucket, proxy):
    torch.save({f"layers.{layer}.weight": torch.zeros(50_000) for layer in range(LAYERS)}, "model.pt")
    ckpt("convert", "model.pt", "model.safetensors")
    for name in ("model.pt", "model.safetensors"):
        proxy.requests.clear()
        ckpt("inspect", bucket.upload(name))
        assert len(proxy.requests) <= 4
        assert proxy.bytes_sent() <= 2e6


def test_a_folder_of_shards_is_read_sparingly(adam_folder, proxy):
    # The wait lets the requests of one round overlap, so that rounds can be told apart.
    proxy.fault = lambda *_: time.sleep(0.5)
    ckpt("inspect", adam_folder)
    assert len(proxy.requests) <= 40
    assert proxy.rounds() <= 6

    proxy.fault, proxy.requests = lambda *_: None, []
    ckpt("consolidate", adam_folder, "weights.pt", "--weights-only")
    assert proxy.bytes_sent() <= 1.1 * LAYERS * 256 * 256 * 4
    ckpt("diff", "--weights", "weights.pt", "run")


def test_a_terabyte_gets_parts_that_are_large_enough(bucket, proxy):
    size = 10**12
    header = json.dumps({"weight": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
    with open("huge.safetensors", "wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        file.truncate(file.tell() + size)
    proxy.fault = lambda _, request: 403 if request.method == "PUT" else None
    ckpt("convert", "huge.safetensors", f"{bucket.url}/huge.pt", code=2)
    (part_size,) = {len(request.body) for request in proxy.requests if request.method == "PUT"}
    assert 1e8 <= part_size < 1.1e8
    assert not bucket.open_uploads()


def save_zero_3(folder, ranks, weights):
    """DeepSpeed's stage 3 layout: each rank has a slice of every weight, in one flat buffer."""
    folder.mkdir()
    model = {
        "module": {name: torch.empty(0) for name in weights},
        "param_shapes": [{name: weight.shape for name, weight in weights.items()}],
        "buffer_names": [],
        "shared_params": {},
        "dp_world_size": ranks,
        "mp_world_size": 1,
    }
    for rank in range(ranks):
        flat = torch.cat([weight.flatten().chunk(ranks)[rank] for weight in weights.values()])
        state = {0: {"step": torch.tensor(1.0), "exp_avg": -flat, "exp_avg_sq": flat * flat}}
        optimizer = {
            "zero_stage": 3,
            "partition_count": ranks,
            "fp32_flat_groups": [flat],
            "optimizer_state_dict": {"state": state, "param_groups": [{"lr": 0.1, "params": [0]}]},
        }
        for kind, saved in {"model": model, "optim": {"optimizer_state_dict": optimizer}}.items():
            torch.save(saved, folder / f"zero_pp_rank_{rank}_mp_rank_00_{kind}_states.pt")


def test_a_job_does_not_wait_for_each_rank(bucket, proxy):
    # It has to be larger than the memory for fetched ranges.
    ranks, weights = 128, {f"{index}.weight": torch.randn(128, 400) for index in range(400)}
    save_zero_3(Path("run"), ranks, weights)
    url = bucket.upload("run")
    proxy.fault = lambda *_: time.sleep(0.05)
    ckpt("inspect", url)
    assert proxy.rounds() < 100

    proxy.requests = []
    ckpt("consolidate", url, "out.pt")
    assert proxy.rounds() < 200
    assert proxy.bytes_sent() < 1.05 * sum(file.stat().st_size for file in Path("run").iterdir())
    assert_same_values(weights, dict(load("out.pt")["model"]))


@pytest.mark.parametrize(
    "command",
    [
        "pack {}/many.pt out",
        "recover {}/cut.pt out",
        "publish many.pt {}/out --name a",
        "convert {}/columns.pt out",
    ],
)
def test_a_job_does_not_wait_for_each_tensor_or_row(command, bucket, proxy):
    torch.save({f"{index}.weight": torch.randn(16_000) for index in range(400)}, "many.pt")
    torch.save({f"{index}.weight": torch.randn(400, 3072)[:, :1024] for index in range(4)}, "columns.pt")
    bucket.put("cut.pt", Path("many.pt").read_bytes()[:-100_000])
    for name in ("many.pt", "columns.pt"):
        bucket.upload(name)
    proxy.fault = lambda *_: time.sleep(0.05)
    ckpt(*command.format(bucket.url).split(), code=1 if command.startswith("recover") else 0)
    assert proxy.rounds() < 80


def test_a_loop_over_lazy_tensors_reads_ahead(bucket, proxy):
    torch.save({f"{index}.weight": torch.randn(16_000) for index in range(400)}, "many.pt")
    with libckpt.open(bucket.upload("many.pt")) as lazy:
        for tensor in lazy.values():
            tensor.read()
    assert len(proxy.requests) < 40
