import json
from functools import partial

import pytest

import moved_runs
import peer_jobs
from judge import load
from training import run_on_ranks


@pytest.fixture(scope="module")
def moved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("moved")
    run_on_ranks(
        3, folder, partial(moved_runs.fsdp2, "fsdp2"), partial(moved_runs.ddp, "ddp", scalar_shape=())
    )
    (params := folder / "params.json").write_text(json.dumps(moved_runs.parameter_names("module.")))
    from_ddp = moved_runs.recipe(
        folder / "ddp.pt", folder / "of-ddp", "--to", "deepspeed", "--params", params
    )
    to_deepspeed = moved_runs.recipe(folder / "fsdp2", folder / "universal", "--to", "deepspeed")
    resumed = [
        partial(peer_jobs.moved_deepspeed, f"{run}-{kind}{stage}", stage, lines, kind == "control")
        for run, lines, stages in [("fsdp2", to_deepspeed, (1, 2, 3)), ("ddp", from_ddp, (2,))]
        for stage in stages
        for kind in ("moved", "control")
    ]
    run_on_ranks(2, folder, partial(peer_jobs.moved_deepspeed, "stage3", 3), *resumed)
    to_fsdp2 = moved_runs.recipe(folder / "stage3", folder / "dcp", "--to", "dcp")
    run_on_ranks(
        3,
        folder,
        partial(moved_runs.fsdp2, "stage3-moved", to_fsdp2),
        partial(moved_runs.fsdp2, "stage3-control", to_fsdp2, fresh_moments=True),
    )
    return folder


@pytest.mark.parametrize(
    ("run", "stage"), [("stage3", ""), ("fsdp2", 1), ("fsdp2", 2), ("fsdp2", 3), ("ddp", 2)]
)
def test_a_run_goes_on_in_the_other_framework_and_not_without_its_moments(moved, run, stage):
    assert moved_runs.distance(moved, run, f"{run}-moved{stage}") < 1e-6
    assert moved_runs.distance(moved, run, f"{run}-control{stage}") > 1e-3


def test_the_loss_scale_of_fp16_crosses_over(tmp_path):
    run_on_ranks(2, tmp_path, peer_jobs.deepspeed_fp16)
    lines = moved_runs.recipe("fp16", "universal", "--to", "deepspeed")
    run_on_ranks(1, tmp_path, partial(peer_jobs.deepspeed_fp16, lines))
    assert load("resumed-scale.pt") == load("saved-scale.pt") < 2**24
