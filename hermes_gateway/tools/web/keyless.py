"""Searching with no key. The ddgs library reads the result pages of public search engines."""

import msgspec
from msgspec import Struct

from hermes_gateway import outside_json
from hermes_gateway.tools.base import ToolContext
from hermes_gateway.tools.web.service import BackendError, Hit
from hermes_gateway.tools.worker import worker_program, worker_slots

MAX_SECONDS = 45
MAX_WORKERS = 2
_PROXIES = ("HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
_VARIABLES = ("DDGS_PROXY", "SSL_CERT_FILE", *_PROXIES, *map(str.lower, _PROXIES))
_CURE = "For steadier searches, set a service's key in .env, such as TAVILY_API_KEY or BRAVE_SEARCH_API_KEY."
#: The library cannot tell the two cases apart.
NOTHING_FOUND = (
    f"Either nothing matches, or the search engines refuse this machine for now. Try other words. {_CURE}"
)


class _Answer(Struct):
    hits: list[Hit] = []
    error: str = ""


async def search(query: str, limit: int, context: ToolContext) -> list[Hit]:
    environment = context.settings.environment
    program = worker_program(
        "hermes_gateway.tools.web.ddgs_worker",
        stdin=msgspec.json.encode({"query": query, "limit": limit}),
        env={name: environment[name] for name in _VARIABLES if environment.get(name)},
    )
    async with worker_slots("search", MAX_WORKERS):
        finished = await context.executor.start(program).wait(MAX_SECONDS)
    if finished.timed_out:
        raise BackendError(f"The search engines did not answer in {MAX_SECONDS} s. Try again later. {_CURE}")
    if finished.code:
        last_line = finished.stderr.strip().rpartition("\n")[2][:300]
        raise BackendError(f"The ddgs library failed: {last_line}. Run `pip install --upgrade ddgs`. {_CURE}")
    answer = outside_json.decode(finished.stdout, _Answer)
    if answer.error:
        raise BackendError(
            f"The search found nothing, and an engine failed: {answer.error}. "
            f"Try other words, and check the network. {_CURE}"
        )
    return answer.hits
