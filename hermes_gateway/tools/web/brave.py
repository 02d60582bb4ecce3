"""The Brave Search API."""

import html
import re
from collections.abc import Mapping

from msgspec import Struct, field

from hermes_gateway.tools.web.service import Hit, Service


class _Web(Struct):
    results: list[Hit] = []


class _Answer(Struct):
    type: str
    #: It is left out if nothing was found.
    web: _Web = field(default_factory=_Web)


class Brave(Service):
    label = "Brave Search"
    key_variable = "BRAVE_SEARCH_API_KEY"
    url_variable = "BRAVE_SEARCH_BASE_URL"
    default_url = "https://api.search.brave.com"
    cure_for_bad_request = "A query may have at most 400 characters and 50 words."

    def headers(self) -> dict[str, str]:
        return {"X-Subscription-Token": self.key}

    def cure_for(self, status: int, body: str) -> str:
        # A wrong key gets status 422, as a wrong parameter does.
        if "SUBSCRIPTION_TOKEN_INVALID" in body:
            status = 401
        elif "QUOTA_LIMITED" in body:
            status = 402
        return super().cure_for(status, body)

    def pause_after(self, headers: Mapping[str, str]) -> float | None:
        # Each header has a number for each window, such as the second and the month.
        left, resets = (
            re.findall(r"\d+", headers.get(f"X-RateLimit-{it}", "")) for it in ("Remaining", "Reset")
        )
        used_up = (int(reset) for count, reset in zip(left, resets, strict=False) if count == "0")
        return max(used_up, default=1)

    async def search(self, query: str, limit: int) -> list[Hit]:
        answer = await self.request(
            "GET", "/res/v1/web/search", {"q": query, "count": min(limit, 20)}, _Answer
        )
        return [Hit(each.url, _plain(each.title), _plain(each.description)) for each in answer.web.results]


def _plain(markup: str | None) -> str:
    return html.unescape(re.sub(r"</?strong>", "", markup or ""))
