"""Records the tiny DeepSpeed and FairScale runs in tests/recorded, which the default tests open.

PYTHONPATH=tests/support PATH=$PWD/.conda/bin:$PATH .peers/bin/python tests/peers/record_runs.py
"""

import shutil
from functools import partial

import peer_jobs
from program import ROOT
from training import run_on_ranks

if __name__ == "__main__":
    folder = ROOT / "tests/recorded"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    run_on_ranks(
        2,
        folder,
        peer_jobs.fairscale_oss,
        peer_jobs.fairscale_fsdp,
        peer_jobs.deepspeed_without_frozen_weights,
        *(partial(peer_jobs.deepspeed_run, stage) for stage in (0, 2, 3)),
    )
    for script in folder.glob("*/zero_to_fp32.py"):  # DeepSpeed copies its own code into each run
        script.unlink()
