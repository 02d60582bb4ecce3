"""Carry the chain of causes from one process to another, so that a loop by way of `hermes` is cut.

The chain travels as text: in a child's environment, through `spawn_log`, and over the control socket.
"""

import functools
import json
from typing import Any

import msgspec

from hermes_gateway.extensions import spawn_log
from hermes_gateway.extensions.sender import Sender
from hermes_gateway.hooks.call import CauseLink, Scope, cause
from hermes_gateway.hooks.extension import Extension, Kind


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


async def send(messenger: Sender, target: str, text: str, origin: str, caused_by: str = "") -> dict[str, Any]:
    """Send a message for a `hermes` command, as a consequence of the extensions that ran the command."""
    adopt(caused_by)
    return await messenger.send(target, text, origin)


@functools.cache
def start_spawn_log() -> None:
    """Let the processes that this one starts from here on find out the chain that started them."""
    spawn_log.start(current_chain_text)
