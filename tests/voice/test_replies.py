"""Voice in a real gateway: a voice note answered by voice, the tool, and each platform's voice message."""

import base64
import json
from datetime import UTC, datetime

import pytest

from hermes_gateway.testing.dingtalk import MockDingTalk
from hermes_gateway.testing.discord import MockDiscord
from hermes_gateway.testing.feishu import MockFeishu
from hermes_gateway.testing.model import Step
from hermes_gateway.testing.waiting import until
from tests.voice.conftest import KEY, MP3, heard, ogg


def speaks(seen):
    """Call the tool with what follows `say`, and then forget its marker."""
    if seen.tool_results:
        return json.loads(seen.tool_results[0]).get("error", "Here.")
    command, _, rest = seen.user_text.partition(" ")
    if command == "say":
        return Step(calls=[("text_to_speech", json.loads(rest) if rest[0] == "{" else {"text": rest})])
    return rest if command == "repeat" else None


async def test_a_voice_note_is_answered_by_voice(gateway, model, telegram, service):
    gateway.use(service)
    gateway.configure(stt={"base_url": model.base_url, "api_key": "${MOCK_MODEL_API_KEY}"})
    gateway.write("gateway_voice_mode.json", '\ufeff{"slack:C1": "all"}')
    await gateway.start()
    assert "text only" in await telegram.ask("/voice status")
    assert "The voice is openai" in await telegram.ask("/voice")
    assert json.loads((gateway.home / "gateway_voice_mode.json").read_text()) == {
        "slack:C1": "all",
        f"telegram:{telegram.owner}": "voice_only",
    }

    model.will_say("## Weather\n**Sunny**, see [this](https://example.org/a) ☀️\n```sh\ncurl wttr.in\n```")
    service.gate.clear()
    await telegram.say("", files={"note.ogg": b"How is the weather?"})
    assert (await telegram.next_message()).text == "🎙️ How is the weather?"
    assert "Sunny" in (await telegram.next_message()).text
    # Neither this answer nor the next turn has waited for the voice.
    assert await telegram.ask("typed") == "echo: typed"
    service.gate.set()
    voice = await telegram.next_message()
    assert (voice.is_voice, voice.voice_seconds, heard(voice)) == (True, 2, "Weather.\nSunny, see this.")
    assert len(service.requests) == 1

    await telegram.ask("/voice TTS")
    service.status = 402
    assert await telegram.ask("one") == "echo: one"
    assert "No credit is left" in (await telegram.next_message()).text
    assert await telegram.ask("two") == "echo: two"
    await gateway.logged("could not speak", 2)
    service.status = 200
    model.will_say(f"The key is {KEY}.")
    await telegram.ask("three")
    assert heard(await telegram.next_message()).startswith("The key is")
    assert KEY not in service.requests[-1]["input"]

    # What still waits for the voice is dropped by /voice off.
    service.gate.clear()
    await telegram.ask("being spoken")
    await telegram.ask("waiting")
    await until(lambda: len(service.requests) == 5)
    await telegram.ask("/voice off")
    service.gate.set()
    assert heard(await telegram.next_message()) == "echo: being spoken."
    assert await telegram.ask("four") == "echo: four"
    assert "not supported" in await telegram.ask("/voice join")
    assert len(service.requests) == 5
    await until(lambda: not any((gateway.home / "cache/uploads").iterdir()), "the copies to be deleted")


@pytest.mark.slow
async def test_only_what_the_hooks_let_through_is_spoken_and_a_long_answer_outlasts_a_kill(
    gateway, model, telegram, service
):
    gateway.use(service)
    gateway.write("gateway_voice_mode.json", json.dumps({f"telegram:{telegram.owner}": "all"}))
    source = """
        def handle(event, context):
            if "forbidden" in context["text"]:
                return {"action": "block"}
            return {"text": context["text"].replace("Ada", "somebody")}
    """
    gateway.add_hook("filter", ["message:outbound"], source)
    model.respond = speaks
    await gateway.start()
    await telegram.say("forbidden")
    await model.asked(1)
    assert await telegram.ask("Ada") == "echo: somebody"
    assert heard(await telegram.next_message()) == "echo: somebody."

    assert await telegram.ask("say Hello") == "Here."
    assert heard(await telegram.next_message()) == "Hello."

    service.most_answers = 4
    model.will_say(" ".join(f"This is sentence {number}." for number in range(600)))
    await telegram.say("long")
    # The gateway dies between two recordings, and the next run speaks the rest.
    await until(lambda: len(service.requests) == 5)
    await until(lambda: sum(each.is_voice for each in telegram.shown) == 4)
    await telegram.say("/whoami")
    await until(lambda: not telegram.shown[-1].is_voice)
    await gateway.kill()
    service.most_answers = 100
    service.gate.set()
    await gateway.start()
    await until(lambda: "too long to speak" in telegram.texts()[-1])
    pieces = [heard(each) for each in telegram.shown if each.is_voice][2:]
    assert len(pieces) == 5
    assert " ".join(pieces) == " ".join(f"This is sentence {n}." for n in range(" ".join(pieces).count(".")))
    assert len(service.requests) == 8


