"""Ctrl-C ends a command at once, quietly, and with nothing half written."""

import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from topojax_hardware.files import abandon_unfinished

INTERRUPTED = 128 + signal.SIGINT
GRACE_S = 2.0
"""For the command to end by itself. Every file is written so as to survive a kill after that."""


@contextmanager
def prompt_interrupts() -> Iterator[None]:
    """Python alone would wait for XLA to end its work, and loses a Ctrl-C in a callback.

    Not for `topojax-rig`, which must have as long as it takes to disarm.
    """
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield  # as for a job in the background, which ignores Ctrl-C
        return
    interrupted, ended = threading.Event(), threading.Event()

    def interrupt(*_: Any) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # a second one would stop the cleaning up
        sys.unraisablehook = lambda _: None
        raise KeyboardInterrupt

    # A signal's number is written here at once, even while the main thread is inside XLA.
    signals, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    before = signal.set_wakeup_fd(wakeup.fileno())
    threading.Thread(target=_watch, args=(signals, ended), daemon=True).start()
    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        if interrupted.is_set():  # whatever error a library made of it, as they do in an import
            with suppress(OSError):
                sys.stdout.flush()
            # Python's own ending waits for a compilation on XLA's thread, which then crashes.
            os._exit(INTERRUPTED)
        ended.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.set_wakeup_fd(before)
        wakeup.close()


def _watch(signals: socket.socket, ended: threading.Event) -> None:
    with signals:
        heard = bytes([signal.SIGINT]) in iter(lambda: signals.recv(1), b"")
    if heard and not ended.wait(GRACE_S):
        try:
            abandon_unfinished()
            if os.isatty(2):
                os.write(2, b"\x1b[?25h\n")  # a progress bar has hidden the cursor
        finally:
            os._exit(INTERRUPTED)
