"""Holds every command's --json result, and the manifest, to the tables of docs/json.md."""

import argparse
import gzip
import json
import math
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from configs import built_in, written
from exported import ConvNet, export, images
from hub_models import EMBEDDING, HEAD, llama, lora_for, prefixed, save_adapter, save_model, without
from json_contract import Contract
from megatron_runs import as_megatron, as_meta, save_meta, save_ranks
from old_tar import save_as_tar
from program import ROOT, ckpt

PAGE = (ROOT / "docs/json.md").read_text(encoding="utf-8")

# In order, since some read what others wrote. Together they must show all that the page has.
SUCCEEDING = """
    inspect ddp.pt
    inspect odd.pt --stats
    inspect fsdp-step-3
    inspect legacy.pt
    inspect tar.pt
    inspect script.pt
    inspect ddp.pt.zst
    inspect ddp.pt.gz
    inspect bundle.tar
    inspect bundle.zip
    inspect fp8.pt
    inspect packed-integers.pt
    strip-prefix ddp.pt plain.pt
    add-prefix fsdp-step-3 wrapped.pt
    rename plain.pt mapped.pt --map ^0=first
    rename a.pt fitted.pt --like other.pt
    consolidate fsdp-step-3 full.pt --dry-run
    convert ddp.pt half.safetensors --strip-prefix --dtype bfloat16
    convert ddp.pt hub --format hub
    convert odd.pt safe.pt --safe
    inspect half.safetensors
    inspect hub
    reshard fsdp-step-3 dcp --to dcp
    reshard fsdp-step-3 deepspeed --to deepspeed
    reshard fsdp-step-3 zero --to zero --world-size 2
    average deepspeed zero -o mean.pt
    transfer a.pt moved.pt --to new.pt --allow-mostly-new
    export llama model
    export top.pt completed --base-model llama
    export adapter exported-adapter
    export counts exported-counts
    merge-lora llama adapter merged
    inspect megatron
    inspect meta
    inspect run
    publish run traced --name net
    publish sparse.pt dense --name net --exclude edges.*
    inspect by-step
    diff a.pt a.pt
    hash ddp.pt fsdp-step-3
    hash --weights parts.pt
    hash --tensors ddp.pt
    inspect parts.pt
    check half.safetensors
    publish ddp.pt release --name net --format both
    publish ddp.pt release --name other --dry-run
    pack ddp.pt ddp.ckz --dry-run
    pack ddp.pt ddp.ckz
    pack fsdp-step-3 folder.ckz
    inspect ddp.ckz
    unpack folder.ckz folder
    train --steps 1 --out single
    train --steps 1 --out dp --strategy dp
    train --steps 1 --out ddp --strategy ddp
    train --steps 1 --out sharded-optimizer --strategy zero
    train --steps 1 --out sharded-model --strategy fsdp
    train test-only.json
    verify single/last.pt --steps 1
    inspect train.pt2
    verify --model eval.pt2 --data data.pt
    verify train.pt2 --model train.pt2 --steps 1
    verify either.pt2 --model either.pt2 --steps 1
    update-bn train.pt2 updated.pt --model train.pt2 --data data.pt
    verify single/last.pt --steps 1 --against single/last.pt
"""
ANSWERING_NO = """
    diff a.pt b.pt
    diff ddp.pt plain.pt
    hash --check sums
    check a.pt --like other.pt
    check odd.pt
    verify dp/last.pt --steps 1 --against single/last.pt
    check damaged.pt
    recover damaged.pt rescued.pt
    recover damaged.pt filled.pt --fill-from a.pt
"""
IN_TROUBLE = """
    hash ddp.pt absent.pt
"""


