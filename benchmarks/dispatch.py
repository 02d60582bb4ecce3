"""What an event costs with each kind of extension, and what 20 idle hooks add to a turn.

Run it as `python benchmarks/dispatch.py`. Every handler but the last does nothing. Figures are medians.
"""

import asyncio
import contextlib
import os
import statistics
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

import uvloop
from aiohttp import web

from hermes_gateway.app.core import Core
from hermes_gateway.cli.common.standalone import RemoteMessenger
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.paths import Home
from hermes_gateway.envelope import SessionKey, Source
from hermes_gateway.extensions.durable.feeds import DurableHooks
from hermes_gateway.hooks.call import Scope
from hermes_gateway.hooks.events import PreToolCall
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.service.control import client as control_client
from hermes_gateway.service.logs.setup import configure_logging
from hermes_gateway.system import net
from hermes_gateway.testing.gateway import GatewayProcess

EVENT = PreToolCall(
    session_id="20260131_093000_0a1b2c3d",
    task_id="20260131_093000_0a1b2c3d",
    turn_id="1",
    tool_name="terminal",
    args={"command": "df -h | sort"},
    tool_call_id="call_1",
    api_request_id="1:1",
)
SCOPE = Scope(Source("fake", "chat", "owner"), SessionKey("key"), EVENT.session_id)
HANDLER = "def handle(event_type, context): pass\n"
SECONDS_EACH = 0.7
TURNS = 400

SetUp = Callable[[GatewayProcess], object]


def folder(source: str = HANDLER, **options: object) -> SetUp:
    return lambda home: home.add_hook("idle", [EVENT.name], source, **options)


def plugin(prefix: str = "") -> SetUp:
    source = f"{prefix}def idle(**_): pass\ndef register(ctx): ctx.register_hook({EVENT.name!r}, idle)\n"
    return lambda home: home.write("plugins/idle/__init__.py", source)


def declared_plugin(home: GatewayProcess) -> None:
    home.write("plugins/idle/main.py", "def idle(context): pass\n")
    home.write("plugins/idle/plugin.yaml", f"hooks: [{{event: {EVENT.name}, handler: idle}}]\n")


def twenty_hooks(home: GatewayProcess) -> None:
    for number in range(20):
        home.add_hook(f"idle{number}", ["agent:start"], HANDLER)


def spinning_hook(home: GatewayProcess) -> None:
    home.add_hook("spin", ["agent:start"], "def handle(event_type, context):\n    while True: pass\n")


@contextlib.asynccontextmanager
async def core_with(set_up: SetUp) -> AsyncIterator[Core]:
    with tempfile.TemporaryDirectory() as scratch:
        set_up(files := GatewayProcess(Path(scratch)))
        os.environ["HERMES_HOME"] = str(files.home)
        settings = LiveSettings(load_settings(Home(files.home)))
        configure_logging(settings.now, settings.secrets, console=False)
        core = Core(settings, RemoteMessenger(settings.now.home), hook_folders=True)
        await core.start()
        await core.extensions.wait_until_loaded()
        yield core
        failed = [each for each in core.extensions.describe() if each["failures"] or each["problems"]]
        assert not failed, failed
        await core.close()


async def median_us(work: Callable[[], Awaitable[object]], repeats: int = 1) -> float:
    samples, end = [], time.perf_counter() + SECONDS_EACH
    while (began := time.perf_counter()) < end:
        for _ in range(repeats):
            await work()
        samples.append((time.perf_counter() - began) / repeats)
    return statistics.median(samples) * 1e6


async def waited_for(set_up: SetUp, repeats: int = 1) -> float:
    async with core_with(set_up) as core:
        return await median_us(lambda: core.hooks.emit(EVENT, SCOPE), repeats)


async def from_the_log(set_up: SetUp, count: int = 1000) -> float:
    """The mean time for each event of a backlog, with the commit of the cursor."""
    async with core_with(set_up) as core:
        (durable := DurableHooks(core.extensions, core.recorder, core.faults)).follow()
        uow = core.recorder.begin(SCOPE.source)
        for _ in range(count):
            uow.record(EVENT)
        await uow.commit()
        began = time.perf_counter()
        await durable.close(60)
        return (time.perf_counter() - began) / count * 1e6


async def turn_ms(*set_ups: SetUp) -> list[float]:
    """Real gateways with the offline model, taking turns so that a drift in load reaches all alike."""
    async with contextlib.AsyncExitStack() as stack:
        samples: dict[GatewayProcess, list[float]] = {}
        for set_up in set_ups:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            gateway = await stack.enter_async_context(GatewayProcess(scratch))
            set_up(gateway)
            await gateway.start()
            samples[gateway] = []
        for number in range(TURNS):
            for gateway, times in samples.items():
                times.append(
                    await asyncio.to_thread(_time_to_reply, Home(gateway.home), f"chat{number % 40}")
                )
        return [statistics.median(times) * 1e3 for times in samples.values()]


def _time_to_reply(home: Home, chat: str) -> float:
    began = time.perf_counter()
    replies = control_client.stream(home, "fake.say", text="hello", chat=chat)
    next(replies)
    took = time.perf_counter() - began
    list(replies)
    return took


async def main() -> None:
    async def accept(_request: web.Request) -> web.Response:
        return web.Response()

    def show(what: str, figure: float, unit: str = "µs", target: float | None = None) -> None:
        verdict = "" if target is None else f"target {target:g}: {'met' if figure < target else 'MISSED'}"
        print(f"{what:<38}{figure:>9.2f} {unit}  {verdict}".rstrip(), flush=True)

    show("no subscriber", await waited_for(lambda _: None, 1000), target=1)
    show("hook folder (thread)", await waited_for(folder()), target=50)
    show("hook folder, async (thread)", await waited_for(folder(f"async {HANDLER}")), target=50)
    show("plugin, register(ctx) (pool)", await waited_for(plugin()), target=150)
    show("plugin, async", await waited_for(plugin("async ")), target=150)
    show("plugin, declared (pool)", await waited_for(declared_plugin), target=150)
    show("hook folder, isolation: process", await waited_for(folder(isolation="process")))
    show("shell hook (`true`)", await waited_for(lambda home: home.configure(hooks={EVENT.name: ["true"]})))
    show("durable hook, off the turn", await from_the_log(folder(durable=True)))
    async with net.serve("127.0.0.1", 0, [web.post("/", accept)]) as port:
        entry = {"url": f"http://127.0.0.1:{port}/", "events": [EVENT.name], "secret": "shared-secret"}
        show(
            "webhook, off the turn",
            await from_the_log(lambda home: home.configure(hooks={"outbound": [entry]})),
        )
    bare, hooked = await turn_ms(lambda _: None, twenty_hooks)
    show("a turn without hooks", bare, "ms")
    show("20 hooks on agent:start add", hooked - bare, "ms", target=2)
    show("a turn while a hook spins for ever", *await turn_ms(spinning_hook), "ms")


if __name__ == "__main__":
    uvloop.run(main())
