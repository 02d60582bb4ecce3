"""The JSON API of a SearXNG server."""

from msgspec import Struct

from hermes_gateway.tools.web.service import BackendError, Hit, Service

MAX_PAGES = 5


class _Result(Struct):
    url: str | None = None
    title: str | None = None
    content: str | None = None


class _Answer(Struct):
    results: list[_Result]
    #: Each is an engine's name and what went wrong.
    unresponsive_engines: list[list[str]] = []


class Searxng(Service):
    label = "SearXNG"
    url_variable = "SEARXNG_URL"

    @property
    def is_set_up(self) -> bool:
        return bool(self.url)

    def cure_for(self, status: int, body: str) -> str:
        if status == 403:
            return "Add `json` to `search.formats` in the server's settings.yml."
        if status == 429:
            return "Let this machine through the server's limiter, or set `server.limiter: false` there."
        return super().cure_for(status, body)

    async def search(self, query: str, limit: int) -> list[Hit]:
        # People also set the address of the search page itself.
        path = "" if self.url.endswith("/search") else "/search"
        hits: dict[str | None, Hit] = {}
        for number in range(1, MAX_PAGES + 1):
            fields = {"q": query, "format": "json", "pageno": number}
            answer = await self.request("GET", path, fields, _Answer)
            new = {it.url: Hit(it.url, it.title, it.content) for it in answer.results if it.url not in hits}
            hits |= new
            # A page of fewer than ten results is the last.
            if len(new) < 10 or len(hits) >= limit:
                break
        if not hits and answer.unresponsive_engines:
            failures = ", ".join(": ".join(each) for each in answer.unresponsive_engines)[:300]
            raise BackendError(
                f"SearXNG found nothing, and some of its engines failed ({failures}). "
                "Try other words, or enable other engines on the server."
            )
        return list(hits.values())
