"""Signals, threads, forks and the interpreter's exit."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import libckpt
from judge import assert_same, load
from libckpt import _pickling, _progress
from program import ROOT, ckpt, files_here


def run_python(script):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "build/python")}
    return subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True
    )


def test_importing_it_imports_no_framework():
    script = "import libckpt, sys; libckpt.hash; libckpt.load; print({'torch', 'numpy'} & set(sys.modules))"
    assert run_python(script).stdout == "set()\n"


def test_all_public_names_exist_and_are_documented():
    assert all(getattr(libckpt, name).__doc__ for name in dir(libckpt))
    assert ckpt("--version").stdout == f"ckpt {libckpt.__version__}\n"


def test_ctrl_c_stops_a_save_and_leaves_the_old_file(monkeypatch):
    """The storage's reader waits for the handler, which therefore has to run during the call."""
    libckpt.save({}, "out.pt")
    before, is_handled, reads = files_here(), threading.Event(), []

    def interrupt(*_):
        is_handled.set()
        raise KeyboardInterrupt

    def slow_storage(storage):
        def copy(*_):
            reads.append(None)
            if not is_handled.is_set():
                os.kill(os.getpid(), signal.SIGUSR1)
                assert is_handled.wait(60)

        return _pickling._native.device_memory(storage.nbytes(), copy)

    monkeypatch.setattr(_pickling, "bytes_of", slow_storage)
    previous = signal.signal(signal.SIGUSR1, lambda *_: is_handled.is_set() or interrupt())
    with pytest.raises(KeyboardInterrupt):
        libckpt.save({"weight": torch.empty(1 << 28)}, "out.pt", threads=1)
    signal.signal(signal.SIGUSR1, previous)
    assert files_here() == before
    assert len(reads) < 2048


def test_progress_reaches_a_function_or_a_bar(capsys, monkeypatch):
    seen = []
    libckpt.save({"weight": torch.zeros(1000, 1000)}, "in.pt")
    libckpt.load("in.pt", progress=lambda *step: seen.append(step))
    assert seen[-1] == (4_000_000, 4_000_000)
    monkeypatch.setattr(_progress._Bar, "SECONDS_BEFORE_SHOWING", 0)
    libckpt.convert("in.pt", "out.pt", progress=True)
    assert "[########################] 0.00 of 0.00 GB" in capsys.readouterr().err


def test_threads_share_an_open_checkpoint_and_save_at_once():
    torch.save(weights := {str(index): torch.randn(300, 300).t() for index in range(8)}, "in.pt")
    lazy = libckpt.open("in.pt")

    def copy(key):
        libckpt.save({other: lazy[other][1:] for other in lazy}, key)
        return libckpt.load(key)

    with ThreadPoolExecutor(4) as pool:
        for got in pool.map(copy, weights):
            assert_same({key: tensor[1:] for key, tensor in weights.items()}, got)


def test_a_forked_child_reads_what_its_parent_opened_and_takes_nothing_from_it():
    """The content of a compressed file lies in scratch space, which both processes then share."""
    torch.save(want := {"weight": torch.randn(3000, 3000)}, "in.pt")
    subprocess.run(["gzip", "-1", "in.pt"], check=True)
    lazy = libckpt.open("in.pt.gz")
    saving = libckpt.save(want, "parent.pt", background=True)

    def child():
        libckpt.save(lazy, "child.pt", background=True)
        lazy.close()

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(120)
    saving.result()
    assert_same(want, load("child.pt"))
    assert_same(want["weight"], lazy["weight"].read())


def test_saves_finish_before_the_interpreter_exits():
    done = run_python("""if True:
        import atexit, libckpt, torch
        atexit.register(lambda: libckpt.save({"last": 1}, "at-exit.pt"))
        libckpt.save({"weight": torch.ones(5000, 5000)}, "out.pt", background=True)
    """)
    assert done.stderr == ""
    assert load("out.pt")["weight"].sum() == 25e6
    assert load("at-exit.pt") == {"last": 1}


def test_a_background_save_in_an_exit_handler_is_finished():
    run_python("""if True:
        import atexit, libckpt
        atexit.register(libckpt.save, {"step": 3}, "out.pt", background=True)
    """)
    assert load("out.pt") == {"step": 3}


def test_the_interpreter_may_exit_while_a_daemon_thread_saves():
    torch.save({"a": torch.zeros(5_000_000)}, "in.pt")
    done = run_python("""if True:
        import os, threading, time, libckpt
        def save_for_ever():
            while True:
                libckpt.save(libckpt.open("in.pt", framework="numpy"), "out.pt")
        (saver := threading.Thread(target=save_for_ever, daemon=True)).start()
        while saver.is_alive() and not os.path.exists("out.pt"):
            time.sleep(0.01)
        time.sleep(0.1)
    """)
    assert (done.stderr, sorted(os.listdir())) == ("", ["in.pt", "out.pt"])


def test_a_background_save_that_cannot_work_says_so_at_once():
    with pytest.raises(FileNotFoundError):
        libckpt.save({}, "no/such/folder.pt", background=True)
    with pytest.raises(TypeError, match="snyc"):
        libckpt.save({}, "out.pt", background=True, snyc=True)