def save_pairs():
    """a.pt, with files that differ from it in each way that `diff`, `rename --like` and `check` tell."""
    weights = {"net.fc.weight": torch.full((4, 4), 7.0), "net.fc.bias": torch.zeros(4)}
    weights |= {"net.head.weight": torch.ones(2, 4), "net.spare.scale": torch.ones(3)}
    torch.save({"model": weights, "epoch": 1, "name": "a", "old": 0}, "a.pt")
    changed = {"net.fc.weight": torch.ones(4, 4).half(), "net.fc.bias": torch.tensor([1, 0, 0, math.nan])}
    changed["net.head.weight"] = torch.ones(3, 4)
    torch.save({"model": weights | changed, "epoch": 2, "name": [], "new": 0}, "b.pt")
    other = {"fc.weight": torch.ones(4, 4), "fc.bias": torch.ones(4), "head.weight": torch.ones(3, 4)}
    torch.save(other | {"norm.mean": torch.ones(5)}, "other.pt")
    torch.save(
        {"net.fc.weight": torch.ones(4, 4), "net.fc.bias": torch.ones(9), "net.out.bias": torch.ones(1)},
        "new.pt",
    )
    sevens = weights["net.fc.weight"].numpy().tobytes()
    Path("damaged.pt").write_bytes(Path("a.pt").read_bytes().replace(sevens, bytes(len(sevens))))


def save_oddities():
    """Ties, NaN, a tensor without data, a misfit optimizer, and values that `weights_only` refuses."""
    model = torch.nn.Linear(2, 2)
    parts = {"model": model.state_dict(), "ema": model.state_dict(), "teacher": model}
    torch.save(parts | {"current_model_state": model.state_dict()}, "parts.pt")
    moments = {0: {"momentum_buffer": torch.ones(7)}, 1: {"momentum_buffer": torch.ones(2)}}
    group = {"params": [0, 1], "param_names": ["weight", "bias"], "lr": torch.tensor(0.1), "clip": math.inf}
    odd = {"model": model.state_dict(), "optimizer": {"state": moments, "param_groups": [group]}}
    odd |= {"tied": model.weight.detach(), "nan": torch.tensor([math.nan])}
    odd |= {"meta": torch.empty(2, device="meta"), "args": argparse.Namespace(lr=1), "call": os.system}
    torch.save(odd, "odd.pt")


def save_runs():
    weights = {"fc.weight": torch.ones(2, 2)}
    os.mkdir("run")
    os.mkdir("by-step")
    for name in "checkpoint-1", "last", "model_best":
        torch.save({"epoch": 1, "state_dict": weights, "metric": 0.5}, f"run/{name}.pth.tar")
    Path("run/checkpoint-2.pth.tar").touch()
    torch.save({"meta": {"iter": 5}, "state_dict": weights}, "by-step/iter_5.pth")
    torch.save(weights | {"edges.weight": torch.eye(2).to_sparse()}, "sparse.pt")


def save_language_models():
    save_model("llama", weights := llama(vocabulary=12))
    torch.save(prefixed("net.", without(weights, EMBEDDING)), "top.pt")
    save_adapter("adapter", lora_for(weights, ["model.layers.0.mlp.up_proj"]) | {HEAD: weights[HEAD]})
    save_model("counts", {"counts.total": torch.ones(2).long()}, {"model_type": "custom"})
    save_ranks("megatron", as_megatron(llama()))
    save_meta("meta", as_meta(weights))


