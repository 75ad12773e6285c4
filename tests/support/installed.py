"""What every way to get ckpt has to be able to do."""

import hashlib
import shutil
import subprocess
from pathlib import Path

import torch

from judge import load
from program import ROOT

CONDA = ROOT / ".conda"
SYSTEM = {"PATH": "/usr/bin:/bin"}


def run(*words, code=0, env=SYSTEM, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, env=env, **options)
    assert done.returncode == code, f"exit {done.returncode}\n{done.stdout[-2000:]}{done.stderr[-4000:]}"
    return done


def copy_samples():
    shutil.copy(ROOT / "samples/ddp.pt", ".")
    shutil.copytree(ROOT / "samples/fsdp-step-3", "fsdp")


def sha256(name):
    return hashlib.sha256(Path(name).read_bytes()).hexdigest()


def assert_has_the_samples_weights(name):
    want = {key.removeprefix("module."): value for key, value in load("ddp.pt")["model"].items()}
    torch.testing.assert_close(dict(load(name)["model"]), want)


def assert_does_the_main_jobs(*program):
    """With an empty environment."""
    copy_samples()
    run(*program, "strip-prefix", "ddp.pt", "plain.pt", env={})
    run(*program, "consolidate", "fsdp", "full.pt", env={})
    assert_has_the_samples_weights("plain.pt")
    assert_has_the_samples_weights("full.pt")
    assert run(*program, "hash", "full.pt", env={}).stdout == f"{sha256('full.pt')}  full.pt\n"


def assert_rewrites(sample):
    for source in "ddp.pt", "fsdp":
        assert run(sample, source, "rewritten.pt").stdout == sha256("rewritten.pt") + "\n"
        assert_has_the_samples_weights("rewritten.pt")
        Path("rewritten.pt").unlink()
