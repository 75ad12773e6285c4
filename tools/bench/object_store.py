"""Times ckpt from and to S3 beside s5cmd, which only copies: object_store.py CKPT RUNS"""

import os
import sys
import tempfile
from pathlib import Path

from commands import HERE, PROGRAMS, Cost, make_input, remove, run
from slow_link import slow_link_to

sys.path.append(str(HERE.parents[1] / "tests/support"))
from s3_server import Bucket, running_s3_server

TARGET = 1.15
MOST_MIB = 256
# Parts at once and MiB per part. s5cmd is timed with each, and its best time counts.
TUNINGS = ["-c 5 -p 50", "-c 16 -p 16", "-c 32 -p 8"]
ROWS = [
    ("consolidate from S3", "dcp", "ckpt consolidate s3://bench/in out", "s3://bench/in/* out/"),
    ("convert to S3", "ddp", "ckpt convert in s3://bench/out", "in s3://bench/out"),
]


def best_costs(commands: list[str], runs: int, folder: Path, bucket: Bucket) -> dict[str, Cost]:
    costs: dict[str, list[Cost]] = {}
    for command in commands * runs:
        remove(folder / "out")
        bucket.clear("out")
        os.sync()
        costs.setdefault(command, []).append(run(command, folder))
    return {command: min(all_runs, key=lambda cost: cost.seconds) for command, all_runs in costs.items()}


def main(build: Path, runs: int) -> bool:
    print("\n| S3, 2.02 GB | ckpt | s5cmd's copy | Ratio | Target |\n|---|---|---|---|---|")
    met = []
    for name, kind, ours, copied in ROWS:
        with tempfile.TemporaryDirectory(dir=build) as folder, running_s3_server("/dev/shm") as server:
            make_input(kind, int(2e9), Path(folder))
            bucket = Bucket(server, "bench")
            if "s3://bench/in" in ours:
                bucket.upload(Path(folder, "in"))
            os.environ |= server.variables() | dict.fromkeys(
                ["AWS_ENDPOINT_URL", "S3_ENDPOINT_URL"], slow_link_to(server.port)
            )
            costs = best_costs(
                [ours, *(f"s5cmd cp {tuning} {copied}" for tuning in TUNINGS)], runs, Path(folder), bucket
            )
        own, peer = costs.pop(ours), min(costs.values(), key=lambda cost: cost.seconds)
        met.append(own.seconds <= TARGET * peer.seconds and own.mib < MOST_MIB)
        cells = [f"{cost.seconds:.2f} s, {cost.mib:.0f} MiB" for cost in (own, peer)]
        print(
            f"| {name} | {' | '.join(cells)} | {own.seconds / peer.seconds:.2f} | "
            f"{TARGET}{'' if met[-1] else ' MISSED'} |",
            flush=True,
        )
    return all(met)


if __name__ == "__main__":
    os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_REGION": "us-east-1"}
    PROGRAMS.update(
        ckpt=[str(Path(sys.argv[1]).resolve())], s5cmd=[str(HERE.parents[1] / ".conda/bin/s5cmd")]
    )
    sys.exit(0 if main(HERE.parents[1] / "build", int(sys.argv[2])) else 1)
