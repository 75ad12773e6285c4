"""Each command gives the same bytes from and to S3 as on disk."""

import hashlib
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import libckpt
from hub_models import llama, save_model
from judge import assert_same
from program import BINARY, ROOT, ckpt, refusal

CORPUS = os.environ.get("CKPT_CORPUS")
CASES = sorted(Path(CORPUS).resolve().rglob("case.json")) if CORPUS else []
SHARDS = ROOT / "samples/fsdp-step-3"


def local_files(name):
    """By what follows the name, as Bucket.files() gives them."""
    paths = filter(Path.is_file, [Path(name), *Path(name).rglob("*")])
    return {str(path).removeprefix(name): path.read_bytes() for path in paths}


@pytest.mark.parametrize("case", CASES, ids=lambda path: f"{path.parents[1].name}/{path.parent.name}")
def test_the_corpus_gives_the_same_bytes(case, bucket, tmp_path, monkeypatch):
    facts = json.loads(case.read_text())
    bucket.upload(case.parent, "case")
    options = [*facts.get("args", []), *facts.get("choices", [])]
    options += ["--world-size", facts["world_size"]] if "world_size" in facts else []
    monkeypatch.chdir(case.parent)
    is_sharded = "consolidated" in facts or Path(facts["input"]).is_dir()
    command, options = ("consolidate", options) if is_sharded else ("convert", [])
    local = ckpt(command, facts["input"], tmp_path / "out.pt", *options, code=None)
    ckpt(
        command,
        f"{bucket.url}/case/{facts['input']}",
        f"{bucket.url}/out.pt",
        *options,
        code=local.returncode,
    )
    assert bucket.files("out.pt") == local_files(str(tmp_path / "out.pt"))


@pytest.mark.parametrize(
    "command",
    [
        "strip-prefix {model} {out}",
        "convert {model} {out} --format safetensors --dtype bfloat16",
        "convert {model} {out} --format hub --max-shard-size 4MB",
        "consolidate {shards} {out}",
        "reshard {shards} {out} --to dcp --world-size 3",
        "reshard {shards} {out} --to deepspeed",
        "average {model} {model} -o {out}",
        "transfer {model} {out} --to {model}",
        "publish {model} {out} --name net",
        "pack {model} {out}",
        "pack {shards} {out}",
        "recover {model} {out}",
    ],
)
@pytest.mark.usefixtures("weights")
def test_a_command_writes_what_it_would_on_disk(command, bucket):
    ckpt(*command.format(model="model.pt", shards=SHARDS, out="out").split())
    remote = {"model": bucket.upload("model.pt"), "shards": bucket.upload(SHARDS), "out": f"{bucket.url}/out"}
    ckpt(*command.format(**remote).split())
    assert bucket.files("out") == local_files("out")
    assert not bucket.open_uploads()


def test_a_model_is_exported_with_a_remote_base(bucket):
    save_model("base", llama())
    ckpt("convert", "base", "tuned.pt")
    ckpt("export", "tuned.pt", "out", "--base-model", "base")
    ckpt("export", bucket.upload("tuned.pt"), f"{bucket.url}/out", "--base-model", bucket.upload("base"))
    assert bucket.files("out") == local_files("out")


def test_a_packed_folder_and_its_base_stay_in_the_bucket(bucket):
    base = bucket.upload(ROOT / "samples/ddp.pt")
    ckpt("pack", bucket.upload(SHARDS), f"{bucket.url}/run.ckz", "--base", base)
    ckpt("unpack", f"{bucket.url}/run.ckz", f"{bucket.url}/back", "--base", base)
    assert bucket.files("back") == local_files(str(SHARDS))


@pytest.mark.usefixtures("weights")
def test_a_second_release_joins_the_first(bucket):
    for folder in ("out", f"{bucket.url}/out"):
        ckpt("publish", "model.pt", folder, "--name", "first")
        ckpt("publish", SHARDS, folder, "--name", "second")
        ckpt(
            "hash",
            "--check",
            f"{folder}/SHA256SUMS" if "://" in folder else "SHA256SUMS",
            cwd=None if "://" in folder else folder,
        )
    assert bucket.files("out") == local_files("out")


@pytest.mark.parametrize("key", ["epoch=1-loss=0.5.ckpt", "a b+c/é%20&?#~.pt", "x/$(y);<z>.pt"])
def test_a_key_stays_text(key, bucket):
    ckpt("convert", ROOT / "samples/ddp.pt", f"{bucket.url}/{key}")
    assert bucket.keys() == [key]
    assert ckpt("hash", f"{bucket.url}/{key}").stdout.startswith(hashlib.sha256(bucket.get(key)).hexdigest())
    ckpt("diff", bucket.upload(SHARDS, f"{key}.d") + "/", SHARDS)


