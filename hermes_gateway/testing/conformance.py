"""What every platform must do, tested through a real gateway process.

    class TestMyPlatform(NetworkConformance):
        @pytest.fixture
        async def platform(self):
            async with MockMyPlatform() as mock:
                yield mock

Starting a gateway is the slow part, so each test runs several steps against the same one.
"""

import re
from collections.abc import AsyncIterator
from pathlib import Path

import pytest

from hermes_gateway.platforms import registry
from hermes_gateway.platforms.base import Capabilities
from hermes_gateway.testing import conformance_chat
from hermes_gateway.testing.conformance_stage import Stage
from hermes_gateway.testing.gateway import GatewayProcess
from hermes_gateway.testing.model import MockModel
from hermes_gateway.testing.platform import HALF_AN_EMOJI, NOT_UTF8, MockPlatform
from hermes_gateway.testing.waiting import until


class Conformance:
    """The tests for any platform. A subclass provides the `platform` fixture, which yields its mock."""

    @pytest.fixture
    async def stage(self, gateway: GatewayProcess, platform: MockPlatform) -> AsyncIterator[Stage]:
        async with MockModel() as model:
            gateway.use(platform, model)
            gateway.configure(
                gateway={"max_retry_delay": 0.1}, platforms={platform.name: {"require_mention": True}}
            )
            yield Stage(gateway, platform, model)
            assert not model.refused
        assert "Traceback" not in gateway.output

    @pytest.fixture
    async def gateway(self, tmp_path: Path) -> AsyncIterator[GatewayProcess]:
        async with GatewayProcess(tmp_path) as process:
            yield process
            print(process.output[-20000:])

    @pytest.fixture
    def can(self, platform: MockPlatform) -> Capabilities:
        """The adapter's capabilities. Override it for a plugin's with buttons, uploads or live replies."""
        if platform.name not in registry.SPECS:
            return Capabilities()
        return registry.SPECS[platform.name].adapter_class().capabilities

    async def test_approvals_files_and_live_replies(self, stage: Stage, can: Capabilities) -> None:
        await stage.start()
        await conformance_chat.nothing_runs_before_the_right_yes(stage, can)
        if stage.platform.carries_files:
            await conformance_chat.quotes_and_files_reach_the_model(stage)
            if can.uploads:
                await conformance_chat.the_agent_sends_files(stage)
        if stage.platform.carries_forwards:
            await conformance_chat.a_forward_and_its_comment_get_one_answer(stage)
        await conformance_chat.nothing_is_fetched(stage, can)
        if can.edit_interval:
            stage.gateway.configure(streaming={"enabled": True})
            await stage.gateway.reload()
            live = conformance_chat.LiveReplySteps(stage, can)
            await live.ends_whole_after_a_kill()
            await live.ends_whole_after_a_429()
            await live.goes_when_stopped()
            await live.fetches_nothing()

    async def test_a_conversation_that_a_crash_interrupts(self, stage: Stage) -> None:
        await stage.start()
        await _messages_are_answered_in_order(stage)
        await _broken_characters_hold_nothing_up(stage)
        await _commands_do_not_reach_the_model(stage)
        await _only_allowed_people_who_address_the_bot_are_heard(stage)
        await _a_long_reply_keeps_every_word(stage)
        await _a_turn_survives_a_kill(stage)


class NetworkConformance(Conformance):
    """Adds tests of outages and throttling, for a platform that is reached over a network."""

    #: Whether what is written while the gateway is down reaches it later.
    keeps_backlog = True

    async def test_the_platform_fails_in_every_way(self, stage: Stage) -> None:
        await stage.start()
        await _a_cut_connection_is_opened_again(stage)
        await _a_throttled_chat_waits_alone(stage)
        await _a_refused_reply_is_parked(stage)
        await _an_unanswered_send_repeats_at_most_once(stage)
        await _an_outage_and_a_kill_lose_nothing(stage, self.keeps_backlog)


async def _messages_are_answered_in_order(stage: Stage) -> None:
    texts = ["hello", "你好 👩‍👩‍👧 مرحبا", "third"]
    for text in texts:
        await stage.platform.say(text)
    await stage.shows("third")
    assert stage.platform.texts() == [f"echo: {text}" for text in texts]


async def _broken_characters_hold_nothing_up(stage: Stage) -> None:
    platform, before = stage.platform, len(stage.platform.texts())
    await platform.say(f"unwelcome {HALF_AN_EMOJI}{NOT_UTF8}", user=platform.stranger)
    await platform.say(f"cut {HALF_AN_EMOJI} 😀")
    await platform.say(f"garbled {NOT_UTF8}")
    await stage.echoes("intact")
    assert platform.texts()[before:] == ["echo: cut \ufffd 😀", "echo: garbled \ufffd", "echo: intact"]


