"""The parts that need no browser."""

import asyncio
import json
import os
import random
import sys
import time

import pytest

from hermes_gateway.config.paths import Home
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.service.health.browser import check_browser
from hermes_gateway.store.database import Database
from hermes_gateway.system.health import Faults
from hermes_gateway.tools.base import ToolError
from hermes_gateway.tools.browser.actions import read_key
from hermes_gateway.tools.browser.addresses import web_url
from hermes_gateway.tools.browser.logins import MAX_COOKIES, Logins
from hermes_gateway.tools.browser.proxy import WindowProxy
from hermes_gateway.tools.browser.reach import Reach
from hermes_gateway.tools.browser.worker.snapshot import controls, page_text
from hermes_gateway.tools.builtin.browser import BrowserTools
from hermes_gateway.tools.registry import ToolRegistry


def program(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("#!/bin/sh\n")
    path.chmod(0o755)
    return str(path)


def test_doctor_names_the_browser_or_the_line_that_installs_it(tmp_path, monkeypatch):
    def check(config=""):
        variables = f"PATH={tmp_path}/bin\nPLAYWRIGHT_BROWSERS_PATH={tmp_path}/own"
        finding = check_browser(load_settings(Home(tmp_path), config_text=config, env_text=variables))
        return f"{finding.level}: {finding.text}"

    monkeypatch.setitem(sys.modules, "playwright", None)
    assert check().startswith("ok") and "pip install '.[browser]' && " in check()
    assert "warning: config.yaml: browser.executable_path names nil" in check(
        "browser: {executable_path: nil}"
    )
    monkeypatch.delitem(sys.modules, "playwright")
    (tmp_path / "playwright.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert check().startswith("warning: No Chromium") and "-m playwright install" in check()

    assert program(tmp_path / "bin/google-chrome") in check()
    program(tmp_path / "own/chromium-999/chrome-linux/chrome")
    assert program(tmp_path / "own/chromium-1200/chrome-linux64/chrome") in check()
    # The other keys are hermes-agent's.
    named = program(tmp_path / "bin/brave")
    assert named in check("browser: {executable_path: brave, record_sessions: false, camofox: {user_id: ''}}")


@pytest.mark.slow
async def test_a_missing_browser_is_reported_without_a_question(gateway, browser):
    gateway.configure(browser={"executable_path": "/nowhere/chromium"})
    await gateway.start()
    assert "browser.executable_path" in (await browser.do("navigate", url="http://shop.test/a"))["error"]
    assert not browser.question


def test_without_the_extra_only_the_tool_that_names_the_cure_is_offered(tmp_path, monkeypatch):
    registry = ToolRegistry(None)
    monkeypatch.setitem(sys.modules, "playwright", None)
    (tools := BrowserTools(None, registry)).offer()
    assert list(registry.all()) == ["browser_navigate"]
    monkeypatch.delitem(sys.modules, "playwright")
    (tmp_path / "playwright.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    tools.offer()
    assert len(registry.all()) == 12


async def test_a_windows_proxy_serves_only_the_gateways_user(monkeypatch):
    async def answer():
        reader, writer = await asyncio.open_connection("127.0.0.1", proxy.port)
        writer.write(f"CONNECT 127.0.0.1:{proxy.port} HTTP/1.1\r\nHost: a\r\n\r\n".encode())
        text = await reader.read()
        writer.close()
        return text

    await (proxy := WindowProxy([], ())).start()
    assert b"private address" in await answer()
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert b"only the gateway's own browser" in await answer()
    proxy.close()


def cookie(name, value="1", **fields):
    return {"domain": "shop.test", "path": "/", "name": name, "value": value, "expires": -1, **fields}


async def test_two_windows_of_one_person_keep_each_others_logins(tmp_path, monkeypatch):
    database = Database(tmp_path / "gateway.db", Faults())

    async def stored(person="ada"):
        return {each["name"]: each["value"] for each in (await Logins(database, person).load())["cookies"]}

    first, second = Logins(database, "ada"), Logins(database, "ada")
    await first.save([cookie("a"), cookie("b")], bool)
    second.begin_with((await second.load())["cookies"])
    await first.save([cookie("a", "2")], bool)
    await second.save([cookie("a"), cookie("b"), cookie("c"), cookie("old", expires=5)], bool)
    assert (await stored(), await stored("bob")) == ({"a": "2", "c": "1"}, {})

    # What a page could have planted for another site is not kept, and after a script, nor for its own.
    reach = Reach()
    reach.narrow("app.shop.test", ())
    held = [cookie("a", "3"), cookie("planted", domain="op.test")]
    await first.save(held, reach.may_keep)
    reach.ran_script = True
    await first.save([cookie("a", "planted"), cookie("d", httpOnly=True)], reach.may_keep)
    assert await stored() == {"a": "3", "c": "1", "d": "1"}
    await first.save([cookie(str(n)) for n in range(MAX_COOKIES + 9)], bool)
    assert len(await stored()) == MAX_COOKIES

    later = time.time() + 91 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    assert await stored() == {}
    await database.close()


def test_keys_and_urls_as_models_write_them():
    keys = {"enter": "Enter", "Ctrl + a": "Control+a", "down": "ArrowDown", "v": "v", "+": "+", " ": " "}
    assert {key: read_key(key) for key in keys} == keys
    for key in ("ctrl+v", "Shift+ControlOrMeta+KeyV", "Shift+Insert"):
        with pytest.raises(ToolError, match="Pasting"):
            read_key(key)
    assert str(web_url(" shop.test:8080/a b")) == "https://shop.test:8080/a%20b"
    for url in ("", "FILE:///etc/hosts", "/etc/hosts", "chrome://version", "data:text/html,a", "http://"):
        with pytest.raises(ToolError, match="only http"):
            web_url(url)


def test_the_parts_of_any_page_add_up_to_the_whole():
    chance = random.Random(7)

    def node(depth):
        if depth == 0 or chance.random() < 0.3:
            return "word " * chance.randrange(1, 60)
        role = chance.choice(["generic", "link", "row", "cell", "list", "heading"])
        children = [node(depth - 1) for _ in range(chance.randrange(4))]
        return {
            "role": role,
            "ref": "e1",
            "url": chance.choice(["#", "/a b", "http://["]),
            "children": children,
        }

    for _ in range(100):
        tree, parts, offset = [node(4) for _ in range(5)], [], 0
        limit = chance.randrange(50, 400)
        while offset is not None:
            page = page_text(tree, "http://shop.test/", limit, offset)
            parts.append(page["snapshot"])
            offset = page.get("next_offset")
        assert max(map(len, parts)) <= limit
        assert "".join(parts).count("word") == json.dumps(tree).count("word")


def test_scrolling_moves_through_one_long_text():
    def scrolled(pixels):
        box = {"x": 0, "y": -pixels, "width": 900, "height": 50_000}
        tree = [{"role": "generic", "box": box, "text": " ".join(f"w{n:04}" for n in range(10_000))}]
        return page_text(tree, "", 50_000, None)["snapshot"]

    assert "w0000" in scrolled(0) and "w5000" not in scrolled(0)
    assert "w5000" in scrolled(25_000) and "w0000" not in scrolled(25_000)


def test_labels_lie_on_the_controls_that_are_on_the_screen():
    def at(role, ref, y, *children):
        return {"role": role, "ref": ref, "box": {"x": 10, "y": y, "height": 20}, "children": list(children)}

    tree = [at("link", "e1", -30), at("iframe", "e2", 100, at("button", "f1e1", 5)), at("link", "e3", 900)]
    assert list(controls(tree)) == [("f1e1", 20, 105)]
