"""Leaving no zombies, above all as process 1 of a container that was started without an init.

Every orphan becomes a child of process 1, and stays a zombie until that waits for it. The gateway cannot
wait for just any child, since it would take exit statuses that `subprocess` and hooks are waiting for.
So process 1 does nothing else, and the command runs in a child of it.
"""

import contextlib
import os
import signal
import threading
from pathlib import Path
from typing import NoReturn

#: `si_code` of a signal that the kernel sent, such as the one for Ctrl-C.
_SI_KERNEL = 0x80
_FORWARDED = {signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}


def continue_in_a_child() -> None:
    """Fork, and return only in the child. The parent ends with the child's exit status."""
    # Signals are blocked before the fork, so none is missed. Process 1 gets only those it blocks or handles.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {*_FORWARDED, signal.SIGCHLD})
    if child := os.fork():
        _reap_and_forward(child)
    signal.pthread_sigmask(signal.SIG_SETMASK, before)


def reap_inherited_children() -> None:
    """Wait for the children that were left by the program which a restart replaced in this process.

    Call it before any child is started.
    """
    with contextlib.suppress(OSError):
        for child in Path("/proc/thread-self/children").read_text().split():
            threading.Thread(target=_wait_for, args=(int(child),), name="reaper", daemon=True).start()


def _wait_for(child: int) -> None:
    with contextlib.suppress(ChildProcessError):
        os.waitpid(child, 0)


def _reap_and_forward(child: int) -> NoReturn:
    while True:
        received = signal.sigwaitinfo({*_FORWARDED, signal.SIGCHLD})
        number = received.si_signo
        # A terminal sends the signals of its keys to the whole process group, so the child has those.
        is_key = received.si_code == _SI_KERNEL and number in (signal.SIGINT, signal.SIGQUIT)
        if number in _FORWARDED and not is_key:
            os.kill(child, number)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                code = os.waitstatus_to_exitcode(ended[1])
                os._exit(code if code >= 0 else 128 - code)
