"""Runs clang-tidy on each source file that has changed since it last passed: tidy.py BUILD_FOLDER"""

import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CONFIG = Path(__file__).parents[1] / ".clang-tidy"


class Unit:
    """One entry of compile_commands.json, with a record of its last pass."""

    def __init__(self, build: Path, entry: dict[str, str]) -> None:
        self.build, self.file, self.command = build, entry["file"], entry["command"]
        name = hashlib.sha256(self.file.encode()).hexdigest()
        self.includes, self.passed = build / "tidy" / f"{name}.d", build / "tidy" / f"{name}.passed"

    def fingerprint(self) -> str:
        """Covers all that decides the result: the command, the checks and every file that was included."""
        names = self.includes.read_text().replace("\\\n", " ").partition(": ")[2].split()
        digest = hashlib.sha256(self.command.encode())
        for path in (CONFIG, *map(Path, names)):
            digest.update(path.read_bytes() if path.exists() else b"missing")
        return digest.hexdigest()

    def passes(self) -> bool:
        if self.passed.exists() and self.passed.read_text() == self.fingerprint():
            return True
        # Parsing takes most of the time, so a template is parsed only in the files that use it.
        extra = ["-Wno-unknown-warning-option", "-fdelayed-template-parsing", f"-Wp,-MMD,{self.includes}"]
        command = ["clang-tidy", "-p", str(self.build), "--quiet", f"--config-file={CONFIG}", self.file]
        self.passed.unlink(missing_ok=True)
        done = subprocess.run(
            [*command, *(f"--extra-arg={flag}" for flag in extra)], capture_output=True, text=True
        )
        if done.returncode == 0:
            self.passed.write_text(self.fingerprint())
        else:
            print(done.stdout, done.stderr, sep="", flush=True)
        return done.returncode == 0


if __name__ == "__main__":
    build = Path(sys.argv[1]).resolve()
    (build / "tidy").mkdir(exist_ok=True)
    # The slow files, which hold all LibTorch code, come last in the list and should start first.
    listed = reversed(json.loads((build / "compile_commands.json").read_text()))
    entries = [entry for entry in listed if "/.conda/" not in entry["file"]]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(Unit.passes, (Unit(build, entry) for entry in entries)))
    sys.exit(0 if all(results) else 1)
