"""The progress message: when it shows, what it says, and that nothing of it stays."""

import asyncio
import random

import pytest

from hermes_gateway.chat.outbound.tool_lines import MAX_ENDED_LINES, ToolLines, log_tool_call
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.paths import Home
from hermes_gateway.envelope import Address
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.testing.discord import MockDiscord
from hermes_gateway.testing.feishu import MockFeishu
from hermes_gateway.testing.waiting import until

SECRET = 'canary-"7f3a9c1e5b2d8f60'
WAIT = ("terminal", {"command": "sh wait.sh"})


@pytest.fixture
def slow_command(gateway, telegram):
    """`sh wait.sh` runs until the test calls what this returns."""
    gateway.configure(command_allowlist=["sh wait.sh"], internal_limits={"progress_after_seconds": 0.05})
    gateway.write("workspace/wait.sh", "until rm go; do sleep 0.02; done")
    return lambda: gateway.write("workspace/go", "")


def settings_with(tmp_path, config=""):
    return LiveSettings(load_settings(Home(tmp_path), config_text=config, env_text=f"A_TOKEN='{SECRET}'"))


async def shows(platform, *texts, chat=""):
    await until(lambda: platform.texts(chat) == list(texts), f"the chat to show {texts}")


@pytest.mark.slow
async def test_a_long_turn_shows_its_tools_in_one_message(gateway, telegram, model, waiting, slow_command):
    await gateway.start()
    subject = f"`**https://example.org {model.api_key}"
    model.will_call("read_file", {"path": subject})
    model.will_call(*WAIT)
    model.will_say("Done")
    await telegram.say("work")
    await shows(telegram, "· read_file '**https://example.org [redacted]\n⚙ terminal sh wait.sh")
    slow_command()
    await waiting()
    # The answer is a message of its own, so that it notifies, and it goes out before the deletion.
    assert [(each.text, each.earlier) for each in telegram.shown] == [("Done", [])]
    changes = [name for name, _ in telegram.calls if name in ("sendMessage", "deleteMessage")]
    assert (changes, telegram.fetched) == (["sendMessage", "sendMessage", "deleteMessage"], [])
    assert [each.get("disable_notification") for each in telegram.called("sendMessage")] == [True, None]

    # The answer does not wait for a progress message that is stuck on its way.
    stuck, may_arrive = asyncio.Event(), asyncio.Event()

    async def hold_the_first(_chat):
        telegram.before_send = None
        stuck.set()
        await may_arrive.wait()

    telegram.before_send = hold_the_first
    model.will_call(*WAIT)
    model.will_say("Quick")
    await telegram.say("work", user=telegram.friend)
    await stuck.wait()
    slow_command()
    await shows(telegram, "Quick", chat=telegram.friend)
    may_arrive.set()
    await until(lambda: len(telegram.called("deleteMessage")) == 2, "the late message to be deleted")
    assert telegram.texts(telegram.friend) == ["Quick"]

    # A group is not shown arguments, and /stop leaves nothing behind.
    model.will_call(*WAIT)
    await telegram.say("work", chat=telegram.group, mention=True)
    await shows(telegram, "⚙ terminal", chat=telegram.group)
    await telegram.say("/stop", chat=telegram.group, mention=True)
    await shows(telegram, "Stopped.", chat=telegram.group)

    async def shows_only_the_answer(command, mode=None, after=0.01):
        gateway.configure(
            display={"tool_progress": "all", "platforms": {"telegram": {"tool_progress": mode}}},
            internal_limits={"progress_after_seconds": after},
        )
        await gateway.reload()
        model.will_call("terminal", {"command": command})
        model.will_say("Done")
        # A chat that has had no preview yet would get one at once.
        sent, user = len(telegram.called("sendMessage")), next(others)
        assert await telegram.ask("work", user=user) == "Done"
        assert len(telegram.called("sendMessage")) == sent + 1

    others = iter(("7001", "7002", "7003"))
    gateway.set_env(TELEGRAM_ALLOWED_USERS="7001,7002,7003")
    await shows_only_the_answer("true", after=60)
    await shows_only_the_answer("sleep 0.2", mode="log")
    gateway.add_hook("filter", ["message:outbound"], "def handle(_, it): return it['text']")
    await shows_only_the_answer("sleep 0.2")
    (line,) = (gateway.home / "logs/tool_calls.log").read_text().splitlines()
    assert line.endswith(' telegram:7002 terminal {"command":"sleep 0.2"}')


