"""The tools at work in a real Chromium, behind a real gateway."""

import json
from pathlib import Path

import pytest
from aiohttp import web

from tests.browser.conftest import gone

pytestmark = [pytest.mark.real, pytest.mark.timeout(300)]

SHOP = """<!doctype html><meta charset=utf-8><title>Shop</title><h1>Café</h1><p>It is <em>very</em> hot</p>
<script>console.log('ready'); setTimeout(() => missing())</script>
<p id=late></p>
<script>fetch('https://cdn.test/price').then(r => r.text()).then(t => late.textContent = t)</script>
<form action=/order method=post><input name=item aria-label=Item>
<select name=size aria-label=Size><option>Small<option value=l>Large</select></form>
<button onclick="this.textContent = prompt('Name?')">Sign</button>
<a href=/long target=_blank>Terms</a> <img src=/cup.svg alt=Cup>
<table><tr><td>Tea<td>3</table>"""
FORGED = "https://forged.test/"
LONG = "<!doctype html>" + "".join(
    f"<p>Clause {n} of the terms, which nobody reads.</p>" for n in range(1500)
)
APP = """<!doctype html><body style=margin:0><script>setTimeout(() => document.body.innerHTML = `
<nav style="position: fixed; height: 100vh">${'<p><a href=/chapter>Chapter</a>'.repeat(300)}</nav>
<main style="margin-left: 200px"><div contenteditable aria-label=Note>Draft</div>
<input type=checkbox id=box style="position: absolute; z-index: -1"><label for=box>Agree</label>
<input aria-label=City onkeyup="nextSibling.data = 'Is it Oslo?'"> <input type=date aria-label=Day>
<details><summary>More</summary>Small print</details>
<iframe src=/pane style="display: block; width: 900px; height: 600px"></iframe>
<p style="height: 30000px"></p><iframe loading=lazy src=/video></iframe></main>
<div style="position: fixed; bottom: 0; right: 0">Cookies? <button>Accept</button></div>`, 500)</script>"""
PANE = """<!doctype html><div><template shadowrootmode=open><div style="height: 550px; overflow: auto">
<p>First row<p style="height: 700px">Second row<p style="height: 700px">Last row</div></template></div>"""


async def cup(request):
    return web.Response(
        text='<svg xmlns="http://www.w3.org/2000/svg" width="30" height="20"/>', content_type="image/svg+xml"
    )


async def download(request):
    return web.Response(body=b"PK", headers={"Content-Disposition": "attachment; filename=a.zip"})


