"""Tells whether a confined command has run at all since some moment."""

import os
import re

_MAX_THREADS = 2000
_STATE = re.compile(r"^(?:State:\s*(\S)|\w*voluntary_ctxt_switches:\s*(\d+))", re.MULTILINE)

#: For each thread, by process and thread id: its state, and how often it has left the processor.
Activity = dict[tuple[int, str], str]


def activity_at_rest(pid: int) -> Activity | None:
    """Return a value that changes when a thread of the process or its descendants runs, or None if one is."""
    threads = _threads(pid)
    return threads if threads and all(state[0] in "STZ" for state in threads.values()) else None


def _threads(root: int) -> Activity:
    """Return the threads of a process and its descendants. One that cannot be read counts as running."""
    threads: Activity = {}
    pending = [root]
    while pending:
        pid = pending.pop()
        try:
            for thread in os.listdir(f"/proc/{pid}/task") if len(threads) < _MAX_THREADS else ["unread"]:
                with open(f"/proc/{pid}/task/{thread}/status", errors="replace") as file:
                    threads[pid, thread] = " ".join(a or b for a, b in _STATE.findall(file.read()))
                with open(f"/proc/{pid}/task/{thread}/children") as file:
                    pending += map(int, file.read().split())
        except OSError:
            threads[pid, ""] = "R"
    return threads
