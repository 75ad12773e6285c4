"""An output tells nobody more than its input did."""

import os
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import nn

from judge import assert_same_values, load
from program import ckpt, refusal

SECRET = "customer-a"


@pytest.fixture(autouse=True)
def _usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def published(*flags):
    ckpt("publish", "in.pt", "release", "--name", "net", *flags)
    return next(Path("release").glob("*.pth"))


def test_a_release_holds_names_shapes_values_and_versions_and_nothing_else():
    def make():
        return nn.Sequential(nn.utils.spectral_norm(nn.Linear(4, 3)), nn.BatchNorm1d(3), nn.Linear(3, 3))

    weights = make().state_dict()
    wide = torch.randn(3, 4)
    weights["2.weight"] = wide[:, :3]
    weights["2.bias"] = nn.Parameter(torch.randn(3))
    weights["2.bias"].source = weights.run = weights._metadata["1"]["data"] = weights["train.data"] = SECRET
    torch.save({"model": weights}, "in.pt")
    release = published()
    make().load_state_dict(load(release))
    assert_same_values(wide[:, :3], load(release)["2.weight"])
    assert not any(
        secret in release.read_bytes() for secret in (SECRET.encode(), wide[0, 3].numpy().tobytes())
    )
    assert load(release)._metadata == make().state_dict()._metadata


def test_numbers_beside_a_tensor_are_published_only_on_request():
    torch.save({"fc.weight": torch.ones(2), "fc.notes": {"mean": torch.ones(1), "patient": 4711}}, "in.pt")
    assert "--keep-extra-state" in refusal("publish", "in.pt", "release", "--name", "net")
    assert load(published("--keep-extra-state"))["fc.notes"]["patient"] == 4711


def test_extra_state_with_text_is_published_only_on_request():
    torch.save({"fc.weight": torch.ones(2), "fc._extra_state": {"source": SECRET}}, "in.pt")
    assert "--keep-extra-state" in refusal("publish", "in.pt", "release", "--name", "net")
    assert load(published("--keep-extra-state"))["fc._extra_state"] == {"source": SECRET}


@pytest.mark.parametrize(("flags", "kept"), [([], {"alpha": "8"}), (["--drop-metadata"], {})])
def test_a_safetensors_release_keeps_the_input_s_metadata(flags, kept):
    save_file({"fc.weight": torch.ones(2)}, "in.safetensors", {"alpha": "8"})
    ckpt("publish", "in.safetensors", "release", "--name", "net", "--format", "safetensors", *flags)
    with safe_open(next(Path("release").glob("*.safetensors")), "pt") as file:
        assert file.metadata() == {"format": "pt"} | kept


WRITING = [
    "convert {} out",
    "convert {} out --format hub",
    "average open.pt {} -o out",
    "reshard {} out --to deepspeed",
    "recover {} out",
    "pack {} out",
    "inspect {} --html out",
    "diff open.pt {} --weights --html out",
]


def modes_of(path):
    return {
        entry.stat().st_mode & 0o666 for entry in [Path(path), *filter(Path.is_file, Path(path).rglob("*"))]
    }


@pytest.mark.parametrize("command", WRITING)
@pytest.mark.parametrize(
    ("private", "mode", "want"),
    [("in.pt", 0o600, 0o600), ("in.pt", 0o440, 0o640), ("in.pt", 0o644, 0o644), ("in", 0o700, 0o600)],
)
def test_an_output_is_no_more_readable_than_its_input(command, private, mode, want):
    for name in "in.pt", "open.pt":
        torch.save({"fc.weight": torch.ones(2)}, name)
    ckpt("convert", "in.pt", "in", "--format", "hub")
    os.chmod(private, mode)
    ckpt(*command.format(private).split())
    assert modes_of("out") == {want}


def test_a_replaced_or_unpacked_output_is_private_too_but_a_release_is_not():
    for name in "in.pt", "old.pt":
        torch.save({"fc.weight": torch.ones(2)}, name)
    os.chmod("in.pt", 0o600)
    ckpt("convert", "in.pt", "old.pt", "--force")
    ckpt("pack", "in.pt", "in.ckz")
    ckpt("unpack", "in.ckz", "back.pt")
    assert modes_of("old.pt") == modes_of("back.pt") == {0o600}
    assert modes_of(published()) == {0o644}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to any group")
def test_another_group_gets_only_what_others_had():
    torch.save({"fc.weight": torch.ones(2)}, "in.pt")
    os.chown("in.pt", -1, os.getegid() + 1)
    os.chmod("in.pt", 0o640)
    ckpt("convert", "in.pt", "out.pt")
    assert modes_of("out.pt") == {0o600}
