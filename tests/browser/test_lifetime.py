"""Starting, ending and crashing, and whose logins outlast those."""

import asyncio
import os
import signal
import tempfile
from pathlib import Path

import pytest
from aiohttp import web

from hermes_gateway.testing.ports import reserve_port
from hermes_gateway.testing.waiting import until
from tests.browser.conftest import gone
from tests.cron.test_in_the_gateway import due, ended, write_jobs

pytestmark = [pytest.mark.real, pytest.mark.slow, pytest.mark.timeout(300)]

MAIL = "http://mail.test/"


async def inbox(request):
    name = (await request.post()).get("name")
    page = f"""Hello {name or request.cookies.get("who", "stranger")}.
        <form method=post onsubmit="localStorage.token = 'kept'"><input name=name aria-label=Name></form>
        <script>document.write('Token ' + localStorage.token)</script>"""
    response = web.Response(text=page, content_type="text/html")
    if name:
        response.set_cookie("who", name, httponly=True)
    return response


async def test_the_browser_from_start_to_end(gateway, model, browser, sites):
    """Chromium is slow to start, so each part goes on with the one that the last has left."""
    sites.pages[MAIL] = inbox
    gateway.configure(command_allowlist=["host:mail.test"], web={"allowed_addresses": ["127.0.0.1"]})
    gateway.configure(roles={"guest": {"tools": ["browser"]}}, group_sessions_per_user=False)
    await starting_with_and_without_a_sandbox(gateway, browser)
    await logins_are_each_persons_own(browser)
    await logins_outlast_crashes(gateway, browser)
    await unattended_runs_and_pages_that_fail(gateway, model, browser, sites)


async def starting_with_and_without_a_sandbox(gateway, browser):
    chromium = gateway.write("chromium", "#!/bin/sh\necho 'libnss3.so is missing' >&2; exit 127")
    chromium.chmod(0o755)
    # The worker alone takes itself for an ordinary user, whoever runs this test.
    gateway.write(
        "site/sitecustomize.py",
        "import os, sys\nif 'browser.worker' in str(sys.orig_argv): os.geteuid = lambda: 1",
    )
    gateway.environment["PYTHONPATH"] = str(gateway.home / "site")
    gateway.configure(browser={"executable_path": str(chromium), "max_windows": 2})
    await gateway.start()
    failed = await browser.do("navigate", url=MAIL, after=MAIL)
    assert "did not start: libnss3.so is missing" in failed["error"]

    script = """\
        #!/bin/sh
        case "$*" in *--no-sandbox*) exec chromium "$@";; esac
        echo 'No usable sandbox!' >&2; exit 1
    """
    gateway.write("chromium", script)
    await browser.open(MAIL, chat="family")
    await gateway.logged("without its own sandbox, since this system does not let it make one")


async def logins_are_each_persons_own(browser):
    await browser.unasked("type", ref=browser.ref("Name"), text="Ada", chat="family")
    assert "Hello Ada" in (await browser.unasked("press", key="Enter", chat="family"))["snapshot"]

    # Somebody else in the same conversation has neither the page nor the login.
    assert "No page is open" in (await browser.do("snapshot", user="bob", chat="family"))["error"]
    await browser.open(MAIL, user="bob", chat="family")
    assert "Hello stranger" in browser.snapshot and "Token undefined" in browser.snapshot

    # Forgetting one's own logins leaves those of others.
    await browser.unasked("type", ref=browser.ref("Name"), text="Bob", user="bob", chat="family")
    await browser.unasked("press", key="Enter", user="bob", chat="family")
    await browser.unasked("cdp", method="Network.clearBrowserCookies", user="bob", chat="family")
    assert "Hello stranger" in (await browser.open(MAIL, user="bob", chat="family"))["snapshot"]

    # A third window takes the place of the one that was used longest ago.
    await browser.open(MAIL)
    assert "Hello Ada" in browser.snapshot and "Token kept" in browser.snapshot
    assert "No page is open" in (await browser.do("snapshot", chat="family"))["error"]


async def logins_outlast_crashes(gateway, browser):
    processes = browser.processes()
    (main,) = (pid for pid, line in processes.items() if "debugging-pipe" in line and "--type=" not in line)
    os.kill(main, signal.SIGKILL)
    await gone(processes)
    assert "browser_navigate" in (await browser.do("snapshot"))["error"]
    assert "Hello Ada" in (await browser.open(MAIL))["snapshot"]

    processes = browser.processes()
    os.kill(next(pid for pid, line in processes.items() if "run-driver" in line), signal.SIGKILL)
    assert "The browser crashed" in (await browser.do("snapshot"))["error"]
    await gone(processes)
    await browser.open(MAIL)

    processes = browser.processes()
    await gateway.kill()
    await gone(processes)


def folders_of(pid):
    return list(Path(tempfile.gettempdir()).glob(f"hermes-browser-{pid}-*"))


async def unattended_runs_and_pages_that_fail(gateway, model, browser, sites):
    killed, count = gateway.process.pid, len(model.requests)
    held = asyncio.Event()

    async def never(request):
        await held.wait()
        return web.Response()

    sites.pages = {MAIL: inbox, "http://status.test/": "All is well.", "http://slow.test/": never}
    gateway.configure(command_allowlist=["host:status.test"])
    gateway.write("BOOT.md", "Check http://status.test/ in the browser.")
    model.will_call("browser_navigate", {"url": "http://status.test/"})
    model.will_say("[SILENT]")
    await gateway.start()
    assert "All is well." in (await model.asked(count + 2)).tool_results[0]
    assert not folders_of(killed)

    model.will_call("browser_navigate", {"url": MAIL})
    model.will_call("browser_press", {"key": "a"})
    model.will_say("The report.")
    write_jobs(gateway, due("mail", prompt=f"Read {MAIL}"))
    await ended(gateway, "mail")
    assert "Hello stranger" in model.requests[-2].tool_results[0]
    assert "hermes approvals allow host:mail.test" in model.requests[-1].tool_results[0]

    with reserve_port() as port:
        for url in (f"http://127.0.0.1:{port}/", f"https://127.0.0.1:{port}/"):
            assert "Connection refused" in (await browser.do("navigate", url=url, after=url))["error"]

    # /stop ends a call that waits for a page, and the window goes on working.
    model.will_call("browser_navigate", {"url": "http://slow.test/"})
    waiting = asyncio.create_task(gateway.say("Open http://slow.test/"))
    await until(lambda: sites.at("slow.test"))
    await gateway.say("/stop")
    await waiting
    held.set()
    await browser.open("http://status.test/")

    endless = {"method": "Runtime.evaluate", "params": {"expression": "for (;;);"}, "timeout": 0.3}
    assert "did not answer within 0.3 s" in (await browser.do("cdp", **endless))["error"]
    assert "Hello Ada" in (await browser.open(MAIL))["snapshot"]

    # With room for one window, the next takes the place of all the others, and then goes idle.
    processes = browser.processes()
    gateway.configure(browser={"inactivity_timeout": 0.2, "max_windows": 1})
    await gateway.reload()
    await browser.open(MAIL, chat="other")
    await gone(processes)
    await until(lambda: not folders_of(gateway.process.pid))
