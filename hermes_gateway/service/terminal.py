"""The fake platform on the gateway's own terminal: type to it, and see each turn's events."""

import asyncio
import os
import sys
import threading
from collections.abc import Callable, Coroutine
from typing import Any

import click

from hermes_gateway.envelope import Address, Part
from hermes_gateway.hooks.call import Scope
from hermes_gateway.hooks.events import Event, ToolEvent
from hermes_gateway.hooks.unit_of_work import EventRecorder
from hermes_gateway.platforms.fake.adapter import FakeAdapter
from hermes_gateway.service.utf8_locale import terminal_encoding
from hermes_gateway.system.printable import printable


def is_attended() -> bool:
    """Whether reading standard input would reach a person, and not stop a background job."""
    try:
        return os.isatty(1) and os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


async def converse(
    adapter: FakeAdapter, recorder: EventRecorder, post: Callable[[str], Coroutine[Any, Any, object]]
) -> None:
    """Pass each typed line to `post`, and print the bot's messages and events, until cancelled."""
    loop = asyncio.get_running_loop()

    def show(text: str, **style: Any) -> None:
        click.secho(printable(text), file=sys.__stdout__, **style)

    def show_event(name: str, event: Event, scope: Scope) -> None:
        if scope.source and scope.source.platform == adapter.name:
            hooks = dict.fromkeys(route.extension.name for route in recorder.hooks.table.get(event.name, ()))
            tool = f" {event.tool_name}" if isinstance(event, ToolEvent) else ""
            handled_by = f" -> {', '.join(hooks)}" if hooks else ""
            show(f"  · {name}{tool}{handled_by}", dim=True)

    def show_message(to: Address, _id: str, part: Part) -> None:
        where = "" if to.chat_id == "owner" else f" (to {to.chat_id})"
        show(f"hermes{where}> {part.upload.path if part.upload else part.text}", bold=True)

    def read_lines() -> None:
        # It is unbuffered, since a daemon thread must not hold the lock of `sys.stdin` at exit.
        for line in open(0, "rb", buffering=0, closefd=False):  # noqa: SIM115
            if text := line.decode(terminal_encoding(), "replace").strip():
                asyncio.run_coroutine_threadsafe(post(text), loop)

    show("Type a message to the fake platform. /help lists commands, and Ctrl-C stops.", bold=True)
    recorder.subscribe(show_event)
    threading.Thread(target=read_lines, name="terminal", daemon=True).start()
    with adapter.viewed_by(show_message):
        await asyncio.Future()
