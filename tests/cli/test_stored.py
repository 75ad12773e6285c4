"""What release 0.1 wrote keeps its meaning. test_pack.py opens its packed files."""

import json
import shutil

import pytest

from judge import assert_same_values, load
from program import ROOT, ckpt, ckpt_json, files_in

STORED = ROOT / "tests/stored"
TRAINED = STORED / "trainer-1-ddp/last.pt"


def test_a_release_keeps_its_digest_and_is_published_to_the_same_bytes():
    manifest = json.loads((STORED / "manifest-1/tiny.json").read_text())
    for file in manifest["files"]:
        (weights,) = ckpt_json("hash", "--weights", STORED / "manifest-1" / file["name"])["weights"]
        assert weights["digest"] == manifest["weights_digest"]
    ckpt("hash", "--check", "SHA256SUMS", cwd=STORED / "manifest-1")
    shutil.copytree(STORED / "manifest-1", "release")
    ckpt("publish", TRAINED, "release", "--name", "tiny", "--format", "both")
    assert files_in("release") == files_in(STORED / "manifest-1")


def test_a_folder_with_deal_json_gives_the_state_that_it_was_cut_from():
    ckpt("consolidate", STORED / "deal-1", "full.pt")
    assert_same_values(load(TRAINED)["model"], load("full.pt")["model"])
    assert_same_values(load(TRAINED)["optimizer"]["state"], load("full.pt")["optimizer"]["state"])


@pytest.mark.parametrize(("strategy", "name"), [("ddp", "last.pt"), ("zero", "last"), ("fsdp", "last")])
def test_the_trainer_s_checkpoints_resume_as_if_the_run_had_not_stopped(strategy, name):
    train = ["train", STORED / "config.json", "--strategy", strategy]
    ckpt(*train, "--out", "unbroken")
    ckpt(*train, "--out", "resumed", "--resume", STORED / f"trainer-1-{strategy}" / name)
    ckpt("diff", f"unbroken/{name}", f"resumed/{name}", "--atol", "1e-5")
