import pytest

from hermes_gateway.agent.turn import is_silent_report
from hermes_gateway.testing.waiting import until


async def test_the_checklist_runs_once_and_its_report_waits_for_the_platform(gateway, telegram, model):
    gateway.write("BOOT.md", "\ufeff# Checks\r\nLook around, then tidy up.\r\n")
    gateway.write("SOUL.md", "You are a pirate.")
    canary = gateway.write("workspace/canary", "")
    gateway.set_env(TELEGRAM_HOME_CHANNEL=telegram.owner)
    telegram.fail_sends("down")
    model.will_call("terminal", {"command": "rm canary", "outside_sandbox": True})
    model.will_say("All is well, so no [SILENT] today.")
    await gateway.start()
    await gateway.logged("boot-md completed: All is well")
    await telegram.drop_connections()
    gateway.configure(agent={"max_turns": 50})
    await gateway.reload()
    telegram.fail_sends(None)

    report = (await telegram.next_message()).text
    assert report.startswith("All is well")
    assert "hermes approvals allow 'rm canary'" in report
    assert canary.exists()
    assert gateway.log.count("Running BOOT.md (") == 1
    assert model.requests[0].user_text.startswith("# Checks")
    assert "pirate" not in model.requests[0].system
    assert len(model.requests) == 2


async def test_a_checklist_delays_nothing_and_is_skipped_in_a_crash_loop(gateway, telegram, model):
    gateway.write("BOOT.md", "Look around.")
    await gateway.start()
    await gateway.logged("The BOOT.md report was not sent. No home channel is set")
    model.gate.clear()
    await gateway.stop()
    await gateway.start()
    await model.asked(2)
    assert await gateway.stop() == 0

    for count in (3, 4, 5):
        await gateway.start()
        await model.asked(count)
        await gateway.kill()
    await gateway.start()
    await gateway.logged("Skipping BOOT.md, because the gateway keeps crashing")


async def test_a_users_own_boot_hook_replaces_the_built_in_one(gateway):
    gateway.write("BOOT.md", "Look around.")
    gateway.add_hook("boot-md", ["gateway:startup"], "def handle(*_): print('my own')")
    await gateway.start()
    await until(lambda: "my own" in gateway.log)
    assert [each["path"] for each in (await gateway.status())["extensions"]] == [
        str(gateway.home / "hooks/boot-md")
    ]


@pytest.mark.parametrize(
    ("reply", "silent"),
    [
        ("[SILENT]", True),
        ("**[SILENT]**", True),
        ("All checks passed. [SILENT]", True),
        ("NO_REPLY\nNothing happened.", True),
        ("The disk is full, so I am not [SILENT] today.", False),
        ("The server is silent", False),
    ],
)
def test_only_a_marker_at_either_end_silences_a_report(reply, silent):
    assert is_silent_report(reply) == silent
