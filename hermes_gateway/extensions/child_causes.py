"""Carrying the chain of causes through a child's environment, so that a loop by way of `hermes` is cut.

Extensions start processes themselves, and `os.environ` is shared by all their threads. So the chain
is added where a process is started.
"""

import functools
import json
import os
import subprocess
from typing import Any

import msgspec

from hermes_gateway.compat import host_api
from hermes_gateway.hooks import CAUSE_VARIABLE
from hermes_gateway.hooks.call import CauseLink, Scope, cause
from hermes_gateway.hooks.extension import Extension, Kind


def written() -> str:
    """The current chain, as one line for each link."""
    links = ((it.extension.kind, it.extension.id, it.extension.name, it.event) for it in cause.get())
    # Not msgspec, which refuses the lone surrogates that a folder's name can hold.
    return "\n".join(map(json.dumps, links))


def adopt(caused_by: str) -> None:
    """Go on with a chain that was written in another process."""
    links = (msgspec.convert(json.loads(line), tuple[Kind, str, str, str]) for line in caused_by.splitlines())
    cause.set(
        tuple(
            CauseLink(Extension(kind=kind, id=id_, name=name), event, Scope(), direct=False)
            for kind, id_, name, event in links
        )
    )


async def send(target: str, text: str, origin: str, caused_by: str = "") -> dict[str, Any]:
    """For the control socket. `caused_by` is what the caller found in its environment."""
    adopt(caused_by)
    return await host_api.host().core.messenger.send(target, text, origin)


@functools.cache
def pass_on() -> None:
    """From now on. `subprocess.run`, `os.popen` and asyncio's subprocesses all make a `Popen`."""
    start, system = subprocess.Popen.__init__, os.system

    @functools.wraps(start)
    def start_with_chain(*arguments: Any, **options: Any) -> None:
        if chain := written():
            given = options.get("env")
            options["env"] = {**(os.environ if given is None else given), CAUSE_VARIABLE: chain}
        start(*arguments, **options)

    def system_with_chain(command: Any) -> int:
        import shlex

        export = f"export {CAUSE_VARIABLE}={shlex.quote(chain)}; " if (chain := written()) else ""
        return system(export + os.fsdecode(command))

    subprocess.Popen.__init__ = start_with_chain  # type: ignore[method-assign]
    os.system = system_with_chain