async def _commands_do_not_reach_the_model(stage: Stage) -> None:
    platform, asked = stage.platform, len(stage.model.requests)
    await platform.say("/whoami", user=platform.friend)
    answer = await platform.next_message(platform.direct_chat(platform.friend))
    assert platform.friend in answer.text.replace("\\", "")
    assert len(stage.model.requests) == asked


async def _only_allowed_people_who_address_the_bot_are_heard(stage: Stage) -> None:
    platform, asked, shown = stage.platform, len(stage.model.requests), len(stage.platform.shown)
    await platform.say("unwelcome", user=platform.stranger)
    await platform.say("unwelcome", user=platform.stranger, chat=platform.group, mention=True)
    await platform.say("among ourselves", chat=platform.group)
    await stage.echoes("summoned", chat=platform.group, mention=True)
    await stage.queues()
    assert [message.chat for message in platform.shown[shown:]] == [platform.group]
    (request,) = stage.model.requests[asked:]
    assert request.user_text.endswith("summoned") and "@" not in request.user_text


async def _a_long_reply_keeps_every_word(stage: Stage) -> None:
    words = [f"w{number}词" for number in range(2400)]
    bold, code, cells = " ".join(words[:1100]), "\n".join(words[1100:2300]), words[2300:]
    rows = "".join(f"|{left}|{right}|\n" for left, right in zip(cells[::2], cells[1::2], strict=True))
    stage.model.will_say(f"# Report\n\n**{bold}**\n\n```py\n{code}\n```\n\n|a|b|\n|-|-|\n{rows}\nFinished")
    await stage.platform.say("at length")
    await stage.shows("Finished")
    assert re.findall(r"w\d+词", " ".join(stage.platform.texts())) == words


async def _a_turn_survives_a_kill(stage: Stage) -> None:
    await stage.queues()
    asked, shown = len(stage.model.requests), len(stage.platform.shown)
    stage.model.gate.clear()
    await stage.platform.say("interrupted")
    await stage.model.asked(asked + 1)
    await stage.gateway.kill()
    await stage.start()
    stage.model.gate.set()
    await stage.echoes("afterwards")
    await stage.queues()
    assert [message.text for message in stage.platform.shown[shown:]] == [
        "echo: interrupted",
        "echo: afterwards",
    ]


async def _a_cut_connection_is_opened_again(stage: Stage) -> None:
    await stage.echoes("connected")
    await stage.platform.drop_connections()
    await stage.echoes("resumed")
    assert (stage.copies("connected"), stage.copies("resumed")) == (1, 1)


async def _a_throttled_chat_waits_alone(stage: Stage) -> None:
    platform, chat = stage.platform, stage.platform.direct_chat(stage.platform.owner)
    await stage.queues()
    platform.fail_sends("throttled", chat=chat, wait=0.3)
    await platform.say("patient")
    await stage.queues(outbox=1)
    await stage.echoes("elsewhere", user=platform.friend)
    assert not stage.copies("patient")
    platform.fail_sends(None)
    await stage.shows("patient")


async def _a_refused_reply_is_parked(stage: Stage) -> None:
    async def parked() -> int:
        return int((await stage.gateway.status())["outbox"]["parked"])

    await stage.queues()
    stage.platform.fail_sends("refused")
    await stage.platform.say("hopeless")
    await until(parked, "a parked reply")
    stage.platform.fail_sends(None)
    await stage.echoes("unhindered")


async def _an_unanswered_send_repeats_at_most_once(stage: Stage) -> None:
    await stage.queues()
    stage.platform.fail_sends("unanswered", times=1)
    await stage.echoes("doubtful")
    await stage.queues()
    assert stage.copies("doubtful") == 1 + ("may arrive twice" in stage.gateway.log)


async def _an_outage_and_a_kill_lose_nothing(stage: Stage, keeps_backlog: bool) -> None:
    platform, shown = stage.platform, len(stage.platform.shown)
    platform.fail_sends("down")
    await platform.say("stored")
    await stage.queues(outbox=1)
    await stage.gateway.kill()
    backlog = ["early", "cut \ufffd \ufffd", "later"] if keeps_backlog else []
    for text in backlog:
        await platform.say(text.replace("\ufffd \ufffd", f"{HALF_AN_EMOJI} {NOT_UTF8}"))
    platform.fail_sends(None)
    await stage.start()
    await stage.echoes("finally")
    status = await stage.queues()
    assert [message.text for message in platform.shown[shown:]] == [
        f"echo: {text}" for text in ("stored", *backlog, "finally")
    ]
    assert (status["outbox"]["parked"], stage.copies("hopeless"), stage.copies("patient")) == (1, 0, 1)
