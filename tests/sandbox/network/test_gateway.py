"""Real clients in the real sandbox of a real gateway. Two loopback addresses stand in for two hosts."""

import contextlib
import json
import subprocess
import zipfile

import pytest
from aiohttp import web

from hermes_gateway.system.net import serve
from hermes_gateway.testing.model import Step
from hermes_gateway.testing.waiting import until
from tests.cli.test_chat import on_a_terminal
from tests.cron.test_in_the_gateway import due, ended, write_jobs

pytestmark = pytest.mark.real

WHEEL = "demo-1.0-py3-none-any.whl"


def run_what_is_said(request):
    if results := request.tool_results:
        result = json.loads(results[-1])
        return "Result: " + " ".join(str(result.get(key) or "") for key in ("output", "error", "note"))
    line = request.user_text.rpartition("$ ")[2]
    return Step(calls=[("terminal", {"command": line.removesuffix(" &"), "background": line.endswith(" &")})])


class Sites:
    """Serves one folder at two addresses, and records what was asked for."""

    def __init__(self, folder):
        self.folder, self.paths = folder, []

    async def handle(self, request):
        self.paths.append(request.path)
        return web.FileResponse(self.folder / request.path.lstrip("/"))


@pytest.fixture
async def sites(gateway, model, tmp_path_factory):
    model.respond = run_what_is_said
    gateway.configure(web={"allowed_addresses": ["127.0.0.2", "127.0.0.3"]})
    sites = Sites(tmp_path_factory.mktemp("site"))
    (sites.folder / "page").write_text("the page")
    routes = [web.get("/{path:.*}", sites.handle)]
    async with serve("127.0.0.2", 0, routes) as first, serve("127.0.0.3", 0, routes) as second:
        sites.first, sites.second = f"127.0.0.2:{first}", f"127.0.0.3:{second}"
        yield sites


async def test_pip_asks_once_for_each_host_and_git_then_needs_no_question(gateway, sites):
    with zipfile.ZipFile(sites.folder / WHEEL, "w") as wheel:
        wheel.writestr("demo.py", "")
        wheel.writestr("demo-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n")
        wheel.writestr("demo-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("demo-1.0.dist-info/RECORD", "")
    (sites.folder / "links.html").write_text(f'<a href="http://{sites.second}/{WHEEL}">{WHEEL}</a>')
    make = "git init -q app; cd app; echo hi >f; git add f; git -c user.name=a -c user.email=a@b commit -qm a"
    subprocess.run(f"{make}; git update-server-info", shell=True, cwd=sites.folder, check=True)
    await gateway.start()

    pip = f"$ python3 -m pip install --no-index --no-cache-dir -f http://{sites.first}/links.html demo -t"
    question = await gateway.say(f"{pip} one")
    assert "pip install" in question and f"connect to {sites.first}, and send it" in question
    assert sites.paths == []
    assert f"connect to {sites.second}, and send it" in await gateway.say("/approve")
    assert "Successfully installed demo-1.0" in await gateway.say("/approve")
    assert "Successfully installed demo-1.0" in await gateway.say(f"{pip} two")
    assert (gateway.workspace / "two/demo.py").exists()
    assert "Result: hi" in await gateway.say(f"$ git clone -q http://{sites.first}/app/.git && cat app/f")


async def test_a_no_a_stop_and_a_late_yes(gateway, sites):
    await gateway.start()
    fetch = f"curl -sS {sites.first}/page"
    assert "Approval needed" in await gateway.say(f"$ {fetch}; {fetch}")
    assert f"The connection to {sites.first} was refused" in await gateway.say("/deny")

    assert "Approval needed" in await gateway.say(f"$ {fetch}")
    assert await gateway.say("/stop") == "Stopped."
    while "idle" not in await gateway.say("/status"):
        pass
    assert "Nothing like that is waiting" in await gateway.say("/approve")

    assert "Approval needed" in await gateway.say(f"$ {fetch} -m 1; touch gave-up")
    await until((gateway.workspace / "gave-up").exists)
    assert "run it again" in await gateway.say("/approve")
    assert sites.paths == []
    assert "Result: the page" in await gateway.say(f"$ {fetch}")


async def test_a_job_is_refused_with_the_cure_and_works_once_that_is_run(gateway, sites, telegram):
    gateway.set_env(TELEGRAM_HOME_CHANNEL=telegram.owner)
    write_jobs(gateway, due("first", prompt=f"$ curl -sS {sites.first}/page", deliver="telegram"))
    await gateway.start()
    assert f"hermes approvals allow host:{sites.first}" in (await telegram.next_message()).text
    await ended(gateway, "first")
    assert sites.paths == []

    assert (await gateway.cli("approvals", "allow", f"host:{sites.first}")).code == 0
    await gateway.cli("cron", "run", "first")
    assert "Result: the page" in (await telegram.next_message()).text


async def test_a_background_server_is_reachable_from_its_own_conversation_only(gateway, sites):
    (gateway.workspace / "own").write_text("own server")
    await gateway.start()
    assert "Started" in await gateway.say("$ python3 -m http.server 8000 &", chat="a")
    wait = "until curl -s localhost:8000/own; do sleep 0.05; done"
    assert "own serverown server" in await gateway.say(f"$ {wait}; curl -s 127.0.0.1:8000/own", chat="a")
    assert "Failed to connect" in await gateway.say("$ curl -sS localhost:8000/own", chat="b")


async def test_a_background_command_can_ask_after_its_turn(gateway, sites, telegram, model):
    await gateway.start()
    wait = "until [ -e go ]; do sleep 0.05; done"
    assert "Started" in await telegram.ask(f"$ {wait}; curl -sS {sites.first}/page >got; echo >>got &")
    (gateway.workspace / "go").touch()
    assert "Approval needed" in (await telegram.next_message()).text
    assert "Result: next" in await telegram.ask("$ echo next")

    assert await telegram.ask("/approve") == "Approved for this session."
    assert await gateway.lines(".hermes/workspace/got") == ["the page"]
    # The typing sign would begin a quarter of a second after the answer.
    signs = len(telegram.called("sendChatAction"))
    with contextlib.suppress(AssertionError):
        await until(lambda: len(telegram.called("sendChatAction")) > signs, timeout=0.6)
    assert len(telegram.called("sendChatAction")) == signs


async def test_a_late_question_does_not_cut_the_next_reply_short(gateway, sites):
    gateway.add_hook("asked", ["pre_approval_request"], "def handle(*_): print('is asking')")
    await gateway.start()
    await gateway.say(f"$ until [ -e go ]; do sleep 0.05; done; curl -s {sites.first}/page &")
    (gateway.workspace / "go").touch()
    await gateway.logged("is asking")
    assert "Result: next" in await gateway.say("$ sleep 0.2; echo next")
    assert "Denied the open question" in await gateway.say("/stop")
    assert "Nothing like that is waiting" in await gateway.say("/approve")


async def test_in_a_terminal_the_next_message_is_no_answer_to_a_late_question(gateway, sites):
    async with on_a_terminal(gateway, "chat") as terminal:
        await terminal.shows("you>")
        terminal.type(f"$ until [ -e go ]; do sleep 0.05; done; curl -s {sites.first}/page &\n")
        await terminal.shows("you>")
        (gateway.workspace / "go").touch()
        await terminal.shows("Denied, since its turn has ended")
        terminal.type("also $ echo next\n")
        await terminal.shows("Result: next")
    assert sites.paths == []