def test_a_long_listing_is_followed_to_its_end(bucket):
    for number in range(1001):
        bucket.put(f"run/!log-{number}", b"")
    ckpt("diff", bucket.upload(SHARDS, "run"), SHARDS)


def test_a_run_folder_gives_its_last_checkpoint(bucket):
    for step in (9, 10):
        Path(f"run/checkpoint-{step}").mkdir(parents=True)
        torch.save({"weight": torch.full([2], step)}, f"run/checkpoint-{step}/pytorch_model.bin")
    ckpt("diff", bucket.upload("run"), "run/checkpoint-10")


@pytest.mark.usefixtures("weights")
def test_nothing_is_replaced_without_force(bucket):
    url = bucket.put("out.pt", b"old")
    assert "--force" in refusal("convert", "model.pt", url)
    assert bucket.get("out.pt") == b"old"
    ckpt("convert", "model.pt", url, "--force")
    ckpt("diff", "model.pt", url)


def test_replacing_a_folder_leaves_none_of_its_old_shards(bucket):
    for ranks, force in ((4, []), (2, ["--force"])):
        ckpt("reshard", SHARDS, f"{bucket.url}/out", "--to", "dcp", "--world-size", ranks, *force)
    ckpt("reshard", SHARDS, "out", "--to", "dcp", "--world-size", 2)
    assert bucket.files("out") == local_files("out")


def test_an_output_may_not_replace_a_shard_of_its_input(bucket):
    url = bucket.upload(SHARDS, "run")
    assert "input" in refusal("consolidate", url, f"{url}/__0_0.distcp", "--force")
    assert bucket.files("run") == local_files(str(SHARDS))


def test_an_index_cannot_lead_out_of_its_prefix(bucket):
    bucket.upload(ROOT / "samples/ddp.pt", "private.bin")
    bucket.put("model/pytorch_model.bin.index.json", b'{"weight_map": {"a": "../private.bin"}}')
    assert "private.bin" in refusal("inspect", f"{bucket.url}/model")


def test_missing_things_are_named(bucket):
    assert f"{bucket.url}/gone.pt" in refusal("inspect", f"{bucket.url}/gone.pt")
    assert "name of the bucket" in refusal("inspect", "s3://no-such-bucket/model.pt")
    assert "empty" in refusal("inspect", bucket.put("empty.pt", b""))
    assert "AWS_ENDPOINT_URL" in refusal("inspect", "gs://bucket/model.pt")


def test_ranks_convert_one_checkpoint_with_no_shared_disk(bucket):
    arguments = ["--to", "dcp", "--world-size", "4"]
    ckpt("reshard", SHARDS, "out", *arguments)
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--no-python",
    ]
    subprocess.run(
        [
            *torchrun,
            BINARY,
            "reshard",
            bucket.upload(SHARDS),
            f"{bucket.url}/out",
            *arguments,
            "--distributed",
        ],
        check=True,
        timeout=120,
    )
    assert bucket.files("out") == local_files("out")
    assert not bucket.open_uploads()


def test_the_trainer_reads_from_the_bucket_and_saves_on_disk(bucket):
    assert "folder on disk" in refusal("train", "--steps", 1, "--out", f"{bucket.url}/run")
    ckpt("train", "--strategy", "fsdp", "--steps", 2, "--out", "run")
    url = bucket.upload("run/last")
    ckpt("verify", url, "--against", "run/last", "--steps", 1)
    ckpt("train", "--resume", url, "--strategy", "ddp", "--steps", 1, "--out", "resumed")


@pytest.mark.usefixtures("weights")
def test_an_object_is_rewritten_in_place(bucket):
    for name in (bucket.upload("model.pt"), "model.pt"):
        ckpt("strip-prefix", name, "--in-place")
    assert bucket.files("model.pt") == local_files("model.pt")
    ckpt("inspect", "model.pt", "--html", f"{bucket.url}/page.html")
    assert b"<html" in bucket.get("page.html")


def test_the_python_module_takes_urls(bucket, weights):
    url = f"{bucket.url}/saved.pt"
    libckpt.save(weights, url, background=True).result()
    assert_same(weights, torch.load(io.BytesIO(bucket.get("saved.pt"))))
    libckpt.save(weights, url)
    assert_same(weights, libckpt.load(url))
    with libckpt.open(url, verify=False) as lazy:
        assert torch.equal(lazy["module.1.weight"][5:9], weights["module.1.weight"][5:9])
    with pytest.raises(FileNotFoundError):
        libckpt.load(f"{bucket.url}/gone.pt")
    if (child := os.fork()) == 0:
        os._exit(0 if libckpt.hash(url) else 1)
    assert os.waitpid(child, 0)[1] == 0
