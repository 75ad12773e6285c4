import hashlib
import os
import shutil
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import pytest
import safetensors.torch
import torch

from judge import WRITERS, assert_same_values, load
from program import ROOT, ckpt, ckpt_json, files_in, refusal

STORED = ROOT / "tests/stored"
DTYPES = [
    torch.bfloat16,
    torch.float16,
    torch.float32,
    torch.float64,
    torch.complex64,
    torch.int64,
    torch.uint8,
]


def weights(layers=10, dtype=torch.bfloat16):
    return {f"layer{index}.weight": (torch.randn(700, 501) * 0.02).to(dtype) for index in range(layers)}


def share(path, packed):
    return Path(packed).stat().st_size / Path(path).stat().st_size


@pytest.mark.parametrize("writer", WRITERS)
def test_gaussian_bfloat16_packs_to_two_thirds_and_is_read_in_place(writer):
    WRITERS[writer](saved := weights(), "in")
    result = ckpt_json("pack", "in", "in.ckz")
    assert share("in", "in.ckz") <= 0.666
    assert result["files"][0]["sha256"] == hashlib.sha256(Path("in").read_bytes()).hexdigest()
    ckpt("unpack", "in.ckz", "back")
    assert Path("back").read_bytes() == Path("in").read_bytes()
    ckpt("convert", "in.ckz", "out.pt")
    assert_same_values(saved, load("out.pt"))
    assert (
        len({ckpt_json("hash", "--weights", name)["weights"][0]["digest"] for name in ("in", "in.ckz")}) == 1
    )
    assert ckpt_json("inspect", "in.ckz")["compression"] == "ckz"


@pytest.mark.parametrize("level", [1, 5])
def test_every_dtype_and_overlapping_views_at_any_thread_count(level):
    saved = {str(dtype): (torch.randn(70_001) * 50).abs().to(dtype) for dtype in DTYPES}
    flat = torch.randn(300_000)
    saved |= {
        "front": flat[3:200_000],
        "back": flat[100_000:].view(torch.uint8)[1:].clone(),
        "every": flat[::7],
    }
    torch.save(saved, "in.pt")
    for threads in (1, 5):
        ckpt("pack", "in.pt", f"{threads}.ckz", "--threads", threads, "--level", level)
    assert Path("1.ckz").read_bytes() == Path("5.ckz").read_bytes()
    ckpt("unpack", "1.ckz", "back.pt")
    assert Path("back.pt").read_bytes() == Path("in.pt").read_bytes()


def test_a_higher_level_finds_repeats():
    torch.save({"tiled": torch.randn(5000).repeat(100)}, "in.pt")
    ckpt("pack", "in.pt", "fast.ckz")
    ckpt("pack", "in.pt", "small.ckz", "--level", 3)
    assert share("fast.ckz", "small.ckz") < 0.2


@pytest.mark.parametrize("layout", ["dcp", "deepspeed", "zero"])
def test_a_folder_comes_back_whole_and_packs_against_an_earlier_one(layout):
    model = torch.nn.Linear(600, 600).bfloat16()
    optimizer = torch.optim.Adam(model.parameters())
    model.weight.grad, model.bias.grad = torch.randn_like(model.weight), torch.randn_like(model.bias)
    optimizer.step()
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "run.pt")
    ckpt("reshard", "run.pt", "in", "--to", layout, "--world-size", 2)
    shutil.copytree("in", "earlier")
    Path("in/logs/empty").mkdir(parents=True)
    Path("in/logs/nothing").touch()
    for name, more, most in [("in.ckz", [], 0.72), ("delta.ckz", ["--base", "earlier"], 0.02)]:
        result = ckpt_json("pack", "in", name, *more)
        assert result["packed_bytes"] < most * result["bytes"]
        ckpt("diff", "in", name)
        ckpt("unpack", name, "back", "--force")
        assert files_in("in") == files_in("back")
    assert "inside the input" in refusal("pack", "in", "in/logs/self.ckz")
    assert "--force" in refusal("unpack", "in.ckz", "back")


def test_a_fine_tune_costs_only_what_moved_and_needs_its_base():
    base = weights()
    safetensors.torch.save_file(base, "base.safetensors")
    tuned = {f"module.{key}": tensor for key, tensor in base.items()}
    tuned["module.layer3.weight"] = torch.randn(700, 501).bfloat16()
    torch.save({"model": tuned}, "tuned.pt")
    ckpt("pack", "tuned.pt", "tuned.ckz", "--base", "base.safetensors")
    assert share("tuned.pt", "tuned.ckz") < 0.07
    ckpt("diff", "tuned.pt", "tuned.ckz")
    assert "input" in refusal("unpack", "tuned.ckz", "base.safetensors", "--force")

    digest = hashlib.sha256(Path("base.safetensors").read_bytes()).hexdigest()
    os.rename("base.safetensors", "moved")
    safetensors.torch.save_file(weights(), "wrong")
    ckpt("inspect", "tuned.ckz")
    for command in ("unpack", "convert"):
        assert "--base" in refusal(command, "tuned.ckz", "out")
        assert digest in refusal(command, "tuned.ckz", "out", "--base", "wrong")
    ckpt("unpack", "tuned.ckz", "out", "--base", "moved")
    assert Path("out").read_bytes() == Path("tuned.pt").read_bytes()


