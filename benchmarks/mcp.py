"""What a call to a local MCP server costs over a bare exchange of lines: `python benchmarks/mcp.py`."""

import asyncio
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec
import uvloop

from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.paths import Home
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.system.health import Faults
from hermes_gateway.tools.mcp.server import McpServer

SERVER = """
import json, sys
for line in sys.stdin:
    asked = json.loads(line)
    results = {
        "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "echo", "version": "1"}},
        "tools/list": {"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", **(asked.get("params") or {}).get("arguments", {})}]},
    }
    result = results.get(asked["method"])
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "No such method"}}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **answer}), flush=True)
"""


async def timed(call, count):
    times = []
    for _ in range(count):
        started = time.perf_counter()
        await call()
        times.append((time.perf_counter() - started) * 1000)
    return statistics.median(times), statistics.quantiles(times, n=100, method="inclusive")[98]


async def compare(server, bare, size, count):
    arguments = {"text": "x" * size}

    async def direct():
        request = {"id": 1, "method": "tools/call", "params": {"name": "echo", "arguments": arguments}}
        bare.stdin.write(msgspec.json.encode(request) + b"\n")
        bare.stdin.flush()
        msgspec.json.decode(bare.stdout.readline())

    async def through_the_gateway():
        assert len(await server.call("echo", arguments)) > size

    (floor, _), (median, p99) = await timed(direct, count), await timed(through_the_gateway, count)
    print(f"{size:>9} {floor:>8.3f} {median:>8.3f} {p99:>8.3f} {median - floor:>9.3f}")


async def main(folder):
    config = {"mcp_servers": {"echo": {"command": sys.executable, "args": ["-c", SERVER]}}}
    settings = LiveSettings(load_settings(Home(Path(folder)), config_text=json.dumps(config)))
    server = McpServer(settings.now.mcp_servers["echo"], settings, Faults(), lambda: None)
    (at_once := asyncio.Event()).set()
    server.start(at_once)
    await server.settled.wait()
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", SERVER], stdin=pipe, stdout=pipe, bufsize=1 << 16) as bare:
        print("    bytes     bare   median      p99  overhead  (ms)")
        for size, count in ((100, 2000), (10_000, 1000), (1_000_000, 50)):
            await compare(server, bare, size, count)
    await server.stop()


if __name__ == "__main__":
    # This file would otherwise be imported in place of the SDK.
    sys.path = [folder for folder in sys.path if Path(folder) != Path(__file__).resolve().parent]
    with tempfile.TemporaryDirectory() as home:
        uvloop.run(main(home))
