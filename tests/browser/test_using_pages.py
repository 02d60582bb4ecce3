"""The tools at work in a real Chromium, behind a real gateway."""

import json
from pathlib import Path

import pytest
from aiohttp import web

pytestmark = pytest.mark.real

SHOP = """<!doctype html><meta charset=utf-8><title>Shop</title><h1>Café</h1><p>It is <em>very</em> hot</p>
<script>console.log('ready'); setTimeout(() => missing())</script>
<p id=late></p>
<script>fetch('http://cdn.test/price').then(r => r.text()).then(t => late.textContent = t)</script>
<form action=/order method=post><input name=item aria-label=Item>
<select name=size aria-label=Size><option>Small<option value=l>Large</select></form>
<button onclick="this.textContent = prompt('Name?')">Sign</button>
<a href=/long target=_blank>Terms</a> <img src=/cup.svg alt=Cup>
<table><tr><td>Tea<td>3</table>"""
LONG = "<!doctype html>" + "".join(
    f"<p>Clause {n} of the terms, which nobody reads.</p>" for n in range(1500)
)


async def cup(request):
    return web.Response(
        text='<svg xmlns="http://www.w3.org/2000/svg" width="30" height="20"/>', content_type="image/svg+xml"
    )


async def download(request):
    return web.Response(body=b"PK", headers={"Content-Disposition": "attachment; filename=a.zip"})


async def test_every_tool_on_an_ordinary_site(gateway, model, browser, sites):
    sites.pages = {
        "http://shop.test/": SHOP,
        "http://cdn.test/price": "Only 4 euros",
        "http://shop.test/long": LONG,
        "http://shop.test/cup.svg": cup,
        "http://shop.test/a.zip": download,
    }
    gateway.configure(command_allowlist=["host:shop.test"])
    await gateway.start()
    assert "browser_navigate first" in (await browser.do("snapshot"))["error"]
    assert not browser.processes()

    page = await browser.open("http://shop.test/")
    assert page["title"] == "Shop"
    for text in ('heading "Café"', "It is very hot", "Only 4 euros", "<http://shop.test/long>", "Tea | 3"):
        assert text in page["snapshot"]
    logs = await browser.unasked("console", clear=True)
    assert {"type": "log", "text": "ready"} in logs["console_messages"]
    assert "missing is not defined" in logs["js_errors"][0]["message"]
    assert (await browser.unasked("console"))["js_errors"] == []
    image = {"src": "http://shop.test/cup.svg", "alt": "Cup", "width": 30, "height": 20}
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
    assert {each["url"] for each in targets} == {"http://shop.test/", "http://shop.test/long"}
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

    await browser.unasked("type", ref=browser.ref("Size"), text="Large")
    await browser.unasked("type", ref=browser.ref("Item"), text="绿茶 & cake")
    stale = browser.ref("Item")
    assert (await browser.unasked("press", key="enter"))["url"] == "http://shop.test/order"
    assert sites.at("shop.test")[-1].endswith("item=%E7%BB%BF%E8%8C%B6+%26+cake&size=l")
    assert "browser_snapshot" in (await browser.do("click", ref=stale))["error"]
    assert (await browser.unasked("back"))["title"] == "Shop"

    value = await browser.unasked("console", expression="Promise.resolve({title: document.title, n: NaN})")
    assert value["result"] == {"title": "Shop", "n": None}
    assert "nope is not defined" in (await browser.do("console", expression="nope()"))["error"]
    root = (await browser.unasked("cdp", method="DOM.getDocument"))["result"]["root"]["nodeId"]
    found = await browser.unasked(
        "cdp", method="DOM.querySelector", params={"nodeId": root, "selector": "h1"}
    )
    assert found["result"]["nodeId"] > root

    await browser.unasked("console", expression="for (let n = 0; n < 7; n++) open('/tab')")
    assert len((await browser.unasked("cdp", method="Target.getTargets"))["result"]["targetInfos"]) == 5
    assert "web_extract" in (await browser.do("navigate", url="http://shop.test/a.zip"))["error"]
