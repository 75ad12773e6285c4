"""The few checks against real DeepSpeed and transformers that are cheap enough for every change."""

from functools import partial

import pytest
import torch

import moved_runs
import peer_jobs
from judge import load
from pretrained import loaded, logits_of, shaken, tiny
from program import ckpt
from training import FAR_OFF, WITHIN_ROUNDING, distance_after_resuming, run_on_ranks


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Importing the frameworks is most of the cost, so one pair of processes does all the training."""
    folder = tmp_path_factory.mktemp("runs")
    run_on_ranks(2, folder, partial(peer_jobs.deepspeed_run, 3), peer_jobs.stage_3_through_a_reshard)
    return folder


def test_a_consolidated_stage_3_run_resumes_exactly_and_not_without_its_moments(runs):
    ckpt("consolidate", runs / "stage3", "full.pt")
    end = load(runs / "stage3-end.pt")
    assert distance_after_resuming(load("full.pt"), end) < WITHIN_ROUNDING
    assert distance_after_resuming(load("full.pt"), end, zero_moments=True) > FAR_OFF


def test_stage_3_resumes_from_a_reshard_and_not_without_its_moments(runs):
    assert moved_runs.distance(runs, "saved", "moved") < 1e-6
    assert moved_runs.distance(runs, "saved", "control") > 1e-3


def test_transformers_loads_an_export():
    model = shaken(tiny("llama", tie_word_embeddings=True))
    model.config.architectures = [type(model).__name__]
    model.config.save_pretrained("base")
    torch.save({"model": model.state_dict()}, "run.pt")
    ckpt("export", "run.pt", "out", "--base-model", "base")
    assert torch.equal(logits_of(loaded("out")), logits_of(model))
