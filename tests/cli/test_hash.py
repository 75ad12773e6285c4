import hashlib
import os
import random
import subprocess
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn

from judge import flip_bit
from program import ROOT, ckpt, ckpt_json, refusal
from random_values import DTYPES, NEW_DTYPES, random_tensor
from training import Net
from weights_digest import tensor_digest, weights_digest

NAMES = ["plain", "with space", "back\\slash", "new\nline", "[a,b]"]


def write_files():
    for index, name in enumerate(NAMES):
        Path(name).write_bytes(os.urandom(index * 700_001))


def sha256sum(*arguments):
    return subprocess.run(["sha256sum", *arguments], capture_output=True, text=True, check=True).stdout


def digest_of(path):
    return ckpt("hash", "--weights", path).stdout.split()[0]


def test_the_lines_are_sha256sums():
    write_files()
    assert ckpt("hash", *NAMES).stdout == sha256sum(*NAMES)
    assert ckpt("hash", "-", input="abc").stdout == hashlib.sha256(b"abc").hexdigest() + "  -\n"
    assert ckpt("hash", ".").stdout == sha256sum(*sorted(f"./{name}" for name in NAMES))
    assert ckpt("hash", "missing", "plain", code=2).stdout == sha256sum("plain")


@pytest.mark.parametrize("form", ["--text", "--binary", "--tag"])
def test_check_takes_what_sha256sum_writes(form):
    write_files()
    Path("SUMS").write_text(sha256sum(form, *NAMES))
    assert ckpt("hash", "--check", "SUMS").stdout.count(": OK\n") == len(NAMES)
    Path("plain").write_text("changed")
    Path("with space").unlink()
    assert (
        ckpt("hash", "-c", "-q", "SUMS", code=1).stdout == "plain: FAILED\nwith space: FAILED open or read\n"
    )


def test_check_reads_the_hash_in_a_name():
    torch.save(Net().state_dict(), "net.pth")
    assert "has no hash" in refusal("hash", "--check", "net.pth")
    name = f"net-{sha256sum('net.pth')[:8]}.pth"
    Path("net.pth").rename(name)
    assert ckpt("hash", "--check", name).stdout == f"{name}: OK\n"
    flip_bit(name, Net().stem.weight)
    assert ckpt("hash", "--check", name, code=1).stdout == f"{name}: FAILED\n"


@pytest.mark.parametrize("seed", range(20))
def test_the_weights_digest_is_the_documented_one(seed):
    rng = random.Random(seed)
    wrapper = rng.choice(["", "module.", "_orig_mod.module.module."])
    weights = {
        f"{wrapper}{rng.choice('aZé')}{index}.weight": random_tensor(rng, DTYPES + NEW_DTYPES)
        for index in range(10)
    }
    weights[f"{wrapper}leaves.weight"] = torch.randn(65536 * 3 + seed % 3 - 1)
    torch.save(weights | {"epoch": 3}, "in.pt")
    (found,) = ckpt_json("hash", "--tensors", "in.pt")["weights"]
    assert found["digest"] == weights_digest(weights)
    assert {entry["digest"] for entry in found["tensors"]} == {
        tensor_digest(tensor).hex() for tensor in weights.values()
    }


def test_quantized_weights_count_with_their_scales():
    by_channel = torch.quantize_per_channel(
        torch.ones(2, 2), torch.tensor([0.1, 0.2]), torch.tensor([0, 1]), 0, torch.qint8
    )
    weights = {
        "fc.scale": torch.ones(1),
        "fc._packed_params": (torch.quantize_per_tensor(torch.ones(2), 0.5, 1, torch.qint8), None),
        "conv.weight": by_channel,
    }
    torch.save(weights, "in.pt")
    assert digest_of("in.pt") == weights_digest(weights)


def test_the_documented_example_never_changes():
    torch.save(
        {"module.fc.weight": torch.tensor([[1.0, 2.0]]), "module.fc.bias": torch.tensor([3.0])}, "in.pt"
    )
    assert digest_of("in.pt") in (ROOT / "docs/weights-digest.md").read_text()


def test_what_the_digest_does_and_does_not_depend_on():
    matrix = torch.randn(4, 4)
    torch.save({"a.weight": matrix, "b.weight": matrix}, "plain.pt")
    safetensors.torch.save_file({"a.weight": matrix, "b.weight": matrix.clone()}, "same.safetensors")
    torch.save(
        {"net": {"module.b.weight": matrix.t().contiguous().t(), "module.a.weight": nn.Parameter(matrix)}},
        "same.pt",
    )
    assert digest_of("same.safetensors") == digest_of("same.pt") == digest_of("plain.pt")
    for other in (
        {"c.weight": matrix},
        {"b.weight": matrix.clone().view(torch.int32)},
        {"b.weight": matrix.flatten()},
        {"b.weight": matrix.t()},
    ):
        torch.save({"a.weight": matrix} | other, "other.pt")
        assert digest_of("other.pt") != digest_of("plain.pt")


def test_each_set_of_weights_gets_a_line():
    model, average = Net().state_dict(), nn.Linear(2, 2).state_dict()
    torch.save({"model": model, "ema": average}, "in.pt")
    lines = [line.split() for line in ckpt("hash", "--weights", "in.pt").stdout.splitlines()]
    assert lines == [[weights_digest(model), "in.pt", "model"], [weights_digest(average), "in.pt", "ema"]]


def test_any_name_may_be_among_several():
    names = ["a", "[a,b]", "-1", "--json", "--"]
    for name in names:
        Path(name).write_text(name)
    lines = ckpt("hash", "a", "-q", "[a,b]", "-1", "--", "--json", "--").stdout.splitlines()
    assert [line.split("  ")[1] for line in lines] == names
    assert "did you mean --weights?" in refusal("hash", "a", "a", "--wieghts")
