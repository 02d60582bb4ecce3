"""Choosing the service that searches, and the one that reads pages. A failure never changes the choice."""

import structlog

from hermes_gateway.config.settings import Settings
from hermes_gateway.tools.base import ToolContext, ToolError
from hermes_gateway.tools.web.brave import Brave
from hermes_gateway.tools.web.exa import Exa
from hermes_gateway.tools.web.firecrawl import Firecrawl
from hermes_gateway.tools.web.searxng import Searxng
from hermes_gateway.tools.web.service import BackendError, ReadingService, Service
from hermes_gateway.tools.web.tavily import Tavily

log = structlog.get_logger("hermes.tools")

#: Unless a setting names one, the first that is set up is used.
_SERVICES: dict[str, type[Service]] = {
    "tavily": Tavily,
    "exa": Exa,
    "firecrawl": Firecrawl,
    "searxng": Searxng,
    "brave-free": Brave,
}
_SPELLINGS = {"brave": "brave-free", "duckduckgo": "ddgs", "auto": ""}


def search_service(settings: Settings) -> Service | None:
    """Return the service to search with, or None for ddgs. Raises `BackendError` for one that cannot work."""
    services = _services(settings)
    for key, written in (("search_backend", settings.web.search_backend), ("backend", settings.web.backend)):
        if not (name := _name(written)):
            continue
        if name == "ddgs":
            return None
        if (service := services.get(name)) is None:
            raise BackendError(
                f'web.{key} in config.yaml is "{written}", which this gateway does not offer. '
                f"Run `hermes config set web.{key} ddgs`, which needs no key, "
                f"or name one of {', '.join(services)}."
            )
        if service.is_set_up:
            return service
        variable = service.key_variable or service.url_variable
        problem = f"web.{key} in config.yaml is {name}, but .env has no {variable}."
        if key == "backend":
            raise BackendError(
                f"{problem} Add it, or run `hermes config set web.backend ddgs`, which needs no key."
            )
        log.warning(f"{problem} Another backend searches until you add it.")
    return next((each for each in services.values() if each.is_set_up), None)


def reading_service(settings: Settings) -> ReadingService | None:
    """Return the service that reads pages, or None if the gateway fetches them itself."""
    readers = {
        name: each
        for name, each in _services(settings).items()
        if isinstance(each, ReadingService) and each.is_set_up
    }
    named = _name(settings.web.extract_backend)
    if named == "local" or named in readers:
        return readers.get(named)
    if named:
        log.warning(
            f'web.extract_backend in config.yaml is "{named}", which has no key or cannot read pages here, '
            "so it is ignored. Name local, or one of tavily, exa and firecrawl with its key in .env."
        )
    if shared := _name(settings.web.backend):
        return readers.get(shared)
    return next(iter(readers.values()), None)


def report(error: ToolError, context: ToolContext) -> None:
    """Tell the person and the log of a backend's failure, since a model may keep it to itself."""
    if isinstance(error, BackendError):
        log.warning(f"A web backend failed: {error}")
        context.person.add_to_report(str(error))


def _services(settings: Settings) -> dict[str, Service]:
    return {name: kind(settings.environment) for name, kind in _SERVICES.items()}


def _name(written: str) -> str:
    name = written.strip().lower().replace("_", "-")
    return _SPELLINGS.get(name, name)
