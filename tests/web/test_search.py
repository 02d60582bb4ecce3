"""`web_search` against each service's mock, and the real ddgs library against loopback."""

import asyncio
import contextlib
import ssl
import subprocess

import pytest

from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.settings import Web
from hermes_gateway.tools.base import ToolError
from hermes_gateway.tools.registry import ToolRegistry
from hermes_gateway.tools.vouching.search_results import links_found
from hermes_gateway.tools.web import backends
from tests.web.services import VARIABLES

HITS = [(f"Bird {n}", f"https://birds.example/{n}", f"Hawks &\nfalcons {n}") for n in range(50)]


@pytest.mark.parametrize("name", VARIABLES)
async def test_a_service_gives_results_in_one_shape_and_its_errors_with_a_cure(bench, services, name):
    bench.environment |= services.env(name)
    assert await bench.run("web_search", query="kestrel") == {"success": True, "data": {"web": []}}

    services.hits = HITS
    found = (await bench.run("web_search", query=" 红隼 a&b=c\n"))["data"]["web"]
    assert (len(found), services.asked[-1]) == (5, (name, "红隼 a&b=c"))
    assert found[1] == {
        "title": "Bird 1",
        "url": HITS[1][1],
        "description": "Hawks & falcons 1",
        "position": 2,
    }
    most = (await bench.run("web_search", query="kestrel", limit="1000"))["data"]["web"]
    assert len(most) == (20 if name in ("tavily", "brave-free") else 50)

    async def failure():
        answer = await bench.run("web_search", query="kestrel")
        assert (answer["success"], answer["error"]) == (False, bench.notices[-1])
        return answer["error"]

    services.has_credit = services.serves_json = False
    assert ("search.formats" if name == "searxng" else "credit is used up") in await failure()
    address, *keys = VARIABLES[name]
    for key in keys:
        bench.environment[key] = "wrong"
        assert "invalid" in (error := await failure()).lower()
        assert f"Check {key} in .env" in error
    bench.environment[address] += "/elsewhere"
    assert f"status 404. Check {address}" in await failure()
    bench.environment[address] = "127.0.0.1"
    assert f"{address} in .env must start with http" in await failure()


async def test_odd_queries_results_and_outages(bench, services):
    bench.environment |= services.env("brave-free")
    services.hits = [
        (None, url, "long " * 999) for url in ("magnet:?xt=1", None, *["https://a.example/a b)"] * 2)
    ]
    services.throttled = 2
    [hit] = (await bench.run("web_search", query="kestrel"))["data"]["web"]
    assert (hit["title"], hit["url"], len(hit["description"])) == ("", "https://a.example/a%20b%29", 601)
    assert "400 characters" in (await bench.run("web_search", query="a " * 60))["error"]
    assert bench.notices == []
    services.throttled = 99
    assert "Try again later" in (await bench.run("web_search", query="kestrel"))["error"]
    with pytest.raises(ToolError, match="empty"):
        await bench.run("web_search", query=" ")

    bench.environment["SEARXNG_URL"] = f"{services.url}/searxng/search/"
    services.hits, services.failing_engines = [], [["google", "CAPTCHA"]]
    assert "google: CAPTCHA" in (await bench.run("web_search", query="kestrel"))["error"]
    async with await asyncio.start_server(lambda _, writer: writer.close(), "127.0.0.1", 0) as broken:
        bench.environment["SEARXNG_URL"] = f"http://127.0.0.1:{broken.sockets[0].getsockname()[1]}"
        assert "SearXNG could not be reached" in (await bench.run("web_search", query="kestrel"))["error"]


