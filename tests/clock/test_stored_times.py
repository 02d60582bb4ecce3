"""Stored times that the clock has since jumped away from."""

import time
from datetime import UTC, datetime

from hermes_gateway.chat.inbound import pairing
from hermes_gateway.chat.sessions.manager import expiry_reason
from hermes_gateway.config.paths import Home
from hermes_gateway.envelope import SessionKey, Source
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.service.run_history import RunHistory
from hermes_gateway.store import events, retention, state
from hermes_gateway.store.database import Database
from hermes_gateway.store.schema import connect, transact
from hermes_gateway.store.sessions import SessionRow
from hermes_gateway.system.health import Faults
from hermes_gateway.testing.waiting import until
from tests.models.test_failures import explained


def log_events(connection, times):
    transact(connection, [events.add([(at, "x", None, "", "", "", "", b"{}", "") for at in times])])


def test_events_from_a_clock_far_behind_do_not_take_newer_ones_with_them(tmp_path):
    connection = connect(tmp_path / "gateway.db")
    log_events(connection, [10] * 2500 + [100] * 1500 + [1] * 5000 + [100] * 10)
    assert retention.last_expired_event(connection, before=50, keep=10**6) == 2500
    assert retention.last_expired_event(connection, before=50, keep=10) == 9000
    assert retention.last_expired_event(connection, before=500, keep=10**6) == 9010


async def test_crashes_under_a_clock_that_was_ahead_are_no_crash_loop_now(tmp_path):
    database = Database(tmp_path / "gateway.db", Faults())
    await database.commit(state.put("gateway", "starts", [time.time() + hours * 3600 for hours in (5, 6, 7)]))
    assert not RunHistory(database).is_crash_looping
    await database.close()


def test_a_small_step_back_does_not_repeat_the_daily_reset(tmp_path):
    hour = datetime.now(UTC).replace(minute=0, second=0, microsecond=0)
    config = f"timezone: UTC\nsession_reset: {{mode: daily, at_hour: {hour.hour}}}"
    settings, reset_at = load_settings(Home(tmp_path), config_text=config), hour.timestamp()
    for started_at, reason in ((reset_at + 1, None), (reset_at - 60, "daily"), (reset_at + 10**7, "daily")):
        row = SessionRow("id", SessionKey("key"), Source("fake"), started_at, active_at=reset_at - 5)
        assert expiry_reason(row, settings) == reason


def test_a_date_to_retry_at_counts_from_the_servers_own_time():
    headers = {"date": "Tue, 01 Jan 2019 00:00:00 GMT", "retry-after": "Tue, 01 Jan 2019 00:00:07 GMT"}
    assert explained({}, 429, headers).wait == 7


async def test_a_revocation_holds_though_the_files_status_shows_no_change(tmp_path, monkeypatch):
    (file := tmp_path / "platforms/pairing/telegram-approved.json").parent.mkdir(parents=True)
    file.write_text('{"1": {}}')
    status, stat = file.stat(), pairing.os.stat
    monkeypatch.setattr(
        pairing.os, "stat", lambda path, **how: status if path == str(file) else stat(path, **how)
    )
    paired = pairing.Paired(Home(tmp_path))
    assert paired.users("telegram") == {"1"}
    file.write_text('{"2": {}}')
    await until(lambda: paired.users("telegram") == {"2"})
