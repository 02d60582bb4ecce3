import json
import time
from datetime import datetime

import pytest

from tests.cron.test_in_the_gateway import ended, write_jobs


@pytest.mark.real
async def test_the_last_run_is_the_last_one_made_whatever_its_time(gateway, set_clock, model):
    gateway.write("scripts/say.sh", "echo from the future")
    first = {"id": "first", "schedule": "every 1d", "script": "say.sh", "no_agent": True}
    write_jobs(gateway, first, {"id": "next", "schedule": "every 1d", "prompt": "x", "context_from": "first"})
    for count, offset in enumerate(("+400d", "+0"), 1):
        set_clock(offset)
        await gateway.start()
        await gateway.cli("cron", "run", "first")
        await ended(gateway, "first", count)
        await gateway.cli("cron", "run", "next")
        await ended(gateway, "next", count)
        await gateway.stop()
        gateway.write("scripts/say.sh", "echo from today")
    assert "from today" in model.requests[-1].user_text
    listed = json.loads((await gateway.cli("cron", "list", "--json")).out)
    assert datetime.fromisoformat(listed[0]["last_run_at"]).timestamp() < time.time()
