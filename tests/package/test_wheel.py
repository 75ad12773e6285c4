"""The wheel, in a new virtual environment far from the checkout."""

import os
import sys
import zipfile
from pathlib import Path

import pytest

from installed import assert_does_the_main_jobs, assert_has_the_samples_weights, run
from program import ROOT


@pytest.fixture(scope="module")
def wheel():
    for old in ROOT.glob("build/wheels/*-abi3-*.whl"):
        old.unlink()
    run(ROOT / "tools/build-wheels.sh", "3.12", env=os.environ)
    (wheel,) = ROOT.glob("build/wheels/*-abi3-*.whl")
    return wheel


@pytest.fixture(scope="module")
def environment(wheel, tmp_path_factory):
    """It has nothing but the wheel."""
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", "--no-index", wheel)
    return folder


def test_it_is_small_portable_and_typed(wheel):
    assert "manylinux_2_17" in wheel.name
    assert wheel.stat().st_size < 15e6
    assert {"libckpt/py.typed", "libckpt/_native.pyi", "libckpt/_commands.py"} <= set(
        zipfile.ZipFile(wheel).namelist()
    )


def test_it_carries_the_licences_of_what_it_bundles(wheel):
    packages = {name.split("/")[2] for name in zipfile.ZipFile(wheel).namelist() if "/licenses/" in name}
    assert {"nanobind", "robin_map", "libcurl", "openssl", "aws-c-auth", "gcc"} <= packages


def test_its_program_and_its_module_do_the_main_jobs_without_pytorch(environment):
    assert_does_the_main_jobs(environment / "bin/ckpt")
    script = """if True:
        import libckpt
        libckpt.consolidate("fsdp", "by-module.pt")
        with libckpt.open("ddp.pt", strip_prefix=True) as lazy:
            libckpt.save(lazy, "streamed.pt")
    """
    run(environment / "bin/python", "-c", script, env={})
    assert Path("by-module.pt").read_bytes() == Path("full.pt").read_bytes()
    assert_has_the_samples_weights("streamed.pt")


def test_it_needs_only_glibc(environment):
    (package,) = environment.glob("lib/*/site-packages/libckpt")
    for file in package / "bin/ckpt", package / "_native.abi3.so":
        lines = run("ldd", file).stdout.splitlines()
        outside = {
            line.split(".")[0].strip() for line in lines if "=>" in line and str(environment) not in line
        }
        assert outside <= {"libc", "libdl", "libm", "libpthread", "libresolv", "librt", "libz"}


def test_it_says_how_to_get_the_trainer(environment):
    assert "trainer's archive" in run(environment / "bin/ckpt", "train", code=2).stderr


def test_a_build_by_pip_names_the_missing_packages():
    hidden = "-DCMAKE_IGNORE_PATH=/usr/include;/include"
    said = run("cmake", "-S", ROOT, "-B", "build", "-DSKBUILD=2", hidden, code=1).stderr
    assert "apt-get install libcli11-dev" in said
