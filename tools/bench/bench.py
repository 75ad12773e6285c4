"""Times ckpt beside the Python way and the machine's limit, and prints a Markdown table."""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

from commands import HERE, PROGRAMS, Cost, make_input, remove, run, serial_share, warm_free_memory
from folders import has_xfs, scratch_folder
from jobs import JOBS, Job

MOST_OF_BASELINE = 1.05
COLD_RUNS = 3


OWN_TABLES = {
    "DDP step": "ddp_step.py",
    "rank memory": "rank_memory.py",
    "packing": "packing.py",
    "Python module": "python_module.py",
    "S3": "object_store.py",
}


def drop_from_cache(folder: Path) -> None:
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def with_baseline(job: Job) -> str | None:
    """None also for a job with a command, an option or an input that the baseline does not know yet."""
    if "baseline" not in PROGRAMS or job.kind.startswith("llama"):
        return None
    _, command, *words = job.ours.split()
    usage = subprocess.run([*PROGRAMS["baseline"], command, "--help"], capture_output=True, text=True)
    is_known = usage.returncode == 0 and all(word in usage.stdout for word in words if word.startswith("--"))
    return job.ours.replace("ckpt", "baseline", 1) if is_known else None


def measure(job: Job, folder: Path, runs: int) -> dict[str, Cost]:
    """The best time and the largest memory of each command, over alternating runs."""
    costs: dict[str, list[Cost]] = {}
    for round_number in range(min(runs, COLD_RUNS) if job.cold else runs):
        # What ran just before has an effect, so the two builds take turns at going first.
        builds = [with_baseline(job), job.ours][:: -1 if round_number % 2 else 1]
        for command in (job.python, job.limit, *builds):
            if command:
                remove(folder / "out")
                os.sync()
                if job.cold:
                    drop_from_cache(folder)
                if "out" in job.ours.split():
                    warm_free_memory()
                costs.setdefault(command, []).append(run(command, folder))
    if job.kind == "one-tensor":
        run("snippet verify_one_tensor out", folder)
    return {
        command: Cost(min(one.seconds for one in all_runs), max(one.mib for one in all_runs))
        for command, all_runs in costs.items()
    }


def limit_name(command: str) -> str:
    return "cp; sync" if "sync" in command else re.split(" in| result", command.removeprefix("sh -c '"))[0]


def report(job: Job, size: int, costs: dict[str, Cost], serial: float) -> bool:
    """Prints the job's row, and returns whether it met its targets."""
    ours, limit, python = costs[job.ours], costs.get(job.limit or ""), costs.get(job.python or "")
    ratio = ours.seconds / (limit or python or ours).seconds
    met = ours.mib < job.most_mib and (job.target is None or ratio <= job.target)
    if job.share_of_python and python:
        met = met and ours.seconds <= job.share_of_python * python.seconds
    against = f"`{limit_name(job.limit)}` {limit.seconds:.2f} s" if job.limit and limit else "Python"
    targets = [str(job.target)] if job.target else []
    targets += [f"{job.most_mib} MiB"] if job.most_mib != Job.most_mib else []
    cells = [
        job.name,
        f"{size / 1e9:.2f} GB" if size > 1e8 else f"{size / 1e6:.0f} MB",
        f"{ours.seconds:.3f} s, {ours.mib:.0f} MiB",
        f"{serial:.0%}",
        against,
        f"{ratio:.3f}" if ratio < 0.1 else f"{ratio:.2f}",
        (", ".join(targets) or "-") + ("" if met else " MISSED"),
        f"{python.seconds:.2f} s, {python.mib:.0f} MiB" if python else "-",
    ]
    if baseline := costs.get(with_baseline(job) or ""):
        share = ours.seconds / baseline.seconds
        met = met and share <= MOST_OF_BASELINE
        cells.append(f"{share:.2f}{'' if share <= MOST_OF_BASELINE else ' SLOWER'}")
    print(f"| {' | '.join(cells)} |", flush=True)
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2, help="the size of each input (default: 2)")
    parser.add_argument("--runs", type=int, default=9, help="alternating runs of each command (default: 9)")
    parser.add_argument("--only", default="", help="run the jobs whose names match this pattern")
    parser.add_argument("--folder", type=Path, default=HERE.parents[1] / "build", help="where the files go")
    parser.add_argument(
        "--baseline", type=Path, help="another build of ckpt; no job may be 5%% slower than with it"
    )
    options = parser.parse_args()
    if options.baseline:
        PROGRAMS["baseline"] = [str(options.baseline.resolve())]
    jobs = [job for job in JOBS if re.search(options.only, job.name)]
    scripts = [script for name, script in OWN_TABLES.items() if re.search(options.only, name)]
    if not (jobs or scripts) or options.runs < 1:
        parser.error("that leaves nothing to run")

    if jobs:
        more = " Of the baseline |" if options.baseline else ""
        print(f"| Job | Input | ckpt | Serial | Against | Ratio | Target | The Python way |{more}")
        print("|---" * (9 if more else 8) + "|")
    met = []
    for kind, on_xfs in dict.fromkeys((job.kind, job.on_xfs) for job in jobs):
        own = [job for job in jobs if (job.kind, job.on_xfs) == (kind, on_xfs)]
        if on_xfs and not has_xfs():
            print(f"{own[0].name} is left out, since it needs root and mkfs.xfs.", file=sys.stderr)
            continue
        wanted = int(own[0].size or options.gigabytes * 1e9)
        with scratch_folder(options.folder, on_xfs, room=6 * wanted) as folder:
            size = make_input(kind, wanted, folder)
            for job in own:
                costs = measure(job, folder, options.runs)
                remove(folder / "out")
                met.append(report(job, size, costs, serial_share(job.ours, folder)))
    for script in scripts:
        command = [sys.executable, str(HERE / script), *PROGRAMS["ckpt"], str(options.runs)]
        met.append(subprocess.run(command).returncode == 0)
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
