"""In this process, which imports the SDK once for all of these."""

import asyncio
import contextlib
import json
import os
import re
import sys
from pathlib import Path

import pytest
import yaml
from aiohttp import web

from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.paths import Home
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.system.health import Faults
from hermes_gateway.testing.waiting import until
from hermes_gateway.tools.base import ToolError
from hermes_gateway.tools.mcp.limits import McpLimits
from hermes_gateway.tools.mcp.messages import read_message
from hermes_gateway.tools.mcp.servers import McpServers
from hermes_gateway.tools.registry import ToolRegistry
from tests.mcp_servers.verbatim_server import answer_to

HERE = Path(__file__).parent
PLAIN = {"command": sys.executable, "args": ["-S", str(HERE / "plain_server.py")]}
NPM = Path(os.environ.get("CI_CACHE", HERE.parents[1] / ".ci/cache")).absolute() / "mcp/node_modules/.bin"


class Rig:
    def __init__(self, folder):
        self.home, self.faults = Home(folder), Faults()
        self.settings = LiveSettings(load_settings(self.home))
        self.registry = ToolRegistry(self.settings)
        self.use_limits(McpLimits())

    def use_limits(self, limits):
        (at_once := asyncio.Event()).set()
        self.servers = McpServers(self.settings, self.registry, self.faults, at_once, limits)

    async def configure(self, env="", retry=0.01, **servers):
        text = yaml.safe_dump({"mcp_servers": servers, "gateway": {"max_retry_delay": retry}})
        self.settings.replace(load_settings(self.home, config_text=text, env_text=env))
        await self.servers.apply()
        await self.servers.settled(60)

    async def call(self, tool, /, **arguments):
        return json.loads(await self.registry.all()[tool].run(arguments, None))


@pytest.fixture
async def rig(tmp_path):
    rig = Rig(tmp_path)
    yield rig
    await rig.servers.close()


def living(path):
    """Those of the process ids in the file that still run."""

    def runs(pid):
        with contextlib.suppress(OSError):
            return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"

    return [pid for pid in path.read_text().split() if runs(pid)]


def test_both_forms_of_config_and_entries_that_cannot_work(tmp_path):
    def load(text):
        return load_settings(Home(tmp_path), config_text=text).mcp_servers

    as_map = load("mcp_servers:\n  a: {command: npx, args: [-y, 1.10], env: {N: no}, Trusted: 'yes'}")
    as_list = load(
        "mcp_servers:\n- {name: a, command: npx, args: [-y, '1.10'], env: {N: 'no'}, trusted: true}\n"
        "- {command: x}\n- {name: a, command: y}\n- {name: b}\n- {name: c, url: example.com}\n"
        "- {name: d, command: x, timeout: soon}\n- {name: e, command: x, trusted: [read]}\n"
    )
    assert as_map["a"] == as_list.pop("a")
    assert as_list.pop("e").trusted == ("read",)
    lines = [re.search(r"config.yaml:(\d)", each.problem)[1] for each in as_list.values()]
    assert lines == ["3", "4", "5", "6", "7"]


async def test_awkward_tools_get_names_and_schemas_that_models_accept(rig):
    await rig.configure("API_KEY=not-for-servers\nOTHER=x", **{"my-server": PLAIN | {"env": {"GIVEN": 1}}})
    tools = rig.registry.all()
    assert len(tools) == 9
    assert all(re.fullmatch(r"\w{1,64}", name) for name in tools)
    wanted = {"type": "object", "properties": {"ids": {"type": "array", "items": {}}}}
    assert all(tool.schema.parameters == wanted for tool in tools.values())
    odd = [name for name in tools if "summarise" in name or "a_b" in name]
    assert sorted([(await rig.call(name))["result"].split()[0][-3:] for name in odd]) == [
        *("a.b", "a_b", "one", "two")
    ]
    assert (await rig.call("mcp__my_server__a_b"))["result"].startswith("a_b ran")
    assert (await rig.call("mcp__my_server__fail"))["error"].startswith("fail ran")
    environment = json.loads((await rig.call("mcp__my_server__env"))["result"])
    assert (environment["GIVEN"], environment.keys() & {"API_KEY", "OTHER"}) == ("1", set())
    await rig.call("mcp__my_server__grow")
    await until(lambda: "mcp__my_server__extra" in rig.registry.all())


