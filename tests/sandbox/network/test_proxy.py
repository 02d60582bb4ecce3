"""What the proxy passes on, between real sockets."""

import asyncio
import base64
import contextlib
import random
import re
import ssl

import h11
import pytest
from aiohttp import ClientSession, web

from hermes_gateway.system.net import serve
from hermes_gateway.testing.waiting import until
from hermes_gateway.tools.sandbox.network import outbound, proxy
from hermes_gateway.tools.sandbox.network.destination import destination_of
from hermes_gateway.tools.sandbox.network.refusal import Refusal


async def test_each_request_on_a_connection_is_judged(rig):
    port, heads = await rig.site()
    rig.denied.add(f"host:other.test:{port}")
    hosts = ("site", "site", "other", "site")
    answer = await rig.exchange(
        "".join(f"GET http://{host}.test:{port}/ HTTP/1.1\r\nHost: site.test\r\n\r\n" for host in hosts)
    )
    assert re.findall(r"HTTP/1.1 (\d+)", answer) == ["200", "200", "403"]
    assert len(heads) == 2


async def test_only_end_to_end_headers_pass_and_host_names_the_approved_site(rig):
    port, heads = await rig.site(
        b"HTTP/1.1 200 OK\r\nConnection: X-Hop\r\nX-Hop: 1\r\nSet-Cookie: a\r\nSet-Cookie: b\r\n"
        b"Content-Length: 99\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n"
    )
    answer = await rig.exchange(
        f"GET http://site.test:{port}?a=%2F HTTP/1.1\r\nHost: other.test\r\nProxy-Authorization: x\r\n"
        "Connection: close, X-Hop, Content-Length\r\nX-Hop: 1\r\nUpgrade: h2c\r\nContent-Length: 0\r\n\r\n"
    )
    assert heads == [
        f"GET /?a=%2F HTTP/1.1\r\nHost: site.test:{port}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
    ]
    assert answer == (
        "HTTP/1.1 200 OK\r\nSet-Cookie: a\r\nSet-Cookie: b\r\nTransfer-Encoding: chunked\r\n"
        "Connection: close\r\n\r\n2\r\nhi\r\n0\r\n\r\n"
    )


async def test_bodies_stream_both_ways_at_once(rig):
    async def echo(request):
        response = web.StreamResponse()
        await response.prepare(request)
        async for chunk in request.content.iter_any():
            await response.write(chunk)
        return response

    async with serve("127.0.0.1", 0, [web.post("/", echo)]) as port:
        reader, writer = await rig.send(
            f"POST http://site.test:{port}/ HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n"
            "Expect: 100-continue\r\n\r\n"
        )
        assert b" 100 " in await reader.readuntil(b"\r\n\r\n")
        for word in (b"one", b"two"):
            writer.write(b"3\r\n%s\r\n" % word)
            await reader.readuntil(word)
        writer.write(b"0\r\n\r\n")
        writer.write_eof()
        assert (await reader.read()).endswith(b"0\r\n\r\n")


async def test_a_client_that_is_still_uploading_can_read_its_refusal(rig):
    port, _ = await rig.site()
    rig.denied.add(f"host:site.test:{port}")
    reader, writer = await rig.send(
        f"PUT http://site.test:{port}/ HTTP/1.0\r\nContent-Length: 20000000\r\n\r\n"
    )
    writer.write(bytes(20_000_000))
    await writer.drain()
    assert b"did not approve" in await reader.read()


