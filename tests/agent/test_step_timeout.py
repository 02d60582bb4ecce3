"""`agent.gateway_timeout` ends a turn that is stuck, and not one that is long."""

import pytest


@pytest.mark.slow
async def test_the_limit_starts_again_at_each_step(gateway, model):
    gateway.configure(agent={"gateway_timeout": 3}, approvals={"mode": "off"})
    await gateway.start()
    for _ in range(4):
        model.will_call("terminal", {"command": "sleep 1"})
    model.will_say("Done.")
    assert await gateway.say("Work for long") == "Done."
    model.will_call("terminal", {"command": "sleep 60"})
    assert "the limit for one step" in await gateway.say("Get stuck")