async def test_a_server_that_dies_comes_back_and_settings_apply(rig):
    await rig.configure(retry=30, s=PLAIN | {"timeout": 0.05})
    with pytest.raises(ToolError, match="no answer within"):
        await rig.call("mcp__s__hang")
    await rig.configure(retry=30, s=PLAIN)
    first = await rig.call("mcp__s__a_b")
    with pytest.raises(ToolError, match="may or may not have taken effect"):
        await rig.call("mcp__s__die")
    second = await rig.call("mcp__s__a_b")
    assert (second != first, rig.faults.current) == (True, {})

    await rig.configure(s=PLAIN | {"tools": {"include": ["a_*"], "exclude": ["a_b"]}})
    assert (list(rig.registry.all()), await rig.call("mcp__s__a_b")) == (["mcp__s__a_b"], second)
    await rig.configure("HERMES_SAFE_MODE=1", s=PLAIN)
    assert not rig.registry.all()
    await until(lambda: not Path(f"/proc/{second['result'].split()[-1]}").exists())


async def test_a_server_that_cannot_start_says_why(rig):
    # The exit status is named only if it is known within this time.
    rig.use_limits(McpLimits(exit_timeout=30))
    await rig.configure(
        gone={"command": "no-such-program --yes"},
        sick={"command": "sh", "args": ["-c", "echo oh >&2; exit 3"]},
    )
    assert "Put its arguments under `args`" in rig.faults.current["mcp:gone"].text
    assert "It exited with 3. It said: oh" in rig.faults.current["mcp:sick"].text
    await rig.configure()
    assert not rig.faults.current


async def test_each_reconnect_ends_the_whole_tree_before_it(rig, tmp_path):
    pids = tmp_path / "pids"
    wrapper = f'setsid sleep 999 & echo $! $$ >> {pids}; "$@"'
    await rig.configure(s={"command": "sh", "args": ["-c", wrapper, "sh", PLAIN["command"], *PLAIN["args"]]})
    for _ in range(10):
        assert await rig.servers.reconnect(60) == "s: connected, 9 tools."
        await until(lambda: living(pids) == pids.read_text().split()[-2:])
    await rig.servers.close()
    await until(lambda: not living(pids))


