import asyncio
import json
import os
import pty
import re
import subprocess

import pytest

from hermes_gateway.config.paths import Home
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.service.health import probes
from hermes_gateway.testing.dingtalk import MockDingTalk
from hermes_gateway.testing.discord import MockDiscord
from hermes_gateway.testing.feishu import MockFeishu
from hermes_gateway.testing.model import MockModel
from hermes_gateway.testing.telegram import MockTelegram
from hermes_gateway.testing.waiting import until

pytestmark = pytest.mark.slow


async def test_the_wizard_checks_each_answer_and_learns_the_owner_from_a_code(gateway):
    async with MockTelegram() as telegram, MockModel() as model:
        gateway.configure(**telegram.config())
        token, endpoint = telegram.env()["TELEGRAM_BOT_TOKEN"], model.config()["model"]
        ours, theirs = pty.openpty()
        screen = bytearray()
        asyncio.get_running_loop().add_reader(ours, lambda: screen.extend(os.read(ours, 4096)))
        gateway.process = await gateway._hermes(["setup"], theirs, theirs, theirs)

        async def answer(question, text):
            await until(lambda: question.encode() in screen, question)
            assert token.encode() not in screen
            screen.clear()
            os.write(ours, f"{text}\n".encode())

        await answer("Platform", "")
        await answer("TELEGRAM_BOT_TOKEN", "1:wrong")
        await until(lambda: b"Try again?" in screen)
        assert not (gateway.home / ".env").exists()
        await answer("Try again?", "y")
        await answer("Platform", "")
        await answer("TELEGRAM_BOT_TOKEN", token)
        await answer("Your user id", "")
        code = (await until(lambda: re.search(rb"Send (\d+)", bytes(screen))))[1].decode()
        await telegram.say("Me first!", user=telegram.stranger)
        await telegram.say("Before the code")
        await telegram.say(code)
        await answer("Provider", "custom")
        await answer("Base URL", endpoint["base_url"])
        await answer("Model", endpoint["default"])
        await answer("API key", model.api_key)
        assert await gateway.process.wait() == 0, screen
        asyncio.get_running_loop().remove_reader(ours)
        os.close(ours)
        os.close(theirs)

        platform = load_settings(Home(gateway.home)).platforms["telegram"]
        assert (platform.allowed_users, platform.home_channel.chat_id) == ({telegram.owner}, telegram.owner)
        assert model.api_key not in (gateway.home / "config.yaml").read_text()
        assert {(gateway.home / name).stat().st_mode & 0o777 for name in (".env", "config.yaml")} == {0o600}
        assert not telegram.called("setMyCommands")

        await gateway.start()
        await telegram.say("Hi")
        await until(lambda: "echo: Hi" in telegram.texts())
        assert telegram.texts() == ["echo: Before the code", "echo: Hi"]


async def test_scripted_setup_saves_no_model_that_fails_and_moves_no_key_to_another_host(gateway, model):
    before = (gateway.home / "config.yaml").read_text()
    refused = await gateway.cli("setup", "--api-key", "not-the-right-key")
    assert (refused.code, "401" in refused.err, "not-the-right-key" in refused.err) == (1, True, False)
    assert (gateway.home / "config.yaml").read_text() == before

    flags = "--token 1:abc --owner 5 --base-url http://localhost:1/v1 --model m --no-check"
    assert (await gateway.cli("setup", *flags.split())).code == 0
    settings = load_settings(Home(gateway.home))
    assert (settings.model.default, settings.model.api_key, settings.model.key_env) == ("m", "", "")
    assert settings.platforms["telegram"].allowed_users == {"5"}


@pytest.mark.parametrize("mock", [MockTelegram, MockDiscord, MockFeishu, MockDingTalk])
async def test_credentials_are_tried_on_every_platform(gateway, mock):
    async with mock() as platform:
        gateway.use(platform)
        assert "work" in await probes.try_platform(load_settings(Home(gateway.home)).platforms[platform.name])
        secret = next(name for name in platform.env() if name.endswith(("_BOT_TOKEN", "_SECRET")))
        gateway.set_env(**{secret: "1:wrong"})
        with pytest.raises(probes.ProbeFailed, match=secret):
            await probes.try_platform(load_settings(Home(gateway.home)).platforms[platform.name])


async def test_doctor_gives_each_problem_its_cure(gateway, telegram, model):
    assert (await gateway.cli("doctor")).code == 0

    gateway.set_env(TELEGRAM_BOT_TOKEN="1:no-longer-valid")
    (gateway.home / ".env").chmod(0o644)
    gateway.add_hook("audit", ["agent:end"], "def handle_event(): pass")
    gateway.write("cron/jobs.json", '{"jobs": [{"id": "a", "prompt": "x", "schedule": "whenever"}]}')
    gateway.configure(
        memory={"provider": "absent"}, context={"engine": "absent"}, mcp_servers={"s": {"command": "/absent"}}
    )
    model.will_fail(402, "no credit left")
    report = await gateway.cli("doctor", "--json")
    problems = {each["area"]: each["text"] for each in json.loads(report.out) if each["level"] == "problem"}
    assert report.code == 1
    assert problems.keys() == {"files", "extensions", "telegram", "model", "cron", "memory", "context", "mcp"}
    assert "chmod 600" in problems["files"]
    assert "handle" in problems["extensions"]
    assert "no-longer-valid" not in report.out


async def test_config_commands_keep_types_and_show_no_secret(gateway):
    gateway.write("config.yaml", "# mine\nplugin: {password: abc, version: 1}\n")
    assert (await gateway.cli("config", "set", "TELEGRAM_BOT_TOKEN", stdin="1:piped-token\n")).code == 0
    await gateway.cli("config", "set", "telegram.home_channel", "-100")
    await gateway.cli("config", "set", "plugin.version", "1.10")
    refused = await gateway.cli("config", "set", "gateway.max_concurrent_turns", "0")
    assert (refused.code, "at least 1" in refused.err) == (78, True)

    shown = (await gateway.cli("config", "show", "--json")).out
    assert "internal_limits" not in shown
    assert "piped-token" not in shown
    assert json.loads(shown)["platforms"]["telegram"]["home_channel"]["chat_id"] == "-100"
    assert (await gateway.cli("config", "get", "plugin")).out == "password: '[redacted]'\nversion: '1.10'\n"
    assert (gateway.home / "config.yaml").read_text().startswith("# mine\n")


def test_bash_completes_commands(gateway):
    script = """
        eval "$(hermes completion bash)"
        COMP_WORDS=(hermes gateway re) COMP_CWORD=2
        _hermes_completion hermes
        echo "${COMPREPLY[*]}"
    """
    completed = subprocess.check_output(["bash", "-c", script], env=gateway.environment, text=True)
    assert completed == "reload restart\n"
