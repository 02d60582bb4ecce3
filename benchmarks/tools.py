"""Time of each built-in tool with its review, of rendering Markdown, and of each memory provider.

    python -m benchmarks.tools [MESSAGES]

MESSAGES is the length of the history that `session_search` looks through. Redis, Chroma and the embedding
model are those that .ci/setup.d/memory.sh installs. All text is synthetic, and all servers are on loopback.
"""

import asyncio
import copy
import gc
import json
import os
import random
import statistics
import string
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import docx
import msgspec
import openpyxl
import structlog
import uvloop
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from benchmarks.memory import Language
from hermes_gateway.app.core import Core
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.memory import ChromaSettings, RedisSettings
from hermes_gateway.config.paths import Home
from hermes_gateway.envelope import SessionKey, Source
from hermes_gateway.markdown import to_spans
from hermes_gateway.memory.providers.chroma import ChromaProvider
from hermes_gateway.memory.providers.redis import RedisProvider
from hermes_gateway.memory.providers.sqlite import SqliteProvider
from hermes_gateway.models.base import Message
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.store import sessions
from hermes_gateway.store.search.transcript_search import BATCH
from hermes_gateway.testing.gateway import GatewayProcess
from hermes_gateway.testing.model import MockModel
from hermes_gateway.testing.telegram import MockTelegram
from hermes_gateway.tools.base import ToolContext
from hermes_gateway.tools.executor import LocalExecutor
from tests.memory.servers import LOCAL_MODEL, Server
from tests.web.documents import pdf
from tests.web.services import SearchServices

#: A row is repeated this often, or until it has taken this long.
REPEATS, SECONDS = 30, 0.4
OPERATOR = Source("cli", "cli", "operator")
LANGUAGE = Language(random.Random(1), string.ascii_lowercase, range(3, 10), " ")
PAGE_PART = "<div><h2>Part</h2><p>Some text with <a href='/next'>a link</a> and <b>more</b> of it.</p></div>"
LINE = " ".join(LANGUAGE.words[:20])[:74]
MARKDOWN = {
    "plain text": "A sentence with no marks in it. ",
    "dense formatting": "Some **bold** words, with `code` and more after it.\n\n- an item\n- another\n\n",
    "list items of one word": "- word\n",
}


def words(count):
    return " ".join(LANGUAGE.sentence(count))


async def median_ms(work, repeats=REPEATS):
    times = []
    while len(times) < repeats and sum(times) < SECONDS:
        started = time.perf_counter()
        await work()
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1000


def fill(home):
    workspace = home / "workspace"
    for number in range(1900):
        (folder := workspace / "tree" / f"part{number // 50}").mkdir(parents=True, exist_ok=True)
        (folder / f"file{number}.txt").write_text("\n".join(words(10) for _ in range(8)))
    (workspace / "small.txt").write_text("marker\n" + words(150))
    (workspace / "large.txt").write_text("marker\n" + "".join(f"{n} {LINE}\n" for n in range(50_000)))
    for number in range(200):
        (folder := home / "skills" / f"skill{number}").mkdir(parents=True)
        (folder / "SKILL.md").write_text(f"---\ndescription: {words(12)}\n---\n{words(1000)}")
    jobs = [
        {"id": f"job{n}", "prompt": words(20), "schedule": f"{n % 60} {n // 60} * * *"} for n in range(400)
    ]
    (home / "cron").mkdir()
    (home / "cron" / "jobs.json").write_text(json.dumps({"jobs": jobs}))
    (home / "config.yaml").write_text(
        "web: {allowed_addresses: [127.0.0.1], backend: tavily, extract_backend: local}\n"
    )


def add_documents(workspace):
    for count in (1, 500):
        (workspace / f"{count}.pdf").write_bytes(pdf(*[f"{LINE}\n" * 50] * count))
    for count in (10, 10_000):
        document, book = docx.Document(), openpyxl.Workbook(write_only=True)
        paragraph, sheet = document.add_paragraph(LINE)._p, book.create_sheet()
        for number in range(count):
            paragraph.addnext(copy.copy(paragraph))
            sheet.append([number, "name", 1.5, "text"])
        document.save(workspace / f"{count}.docx")
        book.save(workspace / f"{count}.xlsx")


async def add_history(database, count):
    for first in range(0, count, 200):
        writes = [
            sessions.add(sessions.SessionRow(f"s{first}", SessionKey(f"cli:{first}"), OPERATOR, time.time()))
        ]
        for seq in range(200):
            message = Message("assistant", words(60)) if seq % 2 else Message("user", words(15))
            writes.append(sessions.append(f"s{first}", seq, time.time(), msgspec.json.encode(message)))
        done = database.commit(*writes)
    await done


