"""Firecrawl's API, version 2. A self-hosted server needs no key."""

from msgspec import Struct, field

from hermes_gateway.tools.documents.text import Text
from hermes_gateway.tools.web.service import BackendError, Hit, ReadingService


class _Metadata(Struct, rename="camel"):
    #: It is a list if the page has several.
    title: str | list[str] | None = None
    status_code: int | None = None


class _Data(Struct):
    web: list[Hit] = []
    markdown: str | None = None
    metadata: _Metadata = field(default_factory=_Metadata)


class _Answer(Struct):
    success: bool
    error: str | None = None
    data: _Data = field(default_factory=_Data)


class Firecrawl(ReadingService):
    label = "Firecrawl"
    key_variable = "FIRECRAWL_API_KEY"
    url_variable = "FIRECRAWL_API_URL"
    default_url = "https://api.firecrawl.dev"

    @property
    def is_set_up(self) -> bool:
        return bool(self.key) or self.url != self.default_url

    def cure_for(self, status: int, body: str) -> str:
        # It answers so for a site that it does not read, whatever the key.
        return self.cure_for_bad_request if status == 403 else super().cure_for(status, body)

    async def search(self, query: str, limit: int) -> list[Hit]:
        answer = await self.request("POST", "/v2/search", {"query": query, "limit": limit}, _Answer)
        if not answer.success:
            raise BackendError(f"Firecrawl's search failed: {answer.error}. Try again later.")
        return answer.data.web

    async def read(self, url: str, full: bool) -> Text:
        fields = {"url": url, "formats": ["markdown"], "onlyMainContent": not full}
        answer = await self.request("POST", "/v2/scrape", fields, _Answer)
        about = answer.data.metadata
        # An error page counts as a success.
        if (about.status_code or 0) >= 400:
            raise self.unreadable(f"the server answered with status {about.status_code}")
        if not answer.data.markdown:
            raise self.unreadable(answer.error or "it is empty")
        title = " ".join(about.title) if isinstance(about.title, list) else about.title
        return Text(answer.data.markdown, title or "")