async def test_a_broken_answer_is_never_passed_off_as_whole(rig):
    port, _ = await rig.site(b"SSH-2.0-server\r\n\r\n")
    assert " 502 " in await rig.get(f"site.test:{port}")
    port, _ = await rig.site(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n")
    answer = await rig.exchange(f"GET http://site.test:{port}/ HTTP/1.1\r\nHost: x\r\n\r\n")
    assert answer.endswith("2\r\nhi\r\n")


async def test_a_tunnel_keeps_early_bytes_and_passes_a_half_close(rig):
    async def reverse(reader, writer):
        writer.write((await reader.read())[::-1])

    content = random.Random(1).randbytes(5_000_000)
    reader, writer = await rig.tunnel(f"site.test:{await rig.listen(reverse)}", early="early")
    writer.write(content)
    writer.write_eof()
    assert await reader.read() == (b"early" + content)[::-1]
    await until(lambda: not rig.access.connections)


@pytest.mark.parametrize("start", ["CONNECT site.test:{}", "GET http://site.test:{}/"])
async def test_a_client_that_does_not_read_holds_the_server_back_until_it_is_dropped(rig, monkeypatch, start):
    monkeypatch.setattr(proxy, "IDLE_SECONDS", 0.3)
    sent = asyncio.get_running_loop().create_future()

    async def flood(reader, writer):
        writer.write(b"HTTP/1.0 200 OK\r\n\r\n")
        with contextlib.suppress(OSError, RuntimeError):
            for megabytes in range(200):  # noqa: B007
                writer.write(bytes(1 << 20))
                await writer.drain()
        sent.set_result(megabytes)

    await rig.send(f"{start.format(await rig.listen(flood))} HTTP/1.0\r\n\r\n")
    assert await sent < 100
    await until(lambda: not rig.access.connections)


async def test_a_client_that_never_finishes_its_request_is_dropped(rig, monkeypatch):
    monkeypatch.setattr(proxy, "HEAD_SECONDS", 0.05)
    assert await rig.exchange("GET http://site.test/ HT") == ""


async def test_a_tunnel_to_the_https_port_must_name_the_approved_site(rig, monkeypatch, certificate):
    path, server_tls = certificate
    port, heads = await rig.site(ssl=server_tls)
    monkeypatch.setattr(proxy, "HTTPS_PORT", port)
    tls, url = ssl.create_default_context(cafile=path), f"https://site.test:{port}/"
    async with ClientSession(proxy=f"http://127.0.0.1:{rig.port}") as session:
        async with session.get(url, ssl=tls) as response:
            assert await response.text() == "hi"
        with pytest.raises(OSError):
            await session.get(url, ssl=tls, server_hostname="other.test")
    reader, _ = await rig.tunnel(f"site.test:{port}", early="GET / HTTP/1.1\r\nHost: other.test\r\n\r\n")
    assert await reader.read() == b""
    assert len(heads) == 1
    assert rig.access.notes == [
        f"A connection to site.test:{port} was closed, because it was not TLS for that name."
    ]


async def test_a_tunnel_to_the_http_port_cannot_name_another_site(rig, monkeypatch):
    port, heads = await rig.site()
    monkeypatch.setattr(proxy, "HTTP_PORT", port)
    reader, writer = await rig.tunnel(f"site.test:{port}", "GET /a HTTP/1.1\r\nHost: other.test\r\n\r\n")
    await reader.readuntil(b"hi")
    writer.write(b"GET http://other.test/ HTTP/1.1\r\nHost: other.test\r\n\r\n")
    assert b" 400 " in await reader.read()
    assert heads == [f"GET /a HTTP/1.1\r\nHost: site.test:{port}\r\nConnection: close\r\n\r\n"]


async def test_malformed_requests_are_refused_without_a_question(rig):
    targets = [
        *("GET /", "GET https://site.test/", "GET http://site.test@other.test/", "GET http://site.test:0/"),
        *("GET http://s\xd1\x96te.test/", "GET http://a\x1b.test/", "GET http://a`b.test/", "GET http:///"),
        *("CONNECT site.test", "CONNECT site.test:65536", "CONNECT [site.test]:1", "CONNECT [::1%lo]:1"),
        *("CONNECT a..test:1", f"CONNECT {'a' * 64}.test:1", f"CONNECT {'a.' * 130}test:1"),
    ]
    start = "POST http://site.test/ HTTP/1.1\r\nHost: site.test\r\n"
    cases = dict.fromkeys((f"{target} HTTP/1.0\r\n\r\n" for target in targets), 400) | {
        "\x16\x03\x01\x02\x00": 400,
        f"{start}Host: other.test\r\n\r\n": 400,
        f"{start}Content-Length: 1\r\nContent-Length: 2\r\n\r\n": 400,
        f"{start}Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n": 400,
        f"{start}Transfer-Encoding: gzip\r\n\r\n": 501,
        f"{start}X: {'x' * 100_000}": 431,
        "TRACE http://site.test/ HTTP/1.0\r\n\r\n": 405,
    }
    for request, status in cases.items():
        assert (await rig.exchange(request)).startswith(f"HTTP/1.1 {status} "), request
    assert rig.questions == rig.lookups == []


def test_any_target_is_refused_or_has_one_plain_spelling():
    generator, accepted = random.Random(7), 0
    pieces = [*"aZ09-_.:[]@/\\?#%`*", "site.test", "xn--e1a", "127.1", "0x7f", "[::1]", ":80", ":8080", "::"]
    for _ in range(10_000):
        text = "".join(generator.choices(pieces, k=generator.randint(1, 5)))
        method, target = generator.choice([("CONNECT", text), ("GET", f"http://{text}")])
        try:
            to, path = destination_of(
                h11.Request(method=method, target=target, headers={"Host": "x"}.items())
            )
        except Refusal:
            continue
        accepted += 1
        assert re.fullmatch(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*|[0-9a-f:]+", to.host) and 0 < to.port < 65536, text
        assert path.startswith("/") == (method == "GET")
        again = h11.Request(method="CONNECT", target=str(to), headers=[("Host", "x")])
        assert destination_of(again) == (to, "")
    assert accepted > 500


async def test_no_damaged_request_reaches_another_site_or_breaks_the_proxy(rig):
    port, heads = await rig.site()
    rig.granted.append(f"host:site.test:{port}")
    await rig.start_proxy()

    async def only_the_site(concern):
        rig.denied.update(concern.grants)
        await type(rig).require_approval(rig, concern)

    rig.require_approval = only_the_site
    generator = random.Random(11)
    whole = (
        f"POST http://site.test:{port}/a HTTP/1.1\r\nHost: other.test\r\nTransfer-Encoding: chunked\r\n\r\n"
        "25\r\nGET /b HTTP/1.1\r\nHost: other.test\r\n\r\n\r\n0\r\n\r\n"
    )
    for _ in range(300):
        at = generator.randrange(len(whole))
        damage = generator.choice(["", "\r", "\n", "\r\n", " ", "\0", ":", "\xff", "@", "\t"])
        reader, writer = await rig.send(whole[:at] + damage + whole[at + generator.randrange(3) :])
        writer.write_eof()
        assert (await reader.read()).startswith(b"HTTP/1.1 ")
        writer.close()
    assert set(rig.lookups) == {"site.test"}
    hosts = {host for head in heads for host in re.findall(r"(?im)^host\s*:(.*)\r", head)}
    assert hosts == {f" site.test:{port}"}


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_the_gateways_own_proxy_is_used_with_its_password(rig, monkeypatch, certificate, scheme):
    path, server_tls = certificate
    monkeypatch.setattr(outbound, "_tls_context", lambda: ssl.create_default_context(cafile=path))
    upstream, heads = await rig.site(ssl=server_tls if scheme == "https" else None)
    port, direct = await rig.site()
    for name in ("HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.setenv(name, f"{scheme}://ada:p%40ss@127.0.0.1:{upstream}")
    monkeypatch.setenv("NO_PROXY", "inside.test")

    assert (await rig.get(f"site.test:{port}")).endswith("hi")
    reader, _ = await rig.tunnel(f"site.test:{port}")
    assert await reader.read() == b"hi"
    assert [head.split()[1] for head in heads] == [f"http://site.test:{port}/", f"site.test:{port}"]
    assert all(f"Basic {base64.b64encode(b'ada:p@ss').decode()}\r\n" in head for head in heads)

    assert "private address" in await rig.get(f"127.0.0.2:{port}")
    assert (await rig.get(f"inside.test:{port}")).endswith("hi")
    assert len(heads) == 2 and "Basic" not in direct[0] and rig.lookups == ["inside.test"]


@pytest.mark.parametrize("head", [b"407 Who\r\n", b"503 No\r\nX-Squid-Error: ERR_DNS_FAIL 0\r\n"])
async def test_errors_of_the_gateways_proxy_give_nothing_of_it_away(rig, monkeypatch, head):
    upstream, _ = await rig.site(b"HTTP/1.1 " + head + b"\r\nYou sent hunter2.")
    for url, cause in (
        (f"ada:hunter2@127.0.0.1:{upstream}", f"answered {head[:3].decode()}"),
        (f"socks5://ada:hunter2@127.0.0.1:{upstream}", "must be http:// or https://"),
        ("http://ada:hunter2/@127.0.0.1", "must be http:// or https://"),
    ):
        monkeypatch.setenv("HTTP_PROXY", url)
        monkeypatch.setenv("HTTPS_PROXY", url)
        for start in ("GET http://site.test/", "CONNECT site.test:443"):
            answer = await rig.exchange(f"{start} HTTP/1.0\r\n\r\n")
            assert " 502 " in answer and cause in answer and "hunter2" not in answer
