"""Starting the gateway's parts, and stopping them in order."""

import asyncio
import gc
import signal
import time

import structlog

from hermes_gateway import __version__
from hermes_gateway.app.gateway import Gateway
from hermes_gateway.chat.inbound.connections import keep_connected
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.extensions.finalizing import finalize_sessions
from hermes_gateway.extensions.reloading.watcher import FileWatcher
from hermes_gateway.hooks.events import GatewayShutdown, GatewayStartup
from hermes_gateway.service import terminal

log = structlog.get_logger("hermes.gateway")

#: A restart waits this long for running turns, since one of them may have asked for it.
RESTART_TIMEOUT = 60.0


async def run(gateway: Gateway) -> bool:
    """Run the gateway until it is asked to end, and return whether it was asked to restart."""
    loop, began = gateway.core.loop, time.monotonic()
    reloader, stop_request = gateway.service.reloader, gateway.stop_request
    watcher = FileWatcher(reloader.watched, lambda: loop.call_soon_threadsafe(reloader.request))
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop_request.stop)
    loop.add_signal_handler(signal.SIGHUP, reloader.request)
    loop.add_signal_handler(signal.SIGUSR1, stop_request.restart)
    try:
        # This comes before any extension loads, since a version that is frozen could never be freed.
        gc.freeze()
        await gateway.assemble()
        await _start(gateway)
        _start_background_work(gateway)
        # Importing the watcher's library would otherwise compete with the first messages.
        loop.call_later(0.1, watcher.start)
        gc.enable()
        await stop_request.wait()
        await _drain(gateway, uptime=time.monotonic() - began)
        gateway.history.record_clean_exit()
    except ConfigError:
        gateway.history.record_clean_exit()
        raise
    finally:
        watcher.stop()
        await gateway.close()
    return stop_request.reason == "restart"


async def _start(gateway: Gateway) -> None:
    """Recover the last run's work, connect the platforms, fire `gateway:startup`, and begin to answer."""
    core, chat, service = gateway.core, gateway.chat, gateway.service
    chat.questions.recover()
    chat.outbox.recover(gateway.history.after_crash, chat.questions.open)
    chat.ingress.recover(gateway.history.after_crash)
    chat.follow_ups.recover()
    service.control.recovered.set()
    await gateway.sessions_file.start_if_wanted()
    gateway.durable_feeds.refresh()

    # From here on messages are stored, but none is handled or sent before the start-up hooks have run.
    for name, adapter in chat.adapters.items():
        gateway.tasks.spawn(keep_connected(adapter, gateway.settings), platform=name)
    if chat.fake.name in gateway.platforms and terminal.is_attended():
        gateway.tasks.spawn(terminal.converse(chat.fake, core.recorder, service.fake_chat.post))
    await gateway.history.recorded
    core.extensions.mark_started()
    await core.recorder.announce(GatewayStartup(platforms=gateway.platforms))

    chat.voice.recover()
    chat.outbox.open()
    gateway.jobs.refresh()
    chat.ingress.open()
    service.status.ready = True
    log.info(
        f"hermes-gateway {__version__} is running",
        platforms=",".join(gateway.platforms),
        home=gateway.settings.now.home.root,
    )


def _start_background_work(gateway: Gateway) -> None:
    """Start what the first messages need not wait for."""
    core, service, spawn = gateway.core, gateway.service, gateway.tasks.spawn
    service.monitor.start(spawn)
    if (wanted := gateway.settings.now.metrics).enabled:
        # This loads the Prometheus client.
        from hermes_gateway.service.health.metrics import Metrics

        spawn(Metrics(wanted.port, service.status.snapshot, core.recorder, core.hooks, core.faults).serve())
    core.mcp.may_connect.set()
    if any((home := gateway.settings.now.home.root).glob("git-guard/*/*.open")):
        spawn(_sweep_git(str(home)))
    spawn(service.reloader.serve_requests())
    spawn(service.housekeeping.run_forever())
    spawn(gateway.chat.workers.expire_sessions_forever())


async def _sweep_git(home: str) -> None:
    """Disarm what was planted for Git by confined commands that were running when the gateway died."""
    from hermes_gateway.tools.sandbox.git.sweep import recover

    if done := await asyncio.to_thread(recover, home):
        log.warning("Disarmed what a command planted for Git", done=done[:10])


async def _drain(gateway: Gateway, uptime: float) -> None:
    """Give the running turns and jobs time to finish, and send their replies.

    Platforms stay connected meanwhile: what arrives is stored, and some would not send it again.
    """
    core, chat, status, request = gateway.core, gateway.chat, gateway.service.status, gateway.stop_request
    log.info("Stopping" if request.reason == "stop" else "Restarting")
    status.ready = False
    if request.reason == "restart":
        chat.questions.leave_until_restart()
        try:
            async with request.timeout(RESTART_TIMEOUT):
                await chat.workers.finish_running()
        except TimeoutError:
            log.info("Not waiting any longer for running turns, which resume after the restart")
    began, timeout = time.monotonic(), gateway.settings.now.gateway.drain_timeout
    await core.recorder.announce(GatewayShutdown(reason=request.reason))
    # Turns went on while the handlers ran.
    remaining = max(0.0, began + timeout - time.monotonic())
    await asyncio.gather(
        chat.ingress.stop(remaining), chat.workers.stop(remaining), gateway.jobs.drain(remaining)
    )
    # If the clock was set back, sessions were used at times before that of the start.
    since = min(status.started_at, time.time() - uptime)
    await finalize_sessions(core.extensions, core.recorder, since)
    await chat.outbox.close(min(timeout, 0.4))
