"""Files that ask for too much, names that are not text, and text as people type it."""

import io
import json
import os
import resource
import shutil
import struct
import subprocess
import sys
import zipfile
from argparse import Namespace
from pathlib import Path

import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

from fake_ranks import as_rank
from hub_models import llama, save_model
from program import BINARY, ROOT, ckpt, ckpt_json, refusal

PROTOCOL_2 = b"\x80\x02"


def capped():
    """Half a gigabyte and ten seconds of processor time."""
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 29, 1 << 29))
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


def with_pickle(body, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile("in", "w", compression) as archive:
        archive.writestr("archive/data.pkl", PROTOCOL_2 + body + b".")


def text(content):
    return b"X" + struct.pack("<I", len(content)) + content


def zstd_of_zeros():
    frame = subprocess.check_output([Path(sys.base_prefix, "bin/zstd"), "-1"], input=bytes(1 << 24))
    Path("in").write_bytes(frame * 10_000)


def many_dimensions():
    header = json.dumps({"a": {"dtype": "U8", "shape": [1] * 65, "data_offsets": [0, 1]}}).encode()
    Path("in").write_bytes(struct.pack("<Q", len(header)) + header + b"x")


BOMBS = {
    "nested lists": ("depth", lambda: with_pickle(b"]" * 500_000 + b"a" * 499_999)),
    "nested JSON": (
        "depth",
        lambda: Path("in").write_bytes(struct.pack("<Q", 500_005) + b'{"a":' + b"[" * 500_000),
    ),
    "deflated pickle": ("inflation", lambda: with_pickle(b"]" * 100_000_000, zipfile.ZIP_DEFLATED)),
    "zstd": ("inflation", zstd_of_zeros),
    "dimensions": ("rank", many_dimensions),
    "zero strides": ("expansion", lambda: torch.save({"a": torch.ones(1).expand(10**6, 10**6)}, "in")),
    "one tensor many times": (
        "expansion",
        lambda: torch.save(dict.fromkeys(map("{}.weight".format, range(100_000)), torch.ones(250_000)), "in"),
    ),
    "one string many times": ("expansion", lambda: torch.save(["x" * 300_000] * 100_000, "in")),
    "one key in many dicts": (
        "expansion",
        lambda: with_pickle(text(b"k" * 300_000) + b"q\0(" + b"}h\0Ns" * 100_000 + b"l"),
    ),
    "one list copied many times": (
        "expansion",
        lambda: with_pickle(
            b"c__builtin__\nset\nq\0(" + b"N" * 100_000 + b"l\x85q\1(" + b"h\0h\1R" * 100_000 + b"l"
        ),
    ),
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_past_a_limit_the_refusal_is_quick_and_names_the_flag(bomb):
    limit, make = BOMBS[bomb]
    make()
    assert f"--limit {limit}=N" in refusal(
        "convert", "in", "out", "--format", "safetensors", preexec_fn=capped
    )


@pytest.mark.parametrize(
    "sizes", [{"num_hidden_layers": 10**6}, {"model_type": "mixtral", "num_local_experts": 500_000}]
)
def test_a_config_cannot_ask_for_millions_of_names(sizes):
    save_model("in", llama(), **sizes)
    assert "experts in all" in refusal("export", "in", "out", preexec_fn=capped)


def test_an_empty_stack_cannot_stand_for_millions_of_experts():
    stack = {"model.layers.0.mlp.experts.down_proj": torch.empty(2**40, 0, 0)}
    save_model("in", llama() | stack, model_type="mixtral", num_local_experts=2)
    assert "experts in all" in refusal("export", "in", "out", preexec_fn=capped)


def test_megatrons_nested_dicts_cannot_stand_for_billions_of_names():
    model = {"weight": None}
    for _ in range(7):
        model = dict.fromkeys(map(str, range(30)), model)
    Path("in/mp_rank_00").mkdir(parents=True)
    torch.save({"args": Namespace(num_layers=1), "model": model}, "in/mp_rank_00/model_optim_rng.pt")
    assert "under several names" in refusal("consolidate", "in", "out.pt", preexec_fn=capped)


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_megatrons_stacks_cannot_stand_for_millions_of_experts():
    stack = torch.zeros(400, 400, 1, dtype=torch.int8)
    dcp.save({"encoder.layers.mlp.experts.experts.weight": stack}, checkpoint_id="in", no_dist=True)
    Path("in/metadata.json").write_text('{"sharded_backend": "torch_dist"}')
    torch.save({"args": Namespace(num_layers=1)}, "in/common.pt")
    assert "layers and experts in all" in refusal("consolidate", "in", "out.pt", preexec_fn=capped)


def test_a_shared_step_count_is_one_number():
    shutil.copytree(ROOT / "tests/recorded/fairscale-fsdp", "in")
    for file in Path("in").iterdir():
        saved = torch.load(file, weights_only=False)
        for state in saved["optimizer"]["state"].values():
            state["step"] = torch.ones(1).expand(2**33)
        torch.save(saved, file)
    assert "step count has" in refusal("consolidate", "in", "out.pt", preexec_fn=capped)


def test_a_dtensor_has_no_negative_size():
    Path("in").mkdir()
    for rank in 0, 1:
        with as_rank(rank, 2):
            mesh = init_device_mesh("cpu", (2,))
            own = distribute_tensor(torch.ones(77), mesh, [Shard(0)], src_data_rank=None)
            torch.save({"weight": own}, "whole.pt")
        with zipfile.ZipFile("whole.pt") as old, zipfile.ZipFile(f"in/model_rank{rank}.pt", "w") as new:
            for name in old.namelist():
                new.writestr(name, old.read(name).replace(b"K\x4d", b"J\xff\xff\xff\xff"))
    assert "negative size" in refusal("consolidate", "in", "out.pt")


def test_deepspeeds_flat_buffer_needs_its_place_in_the_optimizer():
    plain = {"state": {}, "param_groups": [{"params": []}]}
    optimizer = {"fp32_groups_flat": [torch.ones(8)], "optimizer_state_dict": plain}
    saved = {"module": {"weight": torch.ones(8).half()}, "optimizer": optimizer, "dp_world_size": 1}
    Path("in").mkdir()
    torch.save(saved, "in/mp_rank_00_model_states.pt")
    assert "does not list its flat buffer" in refusal("consolidate", "in", "out.pt")


def test_each_limit_can_be_moved():
    torch.save({"a": [[torch.ones(1, 1)]], "b": list(range(5000))}, "in")
    for limit in ("depth=2", "pickle-bytes=1000", "nodes=1000", "rank=1"):
        assert limit in refusal("inspect", "in", "--limit", limit, preexec_fn=capped)
    many_dimensions()
    assert len(ckpt_json("inspect", "in", "--limit", "rank=65")["tensors"][0]["shape"]) == 65
    BOMBS["zero strides"][1]()
    ckpt("convert", "in", "out", "--limit", f"expansion={10**12}")
    assert "nodes" in refusal("inspect", "in", "--limit", "size=3")


@pytest.mark.parametrize(
    "command",
    [
        "inspect in",
        "check in",
        "diff in in",
        "convert in out --safe",
        "hash --weights in",
        "reshard in out --to dcp",
        "recover in out",
    ],
)
@pytest.mark.parametrize(
    "branch", [lambda below: [below] * 9, lambda below: dict.fromkeys("abcdefghi", below)]
)
def test_a_billion_laughs_take_no_time(command, branch):
    laughs, key = torch.ones(1), ()
    for _ in range(20):
        laughs = branch(laughs)
    for _ in range(3):
        key = (key,) * 200
    torch.save({"model": {"a": torch.ones(1)}, "laughs": laughs, key: 1}, "in")
    done = ckpt(*command.split(), code=None, preexec_fn=capped)
    assert done.returncode in (0, 1) or "--limit" in done.stderr or "--at" in done.stderr


NASTY = "a\x1b[2J\x07\u009b\r\nb"


def test_names_reach_neither_the_terminal_nor_json_raw():
    for path, value in (("one", 1.0), ("other", float("nan"))):
        torch.save(
            {NASTY + "XX": torch.full((2,), value), NASTY: NASTY},
            saved := io.BytesIO(),
            _use_new_zipfile_serialization=False,
        )
        Path(path).write_bytes(saved.getvalue().replace(b"bXX", b"b\xff\xfe"))
    Path("cut").write_bytes(Path("one").read_bytes()[:-1])
    commands = [
        "inspect one --stats",
        "diff one other",
        "check other",
        "hash --weights --tensors one",
        "add-prefix one out -f",
    ]
    for command in [
        *commands,
        "convert one out.safetensors",
        "recover cut out -f",
        "reshard one folder --to dcp -f",
        "convert one out --at x",
    ]:
        for form in ([], ["--json"]):
            # In text mode, Python would turn a carriage return into a newline.
            done = subprocess.run([BINARY, *command.split(), *form], capture_output=True, timeout=300)
            said = (done.stdout + done.stderr).decode()
            assert said
            assert not set("\x1b\x07\u009b\r") & set(said), command


def test_no_index_leaves_its_folder_but_a_hub_cache_opens():
    os.makedirs("cache/blobs")
    os.makedirs("cache/snapshot")
    safetensors.torch.save_file({"a": torch.ones(1)}, "cache/blobs/f00d")
    index = Path("cache/snapshot/model.safetensors.index.json")
    for name in ("../blobs/f00d", os.path.abspath("cache/blobs/f00d")):
        index.write_text(json.dumps({"weight_map": {"a": name}}))
        for command in ("convert", "recover"):
            refusal(command, "cache/snapshot", "out")
    os.symlink("../blobs/f00d", "cache/snapshot/shard.safetensors")
    index.write_text(json.dumps({"weight_map": {"a": "shard.safetensors"}}))
    ckpt("diff", "cache/snapshot", "cache/blobs/f00d")


TYPINGS = {
    "BOM": lambda text: "\ufeff" + text,
    "CRLF": lambda text: (text.rstrip() + "\n").replace("\n", "\r\n"),
    "blank lines": lambda text: "\n\n" + text.replace("\n", "\n\n") + "\n\n",
    "all": lambda text: "\ufeff\r\n" + text.replace("\n", "\r\n\r\n") + "\r\n",
}


@pytest.mark.parametrize("typing", TYPINGS)
def test_text_as_people_type_it(typing):
    state = {"state": {0: {"momentum_buffer": torch.ones(3)}}, "param_groups": [{"params": [0]}]}
    torch.save({"model": {"a": torch.ones(3), "b": torch.ones(3)}, "optimizer": state}, "in.pt")
    Path("params.json").write_text(json.dumps([["b"]], indent=1))
    for layout in ("deepspeed", "zero"):
        ckpt("reshard", "in.pt", layout, "--to", layout, "--world-size", 2, "--params", "params.json")
    ckpt("convert", "in.pt", "hub", "--format", "hub", "--max-shard-size", "12B")
    digest, name = ckpt("hash", "in.pt").stdout.split(maxsplit=1)
    Path("SHA256SUMS").write_text(f"{digest.upper()}  {name}")
    Path("config.json").write_text(ckpt("train", "--print-config").stdout)
    for path, command in {
        "params.json": "convert in.pt out --optimizer-keys name --params params.json",
        "deepspeed/latest_universal": "inspect deepspeed",
        "zero/deal.json": "consolidate zero whole",
        "hub/model.safetensors.index.json": "inspect hub/model.safetensors.index.json",
        "SHA256SUMS": "hash --check SHA256SUMS",
        "config.json": "train config.json --steps 1 --out run",
    }.items():
        Path(path).write_bytes(TYPINGS[typing](Path(path).read_text()).encode())
        assert "warning" not in ckpt(*command.split()).stderr