def calls(url):
    """The tool, what its input is like, and its arguments. A function gives new ones for each call."""

    def edit(path):
        return lambda: {"path": path, "old_string": "marker", "new_string": f"marker {words(1)}"}

    def pages(size, count=1):
        return {"urls": [f"{url}{size // len(PAGE_PART) + number}" for number in range(count)]}

    def scattered():
        hunks = "".join(f"@@\n {n} {LINE}\n+{words(1)}\n" for n in range(0, 50_000, 250))
        return {"patch": f"*** Update File: large.txt\n{hunks}"}

    def fact():
        return {"action": "add", "target": "archive", "content": words(15)}

    def note():
        return {"action": "add", "target": "memory", "content": words(2)}

    return [
        ("terminal", "`echo hello`", {"command": "echo hello"}),
        ("terminal", "5 commands in a pipe", {"command": "cat small.txt | sort | uniq -c | head | wc -l"}),
        ("terminal", "`grep -r`, 1,900 files", {"command": "grep -rc needle tree"}),
        ("terminal", "100 MB of output", {"command": "head -c 100000000 /dev/zero"}),
        ("process", "list", {"action": "list"}),
        ("read_file", "1 kB", {"path": "small.txt"}),
        ("read_file", "the end of 4 MB", {"path": "large.txt", "offset": 49_600}),
        ("read_file", "PDF, 1 page", {"path": "1.pdf"}),
        ("read_file", "PDF, 500 pages", {"path": "500.pdf"}),
        ("read_file", "reading on in that", {"path": "500.pdf", "offset": 501}),
        ("read_file", "docx, 10 paragraphs", {"path": "10.docx"}),
        ("read_file", "docx, 10,000 paragraphs", {"path": "10000.docx"}),
        ("read_file", "xlsx, 10 rows", {"path": "10.xlsx"}),
        ("read_file", "xlsx, 10,000 rows", {"path": "10000.xlsx"}),
        ("write_file", "1 kB", {"path": "new.txt", "content": "x" * 1000}),
        ("write_file", "1 MB", {"path": "new.txt", "content": "x" * 1_000_000}),
        ("patch", "1 kB", edit("small.txt")),
        ("patch", "4 MB", edit("large.txt")),
        ("patch", "200 hunks in 4 MB", scattered),
        ("search_files", "1 file", {"pattern": "marker", "path": "small.txt"}),
        ("search_files", "1,900 files", {"pattern": "needle|marker", "path": "tree"}),
        ("web_search", "5 results from a service", {"query": "kestrel"}),
        ("web_search", "20 results from a service", {"query": "kestrel", "limit": 20}),
        ("web_extract", "10 kB of HTML", pages(10_000)),
        ("web_extract", "5 pages of 100 kB", pages(100_000, 5)),
        ("web_extract", "1 MB of HTML", pages(1_000_000)),
        ("web_extract", "reading on in that", pages(1_000_000) | {"offset": 15_000}),
        ("skill_view", "1 of 200", {"name": "skill7"}),
        ("skill_view", "list 200", {}),
        ("cronjob", "list 400", {"action": "list"}),
        ("cronjob", "create, beside 400", {"action": "create", "schedule": "2h", "prompt": "Stretch."}),
        ("memory", "add a note", note),
        ("memory", "add to the archive", fact),
        ("memory", "search the archive", lambda: fact() | {"action": "search"}),
    ]


async def time_tool(tool, label, arguments, context):
    reviews = []

    async def call():
        given = next(inputs)
        if given.get("path", "").endswith((".pdf", ".docx", ".xlsx")) and "offset" not in given:
            # The text of a document that has not changed would come from a cache.
            (context.settings.workspace / given["path"]).touch()
        context.located.clear()  # Each real call has a context of its own.
        started = time.perf_counter()
        if tool.review:
            tool.review(given, context)
        reviews.append((time.perf_counter() - started) * 1000)
        answer = json.loads(await tool.run(given, context))
        assert not any(each.get("error") for each in (answer, *answer.get("results", ()))), answer

    inputs = iter([arguments() if callable(arguments) else arguments for _ in range(REPEATS + 1)])
    first, later = await median_ms(call, repeats=1), await median_ms(call)
    print(
        f"| {tool.schema.name} | {label} | {first:.1f} | {later:.2f} | {statistics.median(reviews[1:]):.2f} |"
    )


async def time_tools(core):
    async def page(request):
        return web.Response(text=PAGE_PART * int(request.path[1:]), content_type="text/html")

    async def unchanged(_command, output, _code):
        return output

    context = ToolContext(
        settings=core.settings.now,
        source=OPERATOR,
        session_id="now",
        session_key=SessionKey("cli:now"),
        turn_id=0,
        call_id="",
        role="owner",
        person=SimpleNamespace(is_watching=False),
        children=None,
        state=None,
        executor=LocalExecutor(),
        checkpoints=core.checkpoints,
        changed_files=SimpleNamespace(report=lambda _path: None),
        filter_output=unchanged,
    )
    print("| Tool | Input | First call ms | Median ms | Of that, review ms |\n|---|---|--:|--:|--:|")
    async with RawTestServer(page) as server:
        for name, label, arguments in calls(server.make_url("/")):
            await time_tool(core.tools.all()[name], label, arguments, context)
    return context


