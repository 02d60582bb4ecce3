"""Starting the gateway's parts, and stopping them in order."""

from __future__ import annotations

import asyncio
import gc
import signal
import time

import structlog

from hermes_gateway import __version__
from hermes_gateway.app.assembly import assemble
from hermes_gateway.app.gateway import Gateway
from hermes_gateway.chat.inbound.connections import keep_connected
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.extensions.reloading.watcher import FileWatcher
from hermes_gateway.hooks.events import GatewayShutdown, GatewayStartup
from hermes_gateway.service import terminal

log = structlog.get_logger("hermes.gateway")

#: A restart waits this long for running turns, since one of them may have asked for it.
RESTART_TIMEOUT = 60.0


async def run(gateway: Gateway) -> bool:
    """Returns whether a restart was asked for."""
    loop, began = gateway.core.loop, time.monotonic()
    watcher = FileWatcher(
        gateway.reloader.watched, lambda: loop.call_soon_threadsafe(gateway.reloader.request)
    )
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, gateway.stop)
    loop.add_signal_handler(signal.SIGHUP, gateway.reloader.request)
    loop.add_signal_handler(signal.SIGUSR1, gateway.restart)
    try:
        await _start(gateway, watcher)
        await gateway.ending.wait()
        await _drain(gateway, uptime=time.monotonic() - began)
        gateway.history.record_clean_exit()
    except ConfigError:
        gateway.history.record_clean_exit()
        raise
    finally:
        watcher.stop()
        await gateway.close()
    return gateway.reason == "restart"


async def _start(gateway: Gateway, watcher: FileWatcher) -> None:
    core = gateway.core
    # Before any extension loads, since a version that is frozen could never be freed.
    gc.freeze()
    await assemble(gateway)
    gateway.outbox.recover(gateway.history.after_crash)
    gateway.ingress.recover(gateway.history.after_crash)
    gateway.control.recovered.set()
    await gateway.on_demand.keep_sessions_file()
    gateway.on_demand.feed_durable_hooks()
    for adapter in gateway.adapters.values():
        gateway.spawn(keep_connected(adapter, gateway.settings))
    if gateway.fake.name in gateway.platforms and terminal.is_attended():
        gateway.spawn(terminal.converse(gateway.fake, core.recorder, gateway.fake_chat.post))
    await gateway.history.recorded
    core.extensions.mark_started()
    await core.recorder.announce(GatewayStartup(platforms=gateway.platforms))
    gateway.outbox.open()
    gateway.on_demand.follow_jobs()
    gateway.ingress.open()
    gateway.status.ready = True
    log.info(
        f"hermes-gateway {__version__} is running",
        platforms=",".join(gateway.platforms),
        home=gateway.settings.now.home.root,
    )
    gateway.monitor.start(gateway.spawn)
    gateway.on_demand.serve_metrics()
    core.mcp_may_connect.set()
    gateway.spawn(gateway.reloader.serve_requests())
    gateway.spawn(gateway.housekeeping.run_forever())
    gateway.spawn(gateway.workers.expire_sessions_forever())
    # Importing the watcher's library would otherwise compete with the first messages.
    core.loop.call_later(0.1, watcher.start)
    gc.enable()


async def _drain(gateway: Gateway, uptime: float) -> None:
    """Platforms stay connected meanwhile: what arrives is stored, and some would not send it again."""
    log.info("Stopping" if gateway.reason == "stop" else "Restarting")
    gateway.status.ready = False
    if gateway.reason == "restart":
        try:
            async with asyncio.timeout(RESTART_TIMEOUT) as gateway.restart_wait:
                await gateway.workers.finish_running()
        except TimeoutError:
            log.info("Not waiting any longer for running turns, which resume after the restart")
        gateway.restart_wait = None
    began, timeout = time.monotonic(), gateway.settings.now.gateway.drain_timeout
    await gateway.core.recorder.announce(GatewayShutdown(reason=gateway.reason))
    # Turns went on while the handlers ran.
    remaining = max(0.0, began + timeout - time.monotonic())
    scheduler = gateway.on_demand.scheduler
    jobs = [scheduler.drain(remaining)] if scheduler else []
    await asyncio.gather(gateway.ingress.stop(remaining), gateway.workers.stop(remaining), *jobs)
    from hermes_gateway.extensions.finalizing import finalize_sessions

    # If the clock was set back, sessions were used at times before that of the start.
    since = min(gateway.status.started_at, time.time() - uptime)
    await finalize_sessions(gateway.core.extensions, gateway.core.recorder, since)
    await gateway.outbox.close(min(timeout, 0.4))
