"""The folders in which the benchmark's jobs run."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def has_xfs() -> bool:
    return os.geteuid() == 0 and shutil.which("mkfs.xfs") is not None


@contextmanager
def scratch_folder(parent: Path, on_xfs: bool, room: int) -> Iterator[Path]:
    """With `on_xfs`, the folder is a new file system of `room` bytes on a loop device."""
    with tempfile.TemporaryDirectory(dir=parent) as name:
        if not on_xfs:
            yield Path(name)
            return
        image, folder = Path(name, "image"), Path(name, "mounted")
        folder.mkdir()
        image.touch()
        os.truncate(image, max(room, 1 << 30))
        subprocess.run(["mkfs.xfs", "-q", image], check=True)
        subprocess.run(["mount", "-o", "loop", image, folder], check=True)
        try:
            yield folder
        finally:
            subprocess.run(["umount", folder], check=True)