async def time_history(core, context, messages):
    """The first search finds no index, and has it built in the background."""
    await add_history(core.database, messages)

    def search():
        return core.tools.all()["session_search"].run({"query": words(4)}, context)

    first, started = await median_ms(search, repeats=1), time.perf_counter()
    with structlog.testing.capture_logs() as logged:
        while messages > BATCH and not any("index of conversations" in each["event"] for each in logged):
            await asyncio.sleep(0.02)
    indexing = time.perf_counter() - started
    label = f"{messages:,} messages, indexed in {indexing:.1f} s after the first call"
    print(f"| session_search | {label} | {first:.1f} | {await median_ms(search):.2f} | - |")


def time_markdown():
    print("\n| Markdown | 2 kB, ms | 20 kB, ms | 40 kB, ms |\n|---|--:|--:|--:|")
    to_spans("*The parser is loaded by this.*", 4096)
    for label, unit in MARKDOWN.items():
        times = [
            min(
                timeit.repeat(
                    partial(to_spans, unit * (size // len(unit)), 4096), gc.enable, number=1, repeat=2
                )
            )
            for size in (2000, 20_000, 40_000)
        ]
        print(f"| {label} | {' | '.join(f'{each * 1000:.1f}' for each in times)} |")


async def time_sending(folder):
    """These tools need a gateway, so the time is the one that it tells hooks, without the review."""
    folder.mkdir()
    async with GatewayProcess(folder) as gateway, MockModel() as model, MockTelegram() as telegram:
        gateway.use(model, telegram)
        source = "def handle(_, about):\n    print(about['duration_ms'], file=open('ms.txt', 'a'))\n"
        gateway.add_hook("timer", ["post_tool_call"], source)
        gateway.write("workspace/report.txt", "x" * 1_000_000)
        await gateway.start()
        sends = [
            ("send_message", "1 kB", {"target": f"telegram:{telegram.friend}", "message": "x" * 1000}),
            ("send_file", "1 MB", {"path": "report.txt"}),
        ]
        for number, (name, label, arguments) in enumerate(sends, 1):
            for _ in range(5):
                model.will_call(name, arguments)
            await telegram.say(f"send it to {telegram.friend}")
            first, *later = map(float, (await gateway.lines("ms.txt", 5 * number))[-5:])
            assert json.loads((await model.asked(6 * number)).tool_results[-1])["success"]
            print(f"| {name} | {label} | {first:.1f} | {statistics.median(later):.2f} | - |")


async def time_provider(name, provider, sizes):
    keys = []

    async def store():
        keys.append(key := str(len(keys)))
        await provider.store("owner", key, words(15))

    try:
        await provider.check()
        for size in sizes:
            while len(keys) < size:
                await asyncio.gather(*(store() for _ in range(10)))
            times = [
                await median_ms(store),
                await median_ms(lambda: provider.retrieve("owner", "7")),
                await median_ms(lambda: provider.search("owner", words(4), 5)),
                await median_ms(lambda: provider.search("owner", words(40), 5)),
            ]
            print(f"| {name} | {size:,} | {' | '.join(f'{each:.2f}' for each in times)} |")
    finally:
        await provider.close()


async def time_providers(core, folder):
    print("\n| Provider | Entries | Store ms | Retrieve ms | Search, 4 words ms | Search, 40 words ms |")
    print("|---|--:|--:|--:|--:|--:|")
    await time_provider("sqlite", SqliteProvider(folder / "memory.db"), (100, 2000))
    async with Server("redis", folder) as server:
        await time_provider("redis", RedisProvider(RedisSettings(server.url)), (100, 2000))
    async with Server("chromadb", folder) as server:
        chroma = ChromaProvider(ChromaSettings(server.url), core.http, core.providers.embeddings())
        await time_provider("chromadb, with a local model", chroma, (50, 200))


async def main(folder, messages):
    fill(home := folder / "home")
    add_documents(home / "workspace")
    async with SearchServices().running() as services:
        services.hits = [(words(5), f"https://birds.example/{number}", words(50)) for number in range(20)]
        os.environ.update(services.env("tavily"))
        core = Core(LiveSettings(load_settings(Home(home))), messenger=None, hook_folders=False)
        try:
            await core.start()
            await time_history(core, await time_tools(core), messages)
            await time_sending(folder / "gateway")
            time_markdown()
            await time_providers(core, folder)
        finally:
            await core.close()


if __name__ == "__main__":
    os.environ.update(LOCAL_MODEL)
    structlog.configure(logger_factory=structlog.PrintLoggerFactory(sys.stderr))
    with tempfile.TemporaryDirectory() as scratch:
        uvloop.run(main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 40_000))
