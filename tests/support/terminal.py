"""Runs a program on a terminal of a given width."""

import contextlib
import os
import subprocess
import termios


def on_terminal(words, columns, **environment):
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    output = b""
    with subprocess.Popen(words, stdout=theirs, stderr=theirs, env={"TERM": "xterm", **environment}):
        os.close(theirs)
        with contextlib.suppress(OSError):  # how Linux says that the other side has closed
            while more := os.read(ours, 65536):
                output += more
    os.close(ours)
    return output.decode().replace("\r\n", "\n")
