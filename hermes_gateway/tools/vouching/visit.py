"""One fetch of a page: which redirects it follows unasked, and whether the page vouches for its links.

A host that was sent a URL of the model's making may repeat what was in it, in any encoding, at once or on
another page. So for the rest of the session, neither its links nor its redirects count as written by others.
"""

from yarl import URL

from hermes_gateway.tools.base import ToolContext, ToolError
from hermes_gateway.tools.vouching.url_arguments import url_concern
from hermes_gateway.tools.vouching.urls import is_front_page, wire_form

_REDIRECTED = (
    "a host that was sent a URL of the agent's making redirects here, so it could carry private data"
)


class Visit:
    """Follows a fetch from an allowed URL to the page at which it ends."""

    def __init__(self, url: URL, context: ToolContext) -> None:
        #: What to request next, in wire form.
        self.url = url
        self._context = context
        self._is_distrusted = False

    @classmethod
    async def begin(cls, text: str, context: ToolContext) -> "Visit":
        if (url := wire_form(text)) is None:
            raise ToolError("The URL must start with http:// or https://, and have a valid host and port.")
        visit = cls(url, context)
        if not is_front_page(url) and await context.vouching.missing([str(url)]):
            await visit._distrust()
        return visit

    async def follow(self, location: str) -> None:
        """Go on to a redirect's target. Raises `ToolError` if that needs approval and gets none."""
        if (target := wire_form(str(self.url.join(URL(location))))) is None:
            raise ToolError("The page redirects to something that is not an http or https URL.")
        is_suspect = self.may_repeat_the_model() and await self._context.vouching.missing([str(target)])
        if is_suspect and site_of(target) != site_of(self.url):
            action = f"follow the redirect from {self.url} to {target}"
            await self._context.person.require_approval(url_concern(str(target), action, _REDIRECTED))
        self.url = target
        if is_suspect:
            await self._distrust()

    async def _distrust(self) -> None:
        self._is_distrusted = True
        await self._context.vouching.distrust(site_of(self.url))

    def may_repeat_the_model(self) -> bool:
        """Whether the host was sent a URL of the model's making. If so, its links vouch for nothing."""
        return self._is_distrusted or self._context.vouching.is_distrusted(site_of(self.url))


def site_of(url: URL) -> str:
    """Return a name that stays the same when a site redirects to https, or adds or drops `www.`."""
    host = (url.raw_host or "").removeprefix("www.").removesuffix(".")
    return host if url.port in (80, 443) else f"{host}:{url.port}"
