"""One person's window in one conversation: a browser context with its tabs, its proxy and its reach."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any

from hermes_gateway.tools.base import ToolContext, ToolError
from hermes_gateway.tools.browser.addresses import Address, host_of, name_of, read_address
from hermes_gateway.tools.browser.channel import BrowserEnded
from hermes_gateway.tools.browser.logins import Logins
from hermes_gateway.tools.browser.process import BrowserProcess
from hermes_gateway.tools.browser.proxy import Connection, WindowProxy
from hermes_gateway.tools.browser.questions import Questions
from hermes_gateway.tools.browser.reach import MAX_SUPPLIERS, Reach, Suppliers, site_at
from hermes_gateway.tools.policy.hosts import allowed_networks, host_concern
from hermes_gateway.tools.sandbox.network.destination import Destination
from hermes_gateway.tools.sandbox.network.refusal import Refusal
from hermes_gateway.tools.vouching.urls import wire_form

NO_PAGE = "No page is open: none was, or the browser closed it while idle. Call browser_navigate first."
MAX_BLOCKED = 20
_CLOSE_SECONDS = 10
_MAY_CARRY = "the page holds text that the agent wrote, and could pass it on to `{}`"
_BLOCKED = (
    "The blocked hosts were not reached, since the page holds text that you wrote. "
    "If it does not work without one, call browser_navigate with that in allow_hosts."
)
_ids = itertools.count(1)


class Window:
    _process: BrowserProcess
    _proxy: WindowProxy

    def __init__(
        self,
        context: ToolContext,
        running_process: Callable[[ToolContext], Awaitable[BrowserProcess]],
        logins: Logins,
        suppliers: Suppliers,
        connections: list[Connection],
    ) -> None:
        #: That of the latest call. Between calls it serves only to look up what is vouched for.
        self._context = context
        self._running_process, self._logins, self._suppliers = running_process, logins, suppliers
        self._connections = connections
        #: Zero while it is closed. It changes when the window is replaced.
        self.id = 0
        self.reach = Reach()
        #: None between calls, when nobody can be asked.
        self._questions: Questions | None = None
        #: The hosts that were out of reach, since the model was last told.
        self._blocked: set[Destination] = set()
        #: The hosts that a page wanted to load from, and that the person said no to.
        self._declined: set[Destination] = set()
        self._has_had_input = False
        #: Why a tab was kept from going somewhere during this call.
        self._refusal = ""
        #: Where a tab wanted to go that can be opened in a new window without a question.
        self._elsewhere: Address | None = None
        #: That happens once in a call, or two sites that redirect to each other would do so without end.
        self._may_move = False
        #: The page that is shown, and the last page of the window that this one replaced.
        self._url = self.earlier_url = ""

    @contextlib.asynccontextmanager
    async def serving(self, context: ToolContext) -> AsyncIterator[None]:
        """Make the window work for one call."""
        self._context, self._refusal, self._elsewhere = context, "", None
        # Where questions are switched off, every URL counts as vouched for, even this one.
        self.reach.is_guarded = bool(await context.vouching.missing(["about:blank"]))
        self.reach.set_grants(context.allowed)
        if self.id:
            self._proxy.allowed = allowed_networks(context.settings.web.allowed_addresses)
            self._proxy.failures.clear()
            self._proxy.hang_up(unless=self.reach.may_load_from)
        self._questions = questions = Questions(context.person)
        self._may_move = True
        try:
            yield
            await questions.wait()
        except BrowserEnded:
            await self.close()
            raise
        finally:
            self._questions, self._may_move = None, False
            await questions.close()

    async def do(self, step: str, seconds: float = 0, /, **arguments: Any) -> Any:
        """Have the worker take a step, which is a method of its `Tabs`. A page that hangs is closed."""
        if not self.id:
            raise ToolError(NO_PAGE)
        return await self._call(step, seconds, window=self.id, **arguments)

    async def open(self, address: Address) -> None:
        """Load a vouched or approved URL, in a new window if this one's reach does not suit it."""
        site, reach = site_at(address.host), self.reach
        is_told = address.may_carry_data or self._context.vouching.is_distrusted(site)
        suits = not reach.is_narrowed or (is_told and site in reach.told and not reach.ran_script)
        if not (self.id and suits and not self._process.has_ended):
            await self._replace()
        if is_told:
            await self._tell(address)
        self._blocked.clear()
        await self.do("goto", url=address.text)

    async def allow_input(self, urls: Sequence[str], action: str, is_script: bool = False) -> None:
        """Ask about the pages at these URLs before they get text of the model's, and narrow the reach."""
        addresses = [await read_address(url, self._context) for url in urls]
        for host in dict.fromkeys(address.host for address in addresses):
            reason = f"the agent wants to {'run a script' if is_script else 'type'} on `{name_of(host)}`"
            await self._context.person.require_approval(
                host_concern(host.host, host.port, action, f"{reason}, which could send it private data")
            )
            self.reach.approve(host)
        self._learn_suppliers(urls, await self.do("hosts"))
        self._has_had_input = True
        self.reach.ran_script |= is_script and self.reach.is_guarded
        for address in addresses:
            await self._tell(address)

    async def come_to_rest(self) -> dict[str, Any]:
        """Wait for what an action has set off, and return the fields that say what was not loaded."""
        assert self._questions
        while True:
            await self.do("settle")
            if await self._questions.wait():
                continue
            if not (elsewhere := self._elsewhere):
                break
            self._elsewhere, self._may_move = None, False
            await self.open(elsewhere)
        await self._save_logins()
        if self._refusal:
            raise ToolError(self._refusal)
        names = sorted({name_of(host) for host in self._blocked if not self.reach.may_load_from(host)})
        self._blocked.clear()
        return {"blocked_hosts": names, "note": _BLOCKED} if names else {}

    async def look(self, **options: Any) -> dict[str, Any]:
        """Wait for the page to come to rest, and return it for the model."""
        blocked = await self.come_to_rest()
        page: dict[str, Any] = await self.do("snapshot", **options)
        self._url, failure = page["url"], page.pop("failure", "")
        if "status" in page or failure:
            # Chromium shows the proxy's refusal as a page, or names only the tunnel that failed.
            causes = (self._proxy.failures.get(host) for host in _hosts([self._url]))
            if cause := next(causes, None) or failure:
                raise ToolError(f"{self._url} could not be loaded. {cause}")
        self._learn_suppliers([self._url], await self.do("hosts"))
        await self.vouch_for(f"{self._url}\n{page.get('snapshot', '')}")
        return page | blocked

    async def vouch_for(self, text: str) -> None:
        """Vouch for the links that a page shows, unless it could be repeating the model."""
        vouching = self._context.vouching
        # Another tool may have told the site something since the page was loaded.
        if not (self.reach.told or any(vouching.is_distrusted(site_at(it)) for it in _hosts([self._url]))):
            await vouching.add(text)

    async def forget_logins(self) -> None:
        await self.close()
        await self._logins.forget()

    async def may_go_to(self, text: str, method: str) -> bool:
        """Decide on a tab's request for a page, be it from a tool, a link, a redirect or a script."""
        try:
            address = await read_address(text, self._context)
            site = site_at(address.host)
            is_distrusted = self._context.vouching.is_distrusted(site)
            if self.reach.is_narrowed and site not in self.reach.told:
                if address.is_vouched and method == "GET" and not is_distrusted and self._may_move:
                    # Here its referrer and its window's name could carry the model's text.
                    self._elsewhere = address
                    return False
                if not self.reach.may_open(address.host):
                    await self._ask_about(address.host, f"open {address.text} in the browser")
                await self._tell(address)
            elif is_distrusted:
                await self._tell(address)
        except ToolError as error:
            self._refusal = f"The browser did not go on to {text[:300]}. {error}"
            return False
        return True

    async def close(self) -> None:
        if not (window := self.id):
            return
        self.id = 0
        try:
            async with asyncio.timeout(_CLOSE_SECONDS):
                await self._process.channel.call("close", window=window)
        except (TimeoutError, ToolError):
            # A browser that cannot close a window is of no use to the others.
            await self._process.close()
        finally:
            # Were the port given up earlier, another window could get it while these pages still run.
            self._proxy.close()

    async def _replace(self) -> None:
        await self.close()
        self.earlier_url, self._url, self._has_had_input = self._url, "", False
        is_guarded, self.reach = self.reach.is_guarded, Reach()
        self.reach.is_guarded = is_guarded
        self.reach.set_grants(self._context.allowed)
        self._process = await self._running_process(self._context)
        stored = await self._logins.load()
        allowed = allowed_networks(self._context.settings.web.allowed_addresses)
        self._proxy = WindowProxy(self._connections, allowed, self._admit)
        await self._proxy.start()
        self.id = next(_ids)
        try:
            cookies = await self.do("open", port=self._proxy.port, **stored)
            self._logins.begin_with([*cookies, *stored["origins"]])
        except BaseException:
            await self.close()
            raise

    async def _save_logins(self) -> None:
        held = await self.do("logins")
        # Local storage is costly to restore, so it is kept only where the agent may have logged in.
        origins = [it for it in held["origins"] if self._has_had_input or self._logins.holds(it)]
        await self._logins.save([*held["cookies"], *origins], self.reach.may_keep)

    async def _call(self, step: str, seconds: float, /, **arguments: Any) -> Any:
        seconds = seconds or self._context.settings.browser.command_timeout
        try:
            async with self._questions.time_limit(seconds) if self._questions else asyncio.timeout(seconds):
                return await self._process.channel.call(step, **arguments)
        except TimeoutError:
            await self.close()
            raise ToolError(
                f"The page did not answer within {seconds:g} s, so it was closed. Call browser_navigate "
                "to go on, or read a very large page with web_extract. "
                "For slow sites, the operator can raise browser.command_timeout in config.yaml."
            ) from None

    async def _tell(self, address: Address) -> None:
        """Narrow the reach, before a site gets text of the model's or can repeat what it got earlier."""
        site, vouching = site_at(address.host), self._context.vouching
        if not self.reach.is_guarded:
            return
        if self._suppliers.of(self._conversation, site) is None and not vouching.is_distrusted(site):
            self._suppliers.add(self._conversation, site, await self._survey(f"{address.url.origin()}/"))
        await vouching.distrust(site)
        self.reach.narrow(site, self._suppliers.of(self._conversation, site) or ())
        self._proxy.hang_up(unless=self.reach.may_load_from)

    async def _survey(self, front_page: str) -> list[Destination]:
        """Return the hosts from which a front page loads, in a window of its own that has no cookies."""
        proxy = WindowProxy(self._connections, self._proxy.allowed)
        await proxy.start()
        try:
            with self._questions.not_counted() if self._questions else contextlib.nullcontext():
                async with asyncio.timeout(self._context.settings.browser.command_timeout):
                    return _hosts(await self._process.channel.call("survey", port=proxy.port, url=front_page))
        except TimeoutError:
            return []
        finally:
            proxy.close()

    def _learn_suppliers(self, urls: Sequence[str], origins: Sequence[str]) -> None:
        if not self.reach.told:
            for site in map(site_at, _hosts(urls)):
                if not self._context.vouching.is_distrusted(site):
                    self._suppliers.add(self._conversation, site, _hosts(origins))

    @property
    def _conversation(self) -> str:
        """The session that holds what is vouched for, which for a child is its parent's."""
        return root.session_id if (root := self._context.root_turn) else self._context.session_id

    async def _admit(self, host: Destination) -> None:
        """Decide on a connection of the window's."""
        if self.reach.may_load_from(host):
            return
        if (
            self.reach.seems_own(host)
            and self._questions
            and self._context.attended
            and host not in self._declined
        ):
            with contextlib.suppress(ToolError):
                await self._ask_about(host, f"let the browser's page reach {name_of(host)}")
                return
            if len(self._declined) < MAX_SUPPLIERS:
                self._declined.add(host)
        if len(self._blocked) < MAX_BLOCKED:
            self._blocked.add(host)
        raise Refusal(403, f"{name_of(host)} is not approved, and the page holds text that the agent wrote.")

    async def _ask_about(self, host: Destination, action: str) -> None:
        if not self._questions:
            raise ToolError("Nobody can be asked between calls.")
        await self._questions.ask(
            host_concern(host.host, host.port, action, _MAY_CARRY.format(name_of(host)))
        )
        self.reach.approve(host)


def _hosts(urls: Sequence[str]) -> list[Destination]:
    return [host_of(url) for url in map(wire_form, urls) if url]
