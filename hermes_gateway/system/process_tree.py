"""Kill everything that a child process started.

A tree is the child's session, whatever inherited its mark in the environment, and their descendants,
so neither `setsid` nor `env -i` alone gets out of it. Without /proc it is the child's process group.
This file also runs as a script, after the gateway has died, so it imports nothing of ours.
"""

import contextlib
import os
import signal
import sys

MARK = "HERMES_CHILD"


def kill_tree(leader: int | None, mark: str) -> None:
    """Kill the tree of the child with process id `leader`. Without that id, only its mark is searched for."""
    # All are stopped first: a dead parent's children cannot be traced, and a running one can start more.
    stopped: set[int] = set()
    for _ in range(20):
        if not (found := tree_members(leader, mark) - stopped):
            break
        for pid in found:
            send_signal(pid, signal.SIGSTOP)
        stopped |= found
    for pid in (-leader, *stopped) if leader else stopped:
        send_signal(pid, signal.SIGKILL)


def send_signal(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def tree_members(leader: int | None, mark: str | None = None) -> set[int]:
    members: list[int] = []
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else ()):
        with contextlib.suppress(OSError, ValueError):
            _, parent, _, session = read_proc(name, "stat").rpartition(b")")[2].split()[:4]
            children.setdefault(int(parent), []).append(int(name))
            if int(session) == leader or (mark and f"{MARK}={mark}\0".encode() in read_proc(name, "environ")):
                members.append(int(name))
    for pid in members:
        members.extend(children.pop(pid, ()))
    return set(members)


def read_proc(pid: int | str, name: str) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
        return file.read()


if __name__ == "__main__":
    for tree in sys.argv[1:]:
        leader, _, mark = tree.partition(":")
        kill_tree(int(leader) if leader else None, mark)