def test_slowly_moving_weights_in_a_chain_of_packed_bases():
    saved = weights(3, torch.float32)
    torch.save(saved, "0.pt")
    ckpt("pack", "0.pt", "0.ckz")
    for step in (1, 2):
        torch.save(
            saved := {key: one * (1 + 1e-5 * torch.randn_like(one)) for key, one in saved.items()}, "in.pt"
        )
        ckpt("pack", "in.pt", f"{step}.ckz", "--base", f"{step - 1}.ckz")
        assert share("in.pt", f"{step}.ckz") < 0.35
    ckpt("unpack", "2.ckz", "back.pt")
    assert Path("back.pt").read_bytes() == Path("in.pt").read_bytes()
    assert "input" in refusal("pack", "in.pt", "0.ckz", "--base", "2.ckz", "--force")
    assert "itself" in refusal("pack", "in.pt", "self.ckz", "--base", "in.pt")


def test_damage_names_the_tensors_and_spares_the_others():
    torch.save(weights(), "in.pt")
    ckpt("pack", "in.pt", "in.ckz")
    content = bytearray(Path("in.ckz").read_bytes())
    for place in (0.25, 0.75):
        content[int(len(content) * place)] ^= 4
    Path("in.ckz").write_bytes(content)
    assert '"layer2.weight", "layer7.weight"' in refusal("unpack", "in.ckz", "out")
    findings = ckpt_json("check", "in.ckz", code=1)["findings"]
    assert [finding["subject"] for finding in findings] == ["layer2.weight", "layer7.weight"]
    ckpt("convert", "in.ckz", "one.pt", "--include", "layer3.*")


def with_index(content, change):
    """The same packed file with another index, under a checksum that fits."""
    (size,) = struct.unpack("<Q", content[-20:-12])
    index = change(content[-20 - size : -20])
    return content[: -20 - size] + index + struct.pack("<QI", len(index), zlib.crc32(index)) + content[-8:]


def test_what_is_refused():
    Path("in").mkdir()
    torch.save(weights(1), "in/ab.a.pt")
    digest = bytes.fromhex(ckpt_json("pack", "in", "in.ckz")["files"][0]["sha256"])
    content, size = Path("in.ckz").read_bytes(), struct.pack("<Q", Path("in/ab.a.pt").stat().st_size)
    for cause, changed in {
        "version 3": content[:8] + b"\3" + content[9:],
        "truncated": content[:-1],
        "outside the folder": with_index(content, lambda index: index.replace(b"ab.a.pt", b"../a.pt")),
        "SHA-256": with_index(content, lambda index: index.replace(digest, digest[::-1])),
        "damaged": with_index(content, lambda index: index.replace(size, struct.pack("<Q", 1 << 60))),
    }.items():
        Path("bad.ckz").write_bytes(changed)
        assert cause in refusal("unpack", "bad.ckz", "out")
    assert "already" in refusal("pack", "in.ckz", "twice.ckz")
    assert "not a packed" in refusal("unpack", "in/ab.a.pt", "out")
    ckpt("pack", "in/ab.a.pt", "file.ckz")
    assert "uncompressed" in refusal("strip-prefix", "file.ckz", "--in-place")


def test_a_plain_zstd_file_opens():
    torch.save(saved := weights(1), "model.pt")
    subprocess.run([Path(sys.base_prefix, "bin/zstd"), "-q", "--rm", "model.pt"], check=True)
    ckpt("convert", "model.pt.zst", "out.pt")
    assert_same_values(saved, load("out.pt"))


@pytest.mark.parametrize("version", [1, 2])
def test_the_stored_files_of_each_version_open(version):
    plain, delta = f"version-{version}.ckz", f"version-{version}-delta.ckz"
    for name in (plain, delta):
        ckpt("unpack", STORED / name, name)
    earlier = {str(dtype): torch.arange(2000).remainder(200).to(dtype) for dtype in DTYPES}
    assert_same_values(earlier, load(f"{plain}/shards/model.pt"))
    later = earlier | {"torch.float32": earlier["torch.float32"] + 2**-10}
    assert_same_values(later, load(delta))
    ckpt("diff", STORED / delta, delta)


def test_a_base_is_found_by_its_digest_and_never_leads_in_a_circle():
    for name in ("last.pt", "next.pt"):
        torch.save(weights(1), name)
    ckpt("pack", "next.pt", "next.ckz", "--base", "last.pt")
    assert "packed against it" in refusal("pack", "last.pt", "last.ckz", "--base", "next.ckz")
    ckpt("pack", "last.pt", "last.ckz")
    torch.save(weights(1), "last.pt")
    ckpt("unpack", "next.ckz", "back.pt")
    assert Path("back.pt").read_bytes() == Path("next.pt").read_bytes()