@pytest.mark.parametrize(
    ("keys", "web", "searches", "reads"),
    [
        ("", {}, None, None),
        ("PARALLEL_API_KEY", {}, None, None),
        ("BRAVE_SEARCH_API_KEY EXA_API_KEY TAVILY_API_KEY", {}, "Tavily", "Tavily"),
        ("FIRECRAWL_API_KEY EXA_API_KEY", {}, "Exa", "Exa"),
        ("SEARXNG_URL FIRECRAWL_API_URL", {}, "Firecrawl", "Firecrawl"),
        ("BRAVE_SEARCH_API_KEY SEARXNG_URL", {}, "SearXNG", None),
        ("BRAVE_SEARCH_API_KEY TAVILY_API_KEY", {"backend": "Brave"}, "Brave Search", None),
        ("EXA_API_KEY", {"search_backend": "ddgs", "backend": "exa"}, None, "Exa"),
        ("EXA_API_KEY", {"search_backend": "tavily", "extract_backend": "local"}, "Exa", None),
        ("EXA_API_KEY TAVILY_API_KEY", {"extract_backend": "exa"}, "Tavily", "Exa"),
        ("EXA_API_KEY", {"backend": "firecrawl"}, "no FIRECRAWL_API_KEY. Add it", None),
        ("PARALLEL_API_KEY", {"backend": "parallel"}, "hermes config set web.backend ddgs", None),
        ("", {"search_backend": "xai", "extract_backend": "xai"}, "config set web.search_backend ddgs", None),
    ],
)
async def test_the_choice_of_a_backend(bench, keys, web, searches, reads):
    bench.environment |= dict.fromkeys(keys.split(), "set")
    bench.settings["web"] = Web(**web)
    settings = bench.context().settings
    assert getattr(backends.reading_service(settings), "label", None) == reads
    if len(searches or "") > 20:
        with pytest.raises(ToolError, match=searches):
            backends.search_service(settings)
    else:
        assert getattr(backends.search_service(settings), "label", None) == searches


async def test_the_toolsets_web_and_search_both_select_it(bench):
    registry = ToolRegistry(LiveSettings(bench.context().settings))
    registry.provide("builtin", [bench.tool("web_search"), bench.tool("web_extract")])
    assert list(registry.offered("fake", ("search",)).tools) == ["web_search"]
    assert list(registry.offered("fake", ("web",)).tools) == ["web_search", "web_extract"]


def test_a_link_that_repeats_the_search_is_no_result():
    found = "https://a.example/find?q=Kestrel+4471 https://a.example/wiki/Kestrel_4471"
    assert links_found({"query": "kestrel 4471"}, found) == "https://a.example/wiki/Kestrel_4471"


@contextlib.asynccontextmanager
async def search_engines(folder, pages):
    """Yield the variables for an HTTPS proxy that itself plays DuckDuckGo. It forwards nothing."""
    options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for more in (
        "-subj /CN=ca -keyout ca.key -out ca.pem",
        "-subj /CN=engine -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key "
        "-addext basicConstraints=CA:false -addext subjectAltName=DNS:html.duckduckgo.com",
    ):
        subprocess.run(
            ["openssl", "req", *f"{options} {more}".split()], cwd=folder, check=True, capture_output=True
        )
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(folder / "cert.pem", folder / "key.pem")

    async def answer(reader, writer):
        with contextlib.closing(writer):
            if b"html.duckduckgo.com:443" not in await reader.readuntil(b"\r\n\r\n"):
                writer.write(b"HTTP/1.1 403 Forbidden\r\n\r\n")
                return
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await writer.start_tls(context)
            request = (await reader.readuntil(b"\r\n\r\n")).decode()
            body = next((page for query, page in pages.items() if f"q={query}&" in request), "").encode()
            writer.write(
                b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
            )

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        proxy = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield {"DDGS_PROXY": proxy, "SSL_CERT_FILE": str(folder / "ca.pem")}


@pytest.mark.slow
async def test_with_no_key_the_ddgs_library_searches(bench, tmp_path):
    link = '<a href="https://birds.example/k">A <b>falcon</b>.</a>'
    page = f'<div class="result__body"><h2>Kestrel 红隼</h2>{link}</div>'
    async with search_engines(tmp_path, {"kestrel": f"<html><body>{page}</body></html>"}) as variables:
        bench.environment |= variables
        found, failed = await asyncio.gather(
            *(bench.run("web_search", query=it) for it in ("kestrel", "dodo"))
        )
    hit = {
        "title": "Kestrel 红隼",
        "url": "https://birds.example/k",
        "description": "A falcon.",
        "position": 1,
    }
    assert found == {"success": True, "data": {"web": [hit]}}
    assert "an engine failed" in failed["error"]
    assert "TAVILY_API_KEY" in failed["error"]
