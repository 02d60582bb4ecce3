"""Reading the URLs and hosts that the model gives to the browser, and the questions that they raise."""

import re
from collections.abc import Sequence

from msgspec import Struct
from yarl import URL

from hermes_gateway.tools.base import Concern, ToolContext, ToolError
from hermes_gateway.tools.browser.installation import find_browser
from hermes_gateway.tools.policy.hosts import allowed_networks, canonical_host, host_concern
from hermes_gateway.tools.sandbox.network.destination import Destination
from hermes_gateway.tools.sandbox.network.outbound import check_without_lookup
from hermes_gateway.tools.sandbox.network.refusal import Refusal
from hermes_gateway.tools.vouching.url_arguments import UNVOUCHED
from hermes_gateway.tools.vouching.urls import is_front_page, wire_form, with_scheme

#: A number after the colon is a port, as in `example.org:8080`.
_OTHER_SCHEME = re.compile(r"(?!https?://)[a-z][a-z0-9+.-]*:(?!\d)", re.IGNORECASE)


class Address(Struct, frozen=True):
    """A URL that the browser can open."""

    #: In wire form, and so without the fragment.
    url: URL
    #: What the browser is given.
    text: str
    is_vouched: bool

    @property
    def host(self) -> Destination:
        return host_of(self.url)

    @property
    def may_carry_data(self) -> bool:
        return not self.is_vouched and not (is_front_page(self.url) and "#" not in self.text)


def host_of(url: URL) -> Destination:
    """Return the host and port of a URL in wire form."""
    return Destination(canonical_host(url.raw_host or "") or "", url.port or 0)


def web_url(text: str) -> URL:
    """Return a URL in wire form. Raises `ToolError` unless it is a web page's."""
    text = text.strip()
    if _OTHER_SCHEME.match(text) or (url := wire_form(with_scheme(text))) is None:
        raise ToolError(
            "The browser opens only http:// and https:// URLs with a valid host. For a file, use read_file."
        )
    return url


async def read_address(text: str, context: ToolContext) -> Address:
    """Raises `ToolError` for what the browser may not open even with approval."""
    url = web_url(text)
    try:
        check_without_lookup(host_of(url).host, allowed_networks(context.settings.web.allowed_addresses))
    except Refusal as refusal:
        raise ToolError(str(refusal)) from None
    # The page's scripts see the fragment, so it too must have been written by somebody else.
    fragment = text.strip().partition("#")[2]
    sent = f"{url}#{fragment}" if fragment else str(url)
    spellings = {sent, with_scheme(text.strip())} if fragment else {sent}
    return Address(url, sent, len(await context.vouching.missing(list(spellings))) < len(spellings))


async def navigation_concerns(url: str, allow_hosts: Sequence[str], context: ToolContext) -> list[Concern]:
    """Return the questions to settle before `browser_navigate` runs."""
    address = await read_address(url, context)
    find_browser(context.settings)  # Nobody should be asked about a call that cannot work.
    action = f"browser_navigate {address.text}"
    reasons = {} if address.is_vouched else {address.host: UNVOUCHED}
    for host in (host_of(web_url(each)) for each in allow_hosts):
        reasons[host] = f"the page would reach `{name_of(host)}`, and could send it what the agent entered"
    return [host_concern(host.host, host.port, action, reason) for host, reason in reasons.items()]


def name_of(host: Destination) -> str:
    """Return a host as grants name it, which is without the web's two ports."""
    return str(host).removesuffix(":80").removesuffix(":443")
