import asyncio
import os
import time
from types import SimpleNamespace

from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.paths import Home
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.service import housekeeping
from hermes_gateway.store import retention
from hermes_gateway.store.database import Database
from hermes_gateway.store.schema import connect
from hermes_gateway.system.health import Faults
from hermes_gateway.testing.waiting import until
from tests.clock.test_stored_times import log_events


async def test_after_a_leap_forward_age_deletes_nothing_until_the_new_time_has_lasted(tmp_path, monkeypatch):
    home, clock = Home(tmp_path), SimpleNamespace(uptime=1)
    log_events(connect(home.database), [time.time()] * 30)
    (folder := tmp_path / "workspace/attachments").mkdir(parents=True)
    fetched, kept = folder / f"{1:013x}-1-old", folder / "mine"
    for path in (fetched, kept):
        path.touch()
        os.utime(path, (0, time.time() - 31 * 86400))
    leapt = SimpleNamespace(time=lambda: time.time() + 400 * 86400, monotonic=lambda: clock.uptime)
    monkeypatch.setattr(housekeeping, "time", leapt)
    limits = housekeeping.HousekeepingLimits(interval=0.01)
    settings = LiveSettings(load_settings(home, config_text="retention: {max_events: 20}"))
    database = Database(home.database, Faults())
    extensions = SimpleNamespace(entries={})
    keeper = housekeeping.Housekeeping(settings, database, extensions, Faults(), limits=limits)
    task = asyncio.create_task(keeper.run_forever())
    await until(lambda: len(retention.event_range(database.reader)) == 20)
    assert fetched.exists()
    clock.uptime += limits.pause_after_clock_jump
    await until(lambda: not retention.event_range(database.reader))
    await until(lambda: list(folder.iterdir()) == [kept])
    task.cancel()
    await database.close()
