"""The browser itself: launching it with no way round the proxy, and opening and closing its windows."""

import asyncio
import contextlib
import os
import re
import socket
from typing import Any

from playwright.async_api import Browser, BrowserContext, CDPSession, Error, Playwright, ProxySettings

from hermes_gateway.system.tasks import TaskSet
from hermes_gateway.tools.base import ToolError
from hermes_gateway.tools.browser.channel import Channel
from hermes_gateway.tools.browser.worker.steps import Steps
from hermes_gateway.tools.browser.worker.tabs import Tab, Tabs

#: This takes the place of Playwright's own list, so it has those that Playwright relies on.
_DISABLED_FEATURES = (
    *("AvoidCorsURLLoaderRestartOnRedirect", "AvoidUnnecessaryBeforeUnloadCheckSync", "PaintHolding"),
    *("DestroyProfileOnBrowserClose", "HttpsFirstBalancedModeAutoEnable", "HttpsUpgrades"),
    *("TcpPortRandomizationWin", "ThirdPartyStoragePartitioning", "SuppressFullscreenFromUnfocusedView"),
    # These call Google, or look for devices on the local network.
    *("AimEnabled", "LensOverlay", "MediaRouter", "NetworkTimeServiceQuerying", "OptimizationHints"),
    *(
        "PreconnectToSearch",
        "Translate",
        "msEdgeUpdateLaunchServicesPreferredVersion",
        "msForceBrowserSignIn",
    ),
    # Or each window spends over a second of CPU on the suggestions of an address bar that nobody sees.
    *("WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "WebUIOmniboxFullPopup"),
)
_SWITCHES = (
    f"--disable-features={','.join(_DISABLED_FEATURES)}",
    # A name alone can carry data out, so only the proxy looks names up.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-quic",
    # Or Google is told of every form.
    "--autofill-server-url=data://none/",
    # The full browser reads the first of these, and the headless shell the second.
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
)
_NO_SANDBOX = re.compile("sandboxing failed|No usable sandbox|SUID sandbox|move to new namespace")
_SURVEY_MILLISECONDS = 8000


class Chromium:
    """Carries out the gateway's calls. Each names a method of this class, or else of a window's `Steps`."""

    _browser: Browser
    _devtools: CDPSession

    def __init__(
        self, playwright: Playwright, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._playwright = playwright
        self.channel = Channel(reader, writer, self._answer)
        self._windows: dict[int, Tabs] = {}
        self._tasks = TaskSet()
        #: The proxy for Chromium's own traffic, such as checks for updates. It never listens.
        self._nowhere = socket.socket()
        self._nowhere.bind(("127.0.0.1", 0))

    async def launch(self, executable: str) -> str:
        """Start the browser. Return why it has no sandbox, or an empty string if it has one."""
        why = "the gateway runs as root" if os.geteuid() == 0 else ""
        try:
            self._browser = await self._launch(executable, sandbox=not why)
        except Error as error:
            if not why and _NO_SANDBOX.search(error.message):
                why = "this system does not let it make one. On Debian, install the package chromium-sandbox"
                self._browser = await self._launch(executable, sandbox=False)
            else:
                printed = dict.fromkeys(re.findall(r"\[err\] (.+)", error.message))
                raise ToolError(" ".join(printed)[-800:] or error.message.partition("\n")[0]) from None
        self._browser.on("disconnected", lambda _: self.channel.close())
        # Playwright's own routing misses redirects, and a tab's session would miss a new tab's first page.
        self._devtools = await self._browser.new_browser_cdp_session()
        self._devtools.on("Fetch.requestPaused", self._on_document_request)
        await self._devtools.send("Fetch.enable", {"patterns": [{"resourceType": "Document"}]})
        return why

    async def open(self, window: int, port: int, cookies: list[Any], origins: list[Any]) -> list[Any]:
        """Open a window with one empty tab, and return its cookies."""
        context = await self._new_context(port, {"origins": origins})
        self._windows[window] = tabs = Tabs(context, self._devtools)
        await tabs.start()
        try:
            await context.add_cookies(cookies)
        except Error:
            # Chromium does not take back every cookie that it gave out, and one such must not cost the rest.
            for cookie in cookies:
                with contextlib.suppress(Error):
                    await context.add_cookies([cookie])
        return list(await context.cookies())

    async def close(self, window: int) -> None:
        if tabs := self._windows.pop(window, None):
            await tabs.context.close()

    async def survey(self, port: int, url: str) -> list[str]:
        """Return the origins from which a page loads."""
        async with await self._new_context(port) as context:
            tab = Tab(await context.new_page())
            with contextlib.suppress(Error):
                await tab.page.goto(url, wait_until="commit", timeout=_SURVEY_MILLISECONDS)
                await tab.settle()
            return list(tab.origins)

    async def _answer(self, name: str, arguments: dict[str, Any]) -> Any:
        try:
            if name in ("launch", "open", "close", "survey"):
                return await getattr(self, name)(**arguments)
            return await Steps(self._windows[arguments.pop("window")]).take(name, arguments)
        except Error as error:
            # The rest is Playwright's log of its attempts.
            text = re.sub(r"^\w+\.\w+: ", "", error.message.partition("\nCall log:")[0]).strip()[:1000]
            if "crashed" in text or "has been closed" in text:
                await self._end_if_lost()
                text = "The page crashed or closed itself. Call browser_navigate to go on."
            raise ToolError(text) from None

    async def _end_if_lost(self) -> None:
        """No event says that Playwright's driver has died. Closing the channel has the gateway start anew."""
        try:
            await self._devtools.send("Browser.getVersion")
        except Exception:
            self.channel.close()

    async def _launch(self, executable: str, sandbox: bool) -> Browser:
        return await self._playwright.chromium.launch(
            executable_path=executable,
            args=_SWITCHES,
            chromium_sandbox=sandbox,
            proxy=_proxy(self._nowhere.getsockname()[1]),
            timeout=0,
        )

    async def _new_context(self, port: int, logins: Any = None) -> BrowserContext:
        context = await self._browser.new_context(
            proxy=_proxy(port), storage_state=logins, accept_downloads=False, service_workers="block"
        )
        # The gateway keeps the time, since it knows when a person is being asked.
        context.set_default_timeout(0)
        return context

    def _on_document_request(self, event: dict[str, Any]) -> None:
        self._tasks.start(self._decide(event))

    async def _decide(self, event: dict[str, Any]) -> None:
        """Hold a tab's request for a page until the gateway has decided. Frames are left to the proxy."""
        request, is_allowed, target = event["request"], True, {}
        with contextlib.suppress(Error):  # Most frames are not targets.
            found = await self._devtools.send("Target.getTargetInfo", {"targetId": event["frameId"]})
            target = found["targetInfo"]
        for window, tabs in list(self._windows.items()):
            if target.get("type") == "page" and target["browserContextId"] == tabs.context_id:
                url = request["url"] + request.get("urlFragment", "")
                with tabs.deciding():
                    is_allowed = await self.channel.call(
                        "may_go", window=window, url=url, method=request["method"]
                    )
                if not is_allowed:
                    tabs.refused(target["targetId"])
        with contextlib.suppress(Error):  # The tab has moved on.
            if is_allowed:
                await self._devtools.send("Fetch.continueRequest", {"requestId": event["requestId"]})
            else:
                # After this reason the tab stays on its page. After any other it shows an error.
                refusal = {"requestId": event["requestId"], "errorReason": "Aborted"}
                await self._devtools.send("Fetch.failRequest", refusal)


def _proxy(port: int) -> ProxySettings:
    """Without this `bypass`, Chromium reaches loopback and link-local addresses directly."""
    return {"server": f"http://127.0.0.1:{port}", "bypass": "<-loopback>"}
