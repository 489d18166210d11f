"""Runs a command whose output is a pseudo-terminal, with that as its input and its own terminal."""

import fcntl
import os
import signal
import sys
import termios


def main() -> None:
    os.dup2(1, 0)
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
        signal.signal(number, signal.SIG_DFL)
    os.execvp(sys.argv[1], sys.argv[1:])
