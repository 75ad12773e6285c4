"""Peak RSS of a rank under each strategy, on a model that is mostly parameters: rank_memory.py CKPT"""

import json
import os
import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

RANKS = 4
WIDTH = 2048
LAYERS = 20


def peak_mib(ckpt: str, strategy: str, width: int) -> float:
    """Over 3 steps and a save. wait4 reports the largest of the processes that the child waited for."""
    data = {"name": "synthetic_image", "crop_size": 8, "class_ratio": 0.5, "seed": 0, "num_samples": 48}
    config = {
        "num_epochs": 1,
        "model": {"name": "mlp", "input_dim": 192, "output_dim": 2, "hidden_dims": [width] * (LAYERS + 1)},
        "loss": {"name": "CrossEntropyLoss"},
        "dataset": {"train": data | {"batchsize_per_replica": 4}},
        "optimizer": {"name": "adam", "lr": 1e-4},
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config))
        arguments = [
            "train",
            "config.json",
            "--strategy",
            strategy,
            "--nproc",
            str(RANKS),
            "--out",
            "run",
            "-q",
        ]
        _, status, usage = os.wait4(subprocess.Popen([ckpt, *arguments], cwd=folder).pid, 0)
    if status != 0:
        sys.exit(f"training under {strategy} failed")
    return usage.ru_maxrss / 1024


def main(ckpt: str) -> bool:
    peaks = {strategy: peak_mib(ckpt, strategy, WIDTH) for strategy in ("ddp", "zero", "fsdp")}
    print(
        f"\n| Peak RSS of a rank, {RANKS} ranks | {' | '.join(peaks)} | A tiny model |\n|---|---|---|---|---|"
    )
    cells = [f"{mib:.0f} MiB" for mib in [*peaks.values(), peak_mib(ckpt, "fsdp", RANKS)]]
    print(f"| {LAYERS * WIDTH * WIDTH * 4 >> 20} MiB of parameters, Adam | {' | '.join(cells)} |")
    return all(before > after for before, after in pairwise(peaks.values()))


if __name__ == "__main__":
    sys.exit(0 if main(sys.argv[1]) else 1)
