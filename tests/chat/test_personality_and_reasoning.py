"""/personality and /reasoning in a real gateway."""

import pytest

from hermes_gateway.testing.strict_rules import Rule


@pytest.mark.slow
async def test_a_personality_is_saved_for_every_chat(gateway, model):
    personalities = {
        "Pirate": "Say arr.",
        "tutor": {"system_prompt": "Teach.", "tone": "warm", "description": "Kind"},
    }
    gateway.configure(agent={"personalities": personalities, "system_prompt": "From the file."})
    gateway.configure(roles={"guest": {"users": ["fake:bob"]}})
    gateway.set_env(HERMES_EPHEMERAL_SYSTEM_PROMPT="From the variable.")
    await gateway.start()

    async def system(**who):
        await gateway.say("hello", **who)
        return model.requests[-1].system

    assert "From the variable." in (first := await system()) and "From the file." not in first
    assert "not available" in await gateway.say("/personality pirate", user="bob")
    assert "no personality called `poet`" in await gateway.say("/personality poet")
    await gateway.say("/personality TUTOR")
    assert "Teach.\nTone: warm" in await system(user="bob")
    assert "Tone: warm" in (gateway.home / "config.yaml").read_text()
    assert "- `pirate`: Say arr.\n- `tutor` (current): Kind" in await gateway.say("/personality")
    await gateway.say("/personality none")
    assert await system() == first.replace("\n\nFrom the variable.", "")


@pytest.mark.slow
async def test_reasoning_is_set_for_a_session_or_for_all_and_can_be_shown(gateway, model):
    gateway.configure(agent={"reasoning_effort": False, "reasoning_overrides": {"vendor/Big-4.5": "max"}})
    aide = {"users": ["fake:ann"], "commands": ["reasoning"]}
    gateway.configure(roles={"guest": {"users": ["fake:bob"]}, "aide": aide})
    refusal = {"error": {"message": "Unsupported value: 'reasoning_effort' does not support 'xhigh'."}}
    model.rules = [Rule(lambda seen: seen.body.get("reasoning_effort") == "xhigh", 400, refusal)]
    await gateway.start()

    async def effort(**who):
        await gateway.say("hello", **who)
        return model.requests[-1].body.get("reasoning_effort")

    assert "with a level" in await gateway.say("/reasoning harder")
    await gateway.say("/reasoning HIGH")
    assert (await effort(), await effort(user="bob")) == ("high", "none")
    await gateway.stop()
    await gateway.start()
    assert await effort() == "high" and "`high` in this conversation" in await gateway.say("/reasoning")
    await gateway.say("/reasoning xhigh")
    assert "does not take the reasoning level `xhigh`, and uses `high`" in await gateway.say("hello")
    assert await gateway.say("hello") == "echo: hello"
    await gateway.say("/reasoning reset")
    assert await effort() == "none"

    assert "only an owner" in await gateway.say("/reasoning low --global", user="ann")
    await gateway.say("/reasoning low --global")
    assert (await effort(), await effort(user="bob")) == ("low", "low")
    await gateway.say("/reasoning reset --global")
    assert await effort() is None
    await gateway.say("/model big-4-5")
    assert await effort() == "max" and "reasoning_overrides" in await gateway.say("/reasoning")

    for switch, user, is_shown in [("show", "owner", True), ("on", "bob", False), ("hide", "owner", False)]:
        await gateway.say(f"/reasoning {switch}")
        model.will_say("Four.", reasoning="Two and two.")
        shown = await gateway.say("2+2?", user=user)
        assert shown.endswith("Four.") and ("> Two and two." in shown) == is_shown
