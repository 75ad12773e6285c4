"""The archives, unpacked far from the checkout."""

import json
import re
import shutil
from pathlib import Path

import pytest

from installed import CONDA, assert_does_the_main_jobs, run
from program import ROOT


@pytest.fixture(scope="module")
def archives(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archives")
    run(CONDA / "bin/cpack", "--config", ROOT / "build/CPackConfig.cmake", "-B", folder)
    program, trainer = sorted(folder.glob("*.tar.gz"), key=lambda path: len(path.name))
    return program, trainer


def unpack(*archives):
    for archive in archives:
        run("tar", "-xf", archive)
    (folder,) = Path().glob("ckpt-*")
    return Path(shutil.move(folder, "moved here")).resolve()


def test_the_program_needs_only_glibc(archives):
    folder = unpack(archives[0])
    assert_does_the_main_jobs(folder / "bin/ckpt")
    found = dict(re.findall(r"(\S+) => (.+) \(", run("ldd", folder / "bin/ckpt").stdout))
    outside = {name.split(".")[0] for name, path in found.items() if not path.startswith(str(folder))}
    assert "libc" in outside
    assert outside <= {"libc", "libdl", "libm", "libpthread", "libresolv", "librt"}
    for name in "man/man1/ckpt.1", "bash-completion/completions/ckpt", "zsh/site-functions/_ckpt":
        assert "strip" in (folder / "share" / name).read_text()


def test_each_bundled_library_comes_with_its_licence(archives):
    folder = unpack(archives[0])
    packages = [json.loads(record.read_text()) for record in CONDA.glob("conda-meta/*.json")]
    owners = {file: package["name"] for package in packages for file in package["files"]}
    bundled = {owners[f"lib/{file.name}"] for file in folder.glob("lib/ckpt/*") if not file.is_symlink()}
    assert "libcurl" in bundled
    for package in bundled:
        assert any((folder / "share/licenses/ckpt" / re.sub("libgcc|libstdcxx", "gcc", package)).iterdir())
    assert "GNU GENERAL PUBLIC LICENSE" in (folder / "share/licenses/ckpt/gcc/COPYING3").read_text()


def test_the_program_runs_on_glibc_2_17(archives):
    (loader,) = CONDA.glob("*/sysroot/lib64/ld-2.17.so")
    Path("ld.so").symlink_to(loader)
    program = unpack(archives[0]) / "bin/ckpt"
    # That loader cannot be told to run a position-independent program, so the program is told to ask for it.
    (usual,) = re.findall(r"interpreter: (.+)\]", run("readelf", "--segments", program).stdout)
    program.write_bytes(program.read_bytes().replace(usual.encode(), b"ld.so".ljust(len(usual), b"\0"), 1))
    old_system = ["env", f"LD_LIBRARY_PATH={loader.parent}"]
    assert f"{loader.parent}/libc.so.6" in run(*old_system, "LD_TRACE_LOADED_OBJECTS=1", program).stdout
    assert_does_the_main_jobs(*old_system, program)


def test_nothing_leads_back_to_the_checkout(archives):
    folder = unpack(*archives)
    for file in [*folder.glob("bin/*"), *folder.glob("lib/ckpt/*")]:
        assert str(ROOT) not in run("readelf", "--dynamic", file).stdout
        assert file.resolve().is_relative_to(folder)
    assert not any(str(ROOT) in file.read_text() for file in folder.glob("lib/cmake/ckpt/*"))


def test_without_the_trainer_it_has_its_help_and_says_what_to_unpack(archives):
    program = unpack(archives[0]) / "bin/ckpt"
    assert "--strategy" in run(program, "train", "--help", env={}).stdout
    assert "trainer's archive" in run(program, "verify", code=2, env={}).stderr


def test_the_trainer_finds_libtorch_or_says_what_it_lacks(archives):
    train = [unpack(*archives) / "bin/ckpt", "train", "--steps", "1", "--force", "--out", "run"]
    error = run(*train, code=2, env={}).stderr
    assert re.fullmatch(r"ckpt: .*needs LibTorch 2\.\d+.*cannot find .*libtorch_cpu\.so.*\n", error)
    for name, value in ("CONDA_PREFIX", CONDA), ("LD_LIBRARY_PATH", CONDA / "lib"):
        assert "wrote run/last.pt at step 1" in run(*train, env={name: str(value)}).stdout

    Path("other").mkdir()
    for name in "libtorch.so", "libtorch_cpu.so", "libc10.so":
        run("g++", "-shared", "-x", "c++", "/dev/null", "-o", f"other/{name}")
    assert "another build" in run(*train, code=2, env={"LD_LIBRARY_PATH": "other"}).stderr


@pytest.mark.parametrize("name", ["ckpt", "ckpt-train"])
def test_no_library_is_looked_for_in_the_current_folder(name):
    (folders,) = re.findall(
        r"Library r\w*path: \[(.*)\]", run("readelf", "--dynamic", ROOT / "build/bin" / name).stdout
    )
    assert all(folder.startswith(("/", "$ORIGIN/")) for folder in folders.split(":"))
