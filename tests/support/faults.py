"""Runs the real binary with tests/faults/inject.cpp preloaded."""

import os
import shutil
import signal
import subprocess

import torch

from program import BINARY

INJECTOR = str(BINARY.with_name("inject-faults.so"))


def save_run(path, seed):
    torch.manual_seed(seed)
    state = {"state": {0: {"momentum_buffer": torch.randn(3)}}, "param_groups": [{"params": [0]}]}
    torch.save({"model": {"module.a": torch.randn(3), "module.b": torch.arange(4)}, "optimizer": state}, path)


def heed_sigint():
    """A shell's background job inherits it as ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def start(command, fault, flag, **more):
    preloaded = {"LD_PRELOAD": INJECTOR, "CKPT_FAULT": f"{fault} {flag}"}
    words = [BINARY, *command.split(), "--threads", "1"]
    return subprocess.Popen(
        words,
        env=os.environ | preloaded | more,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        preexec_fn=heed_sigint,
    )


def stopped_at(command, fault, flag):
    run = start(command, f"{fault} {-signal.SIGSTOP}", flag)
    assert os.WIFSTOPPED(os.waitpid(run.pid, os.WUNTRACED)[1])
    return run


def finish(run):
    run.send_signal(signal.SIGCONT)
    return run.communicate()[1].decode()


def can_mount():
    return (
        shutil.which("unshare")
        and subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode == 0
    )
