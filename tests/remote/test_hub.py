"""hf://, against a stand-in for the Hub."""

import os
import shutil
from pathlib import Path

import pytest
import torch

from hub_server import REPOSITORY, Hub, json_reply
from program import ROOT, ckpt, refusal

URL = f"hf://{REPOSITORY}"


@pytest.fixture
def hub(weights, monkeypatch):
    """Its main branch holds model.pt as three shards, and a folder of DCP shards."""
    ckpt("convert", "model.pt", "first", "--format", "hub", "--max-shard-size", "4MB")
    shutil.copytree(ROOT / "samples/fsdp-step-3", "first/runs/step 3")
    stand_in = Hub()
    stand_in.push("first")
    monkeypatch.setenv("HF_ENDPOINT", stand_in.site.url)
    monkeypatch.setenv("HF_HOME", str(Path("home").resolve()))
    with stand_in.site, stand_in.storage:
        yield stand_in


def test_a_repository_a_file_and_a_folder_are_read(hub):
    ckpt("diff", URL, "model.pt")
    ckpt("diff", f"{URL}/model.safetensors.index.json", "model.pt")
    ckpt("diff", f"{URL}@{hub.refs['main']}/runs/step 3", ROOT / "samples/fsdp-step-3")


def test_a_branch_is_resolved_once(hub, weights):
    torch.save({name: tensor + 1 for name, tensor in weights.items()}, "other.pt")
    ckpt("convert", "other.pt", "second", "--format", "hub", "--max-shard-size", "4MB")
    hub.push("second", "refs/pr/7")
    ckpt("diff", f"{URL}@refs/pr/7", "other.pt")
    hub.storage.fault = lambda *_: hub.push("second") and None
    ckpt("diff", URL, "model.pt")


def test_an_expired_link_is_asked_for_again(hub):
    hub.uses_of_a_link = 1
    ckpt("diff", URL, "model.pt")
    assert len(hub.storage.requests) > len(hub.links)


def test_the_token_goes_only_to_the_hub(hub, monkeypatch):
    hub.token = "hf_secret"
    assert "with no token; set HF_TOKEN" in refusal("inspect", URL)
    Path("home").mkdir()
    Path("home/token").write_text("hf_secret\n")
    ckpt("diff", URL, "model.pt")
    assert not any(request.headers["authorization"] for request in hub.storage.requests)
    hub.storage.fault = lambda *_: 403
    assert "secret" not in refusal("inspect", URL)
    monkeypatch.setenv("HF_TOKEN", "hf_other_secret")
    said = refusal("inspect", URL)
    assert "the token in HF_TOKEN" in said
    assert "secret" not in said


def test_files_in_the_cache_are_read_from_there(hub, monkeypatch):
    cache = Path("home/hub/models--" + REPOSITORY.replace("/", "--"))
    shutil.copytree(
        "first",
        cache / "snapshots" / hub.refs["main"],
        copy_function=lambda file, link: os.symlink(Path(file).resolve(), link),
    )
    (cache / "refs").mkdir()
    (cache / "refs/main").write_text(hub.refs["main"])
    ckpt("diff", URL, "model.pt")
    assert not hub.storage.requests
    hub.site.requests.clear()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    ckpt("diff", URL, "model.pt")
    assert "HF_HUB_OFFLINE" in refusal("inspect", f"{URL}@v2")
    assert not hub.site.requests


@pytest.mark.usefixtures("hub")
def test_missing_things_are_named():
    assert 'no revision "v2"' in refusal("inspect", f"{URL}@v2")
    assert "no such file" in refusal("inspect", f"{URL}/gone.pt")
    assert "HF_TOKEN" in refusal("inspect", "hf://some-org/gone")
    assert "s3://" in refusal("convert", "model.pt", f"{URL}/out.pt")


@pytest.mark.parametrize("size", [-1, 0.5, 1e300])
def test_a_listing_with_an_impossible_size_is_refused(hub, size):
    hub.page = lambda *_: json_reply([{"type": "file", "path": "model.safetensors", "size": size}])
    assert "not what the Hub would send" in refusal("inspect", URL)
