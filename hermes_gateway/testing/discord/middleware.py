"""The checks before every REST route of the mock Discord: credentials, user agent and rate limits."""

import json
import re
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web

from hermes_gateway.testing.discord.server import TOKEN
from hermes_gateway.testing.platform import wire_json


class ApiError(Exception):
    """An error response in Discord's form."""

    def __init__(self, status: int, code: int, message: str, **fields: object) -> None:
        self.status, self.body = status, {"code": code, "message": message, **fields}


def throttled(wait: float, everywhere: bool = False) -> ApiError:
    return ApiError(429, 0, "You are being rate limited.", retry_after=wait, **{"global": everywhere})


class RestMiddleware:
    """Wraps the routes in the checks, and counts their requests and statuses."""

    def __init__(self) -> None:
        #: One route in one channel allows `bucket` requests in `window` seconds. `per_second` is for all.
        self.bucket, self.window, self.per_second = 5, 1.0, 50
        self._windows: dict[str, tuple[float, int]] = {}
        #: The routes that answer 502, each given by the name of its method in `MockRest`.
        self.broken: set[str] = set()
        self.requests: Counter[str] = Counter()
        self.statuses: Counter[int] = Counter()

    def _with_checks(
        self, call: Callable[[web.Request, Any], Any]
    ) -> Callable[[web.Request], Awaitable[web.Response]]:
        name = call.__name__

        async def handle(request: web.Request) -> web.Response:
            body, headers = await self._body(request), {"Via": "1.1 google"}
            self.requests[name] += 1
            try:
                if not re.match(r"DiscordBot \(.+\)", request.headers.get("User-Agent", "")):
                    raise web.HTTPForbidden(text="<html>blocked</html>")
                if name in self.broken:
                    raise web.HTTPBadGateway(text="<html>bad gateway</html>")
                if name != "respond":
                    if request.headers.get("Authorization") != f"Bot {TOKEN}":
                        raise ApiError(401, 0, "401: Unauthorized")
                    self._enforce_rate_limits(name, request.match_info.get("channel", ""), headers)
                result = call(request, body)
                status = 204 if result is None else 200
            except ApiError as error:
                status, result = error.status, error.body
            self.statuses[status] += 1
            if result is None:
                return web.Response(status=status, headers=headers)
            data = wire_json(result)
            return web.Response(status=status, body=data, content_type="application/json", headers=headers)

        return handle

    async def _body(self, request: web.Request) -> Any:
        if request.content_type != "multipart/form-data":
            return await request.json() if request.content_type == "application/json" else None
        form = await request.post()
        files = {key: file for key, file in form.items() if isinstance(file, web.FileField)}
        uploads = {f.filename: f.file.read() for key, f in files.items() if re.fullmatch(r"files\[\d\]", key)}
        types = [file.content_type for file in files.values()]
        return json.loads(str(form["payload_json"])) | {"files": uploads, "file_types": types}

    def _enforce_rate_limits(self, name: str, channel: str, headers: dict[str, str]) -> None:
        left, wait = self._count("", self.per_second, 1.0)
        if left < 0:
            headers["X-RateLimit-Scope"] = "global"
            raise throttled(wait, everywhere=True)
        left, wait = self._count(f"{name}:{channel}", self.bucket, self.window)
        headers["X-RateLimit-Bucket"] = name
        headers["X-RateLimit-Limit"] = str(self.bucket)
        headers["X-RateLimit-Remaining"] = str(max(left, 0))
        headers["X-RateLimit-Reset-After"] = f"{wait + 0.002:.3f}"
        if left < 0:
            headers["X-RateLimit-Scope"] = "user"
            raise throttled(wait)

    def _count(self, key: str, limit: int, seconds: float) -> tuple[int, float]:
        """Count a request, and return how many more its window allows and the seconds until that ends."""
        now = time.monotonic()
        ends, used = self._windows.get(key, (0.0, 0))
        if ends <= now:
            ends, used = now + seconds, 0
        self._windows[key] = ends, used + 1
        return limit - used - 1, ends - now