def save_inputs():
    save_language_models()
    save_runs()
    shutil.copy(ROOT / "samples/ddp.pt", "ddp.pt")
    shutil.copytree(ROOT / "samples/fsdp-step-3", "fsdp-step-3")
    subprocess.run([Path(sys.base_prefix, "bin/zstd"), "-q", "ddp.pt"], check=True)
    Path("ddp.pt.gz").write_bytes(gzip.compress(Path("ddp.pt").read_bytes()))
    for kind in "tar", "zip":
        shutil.make_archive("bundle", kind, "fsdp-step-3")
    torch.save(
        {"fc.weight": torch.ones(2, 2).to(torch.float8_e5m2), "fc.weight_scale": torch.ones(1)}, "fp8.pt"
    )
    torch.save({"fc.qweight": torch.ones(2, 2).int()}, "packed-integers.pt")
    model = torch.nn.Linear(2, 2)
    torch.save(model.state_dict(), "legacy.pt", _use_new_zipfile_serialization=False)
    save_as_tar(dict(model.state_dict()), "tar.pt")
    torch.jit.script(model).save("script.pt")
    data = images(4)
    torch.save(data, "data.pt")
    for mode, net in {
        "train": ConvNet(),
        "eval": ConvNet().eval(),
        "either": torch.nn.Conv2d(3, 1, 1),
    }.items():
        export(net, (data["input"],), f"{mode}.pt2")
    save_pairs()
    save_oddities()
    Path("sums").write_text(f"{'0' * 64}  ddp.pt\n{'0' * 64}  absent.pt\n")
    config = built_in()
    written(config | {"test_only": True, "num_epochs": 1}, "test-only.json")


def strict_json(text):
    return json.loads(text, parse_constant=lambda constant: pytest.fail(f"{constant} is not JSON"))


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """Each command line with its result, and the manifests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("json"))
        torch.manual_seed(0)
        save_inputs()
        results = [
            (arguments, strict_json(ckpt(*arguments, "--json", code=code).stdout))
            for code, lines in enumerate([SUCCEEDING, ANSWERING_NO, IN_TROUBLE])
            for arguments in map(str.split, lines.strip().splitlines())
        ]
        return results, [strict_json(path.read_text()) for path in Path().glob("*/net.json")]


def checked(page, outputs):
    results, manifests = outputs
    contract = Contract(page)
    for arguments, result in results:
        contract.check_result(arguments, result)
    for manifest in manifests:
        contract.check_manifest(manifest)
    return contract


def test_the_results_are_as_the_page_says(outputs):
    assert checked(PAGE, outputs).faults == []


def test_all_that_the_page_says_is_seen(outputs):
    # Only the whole `ckpt verify` has no trial, and it is too slow to run here.
    assert checked(PAGE, outputs).unseen() == ["`verify`: trial = null"]


def test_every_command_has_a_table_and_is_run(outputs):
    commands = set(re.findall(r"^  ([a-z][a-z-]+)  ", ckpt("--help").stdout, re.MULTILINE))
    assert {form[0] for form in Contract(PAGE).forms} == commands
    assert {arguments[0] for arguments, _ in outputs[0]} == commands


def test_the_example_is_what_the_program_prints():
    command, output = re.search(r"^\$ ckpt (.*?)\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL).groups()
    assert ckpt(*command.split(), cwd=ROOT).stdout == output


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("`names`, `changed`", "`names`", ".changed is not documented"),
        ("| `rescued` |", "| `rescued`, `saved` |", ".saved is missing"),
        ("| `same` | boolean", "| `same` | integer", ".same is True, not integer"),
        ("| `recipe` | string", "| `recipe` | list of string", "not list of string"),
        ("| `dtypes` | map of integer", "| `dtypes` | map of string", "manifest: .dtypes['float32'] is 467"),
        ("`packed_bytes` | integer or null", "`packed_bytes` | integer", ".packed_bytes is None"),
        ("`ckz`, `zstd`,", "`ckz`,", ".compression is 'zstd'"),
        ("With `--tensors`:", "With `--weights`:", ".tensors is there without its condition"),
        ("For `prefix`:", "For `prefix`, `shape`:", ".keys is missing"),
        ("`like`?", "`like`?, `unlike`?", "`rename`: unlike"),
        ("`info` or `warning`", "`info`, `debug` or `warning`", "notes[].level = `debug`"),
    ],
)
def test_a_wrong_page_is_noticed(outputs, right, wrong, complaint):
    assert PAGE.count(right) == 1
    contract = checked(PAGE.replace(right, wrong), outputs)
    assert complaint in "\n".join(contract.faults + contract.unseen())
