"""What the conformance suite leaves: drafts, secrets, hooks, tools, and turns that end without an answer."""

import asyncio
import random

from hermes_gateway.config.paths import Home
from hermes_gateway.config.secrets import Secrets
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.testing.waiting import until

TAIL = " and so on" * 4


async def test_drafts_hide_secrets_and_stop_while_a_hook_can_rewrite(gateway, telegram, model, record_events):
    gateway.configure(streaming={"enabled": True})
    record_events("agent:end")
    await gateway.start()
    answer = f"The key is {model.api_key}, you see"
    model.will_say(answer, pause=(rest := asyncio.Event()))
    await telegram.say("which key")
    assert await until(lambda: telegram.drafts) == ["The key is"]
    rest.set()
    assert (await telegram.next_message()).text == "The key is [redacted], you see"

    for event, field in (("message:outbound", "text"), ("transform_llm_output", "response_text")):
        gateway.add_hook("dog", [event], f"def handle(_, it): return it['{field}'].replace('cat', 'dog')")
        await gateway.reload()
        model.will_say(f"cat{TAIL}", pause=(rest := asyncio.Event()))
        await telegram.say("which animal")
        await model.asked(len(telegram.shown) + 1)
        asyncio.get_running_loop().call_later(1.2, rest.set)  # Past the time of the next preview.
        assert (await telegram.next_message()).text == f"dog{TAIL}"
    assert "cat" not in str([params.get("text") for _, params in telegram.calls])
    assert await gateway.lines("events.txt", 3) == ["agent:end"] * 3


async def test_a_preview_ends_as_one_answer_however_the_turn_ends(gateway, telegram, model, waiting):
    gateway.configure(streaming={"enabled": True}, agent={"api_max_retries": 0})
    gateway.configure(command_allowlist=["sh wait.sh"])
    gateway.write("workspace/wait.sh", "until rm go; do sleep 0.02; done")
    await gateway.start()
    # A chat for each, since a group allows a preview only every few seconds.
    silent, failed, long, asking, throttled = (f"-100{number}" for number in range(5))

    for chat in (silent, failed):
        model.will_call("terminal", {"command": "sh wait.sh"})
        model.will_say("[SILENT]") if chat == silent else model.will_fail(401, "No.")
        await telegram.say("work", chat=chat)
        await until(lambda chat=chat: telegram.texts(chat) == ["⚙ terminal sh wait.sh"], "the tool's line")
        gateway.write("workspace/go", "")
        await waiting()
    assert telegram.texts(silent) == []
    assert [text[:26] for text in telegram.texts(failed)] == ["The model could not answer"]

    words = [f"w{number}" for number in range(3000)]
    model.will_say(" ".join(words), pause=(rest := asyncio.Event()))
    await telegram.say("at length", chat=long)
    await until(lambda: "w1" in "".join(telegram.texts(long)), "a preview")
    rest.set()
    await waiting()
    assert " ".join(telegram.texts(long)).split() == words

    model.will_say(
        f"Looking{TAIL}",
        calls=[("terminal", {"command": "touch a", "outside_sandbox": True})],
        pause=(rest := asyncio.Event()),
    )
    model.will_say("Done")
    await telegram.say("touch it", chat=asking)
    await until(lambda: "Looking" in "".join(telegram.texts(asking)), "a preview")
    rest.set()
    await until(lambda: telegram.shown[-1].buttons, "the question")
    await telegram.press(telegram.shown[-1], "Approve")
    await waiting()
    assert [text[:8] for text in telegram.texts(asking)] == ["Approval", "Approved", "Done"]

    telegram.fail_sends("throttled", chat=throttled, times=1, after=1, wait=1)
    model.will_say(f"Patient{TAIL}", pause=(rest := asyncio.Event()))
    edits = len(telegram.called("editMessageText"))
    await telegram.say("slowly", chat=throttled)
    await until(lambda: telegram.called("editMessageText")[edits:], "the refused edit")
    rest.set()
    await waiting()
    assert (telegram.texts(throttled), telegram.impatient_sends) == ([f"Patient{TAIL}"], 0)


def test_no_start_of_a_text_shows_any_of_a_secret(tmp_path):
    chance = random.Random(2)
    for _ in range(40):
        values = ["".join(chance.choices("XYZ", k=chance.randint(8, 12))) for _ in range(3)]
        env = "".join(f"KEY_{number}_TOKEN={value}\n" for number, value in enumerate(values))
        secrets = Secrets(load_settings(Home(tmp_path), config_text="", env_text=env))
        text = " . ".join(chance.choices(values, k=4))
        for end in range(len(text) + 1):
            assert not set("XYZ") & set(secrets.mask(secrets.without_unfinished(text[:end])))
        assert secrets.without_unfinished(text + " .") == text + " ."