@pytest.mark.slow
async def test_the_tool_speaks_within_the_callers_rights(gateway, model, telegram, service):
    gateway.use(service)
    role = {"users": [f"telegram:{telegram.friend}"], "tools": ["tts"], "commands": ["voice"]}
    gateway.configure(
        roles={"guest": role | {"daily_speech_minutes": 1}},
        stt={"base_url": model.base_url, "api_key": "${MOCK_MODEL_API_KEY}"},
    )
    (gateway.workspace / "song.ogg").write_bytes(ogg("song"))
    model.respond = speaks
    await gateway.start()

    async def ask(text, user):
        await telegram.say(text, user=user)
        return (await telegram.next_message(user)).text

    owner, guest = telegram.owner, telegram.friend
    assert await ask("say For the owner", owner) == "Here."
    assert (await telegram.next_message()).is_voice
    [owners] = (gateway.home / "audio_cache").iterdir()
    assert await ask("say Hi", guest) == "Here."
    assert heard(await telegram.next_message(guest)) == "Hi."
    assert "needs the send_file tool" in await ask(f"repeat MEDIA:{owners}", guest)
    assert "needs the file toolset" in await ask('say {"text": "Hi", "output_path": "a.mp3"}', guest)

    # The tool, spoken answers and voice notes share the guest's one minute.
    assert await ask(f"say {'word ' * 180}", guest) == "Here."
    assert (await telegram.next_message(guest)).is_voice
    assert "daily limit of 1 min" in await ask(f"say {'word ' * 30}", guest)
    await telegram.say("", user=guest, files={"note.ogg": ogg(seconds=10)})
    assert "daily limit of 1 min" in (await telegram.next_message(guest)).text
    assert "did not arrive" in (await telegram.next_message(guest)).text
    await ask("/voice tts", guest)
    assert "text only" in await ask("word " * 30, guest)
    assert (await telegram.next_message(guest)).text.startswith("echo: word")
    assert (await ask("more " * 30, guest)).startswith("echo: more")
    assert (len(service.requests), model.transcriptions) == (3, [])

    assert "no words to speak" in await ask("say 🎉", owner)
    assert "must end in one of" in await ask('say {"text": "Hi", "output_path": "a.sh"}', owner)
    model.will_call("text_to_speech", {"text": "word " * 4000})
    assert "the limit is 15,000" in await ask("go", owner)
    assert await ask('say {"text": "Keep", "output_path": "talks/a.MP3"}', owner) == "Here."
    assert not (await telegram.next_message()).is_voice
    assert (gateway.workspace / "talks/a.MP3").read_bytes() == MP3 + b"Keep."
    assert "Approval needed" in await ask('say {"text": "Hi", "output_path": "~/.ssh/a.mp3"}', owner)
    await telegram.say("/deny")
    await until(lambda: "denied" in telegram.texts()[-1].lower())
    await telegram.say("/title")

    count = len(telegram.shown)
    await telegram.say(f"repeat MEDIA:{gateway.workspace}/song.ogg")
    await until(lambda: any(each.files for each in telegram.shown[count:]))
    await telegram.say(f"repeat [[audio_as_voice]] MEDIA:{gateway.workspace}/song.ogg")
    await until(lambda: telegram.shown[-1].is_voice)
    telegram.forbids_voice.add(owner)
    await telegram.say("say As a file")
    await until(lambda: len([each for each in telegram.shown[count:] if each.files]) == 3)
    sent = [(heard(each), each.is_voice) for each in telegram.shown[count:] if each.files]
    assert sent == [("song", False), ("song", True), ("As a file.", False)]

    # A job that has only the voice needs neither an answer nor the right to send files.
    telegram.forbids_voice.clear()
    model.will_call("text_to_speech", {"text": "Good morning."})
    model.will_say(None)
    job = {
        "id": "briefing",
        "prompt": "Speak.",
        "schedule": {"kind": "interval", "minutes": 60},
        "next_run_at": datetime.now(UTC).isoformat(),
        "enabled_toolsets": ["tts"],
        "deliver": f"telegram:{owner}",
    }
    gateway.write("cron/jobs.json", json.dumps({"jobs": [job]}))
    await gateway.reload()
    await until(lambda: telegram.shown[-1].is_voice)
    assert heard(telegram.shown[-1]) == "Good morning."


@pytest.mark.slow
async def test_each_platform_gets_its_own_kind_of_voice_message(gateway, model, service):
    async with MockDiscord() as discord, MockFeishu() as feishu, MockDingTalk() as dingtalk:
        gateway.use(service, discord, feishu, dingtalk)
        (gateway.workspace / "a.mp3").write_bytes(MP3)
        model.respond = speaks
        await gateway.start()
        for platform in (discord, feishu, dingtalk):
            await platform.attached()
            assert await platform.ask("say Hello") == "Here."
            voice = await platform.next_message()
            assert (voice.is_voice, voice.voice_seconds, heard(voice)) == (True, 2, "Hello.")
        waveform = base64.b64decode(discord.shown[-1].raw["attachments"][0]["waveform"])
        assert list(waveform) == ([255] * 5 + [3] * 5) * 2

        discord.rest.may_send_voice = False
        await discord.ask("say Again")
        assert ((file := await discord.next_message()).is_voice, heard(file)) == (False, "Again.")

        await dingtalk.ask("/voice on")
        said = {"downloadCode": "code", "recognition": "How are you?"}
        await dingtalk.post("audio", dingtalk.owner, dingtalk.direct_chat(dingtalk.owner), content=said)
        assert "How are you?" in (await dingtalk.next_message()).text
        assert "How are you?" in heard(await dingtalk.next_message())

        as_voice = f"repeat [[audio_as_voice]] MEDIA:{gateway.workspace}/a.mp3"
        await feishu.say(as_voice)
        assert (await feishu.next_message()).files == {"a.mp3": MP3}
        assert "only as Ogg Opus" in await dingtalk.ask(as_voice)
        assert "Files cannot be sent" in await dingtalk.ask(f"repeat MEDIA:{gateway.workspace}/a.mp3")
