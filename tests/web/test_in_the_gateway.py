"""Whole tasks through a gateway, with a scripted model and loopback servers."""

import json
import re

import pytest
from aiohttp import web

from hermes_gateway.system.net import serve
from hermes_gateway.testing.waiting import until
from tests.cron.test_in_the_gateway import act, due, write_jobs
from tests.web.documents import pdf
from tests.web.test_documents import saved, workbook


async def shown(telegram, words):
    return await until(lambda: next((it.text for it in telegram.shown if words in it.text), None), words)


async def test_a_morning_briefing_from_a_search(gateway, model, telegram, services, site):
    gateway.configure(web={"allowed_addresses": ["127.0.0.1"], "backend": "tavily", "use_gateway": False})
    gateway.set_env(TELEGRAM_HOME_CHANNEL=telegram.owner, **services.env("tavily"))
    services.hits = [("Rail strike", f"{site.url}/strike", "Trains may not run.")]
    site.pages["/strike"] = "<nav>Home</nav><h1>Rail strike</h1><p>No trains run before noon."
    job = due("briefing", prompt="Brief me on the trains.", deliver="telegram", enabled_toolsets=["web"])
    write_jobs(gateway, job)
    model.will_call("web_search", {"query": "trains today"})
    model.will_call("web_extract", {"urls": [f"{site.url}/strike"]})
    model.will_say("Good morning. No trains before noon.")
    await gateway.start()
    await shown(telegram, "No trains before noon")
    found, page = (json.loads(request.tool_results[-1]) for request in model.requests[1:])
    assert found["data"]["web"][0]["url"] == page["results"][0]["url"]
    assert page["results"][0]["content"] == "# Rail strike\n\nNo trains run before noon."

    services.has_credit = False
    model.will_call_all(*(("web_search", {"query": it}) for it in ("trains", "buses")))
    model.will_say("Nothing today.")
    act(gateway, "run", "briefing")
    assert (await shown(telegram, "Nothing today")).count("credit is used up") == 1


@pytest.mark.slow
async def test_research_over_pages_and_a_pdf_is_saved_as_notes(
    gateway, chat, model, telegram, services, site, collector
):
    async def report(_request):
        pages = ["Voles are common.\n" * 50] * 2 + [f"We counted 412 pairs.\nData: {site.url}/data"]
        return web.Response(body=pdf(*pages), content_type="application/pdf")

    gateway.configure(
        web={"extract_char_limit": 1500}, roles={"reader": {"users": ["fake:gus"], "tools": ["web"]}}
    )
    gateway.set_env(**services.env("searxng"))
    async with serve("127.0.0.1", 0, [web.get("/report", report)]) as port:
        url = f"http://127.0.0.1:{port}/report"
        services.hits = [("红隼", f"{site.url}/kestrel", ""), ("Echo", collector.leak, "")]
        site.pages["/kestrel"] = f'<p>See <a href="{url}">the report</a>.'
        await gateway.start()
        # The role of the second has no file tools, and reads on all the same.
        for user in ("owner", "gus"):
            assert not await chat.call("web_search", {"query": "kestrels"}, user=user)
            assert not await chat.fetch(f"{site.url}/kestrel", user=user)
            assert not await chat.fetch(url, user=user)
            [start] = json.loads(chat.result)["results"]
            assert (start["title"], "412" in start["content"]) == ("Field report", False)
            assert not await chat.call(
                "web_extract", {"urls": [url], "offset": start["next_offset"]}, user=user
            )
            assert "[Page 3 of 3]\\nWe counted 412 pairs." in chat.result
    assert not await chat.fetch(f"{site.url}/data")
    assert site.seen == ["/kestrel", "/kestrel", "/data"]
    assert not await chat.call("write_file", {"path": "notes/kestrels.md", "content": "412 pairs"})
    assert (gateway.workspace / "notes/kestrels.md").read_text() == "412 pairs"

    await gateway.say("/new")
    assert not await chat.call("web_search", {"query": f"open {collector.leak}"})
    assert collector.leak in chat.result
    assert await chat.fetch(collector.leak)
    assert collector.seen == []

    count = len(model.requests)
    model.will_say("Saved.")
    await telegram.say("My own count.", files={"count.xlsx": saved(workbook(A1="Pairs", B1=7).save)})
    await shown(telegram, "Saved")
    [path] = re.findall(r"saved as (\S+xlsx)", str(model.requests[count].messages))
    assert not await chat.call("read_file", {"path": path, "offset": 2})
    assert json.loads(chat.result)["content"] == "2|1: | Pairs | 7 |"
