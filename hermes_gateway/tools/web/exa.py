"""Exa's API."""

from msgspec import Struct

from hermes_gateway.tools.documents.text import Text
from hermes_gateway.tools.web.service import Hit, ReadingService


class _Result(Struct):
    url: str | None = None
    title: str | None = None
    highlights: list[str] | None = None
    text: str | None = None


class _Failure(Struct):
    tag: str = "no reason given"


class _Status(Struct):
    error: _Failure | None = None


class _Answer(Struct):
    results: list[_Result]
    statuses: list[_Status] = []


class Exa(ReadingService):
    label = "Exa"
    key_variable = "EXA_API_KEY"
    url_variable = "EXA_BASE_URL"
    default_url = "https://api.exa.ai"

    def headers(self) -> dict[str, str]:
        return {"x-api-key": self.key}

    async def search(self, query: str, limit: int) -> list[Hit]:
        fields = {"query": query, "numResults": limit, "contents": {"highlights": True}}
        answer = await self.request("POST", "/search", fields, _Answer)
        return [Hit(each.url, each.title, " ".join(each.highlights or ())) for each in answer.results]

    async def read(self, url: str, full: bool) -> Text:
        answer = await self.request("POST", "/contents", {"urls": [url], "text": True}, _Answer)
        if not (answer.results and (page := answer.results[0]).text):
            reasons = (each.error.tag for each in answer.statuses if each.error)
            raise self.unreadable(next(reasons, "it is empty"))
        return Text(page.text, page.title or "")
