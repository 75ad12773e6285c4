"""A real ZeRO-3 run of two ranks goes on under FSDP2."""

import shutil
from functools import partial

import pytest
import torch

import loading_jobs
from judge import assert_same_values, flip_bit, load
from program import ROOT
from training import FAR_OFF, WITHIN_ROUNDING, run_on_ranks

RUN = ROOT / "tests/recorded/stage3"


@pytest.fixture(scope="module", params=[2, 3])
def ranks(request):
    return request.param


@pytest.fixture(scope="module")
def folder(ranks, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    torch.save({"weight": (weight := torch.randn(1200, 1000))}, folder / "wide.pt")
    flip_bit(shutil.copy(folder / "wide.pt", folder / "damaged.pt"), weight[-1])
    run_on_ranks(
        ranks,
        folder,
        partial(loading_jobs.through_load_into, RUN, "load-into"),
        partial(loading_jobs.through_load_into, RUN, "meta", "meta"),
        partial(loading_jobs.through_load_into, RUN, "control", fresh_moments=True),
        partial(loading_jobs.through_reader, RUN, "reader"),
        partial(loading_jobs.read_own_rows, "wide.pt"),
        partial(loading_jobs.fail_together, "damaged.pt"),
    )
    return folder


def distance(folder, name):
    got = load(folder / f"{name}-end.pt")
    return max((want - got[key]).abs().max() for key, want in load(f"{RUN}-end.pt").items())


@pytest.mark.parametrize("way", ["load-into", "meta", "reader"])
def test_fsdp2_follows_the_unbroken_run(folder, way):
    assert distance(folder, way) < WITHIN_ROUNDING


def test_it_does_not_without_the_moments(folder):
    assert distance(folder, "control") > FAR_OFF


def test_each_rank_reads_only_its_own_rows_to_verify_and_to_load(folder, ranks):
    want = load(folder / "wide.pt")["weight"]
    for rank in range(ranks):
        got = load(folder / f"read{ranks}/rank{rank}.pt")
        assert_same_values(want, got["weight"])
        assert got["bytes"] < 2.1 * want.nbytes / ranks
