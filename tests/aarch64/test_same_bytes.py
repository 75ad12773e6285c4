"""The program in the aarch64 archive, under qemu-user, prints and writes what the native one does."""

import json
import os
import tarfile
from pathlib import Path

import pytest

from kernel_runs import differing, results_of, write_inputs
from program import BINARY, ROOT

CORPUS = os.environ.get("CKPT_CORPUS")
CASES = sorted(file.parent for file in Path(CORPUS).resolve().rglob("case.json")) if CORPUS else []


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    (archive,) = ROOT.glob("build/aarch64/ckpt-*-linux-aarch64.tar.gz")
    folder = tmp_path_factory.mktemp("archive")
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="data")
    (root,) = folder.iterdir()
    return root


@pytest.fixture
def emulated(installed):
    return ["qemu-aarch64", installed / "bin/ckpt"]


def test_the_archive_has_its_manual_and_licences(installed):
    assert "strip" in (installed / "share/man/man1/ckpt.1").read_text()
    assert {"cli11", "gcc", "libcurl", "zstd"} <= set(os.listdir(installed / "share/licenses/ckpt"))


def test_arithmetic_gives_the_same_bytes(emulated):
    write_inputs()
    assert differing(results_of([BINARY], "native"), results_of(emulated, "arm")) == []


def options_of(case, facts):
    """What `consolidate` needs to be told about a sharded case."""
    words = facts.get("args", []) + facts.get("choices", []) if "consolidated" in facts else []
    if "world_size" in facts:
        words += ["--world-size", str(facts["world_size"])]
    return " ".join(f"../case/{word}" if (case / word).is_file() else word for word in words)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_corpus_gives_the_same_bytes(emulated, case):
    facts = json.loads((case / "case.json").read_text())
    Path("case").symlink_to(case)
    source = f"../case/{facts['input']}"
    commands = [
        f"consolidate {source} full.pt {options_of(case, facts)}",
        "inspect full.pt --stats",
        "convert full.pt half.pt --dtype bfloat16",
        "convert full.pt fp8.safetensors --weights-only --dtype float8_e4m3fn --allow-non-finite",
        "average full.pt half.pt -o mean.pt --coefficients 0.3 0.7",
        "diff full.pt half.pt",
        "hash --weights full.pt",
        "reshard full.pt dcp --to dcp",
        f"pack {source} packed",
    ]
    # Some commands refuse some checkpoints, and must then do so in the same words.
    native = results_of([BINARY], "native", commands, codes=(0, 1, 2))
    assert Path("full.pt" if "consolidated" in facts else "packed") in native
    assert differing(native, results_of(emulated, "arm", commands, codes=(0, 1, 2))) == []