async def test_every_tool_on_an_ordinary_site(gateway, model, browser, sites):
    sites.pages = {
        "https://shop.test/": SHOP,
        "https://cdn.test/price": "Only 4 euros",
        "https://shop.test/long": LONG,
        "https://shop.test/app": APP,
        "https://shop.test/pane": PANE,
        "https://shop.test/cup.svg": cup,
        "https://shop.test/a.zip": download,
    }
    gateway.configure(command_allowlist=["host:shop.test"])
    await gateway.start()
    assert "browser_navigate first" in (await browser.do("snapshot"))["error"]
    assert not browser.processes()

    # The application starts late, and its lazy frame never loads. The sidebar leaves room for the rest.
    model.will_call_all(("browser_navigate", {"url": "https://shop.test/app"}), ("browser_snapshot", {}))
    model.will_say("Done.")
    await gateway.say("Open https://shop.test/app")
    browser.snapshot = json.loads(model.requests[-1].tool_results[1])["snapshot"]
    for text in ('"Note" [@', "Draft", 'clickable "More"', "First row", 'button "Accept"'):
        assert text in browser.snapshot
    await browser.unasked("click", ref=browser.ref("Agree"))
    assert "] checked" in browser.snapshot
    await browser.unasked("scroll", direction="down")
    assert "First row" not in browser.snapshot and "Second row" in browser.snapshot

    assert "ERR_CERT" in (await browser.do("navigate", url=FORGED, after=FORGED))["error"]
    page = await browser.open("https://login.test/?redirect=https://shop.test/")
    assert page["title"] == "Shop"
    for text in ('heading "Café"', "It is very hot", "Only 4 euros", "<https://shop.test/long>", "Tea | 3"):
        assert text in page["snapshot"]
    logs = await browser.unasked("console", clear=True)
    assert {"type": "log", "text": "ready"} in logs["console_messages"]
    assert "missing is not defined" in logs["js_errors"][0]["message"]
    assert (await browser.unasked("console"))["js_errors"] == []
    image = {"src": "https://shop.test/cup.svg", "alt": "Cup", "width": 30, "height": 20}
    assert (await browser.unasked("get_images"))["images"] == [image]

    # A link opens a tab, whose long page is read in parts.
    page = await browser.unasked("click", ref=browser.ref("Terms"))
    assert (
        page["open_tabs"] == 2 and page["snapshot"].startswith("Clause 0 ") and len(page["snapshot"]) < 8200
    )
    assert not (await browser.unasked("scroll", direction="down"))["snapshot"].startswith("Clause 0 ")
    first = await browser.unasked("snapshot", full=True)
    rest = await browser.unasked("snapshot", full=True, offset=first["next_offset"])
    assert (first["snapshot"] + rest["snapshot"]).count("nobody reads.") == 1500 and "next_offset" not in rest
    targets = (await browser.unasked("cdp", method="Target.getTargets"))["result"]["targetInfos"]
    assert {each["url"] for each in targets} == {"https://shop.test/", "https://shop.test/long"}
    assert (await browser.unasked("back"))["title"] == "Shop"

    page = await browser.unasked("click", ref=browser.ref("Sign"))
    assert page["pending_dialogs"] == [{"id": "d-1", "type": "prompt", "message": "Name?"}]
    assert "browser_dialog" in (await browser.do("scroll", direction="down"))["error"]
    assert 'button "Ada"' in (await browser.unasked("dialog", action="accept", prompt_text="Ada"))["snapshot"]

    model.will_call("browser_vision", {"question": "What is sold?", "annotate": True})
    model.will_say("Tea, at @e5.")
    model.will_say("Done.")
    await gateway.say("Look.")
    seen = json.loads(model.requests[-1].tool_results[0])
    assert model.requests[-2].images and seen["analysis"] == "Tea, at @e5."
    assert Path(seen["screenshot_path"]).read_bytes().startswith(b"\x89PNG")

    # Models fill in a form with several calls in one answer.
    stale = browser.ref("Item")
    model.will_call_all(
        ("browser_type", {"ref": browser.ref("Size"), "text": "large"}),
        ("browser_type", {"ref": stale, "text": "绿茶 & cake"}),
        ("browser_press", {"key": "enter"}),
    )
    model.will_say("Done.")
    await gateway.say("Order.")
    chosen, _, ordered = map(json.loads, model.requests[-1].tool_results)
    assert "Small | Large (selected)" in chosen["snapshot"] and ordered["url"] == "https://shop.test/order"
    assert sites.at("shop.test")[-1].endswith("item=%E7%BB%BF%E8%8C%B6+%26+cake&size=l")
    assert "browser_snapshot" in (await browser.do("click", ref=stale))["error"]
    assert (await browser.unasked("back"))["title"] == "Shop"

    await browser.open("https://shop.test/app")
    assert "like 2030-12-31" in (await browser.do("type", ref=browser.ref("Day"), text="5/1/27"))["error"]
    await browser.unasked("type", ref=browser.ref("Note"), text="Dear Ada")
    await browser.unasked("type", ref=browser.ref("City"), text="Os")
    assert "Dear Ada" in browser.snapshot and "Is it Oslo?" in browser.snapshot

    value = await browser.unasked("console", expression="Promise.resolve({path: location.pathname, n: NaN})")
    assert value["result"] == {"path": "/app", "n": None}
    assert "nope is not defined" in (await browser.do("console", expression="nope()"))["error"]
    root = (await browser.unasked("cdp", method="DOM.getDocument"))["result"]["root"]["nodeId"]
    found = await browser.unasked(
        "cdp", method="DOM.querySelector", params={"nodeId": root, "selector": "nav"}
    )
    assert found["result"]["nodeId"] > root

    await browser.unasked("console", expression="for (let n = 0; n < 7; n++) open('/tab')")
    assert len((await browser.unasked("cdp", method="Target.getTargets"))["result"]["targetInfos"]) == 5
    assert "web_extract" in (await browser.do("navigate", url="https://shop.test/a.zip"))["error"]

    processes = browser.processes()
    await gateway.stop()
    await gone(processes)
