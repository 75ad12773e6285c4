"""Checkpoints inside archives and folders, and the files that lie around them."""

import gzip
import json
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file

from judge import assert_same, assert_same_values, flip_bit, load
from program import ROOT, ckpt, ckpt_json, refusal


def weights():
    return {"a.weight": torch.randn(30, 4), "b.weight": torch.randn(30, 4)}


def hub_folder(folder, index="model.safetensors.index.json"):
    files = {"a.weight": "model-00001-of-00002.safetensors", "b.weight": "model-00002-of-00002.safetensors"}
    folder.mkdir()
    for name, tensor in weights().items():
        save_file({name: tensor}, folder / files[name])
    (folder / index).write_text(json.dumps({"weight_map": files}))


def unzipped(folder):
    torch.save(weights(), "archive.pt")
    shutil.unpack_archive("archive.pt", format="zip")
    os.rename("archive", folder)


FOLDERS = {
    "hub": hub_folder,
    "variant": lambda folder: hub_folder(folder, "model.safetensors.index.fp16.json"),
    "dcp": lambda folder: dcp.save(weights(), checkpoint_id=folder),
    "deepspeed": lambda folder: shutil.copytree(ROOT / "tests/recorded/stage2", folder),
    "ranks": lambda folder: shutil.copytree(ROOT / "tests/recorded/oss", folder),
    "unzipped": unzipped,
}


@pytest.fixture(params=FOLDERS)
def run(request):
    """A folder, whose content is also in clean.pt."""
    FOLDERS[request.param](Path("run"))
    ckpt("consolidate", "run", "clean.pt")
    return Path("run")


def assert_opens_as_clean(path):
    ckpt("consolidate", path, "out.pt", "--force")
    assert Path("out.pt").read_bytes() == Path("clean.pt").read_bytes()
    ckpt("check", path)


def test_bystanders_change_nothing(run):
    for file in [path for path in run.rglob("*") if path.is_file()]:
        file.with_name(f"._{file.name}").write_bytes(b"\0\5\26\7" + bytes(60))
        file.with_name(f"{file.name}.part").write_bytes(file.read_bytes()[:50])
        shutil.copy(file, file.with_name(f"{file.stem} (1){file.suffix}"))
    for folder in [run, *(path for path in run.iterdir() if path.is_dir())]:
        for rank in range(5):
            (folder / f"log_rank{rank}.txt").write_text("loss 0.1\n")
        (folder / "wandb").symlink_to("gone")
        os.mkfifo(folder / "control")
    assert_opens_as_clean(run)


@pytest.mark.parametrize("kind", ["tar", "gztar", "zip"])
def test_a_folder_opens_from_inside_an_archive(run, kind):
    assert_opens_as_clean(shutil.make_archive("with-top", kind, ".", "run"))
    assert_opens_as_clean(shutil.make_archive("without-top", kind, "run"))


def test_an_unfinished_download_of_a_shard_is_a_missing_shard():
    hub_folder(Path("run"))
    os.rename("run/model-00002-of-00002.safetensors", "run/model-00002-of-00002.safetensors.part")
    assert "model-00002-of-00002.safetensors" in refusal("consolidate", "run", "out.pt")


def test_an_unzipped_file_gives_what_was_saved_and_misses_a_lost_storage():
    saved = {"model": weights(), "epoch": 3}
    torch.save(saved, "model.pth.tar")
    shutil.unpack_archive("model.pth.tar", "top", "zip")
    (inner,) = Path("top").iterdir()
    for path in "top", inner, inner / "data.pkl":
        ckpt("convert", path, "out.pt", "--force")
        assert_same(saved, load("out.pt"))
    (inner / "data/1").unlink()
    assert "data/1 is missing" in refusal("convert", "top", "other.pt")


@pytest.mark.parametrize("tar_format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_one_of_several_members_is_chosen_by_its_name(tar_format):
    models = {"first.pt": weights(), f"{'long-' * 30}/second.pt": weights()}
    with tarfile.open("bundle.tar", "w", format=tar_format) as archive:
        for name, model in models.items():
            torch.save(model, "member.pt")
            archive.add("member.pt", name)
    said = refusal("convert", "bundle.tar", "out.pt")
    for name, model in models.items():
        assert name in said
        for choice in [f"bundle.tar/{name}"], ["bundle.tar", "--at", name]:
            ckpt("convert", *choice, "out.pt", "--force")
            assert_same_values(model, load("out.pt"))
    assert "input" in refusal("convert", "bundle.tar/first.pt", "bundle.tar", "--force")


def test_an_archive_is_verified_and_never_replaced_in_place():
    save_file(model := weights(), "model.safetensors")
    with zipfile.ZipFile("bundle.zip", "w") as archive:
        archive.write("model.safetensors")
        archive.writestr("README.md", "A model.")
    assert ckpt_json("inspect", "bundle.zip")["compression"] == "zip"
    assert "in place" in refusal("add-prefix", "bundle.zip", "--in-place")
    ckpt("pack", "bundle.zip", "bundle.ckz")
    ckpt("diff", "bundle.ckz", "model.safetensors")
    flip_bit("bundle.zip", model["b.weight"])
    assert "CRC" in refusal("convert", "bundle.zip", "out.pt")


def test_a_gzip_file_opens_unless_it_is_truncated():
    torch.save(weights(), "model.pt")
    compressed = gzip.compress(Path("model.pt").read_bytes())
    Path("model.pt.gz").write_bytes(compressed)
    ckpt("diff", "model.pt.gz", "model.pt")
    Path("model.pt.gz").write_bytes(compressed[:-5])
    assert "ends early" in refusal("convert", "model.pt.gz", "out.pt")


def test_a_lone_checkpoint_opens_among_many_logs_and_names_an_unfinished_one():
    for index in range(300):
        Path(f"run/logs/{index}").mkdir(parents=True)
    torch.save(weights(), "run/first.pt")
    torch.save({"lr": 0.1}, "run/training_args.bin")
    Path("run/second.pt.part").touch()
    assert "left out second.pt" in ckpt("convert", "run", "out.pt").stderr
