from ipaddress import ip_network

import pytest
from aiohttp import web

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.system.net import serve
from hermes_gateway.tools.base import ToolError
from hermes_gateway.tools.builtin.web_extract import web_extract_tool
from hermes_gateway.tools.executor import LocalExecutor
from hermes_gateway.tools.policy.hosts import may_connect

PAGE = """<html><head><title>Café
 &amp; bar</title><style>p {}</style><script>if (a < b) x("<p>")</script></head>
<body><nav><a href="/">Home</a></nav><h1>Menu</h1><p>Open  <b>every</b>
day. <a href="hours">Hours</a></p><ul><li>Tea<li>Cake</ul><pre>a
  b</pre></body></html>"""


def test_only_public_addresses_pass_the_check():
    private = (
        "127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254 100.100.100.200 "
        ":: ::1 fe80::1%eth0 fd00::1 fec0::1 ff02::1 ::ffff:127.0.0.1 ::127.0.0.1 "
        "224.0.0.1 240.0.0.1 64:ff9b::a00:1 2002:7f00:1::"
    )
    assert [host for host in private.split() if may_connect(host, [])] == []
    assert all(may_connect(host, []) for host in ("93.184.216.34", "2606:4700::1", "64:ff9b::5db8:d822"))
    assert may_connect("::ffff:10.1.2.3", [ip_network("10.0.0.0/8")])
    with pytest.raises(ConfigError, match="nas"):
        web_extract_tool(["nas"])


async def test_pages_come_as_text_and_only_from_allowed_addresses(bench):
    visits = []

    async def handle(request):
        visits.append(request.host)
        match request.path:
            case "/page":
                return web.Response(text=PAGE, content_type="text/html", charset="latin-1")
            case "/long":
                script, words = "if (a < b) x();" * 9000, "<p>caf&eacute; <b>au</b> lait</p>" * 2000
                return web.Response(text=f"<script>{script}</script>{words}", content_type="text/html")
            case "/go":
                raise web.HTTPFound(request.query["to"])
            case "/loop":
                raise web.HTTPFound("/loop")
            case "/bomb":
                response = web.Response(text="x" * 6_000_000)
                response.enable_compression()
                return response
            case "/image":
                return web.Response(body=b"x", content_type="image/png")
        raise web.HTTPNotFound

    async def extract(*urls):
        return (await bench.run("web_extract", urls=list(urls)))["results"]

    routes = [web.get("/{path}", handle)]
    async with serve("127.0.0.1", 0, routes) as port, serve("127.0.0.2", 0, routes) as other_port:
        site = f"http://127.0.0.1:{port}"
        bench.more_tools = [web_extract_tool()]
        for page in await extract(f"{site}/page", f"http://localhost:{port}/page"):
            assert "private address" in page["error"]
        assert visits == []

        bench.more_tools = [web_extract_tool(["127.0.0.1"])]
        [page] = await extract(f"{site}/go?to=/page")
        assert page["title"] == "Café & bar"
        assert (
            page["content"]
            == f"# Menu\n\nOpen every\nday. [Hours]({site}/hours)\n\n- Tea\n- Cake\n\n```\na\n  b\n```"
        )

        [page] = await extract(f"{site}/long")
        assert (page["content"], page["truncated"]) == (("café au lait\n\n" * 9000)[:14_994], True)

        bench.granted.append(f"host:127.0.0.2:{other_port}")
        failures = {
            f"{site}/go?to=http://127.0.0.2:{other_port}/page": "127.0.0.2 is a private address",
            f"{site}/bomb": "larger than",
            f"{site}/image": "not text",
            f"{site}/missing": "404",
            f"file://{bench.home}/.env": "must start with http",
        }
        for page in await extract(*failures):
            assert failures[page["url"]] in page["error"]
        assert "redirects more than 10 times" in (await extract(f"{site}/loop"))[0]["error"]
        assert "not an http or https URL" in (await extract(f"{site}/go?to=file:///x"))[0]["error"]
        assert set(visits) == {f"127.0.0.1:{port}"}


async def test_every_process_of_the_built_in_tools_goes_through_the_executor(bench):
    class Refusing(LocalExecutor):
        def start(self, program):
            raise ToolError("Not on this machine.")

        async def start_outside(self, program, context):
            return self.start(program)

    async def page(_request):
        return web.Response(text=PAGE, content_type="text/html")

    bench.executor, bench.more_tools = Refusing(), [web_extract_tool(["127.0.0.1"])]
    for name, arguments in (
        ("terminal", {"command": "true"}),
        ("terminal", {"command": "true", "background": True}),
        ("search_files", {"pattern": "x"}),
    ):
        with pytest.raises(ToolError, match="Not on this machine"):
            await bench.run(name, **arguments)
    async with serve("127.0.0.1", 0, [web.get("/", page)]) as port:
        assert (await bench.run("web_extract", urls=f"http://127.0.0.1:{port}/"))[
            "error"
        ] == "Not on this machine."
