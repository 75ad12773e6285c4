"""`load` and `save` on a corpus of real checkpoints. CKPT_CORPUS names its folder."""

import importlib
import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch

import libckpt
from judge import assert_same

CORPUS = os.environ.get("CKPT_CORPUS")
CASES = sorted(Path(CORPUS).resolve().rglob("case.json")) if CORPUS else []


def keywords_of(facts):
    words = iter([*facts.get("args", []), *facts.get("choices", [])])
    keywords = {flag[2:].replace("-", "_"): next(words) for flag in words}
    return keywords | {"world_size": facts.get("world_size")}


def judge_with_real_numpy(monkeypatch):
    """The corpus's own judge keeps counters and arrays inert, and so would compare how they were pickled."""
    trees = importlib.import_module("trees")
    is_plain, same = trees._is_plain, trees.Comparison.same

    def same_array(self, want, got, at=""):
        if not isinstance(want, np.ndarray):
            return same(self, want, got, at)
        # NumPy keeps an array's byte order only at protocol 5, and torch.save writes protocol 2.
        assert_same(*(one.astype(one.dtype.newbyteorder("=")) for one in (want, got)), at)

    monkeypatch.setattr(
        trees,
        "_is_plain",
        lambda module, name: is_plain(module, name) or module.startswith("numpy") or name == "Counter",
    )
    monkeypatch.setattr(trees.Comparison, "same", same_array)
    return trees


@pytest.mark.parametrize("case", CASES, ids=lambda path: f"{path.parents[1].name}/{path.parent.name}")
def test_load_gives_the_truth_and_save_keeps_it(case, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(next(folder for folder in case.parents if (folder / "trees.py").exists()))
    monkeypatch.chdir(case.parent)
    trees, facts = judge_with_real_numpy(monkeypatch), json.loads(case.read_text())
    source = Path(facts["input"])
    if source.is_dir() and "consolidated" not in facts:
        with pytest.raises(libckpt.Error):
            libckpt.load(source, **keywords_of(facts))
        return

    is_sharded = "consolidated" in facts
    got = libckpt.load(source, **keywords_of(facts) if is_sharded else {})
    truth = Path(facts["consolidated"]) if is_sharded else source
    is_script = trees.is_torchscript(truth)
    want = dict(torch.jit.load(truth).state_dict()) if is_script else trees.load(truth)
    is_exact = not (is_sharded or is_script or trees.is_safetensors(truth))
    if not is_exact or trees.loads_safely(truth):
        trees.Comparison(is_exact).same(want, got)
    libckpt.save(got, tmp_path / "out.pt")
    trees.Comparison(is_exact).same(want, trees.load(tmp_path / "out.pt"))
