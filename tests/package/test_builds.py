"""The ways in which a C++ developer gets the library, and the build without conda."""

import os
import sys
from pathlib import Path

import pytest

from installed import CONDA, SYSTEM, assert_does_the_main_jobs, assert_rewrites, run
from judge import load
from program import ROOT

JOBS = len(os.sched_getaffinity(0))


def test_the_samples_build_against_the_installed_package():
    cmake = CONDA / "bin/cmake"
    run(cmake, "--install", ROOT / "build", "--prefix", "first place")
    prefix = Path("first place").rename("prefix").resolve()
    compiler = next(CONDA.glob("bin/*-conda-linux-gnu-g++"))
    settings = [f"-DCMAKE_PREFIX_PATH={prefix};{CONDA}", f"-DCMAKE_CXX_COMPILER={compiler}"]
    run(cmake, "-S", prefix / "share/doc/ckpt/samples", "-B", "samples", "-G", "Ninja", *settings)
    run(cmake, "--build", "samples", "-j", JOBS)

    assert_does_the_main_jobs(prefix / "bin/ckpt")
    assert_rewrites("samples/rewrite-checkpoint")
    name, _, total = run("samples/read-tensors", "ddp.pt").stdout.splitlines()[0].partition(" sum ")
    assert name == "model/module.0.weight float32 [16, 8]"
    assert float(total) == pytest.approx(load("ddp.pt")["model"]["module.0.weight"].sum().item(), rel=1e-4)
    run("samples/resume-in-libtorch", "fsdp", "next.pt")
    assert load("next.pt")["optimizer"]["state"][0]["step"] == 4
    assert "at step 1" in run(prefix / "bin/ckpt", "train", "--steps", "1", "--out", "run", env={}).stdout


def test_the_system_preset_finds_the_system_s_packages():
    run("cmake", "-S", ROOT, "--preset", "system", "-B", "system")
    assert str(CONDA) not in Path("system/build.ninja").read_text()


def test_a_project_fetches_the_last_commit_and_builds_it_with_the_system_s_compiler_and_packages():
    commit = run("git", "rev-parse", "HEAD", cwd=ROOT, env=os.environ).stdout.strip()
    settings = [f"-DCKPT_URL={ROOT.as_uri()}", f"-DCKPT_COMMIT={commit}"]
    settings += ["-DCMAKE_BUILD_TYPE=Release", "-DCKPT_WERROR=ON", "-G", "Ninja"]
    run("cmake", "-S", ROOT / "tests/package/fetching", "-B", "project", *settings, env=os.environ | SYSTEM)
    run("cmake", "--build", "project", "-j", JOBS)
    assert not Path("project/_deps/ckpt-build/tests").exists()
    run("cmake", "--install", "project", "--prefix", "prefix")
    program = Path("prefix/bin/ckpt").resolve()
    assert str(CONDA) not in run("ldd", program).stdout
    assert_does_the_main_jobs(program)
    assert_rewrites("project/rewrite-checkpoint")
    # Its CLI11, fmt and zstd are years older than conda's.
    names = ["average", "convert", "diff", "hash", "help", "inspect", "pack", "prefix", "round_trip"]
    tests = [ROOT / f"tests/cli/test_{name}.py" for name in names]
    pytest_on_all_cores = [sys.executable, "-m", "pytest", "-q", "--numprocesses", JOBS]
    run(*pytest_on_all_cores, *tests, env=os.environ | {"CKPT_BINARY": str(program)})


def test_the_library_alone_needs_no_cli11():
    settings = ["-DCKPT_BUILD_PROGRAM=OFF", "-DCMAKE_DISABLE_FIND_PACKAGE_CLI11=ON"]
    run("cmake", "-S", ROOT, "--preset", "system", "-B", "library", *settings)
    assert "libckpt.a" in Path("library/build.ninja").read_text()
