"""Tavily, Exa, Firecrawl, SearXNG and Brave on one loopback server, each with its own rules and errors."""

import contextlib

from aiohttp import web

from hermes_gateway.system.net import serve

KEY = "search-key-5d41402abc"
VARIABLES = {
    "tavily": ("TAVILY_BASE_URL", "TAVILY_API_KEY"),
    "exa": ("EXA_BASE_URL", "EXA_API_KEY"),
    "firecrawl": ("FIRECRAWL_API_URL", "FIRECRAWL_API_KEY"),
    "searxng": ("SEARXNG_URL",),
    "brave-free": ("BRAVE_SEARCH_BASE_URL", "BRAVE_SEARCH_API_KEY"),
}


class SearchServices:
    """Every search finds `hits`. Point a gateway at one service with `set_env(**services.env("tavily"))`."""

    def __init__(self):
        #: Each is a title, a URL and a snippet.
        self.hits = []
        #: The text of each URL that the services can read.
        self.pages = {}
        #: Each is a service's name, and a query or a URL.
        self.asked = []
        self.has_credit = self.serves_json = True
        #: This many requests to Brave get a 429.
        self.throttled = 0
        self.failing_engines = []

    @contextlib.asynccontextmanager
    async def running(self):
        routes = [
            web.post("/tavily/{action:search|extract}", self._tavily),
            web.post("/exa/{action:search|contents}", self._exa),
            web.post("/firecrawl/v2/{action:search|scrape}", self._firecrawl),
            web.get("/searxng/search", self._searxng),
            web.get("/brave-free/res/v1/web/search", self._brave),
        ]
        async with serve("127.0.0.1", 0, routes) as port:
            self.url = f"http://127.0.0.1:{port}"
            yield self

    def env(self, name):
        return dict(zip(VARIABLES[name], (f"{self.url}/{name}", KEY), strict=False))

    def _found(self, name, query, count, snippet):
        self.asked.append((name, query))
        return [{"title": title, "url": url, **snippet(text)} for title, url, text in self.hits[:count]]

    def _page(self, name, url):
        self.asked.append((name, url))
        return self.pages.get(url)

    async def _tavily(self, request):
        def error(status, text):
            return web.json_response({"detail": {"error": text}}, status=status)

        body = await request.json()
        if request.headers.get("Authorization") != f"Bearer {KEY}":
            return error(401, "Unauthorized: missing or invalid API key.")
        if not self.has_credit:
            return error(432, "This request exceeds your plan's set usage limit.")
        if request.match_info["action"] == "extract":
            [url] = body["urls"]
            if text := self._page("tavily", url):
                return web.json_response(
                    {"results": [{"url": url, "raw_content": text}], "failed_results": []}
                )
            return web.json_response(
                {"results": [], "failed_results": [{"url": url, "error": "Failed to fetch url"}]}
            )
        if len(body["query"]) > 400:
            return error(400, "Query is too long. Max query length is 400 characters.")
        if not 0 <= body["max_results"] <= 20:
            return error(400, "Invalid max results.")
        found = self._found(
            "tavily", body["query"], body["max_results"], lambda it: {"content": it, "raw_content": None}
        )
        return web.json_response({"query": body["query"], "answer": None, "results": found})

    async def _exa(self, request):
        def error(status, text, tag):
            return web.json_response({"requestId": "r1", "error": text, "tag": tag}, status=status)

        body = await request.json()
        if request.headers.get("x-api-key") != KEY:
            return error(401, "Invalid API key", "INVALID_API_KEY")
        if not self.has_credit:
            return error(402, "You have exceeded your credits limit.", "NO_MORE_CREDITS")
        if request.match_info["action"] == "contents":
            [url] = body["urls"]
            if text := self._page("exa", url):
                page = {"id": url, "url": url, "title": None} | ({"text": text} if body.get("text") else {})
                return web.json_response({"results": [page], "statuses": [{"id": url, "status": "success"}]})
            status = {
                "id": url,
                "status": "error",
                "error": {"tag": "CRAWL_NOT_FOUND", "httpStatusCode": 404},
            }
            return web.json_response({"results": [], "statuses": [status]})
        if body["numResults"] > 100:
            return error(400, "numResults is too large", "INVALID_NUM_RESULTS")
        wanted = body.get("contents", {}).get("highlights")
        found = self._found(
            "exa", body["query"], body["numResults"], lambda it: {"highlights": [it]} if wanted else {}
        )
        return web.json_response({"requestId": "r1", "results": found})

    async def _firecrawl(self, request):
        def error(status, text):
            return web.json_response({"success": False, "error": text}, status=status)

        body = await request.json()
        # A self-hosted server takes requests that have no key.
        if request.headers.get("Authorization") not in (None, f"Bearer {KEY}"):
            return error(401, "Unauthorized: Invalid token")
        if not self.has_credit:
            return error(402, "Insufficient credits to perform this request.")
        if (
            not body.keys() <= {"query", "limit", "url", "formats", "onlyMainContent"}
            or body.get("limit", 1) > 100
        ):
            return error(400, "Invalid request body")
        if request.match_info["action"] == "scrape":
            text = self._page("firecrawl", body["url"])
            data = {
                "markdown": text or "# Not Found",
                "metadata": {"title": "", "statusCode": 200 if text else 404},
            }
            return web.json_response({"success": True, "data": data})
        found = self._found("firecrawl", body["query"], body["limit"], lambda it: {"description": it})
        return web.json_response({"success": True, "data": {"web": found} if found else {}})

    async def _searxng(self, request):
        if request.query.get("format") != "json":
            return web.Response(text="<!DOCTYPE html><title>SearXNG</title>", content_type="text/html")
        if not self.serves_json:
            return web.Response(
                text="<!doctype html><title>403 Forbidden</title>", content_type="text/html", status=403
            )
        end = 20 * int(request.query.get("pageno", 1))
        found = self._found("searxng", request.query["q"], end, lambda it: {"content": it, "score": 1.0})
        return web.json_response({"results": found[end - 20 :], "unresponsive_engines": self.failing_engines})

    async def _brave(self, request):
        def error(status, code, text, **headers):
            body = {"type": "ErrorResponse", "error": {"status": status, "code": code, "detail": text}}
            return web.json_response(
                body, status=status, headers={f"X-RateLimit-{k}": v for k, v in headers.items()}
            )

        query, count = request.query["q"], int(request.query["count"])
        if request.headers.get("X-Subscription-Token") != KEY:
            return error(422, "SUBSCRIPTION_TOKEN_INVALID", "The provided subscription token is invalid.")
        if not self.has_credit:
            return error(
                429,
                "QUOTA_LIMITED",
                "Request quota limit exceeded for plan",
                Remaining="1, 0",
                Reset="1, 1419704",
            )
        if self.throttled:
            self.throttled -= 1
            return error(
                429,
                "RATE_LIMITED",
                "Request rate limit exceeded for plan",
                Remaining="0, 1985",
                Reset="0, 1419704",
            )
        if len(query) > 400 or len(query.split()) > 50 or not 1 <= count <= 20:
            return error(422, "VALIDATION", "Unable to validate request parameter(s)")
        found = self._found(
            "brave-free",
            query,
            count,
            lambda it: {"description": f"<strong>{it.replace('&', '&amp;')}</strong>"},
        )
        return web.json_response({"type": "search"} | ({"web": {"results": found}} if found else {}))
