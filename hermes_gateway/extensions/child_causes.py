"""Carry the chain of causes from one process to another, so that a loop by way of `hermes` is cut.

The chain travels as text, in the variable `HERMES_CAUSED_BY` and then over the control socket.

Hooks and plugins start processes by themselves, so the gateway cannot build those environments. Instead,
an audit hook, which Python calls just before it starts a process, writes the variable into the environment
that is about to be used. It is installed only once the user's own code runs in this process.
"""

import contextlib
import functools
import json
import os
import sys
import threading
import time
import traceback
from collections.abc import MutableMapping
from types import CodeType
from typing import Any

import msgspec

from hermes_gateway.extensions.sender import Sender
from hermes_gateway.hooks import CAUSE_VARIABLE
from hermes_gateway.hooks.call import CauseLink, Scope, cause
from hermes_gateway.hooks.extension import Extension, Kind

#: The longest that a thread is taken to need from the audit hook to the start of its process.
START_SECONDS = 0.05

#: The chain of code that has none of its own, such as a thread that a hook started.
_process_chain = os.environ.get(CAUSE_VARIABLE, "")
#: The threads that may not have read `os.environ` yet, each with the function that will, and a deadline.
_starting: dict[int, tuple[CodeType, float]] = {}
_lock = threading.Lock()


def current_chain_text() -> str:
    """Return the current chain as text, with one line for each link."""
    links = ((it.extension.kind, it.extension.id, it.extension.name, it.event) for it in cause.get())
    # msgspec would refuse the lone surrogates that a folder's name can hold.
    return "\n".join(map(json.dumps, links))


def adopt(caused_by: str) -> None:
    """Make a chain that was written in another process the current one."""
    links = (msgspec.convert(json.loads(line), tuple[Kind, str, str, str]) for line in caused_by.splitlines())
    cause.set(
        tuple(
            CauseLink(Extension(kind=kind, id=id_, name=name), event, Scope(), direct=False)
            for kind, id_, name, event in links
        )
    )


def adopt_inherited() -> None:
    """Go on with the chain of the extensions that ran this `hermes` command, if any did."""
    if _process_chain:
        adopt(_process_chain)
        pass_to_children()


def set_process_chain(caused_by: str) -> None:
    """Give this chain to every process that this one starts. It is for a process that serves one call."""
    global _process_chain
    _process_chain = os.environ[CAUSE_VARIABLE] = caused_by
    pass_to_children()


async def send(messenger: Sender, target: str, text: str, origin: str, caused_by: str = "") -> dict[str, Any]:
    """Send a message for a `hermes` command, as a consequence of the extensions that ran the command."""
    adopt(caused_by)
    return await messenger.send(target, text, origin)


@functools.cache
def pass_to_children() -> None:
    """Give each later child process the chain of the code that starts it. Call it on the main thread."""
    # Changing a variable is safe while other threads read the environment, but adding one is not.
    os.environ.setdefault(CAUSE_VARIABLE, "")
    # A forked child would otherwise inherit a lock that nobody there releases.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
    sys.addaudithook(_before_start)


def _before_start(event: str, arguments: tuple[Any, ...]) -> None:
    # `os.popen` and asyncio's subprocesses make a `Popen` too.
    if event not in ("subprocess.Popen", "os.system"):
        return
    chain = current_chain_text() or _process_chain
    given = arguments[3] if event == "subprocess.Popen" else None
    if given is None or given is os.environ or given is os.environb:
        _set_shared_variable(chain, sys._getframe(1).f_code)
        if chain != _process_chain:
            # Left in place, it would be inherited by a process that C code starts for some other reason.
            reset = threading.Timer(START_SECONDS, lambda: _set_shared_variable(_process_chain, None))
            with contextlib.suppress(RuntimeError):  # Python is exiting.
                reset.start()
    elif isinstance(given, MutableMapping) and given.get(CAUSE_VARIABLE, "") != chain:
        given[CAUSE_VARIABLE] = chain


def _set_shared_variable(chain: str, starter: CodeType | None) -> None:
    """Put the chain into `os.environ`, and keep it there while the function `starter` starts a process."""
    _starting.pop(threading.get_ident(), None)
    with _lock:
        if os.environ.get(CAUSE_VARIABLE) != chain:
            # Python tells nobody when a process has started, so there is no event to wait for.
            while any(map(_is_starting, list(_starting))):
                time.sleep(0.001)
            _starting.clear()
            os.environ[CAUSE_VARIABLE] = chain
        if starter:
            _starting[threading.get_ident()] = starter, time.monotonic() + START_SECONDS


def _is_starting(thread: int) -> bool:
    starter, deadline = _starting.get(thread, (None, 0.0))
    top = sys._current_frames().get(thread) if time.monotonic() < deadline else None
    return top is not None and any(frame.f_code is starter for frame, _ in traceback.walk_stack(top))
