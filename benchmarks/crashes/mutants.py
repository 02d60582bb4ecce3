"""Gateways that are broken on purpose, most by moving one commit. The crash run must catch every one."""

import asyncio
import sys
from collections.abc import Callable
from typing import Any

from hermes_gateway.agent.tool_calls import ToolRunner
from hermes_gateway.chat.inbound.ingress import Ingress
from hermes_gateway.chat.outbound.delivery import Delivery
from hermes_gateway.extensions.durable.feed import DurableFeed
from hermes_gateway.hooks.unit_of_work import UnitOfWork
from hermes_gateway.store import outbox
from hermes_gateway.store.sqlite.file_locks import FileLocks

MUTANTS: dict[str, Callable[[], None]] = {}


def _replacing(name: str, owner: type, method: str) -> Callable[[Callable[..., Any]], None]:
    """The replacement gets the original method first."""

    def register(replacement: Callable[..., Any]) -> None:
        original, earlier = getattr(owner, method), MUTANTS.get(name, lambda: None)

        def apply() -> None:
            earlier()
            setattr(owner, method, lambda *args, **named: replacement(original, *args, **named))

        MUTANTS[name] = apply

    return register


@_replacing("acknowledge-before-commit", Ingress, "accept")
async def _store_later(accept: Any, *args: Any, **named: Any) -> list[int]:
    asyncio.get_running_loop().call_later(0.02, lambda: asyncio.create_task(accept(*args, **named)))
    return []


@_replacing("tool-before-commit", UnitOfWork, "commit")
def _skip_before_a_round(commit: Any, uow: UnitOfWork, *writes: Any) -> Any:
    is_before_a_round = sys._getframe(2).f_code is ToolRunner.run_round.__code__
    return asyncio.sleep(0) if is_before_a_round else commit(uow, *writes)


@_replacing("tool-before-commit", ToolRunner, "run_call")
async def _commit_after_the_tool(run_call: Any, calls: ToolRunner, turn: Any, *args: Any) -> Any:
    result = await run_call(calls, turn, *args)
    turn.uow.commit()
    return result


@_replacing("mark-before-send", Delivery, "send")
async def _remove_first(send: Any, delivery: Delivery, adapter: Any, item: outbox.Item, *args: Any) -> Any:
    await delivery._database.commit(outbox.remove(item.id))
    return await send(delivery, adapter, item, *args)


@_replacing("next-part-before-commit", Delivery, "send")
async def _mark_no_part(send: Any, *args: Any) -> Any:
    outbox.set_sent = lambda item: ("UPDATE outbox SET sent = 0 WHERE id = ?", [(item.id,)])
    return await send(*args)


@_replacing("cursor-before-hook", DurableFeed, "_deliver")
async def _advance_first(deliver: Any, feed: DurableFeed, event: Any) -> Any:
    feed._deaths = None
    if feed._calls(event):
        await feed._save(event.id)
    return await deliver(feed, event)


@_replacing("only-sqlites-locks", FileLocks, "hold")
def _hold_nothing(hold: Any, locks: FileLocks) -> None:
    pass
