"""Times ckpt beside the Python way and the machine's limit, and prints a Markdown table."""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
PROGRAMS = {
    "ckpt": [str(HERE.parents[1] / "build/bin/ckpt")],
    "python": [sys.executable],
    "snippet": [sys.executable, str(HERE / "python_way.py")],
}
MOST_MIB = 128
ONE_TENSOR_BYTES = 5 << 30
PYTHON_RUNS = 3


@dataclass(frozen=True)
class Job:
    """Commands run in a folder where the input is `in` and a copy of it `copy`, and may write `out`."""

    name: str
    kind: str
    ours: str
    limit: str | None
    python: str | None
    target: float | None = None  # the most that ours may take of the limit's time, or else of Python's


ZERO_TO_FP32 = "python in/zero_to_fp32.py in out"
TO_UNIVERSAL = "snippet universal in out"
SHA256 = "openssl dgst -sha256 in"
JOBS = [
    Job("strip-prefix", "ddp", "ckpt strip-prefix in out", "cp in out", "snippet strip in out", 1.25),
    Job(
        "convert to bfloat16",
        "ddp",
        "ckpt convert in out --dtype bfloat16",
        "cp in out",
        "snippet cast in out",
    ),
    Job("inspect", "ddp", "ckpt inspect in", None, "snippet inspect in", 0.05),
    Job("diff, equal files", "ddp", "ckpt diff in copy", "cat in copy", "snippet diff in copy", 1.1),
    Job("check", "ddp", "ckpt check in", "cat in", "snippet check in"),
    Job("hash", "ddp", "ckpt hash in", SHA256, None),
    Job("hash --weights", "ddp", "ckpt hash --weights in", SHA256, "snippet digest in", 0.7),
    Job(
        "consolidate DCP", "dcp", "ckpt consolidate in out", "cp -r in out", "snippet consolidate in out", 1.5
    ),
    Job("consolidate ZeRO-2", "zero2", "ckpt consolidate in out", "cp -r in out", ZERO_TO_FP32, 1.5),
    Job("consolidate ZeRO-3", "zero3", "ckpt consolidate in out", "cp -r in out", ZERO_TO_FP32, 1.5),
    Job("reshard DCP to DeepSpeed", "dcp", "ckpt reshard in out --to deepspeed", "cp -r in out", None, 1.5),
    Job(
        "reshard ZeRO-2 to DeepSpeed",
        "zero2",
        "ckpt reshard in out --to deepspeed",
        "cp -r in out",
        TO_UNIVERSAL,
        1.5,
    ),
    Job(
        "reshard ZeRO-3 to DeepSpeed",
        "zero3",
        "ckpt reshard in out --to deepspeed",
        "cp -r in out",
        TO_UNIVERSAL,
        1.5,
    ),
    Job(
        "reshard ZeRO-3 to DCP",
        "zero3",
        "ckpt reshard in out --to dcp --world-size 6",
        "cp -r in out",
        None,
        1.5,
    ),
    Job("strip-prefix, one tensor", "one-tensor", "ckpt strip-prefix in out", "cp in out", None),
]
OWN_TABLES = {"DDP step": "ddp_step.py", "rank memory": "rank_memory.py", "packing": "packing.py"}


@dataclass(frozen=True)
class Cost:
    seconds: float
    mib: float


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def run(command: str, folder: Path) -> Cost:
    """Linux counts this process's own memory, about 12 MiB, as the least that a child used."""
    program, *arguments = shlex.split(command)
    with tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        child = subprocess.Popen(
            [*PROGRAMS.get(program, [program]), *arguments],
            cwd=folder,
            stdout=subprocess.DEVNULL,
            stderr=errors,
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        if status != 0:
            errors.seek(0)
            sys.exit(f"{command} failed:\n{errors.read().decode()}")
    return Cost(seconds, usage.ru_maxrss / 1024)


def measure(job: Job, folder: Path, runs: int) -> dict[str, Cost]:
    """The best time and the largest memory of each command, over alternating runs."""
    costs: dict[str, list[Cost]] = {}
    for round_number in range(runs):
        for command in (job.python if round_number < PYTHON_RUNS else None, job.limit, job.ours):
            if command:
                remove(folder / "out")
                os.sync()
                costs.setdefault(command, []).append(run(command, folder))
    if job.kind == "one-tensor":
        run("snippet verify_one_tensor out", folder)
    return {
        command: Cost(min(one.seconds for one in all_runs), max(one.mib for one in all_runs))
        for command, all_runs in costs.items()
    }


def report(job: Job, size: int, costs: dict[str, Cost]) -> bool:
    """Prints the job's row, and returns whether it met its targets."""
    ours, limit, python = costs[job.ours], costs.get(job.limit or ""), costs.get(job.python or "")
    ratio = ours.seconds / (limit or python or ours).seconds
    met = ours.mib < MOST_MIB and (job.target is None or ratio <= job.target)
    against = f"`{job.limit.split(' in')[0]}` {limit.seconds:.2f} s" if job.limit and limit else "Python"
    cells = [
        job.name,
        f"{size / 1e9:.2f} GB",
        f"{ours.seconds:.3f} s, {ours.mib:.0f} MiB",
        against,
        f"{ratio:.3f}" if ratio < 0.1 else f"{ratio:.2f}",
        f"{job.target or '-'}{'' if met else ' MISSED'}",
        f"{python.seconds:.1f} s, {python.mib:.0f} MiB" if python else "-",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return met


def make_input(kind: str, size: int, folder: Path) -> int:
    """Returns the size that it came to."""
    size = ONE_TENSOR_BYTES if kind == "one-tensor" else size
    run(shlex.join(["python", str(HERE / "make_input.py"), kind, str(size), "in"]), folder)
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    if kind == "ddp":
        shutil.copy(folder / "in", folder / "copy")
    return size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2, help="the size of each input (default: 2)")
    parser.add_argument("--runs", type=int, default=9, help="alternating runs of each command (default: 9)")
    parser.add_argument("--only", default="", help="run the jobs whose names contain this")
    parser.add_argument("--folder", type=Path, default=HERE.parents[1] / "build", help="where the files go")
    options = parser.parse_args()
    jobs = [job for job in JOBS if options.only in job.name]
    scripts = [script for name, script in OWN_TABLES.items() if options.only in name]
    if not (jobs or scripts) or options.runs < 1:
        parser.error("that leaves nothing to run")

    if jobs:
        print("| Job | Input | ckpt | Against | Ratio | Target | The Python way |")
        print("|---|---|---|---|---|---|---|")
    met = []
    for kind in dict.fromkeys(job.kind for job in jobs):
        with tempfile.TemporaryDirectory(dir=options.folder) as name:
            size = make_input(kind, int(options.gigabytes * 1e9), Path(name))
            met += [
                report(job, size, measure(job, Path(name), options.runs)) for job in jobs if job.kind == kind
            ]
    for script in scripts:
        command = [sys.executable, str(HERE / script), *PROGRAMS["ckpt"], str(options.runs)]
        met.append(subprocess.run(command).returncode == 0)
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