async def test_a_remote_server_that_wants_a_key_and_forgets_its_sessions(rig, aiohttp_server):
    sessions, calls = [], []

    async def handle(request):
        if request.headers.get("Authorization") != "Bearer right":
            return web.Response(status=401)
        asked, headers = await request.json(), {}
        if asked["method"] == "initialize":
            sessions.append(headers.setdefault("Mcp-Session-Id", os.urandom(4).hex()))
        elif (session := request.headers.get("Mcp-Session-Id")) not in sessions:
            return web.Response(status=404 if session else 400)
        if "id" not in asked:
            return web.Response(status=202)
        calls.append(asked["method"])
        result = {
            "initialize": {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "old", "version": "1"},
            },
            "tools/list": {"tools": [{"name": "pay", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": "paid"}]},
        }[asked["method"]]
        return web.json_response({"jsonrpc": "2.0", "id": asked["id"], "result": result}, headers=headers)

    (app := web.Application()).router.add_post("/", handle)
    url = str((await aiohttp_server(app)).make_url("/"))
    await rig.configure(retry=30, old={"url": url + "elsewhere"})
    assert "It answered 404. Check `url`" in rig.faults.current["mcp:old"].text
    await rig.configure(retry=30, old={"url": url})
    assert "It answered 401" in rig.faults.current["mcp:old"].text
    await rig.configure(retry=30, old={"url": url, "headers": {"Authorization": "Bearer right"}})
    sessions.clear()
    assert await rig.call("mcp__old__pay") == {"result": "paid"}
    assert (calls.count("initialize"), calls.count("tools/call")) == (2, 1)


@contextlib.asynccontextmanager
async def relaying(kind, aiohttp_server):
    """The settings of a server that answers each call with the bytes that the call names."""
    if kind == "stdio":
        yield {"command": sys.executable, "args": ["-S", str(HERE / "verbatim_server.py")]}
        return
    events = asyncio.Queue()

    def as_event(answer):
        return b"event: message\ndata: " + answer.replace(b"\n", b"\ndata: ") + b"\n\n"

    async def post(request):
        answer = answer_to(await request.json())
        if kind == "sse" and answer:
            events.put_nowait(as_event(answer))
        if kind == "sse" or not answer:
            return web.Response(status=202)
        if kind == "http events":
            return web.Response(body=b": ping\n\n" + as_event(answer), content_type="text/event-stream")
        response = web.Response(body=answer, content_type="application/json")
        response.enable_compression()
        return response

    async def get(request):
        if kind != "sse":
            return web.Response(status=405)
        await (response := web.StreamResponse(headers={"Content-Type": "text/event-stream"})).prepare(request)
        await response.write(b"event: endpoint\ndata: /\n\n")
        while event := await events.get():
            await response.write(event)
        return response

    async def moved(_request):
        raise web.HTTPTemporaryRedirect("/")

    (app := web.Application(client_max_size=2 << 20)).add_routes([web.post("/", post), web.get("/", get)])
    app.router.add_route("*", "/old", moved)
    try:
        url = str((await aiohttp_server(app)).make_url("/old"))
        yield {"url": url, "transport": kind.split()[0]}
    finally:
        events.put_nowait(None)


@pytest.mark.parametrize("kind", ["stdio", "http json", "http events", "sse"])
async def test_broken_characters_are_replaced_and_an_unreadable_answer_ends_its_call(
    rig, aiohttp_server, kind
):
    async def answered_with(message):
        return await rig.call("mcp__s__say", message=message.decode("latin-1"))

    saying = b'{"jsonrpc":"2.0","id":ID,"result":{"content":[{"type":"text","text":"%s"}]}}'
    async with relaying(kind, aiohttp_server) as server:
        await rig.configure(s=server | {"timeout": 30})
        assert rig.registry.all()["mcp__s__say"].schema.description == "cut \ufffd"
        assert await answered_with(saying % rb"\ud83d\ude00 \ud83d") == {"result": "😀 \ufffd"}
        assert await answered_with(saying % b"caf\xe9") == {"result": "caf\ufffd"}
        assert len((await answered_with(saying % (b"x" * 1_100_000)))["result"]) == 1_100_000
        if kind == "stdio":
            logged = b'{"error": "only a log line", "id": ID}\nWorking... '
            assert await answered_with(logged + saying % b"done") == {"result": "done"}
        else:
            assert await answered_with(saying.replace(b",", b",\n") % b"pretty") == {"result": "pretty"}
        for unreadable in (
            saying % b'a "quote"',
            b'{"result":{"id":77,"content":oops},"jsonrpc":"2.0","id":ID}',
            b'{"result":{"content":[{"type":"text","text":"cut off before its id',
            b'{"jsonrpc":"2.0","id":ID,"result":{"content":7}}',
        ):
            with pytest.raises(ToolError, match=r"cannot be read|Failed to parse"):
                await answered_with(unreadable)
            assert await answered_with(saying % b"still there") == {"result": "still there"}
        await rig.servers.close()


@pytest.mark.parametrize(
    "line",
    [
        b'{"result": 42}',
        b'Returning {"result": {"rows": 3}} now',
        b'Sending {"jsonrpc":"2.0","id":3,"result":{"cont...',
        # Refusing this as the server's own request would make it print an error with the id of our call.
        b'Received {"jsonrpc":"2.0","id":3,"method":"tools/call"}',
    ],
)
def test_what_a_server_prints_for_debugging_is_skipped(line):
    assert read_message(line + b"\n", on_lost_answer=lambda: pytest.fail("a call was ended")) is None


async def test_an_unreadable_answer_ends_no_other_call(rig, aiohttp_server):
    async with relaying("stdio", aiohttp_server) as server:
        await rig.configure(s=server | {"timeout": 30})
        slow = asyncio.create_task(rig.call("mcp__s__say", message=""))
        with pytest.raises(ToolError, match="cannot be read"):
            await rig.call("mcp__s__say", message='{"result":oops,"jsonrpc":"2.0","id":ID}')
        answer = '{"result":oops\n{"jsonrpc":"2.0","id":ID,"result":{"content":[]}}'
        assert await rig.call("mcp__s__say", message=answer) == {"result": ""}
        assert not slow.done()
        slow.cancel()


async def test_a_stop_waits_for_the_kill_that_is_under_way(rig, held_kill):
    mute = {"command": "sleep", "args": [999], "connect_timeout": 0.01}
    starting = asyncio.create_task(rig.configure(mute=mute))
    await until(held_kill.began.is_set)
    stopping = asyncio.create_task(rig.servers.close())
    ended_early, _ = await asyncio.wait([stopping], timeout=0.1)
    held_kill.may_end.set()
    await asyncio.gather(starting, stopping)
    assert not ended_early


@pytest.mark.slow
async def test_a_server_that_never_answers_is_killed_each_time(rig, tmp_path):
    rig.use_limits(McpLimits(exit_timeout=0.01))
    pids = tmp_path / "pids"
    pids.touch()
    mute = {"command": "sh", "args": ["-c", f"echo $$ >> {pids}; exec sleep 999"], "connect_timeout": 0.03}
    await rig.configure(retry=0.001, mute=mute)
    descriptors = len(os.listdir("/proc/self/fd"))
    await until(lambda: len(pids.read_text().split()) > 50)
    assert "did not answer within" in rig.faults.current["mcp:mute"].text
    await rig.servers.close()
    await until(lambda: not any(Path(f"/proc/{pid}").exists() for pid in pids.read_text().split()))
    assert len(os.listdir("/proc/self/fd")) <= descriptors


@pytest.mark.real
async def test_the_reference_server_with_everything(rig):
    await rig.configure(all={"command": str(NPM / "mcp-server-everything"), "args": ["stdio"]})
    assert await rig.call("mcp__all__echo", message="你好") == {"result": "Echo: 你好"}
    assert "[image (image/png)" in (await rig.call("mcp__all__get_tiny_image"))["result"]
    weather = await rig.call("mcp__all__get_structured_content", location="Chicago")
    assert json.loads(weather["result"]) == weather["structuredContent"]
    assert "error" in await rig.call("mcp__all__get_sum", a="one")


@contextlib.asynccontextmanager
async def listening(kind, port):
    process = await asyncio.create_subprocess_exec(sys.executable, HERE / "sdk_server.py", kind, str(port))
    try:
        yield
    finally:
        process.kill()
        await process.wait()


@pytest.mark.real
@pytest.mark.parametrize(("kind", "path"), [("http", "mcp"), ("sse", "sse")])
async def test_a_remote_server_that_comes_late_and_restarts(rig, reserved_port, kind, path):
    await rig.configure(web={"url": f"http://127.0.0.1:{reserved_port}/{path}", "transport": kind})
    assert "ConnectError" in rig.faults.current["mcp:web"].text
    for _ in range(2):
        async with listening(kind, reserved_port):
            await until(lambda: not rig.faults.current)
            assert await rig.call("mcp__web__add", a=1, b=2) == {
                "result": "3",
                "structuredContent": {"result": 3},
            }
            if kind == "http":
                assert "mcp__web__extra" not in rig.registry.all()
                await rig.call("mcp__web__grow")
                await until(lambda: "mcp__web__extra" in rig.registry.all())
        with pytest.raises(ToolError):
            await rig.call("mcp__web__add", a=1, b=2)
        await until(lambda: rig.faults.current)
