"""Tavily's API."""

from msgspec import Struct

from hermes_gateway.tools.documents.text import Text
from hermes_gateway.tools.web.service import Hit, ReadingService


class _Result(Struct):
    url: str | None = None
    title: str | None = None
    content: str | None = None
    raw_content: str | None = None
    error: str | None = None


class _Answer(Struct):
    results: list[_Result]
    failed_results: list[_Result] = []


class Tavily(ReadingService):
    label = "Tavily"
    key_variable = "TAVILY_API_KEY"
    url_variable = "TAVILY_BASE_URL"
    default_url = "https://api.tavily.com"

    async def search(self, query: str, limit: int) -> list[Hit]:
        fields = {"query": query, "max_results": min(limit, 20)}
        answer = await self.request("POST", "/search", fields, _Answer)
        return [Hit(each.url, each.title, each.content) for each in answer.results]

    async def read(self, url: str, full: bool) -> Text:
        answer = await self.request("POST", "/extract", {"urls": [url]}, _Answer)
        if not (answer.results and (page := answer.results[0]).raw_content):
            raise self.unreadable(answer.failed_results[0].error if answer.failed_results else "it is empty")
        return Text(page.raw_content, page.title or "")
