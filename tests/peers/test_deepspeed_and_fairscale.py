from functools import partial

import pytest

import peer_jobs
from judge import assert_same_values, load
from program import ckpt
from training import FAR_OFF, WITHIN_ROUNDING, distance_after_resuming, run_on_ranks


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    run_on_ranks(
        3,
        folder,
        peer_jobs.fairscale_oss,
        peer_jobs.deepspeed_bf16_in_another_order,
        *(partial(peer_jobs.deepspeed_run, stage) for stage in range(4)),
    )
    return folder


@pytest.mark.parametrize("run", ["stage0", "stage1", "stage2", "stage3", "oss"])
def test_training_resumes_exactly_and_not_without_its_moments(runs, run):
    ckpt("consolidate", runs / run, "full.pt")
    end = load(runs / f"{run}-end.pt")
    assert distance_after_resuming(load("full.pt"), end) < WITHIN_ROUNDING
    assert distance_after_resuming(load("full.pt"), end, zero_moments=True) > FAR_OFF


def test_stage_0_master_weights_go_to_their_own_parameters(runs):
    ckpt("consolidate", runs / "reordered", "full.pt", "--dtype", "bfloat16")
    assert_same_values(load(runs / "reordered-end.pt"), load("full.pt")["model"])
