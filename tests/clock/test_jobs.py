"""Jobs in a real gateway whose clock is set."""

import time
from datetime import UTC, datetime

import pytest

from hermes_gateway.testing.waiting import until
from tests.cron.test_in_the_gateway import ended, runs, write_jobs

pytestmark = pytest.mark.real


def begun(gateway, job_id):
    return [run for run in runs(gateway, job_id) if run.started_at]


@pytest.mark.parametrize("restarts", [False, True])
async def test_jobs_go_on_and_a_reminder_stays_over(gateway, set_clock, restarts):
    async def set_and_see_runs(offset):
        if restarts:
            await gateway.stop()
        set_clock(offset)
        if restarts:
            await gateway.start()
        before = len(begun(gateway, "often"))
        await until(lambda: len(begun(gateway, "often")) >= before + 2)

    gateway.write("scripts/ok.sh", "true")
    script = {"script": "ok.sh", "no_agent": True}
    in_an_hour = datetime.fromtimestamp(time.time() + 3600, UTC).isoformat()
    write_jobs(
        gateway,
        {"id": "often", "schedule": "every 1s", **script},
        {"id": "once", "schedule": in_an_hour, **script},
        {"id": "asked", "schedule": "every 1d", "enabled": False, **script},
    )
    await gateway.start()
    for count, offset in enumerate(("+8h", "+0", "+400d", "-400d"), 1):
        await set_and_see_runs(offset)
        assert (await gateway.cli("cron", "run", "asked")).out.startswith("Started: asked")
        await ended(gateway, "asked", count)
    assert (len(runs(gateway, "once")), len(runs(gateway, "asked"))) == (1, 4)
    assert "The clock was set back" in gateway.log


async def test_a_restore_under_a_clock_that_was_set_back_repeats_no_reminder(gateway, set_clock):
    gateway.write("scripts/count.sh", f"echo ran >> {gateway.folder}/ran.txt")
    await gateway.cli("cron", "create", "1h", "--name", "tea", "--script", "count.sh", "--no-agent")
    await gateway.start()
    archive = (await gateway.cli("backup", "safe")).out.strip()
    set_clock("+2h")
    await until((gateway.folder / "ran.txt").exists)
    await gateway.stop()
    set_clock("+0")
    assert (await gateway.cli("restore", archive, "--force")).code == 0
    assert "[completed]" in (await gateway.cli("cron", "list", "--all")).out
