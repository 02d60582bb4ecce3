"""The gateway, its children and the commands, in locales that are not UTF-8."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys

import pytest

from tests.cli.test_chat import on_a_terminal

TEXT = "你好 é 😀"
HOOK = """
    import os

    def handle(event_type, context):
        with open("note 😀", "w") as file:
            file.write(os.environ["GREETING"])
        with open("note 😀") as file:
            return context["text"].replace("GREETING", file.read())
"""


@pytest.fixture(scope="module")
def locales(tmp_path_factory):
    folder = tmp_path_factory.mktemp("locales")
    for name in ("zh_CN.GBK", "de_DE.ISO-8859-1", "de_DE.UTF-8"):
        language, encoding = name.split(".")
        subprocess.run(["localedef", "-i", language, "-f", encoding, folder / name], check=True)
    return str(folder)


async def output_of(gateway, model, command):
    model.will_call("terminal", {"command": command})
    await gateway.say("go")
    return json.loads(model.requests[-1].tool_results[0])["output"]


async def piped(gateway, *arguments, stdin=b""):
    """The bytes that a command writes to a pipe."""
    process = await gateway._hermes(arguments, subprocess.PIPE, None, subprocess.PIPE)
    output, _ = await process.communicate(stdin)
    assert process.returncode == 0
    return output


async def works_throughout(gateway, model, encoding="utf-8"):
    gateway.set_env(GREETING=TEXT)
    gateway.configure(approvals={"mode": "off"}, terminal={"cwd": f"work {TEXT}"})
    gateway.add_hook(f"greet {TEXT}", ["message:inbound"], HOOK, isolation="process", timeout=30)
    gateway.write("cron/jobs.json", json.dumps([{"name": TEXT, "schedule": "@daily", "prompt": "x"}]))
    await gateway.start()
    assert await gateway.say("GREETING") == f"echo: {TEXT}"
    command = (
        f'echo {TEXT}; {sys.executable} -S -c \'print("{TEXT}")\'; basename "$PWD"; echo $GREETING | wc -m'
    )
    assert await output_of(gateway, model, command) == f"{TEXT}\n{TEXT}\nwork {TEXT}\n{len(TEXT) + 1}"
    assert TEXT.encode(encoding, "backslashreplace") in await piped(gateway, "cron", "list")


async def test_the_c_locale_even_when_python_is_told_to_believe_it(gateway, model):
    gateway.environment.update(LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")
    await works_throughout(gateway, model)


@pytest.mark.real
@pytest.mark.parametrize(
    ("variables", "encoding", "march"),
    [
        ({"LANG": "C"}, "utf-8", "March"),
        ({"LANG": "zh_CN.GBK"}, "gbk", "March"),
        ({"LANG": "zh_CN.GBK", "LC_TIME": "zh_CN.GBK", "PYTHONUTF8": "1"}, "gbk", "March"),
        ({"LC_ALL": "de_DE.ISO-8859-1", "PYTHONIOENCODING": "latin-1"}, "latin-1", "März"),
    ],
)
async def test_legacy_locales_and_their_language_if_it_is_there_in_utf8(
    gateway, model, locales, variables, encoding, march
):
    gateway.environment.update(variables, LOCPATH=locales)
    await works_throughout(gateway, model, encoding)
    assert (await gateway.cli("gateway", "restart")).code == 0
    assert await output_of(gateway, model, "date -d 2027-03-01 +%B") == march


@pytest.mark.real
async def test_what_a_person_types_and_sees_stays_in_their_encoding(gateway, model, locales):
    gateway.environment.update(LANG="zh_CN.GBK", LOCPATH=locales)
    typed = os.fsdecode("你好".encode("gbk"))
    assert await piped(gateway, "chat", "-Q", typed) == "echo: 你好\n".encode("gbk")

    (gateway.folder / typed).mkdir()
    (gateway.folder / typed / "it.json").write_text('{"text": "from the file"}')
    gateway.add_hook("shout", ["message:outbound"], "def handle(_, it): return it['text'].upper()")
    tried = await gateway.cli("hooks", "test", "message:outbound", f"--payload-file={typed}/it.json")
    assert "FROM THE FILE" in tried.out

    gateway.add_hook("shout", ["agent:start"], "def handle(_, it): print('记录 😀')")
    async with on_a_terminal(gateway, "gateway", "run", encoding="gbk") as terminal:
        await terminal.shows("Type a message")
        model.will_say("再见 😀")
        terminal.type("你好\n")
        await terminal.shows("再见 \\U0001f600")
        assert (await piped(gateway, "sessions", "search", typed)).decode("gbk").count("user: 你好") == 2
        await gateway.logged("记录 😀")
        await gateway.stop()
    async with on_a_terminal(gateway, "logs", encoding="gbk") as terminal:
        await terminal.shows("记录 \\U0001f600")


@pytest.mark.real
async def test_one_commands_output_is_the_next_ones_input_and_json_is_utf8(gateway, model, locales):
    gateway.environment.update(LANG="zh_CN.GBK", LOCPATH=locales)
    # The C library reads this byte as €, which Python's codec cannot write.
    answer = await piped(gateway, "chat", "-Q", os.fsdecode("你好 ".encode("gbk") + b"\x80"))
    model.will_say(TEXT)
    await piped(gateway, "chat", "-Q", stdin=answer)
    exported = map(json.loads, (await piped(gateway, "sessions", "export")).splitlines())
    texts = {message["content"].strip() for each in exported for message in each["messages"]}
    assert texts == {"你好 \\u20ac", "echo: 你好 \\u20ac", TEXT}


@pytest.mark.slow
async def test_starting_again_keeps_what_systemd_relies_on(gateway):
    (gateway.folder / "click.py").write_text("raise SystemExit('-P was lost')")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(address := f"\0hermes-test-{os.getpid()}")
        manager.setblocking(False)
        gateway.environment.update(LC_ALL="C", NOTIFY_SOCKET=f"@{address[1:]}")
        process = await gateway.spawn()
        assert b"READY=1" in await asyncio.get_running_loop().sock_recv(manager, 1000)
        assert (await gateway.status())["pid"] == process.pid
        process.send_signal(signal.SIGUSR1)
        assert await process.wait() == 75
    gateway.write("config.yaml", "model: [")
    assert await (await gateway.spawn()).wait() == 78
