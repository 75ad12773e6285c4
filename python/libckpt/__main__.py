"""Runs the `ckpt` program that the package carries."""

import os
import signal
import sys


def main() -> None:
    program = os.path.join(os.path.dirname(__file__), "bin", "ckpt")
    # Python ignores this signal, and the program would inherit that and complain about a closed pipe.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(program, ["ckpt", *sys.argv[1:]])


if __name__ == "__main__":
    main()