@pytest.mark.slow
async def test_progress_on_each_platform_through_a_question_and_a_crash(
    gateway, telegram, model, waiting, slow_command
):
    async with MockDiscord() as discord, MockFeishu() as feishu:
        gateway.use(discord, feishu)
        await gateway.start()
        platforms, questions = (telegram, discord, feishu), []
        for platform in platforms:
            await platform.attached()
            model.will_call(*WAIT)
            model.will_call("clarify", {"question": "Which?", "choices": ["This", "That"]})
            await platform.say("work")
            await until(lambda it=platform: "sh wait.sh" in "".join(it.texts()), "the tool's line")
            slow_command()
            questions.append(await until(lambda it=platform: it.shown[1:], "the question"))
        for platform in platforms:
            await until(lambda it=platform: "Waiting for an answer" in it.texts()[0], "the pause to show")
        await waiting(3)
        await gateway.kill()
        await gateway.start()
        model.respond = lambda seen: (
            "Done" if "That" in seen.tool_results[0].split("user_response")[1] else "?"
        )
        for platform, (question,) in zip(platforms, questions, strict=True):
            await platform.attached()
            await platform.press(question, "That")
        for platform, (question,) in zip(platforms, questions, strict=True):
            await shows(platform, question.text, "You chose: That", "Done")
            assert not question.buttons


@pytest.mark.slow
async def test_a_live_reply_holds_the_lines_and_ends_below_a_question(
    gateway, telegram, model, waiting, slow_command
):
    gateway.configure(streaming={"enabled": True})
    await gateway.start()
    model.will_call(*WAIT)
    model.will_call("clarify", {"question": "Which?"})
    await telegram.say("work", chat=telegram.group)
    await shows(telegram, "⚙ terminal sh wait.sh", chat=telegram.group)
    slow_command()
    (question,) = await until(lambda: telegram.shown[1:], "the question")
    await waiting(1)
    await gateway.kill()
    model.will_say("Done")
    await gateway.start()
    await telegram.say("that one", chat=telegram.group)
    await shows(telegram, question.text, "Done", chat=telegram.group)


@pytest.mark.parametrize(
    ("written", "mode"),
    [
        ("{}", None),
        ("{tool_progress: off}", "off"),
        ("{tool_progress: 'off'}", "off"),
        ("{tool_progress: true}", "all"),
        ("{tool_progress: Verbose, platforms: {telegram: {streaming: true}}}", "verbose"),
        ("{tool_progress: all, platforms: {telegram: {tool_progress: off}}}", "off"),
        ("{tool_progress: off, platforms: {telegram: {tool_progress: new}}}", "new"),
    ],
)
def test_the_setting_as_people_write_it(tmp_path, written, mode):
    assert settings_with(tmp_path, f"display: {written}").now.display.tool_progress_on("telegram") == mode


def test_an_unknown_mode_is_refused_with_the_known_ones(tmp_path):
    with pytest.raises(
        ConfigError, match=r"display\.tool_progress must be one of off, new, all, verbose, log"
    ):
        settings_with(tmp_path, "display: {tool_progress: some}")


def test_each_mode_words_the_calls(tmp_path):
    calls = [("write_file", {"content": SECRET, "path": "a\u202e.txt"}), ("write_file", {"path": "b"})]
    shown = {}
    for detail in ("all", "new", "verbose"):
        lines = ToolLines(settings_with(tmp_path), detail)
        for name, arguments in calls:
            lines.start(name, arguments)
            lines.end(arguments)
        shown[detail] = lines.markdown(is_waiting=False).splitlines()
    assert shown["all"] == ["· `write_file a\\u202e.txt`", "· `write_file b`", "⚙ Thinking…"]
    assert shown["new"] == ["· `write_file`", "⚙ Thinking…"]
    assert shown["verbose"][0] == '· `write_file {"content":"[redacted]","path":"a\\u202e.txt"}`'


def test_the_lines_stay_few_and_name_exactly_the_running_tools(tmp_path):
    chance = random.Random(4)
    for detail in ("all", "new", "names"):
        lines, running = ToolLines(settings_with(tmp_path), detail), []
        for _ in range(1000):
            if running and (len(running) == 8 or chance.random() < 0.5):
                lines.end(running.pop(chance.randrange(len(running)))[1])
            else:
                running.append((chance.choice("abc"), {}))
                lines.start(*running[-1])
            shown = lines.markdown(is_waiting=False).splitlines()
            assert {line[3] for line in shown if line.startswith("⚙ `")} == {name for name, _ in running}
            assert len(shown) <= MAX_ENDED_LINES + 1 + max(len(running), 1)


def test_the_log_is_private_and_bounded(tmp_path):
    settings = settings_with(tmp_path, "logging: {max_size_mb: 0.001}")
    for _ in range(101):
        log_tool_call(settings, Address("fake", "a\nb"), "terminal", {"command": f"echo\n{SECRET}"})
    files = list((tmp_path / "logs").iterdir())
    assert sorted(each.name for each in files) == ["tool_calls.log", "tool_calls.log.1"]
    for each in files:
        assert each.stat().st_size < 1200 and each.stat().st_mode & 0o777 == 0o600
        assert all(line.endswith('[redacted]"}') for line in each.read_text().splitlines())
