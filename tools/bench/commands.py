"""Runs the commands that the benchmark times, and those that make its inputs."""

import mmap
import os
import re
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
GNU_TIME = str(HERE.parents[1] / ".conda/bin/time")


@dataclass(frozen=True)
class Cost:
    seconds: float
    mib: float


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def warm_free_memory() -> None:
    """A virtual machine gives idle free pages back to its host, and touching them again is very slow."""
    for advice in (mmap.MADV_NOHUGEPAGE, mmap.MADV_HUGEPAGE):
        with mmap.mmap(-1, 3 << 30, mmap.MAP_PRIVATE) as pages:
            pages.madvise(advice)
            pages[:: mmap.PAGESIZE] = bytes(len(pages) // mmap.PAGESIZE)


def run(command: str, folder: Path) -> Cost:
    """Linux counts a parent's memory into its child's peak, so the parent is the tiny GNU time."""
    program, *arguments = shlex.split(command)
    with tempfile.TemporaryFile() as errors, tempfile.NamedTemporaryFile("r") as peak:
        start = time.perf_counter()
        child = subprocess.run(
            [
                GNU_TIME,
                "--quiet",
                "--format=%M",
                f"--output={peak.name}",
                *PROGRAMS.get(program, [program]),
                *arguments,
            ],
            cwd=folder,
            stdout=subprocess.DEVNULL,
            stderr=errors,
        )
        seconds = time.perf_counter() - start
        errors.seek(0)
        said, kib = errors.read().decode(), int(peak.read())
    if child.returncode != (1 if command.endswith(" diff in other") else 0):
        sys.exit(f"{command} failed:\n{said}")
    if timed_itself := re.search(r"^took (\S+) s$", said, re.MULTILINE):  # after its imports
        seconds = float(timed_itself[1])
    return Cost(seconds, kib / 1024)


def serial_share(command: str, folder: Path) -> float:
    """The share of the CPU time that the program spends with only one thread, sampled every millisecond."""
    program, *arguments = shlex.split(command)
    words = [*PROGRAMS[program], *arguments]
    with subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        process = Path(f"/proc/{child.pid}")
        alone = earlier = 0.0
        while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
            used = int((process / "schedstat").read_text().split()[0]) / 1e9
            alone += used - earlier if len(list((process / "task").iterdir())) == 1 else 0
            earlier = used
            time.sleep(0.001)
    return alone / (ended[2].ru_utime + ended[2].ru_stime)


def make_input(kind: str, size: int, folder: Path) -> int:
    """Returns the size that it came to."""
    is_synthetic = kind.startswith(("large", "fp8", "transposed", "layers-", "ranks-", "tensors-"))
    script = "synthetic.py" if is_synthetic else "make_input.py"
    script = "language_models.py" if kind.startswith("llama") else script
    run(shlex.join(["python", str(HERE / script), kind, str(size), "in"]), folder)
    size = sum(
        {path.stat().st_ino: path.stat().st_size for path in folder.rglob("*") if path.is_file()}.values()
    )
    if kind == "ddp":
        shutil.copy(folder / "in", folder / "copy")
        run("snippet scale in other", folder)
        run("snippet new_head in new", folder)
    if kind == "fp8":
        run("ckpt convert in result --dequantize --format safetensors", folder)
    return size
