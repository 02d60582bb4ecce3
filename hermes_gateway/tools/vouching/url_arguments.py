"""Finding the URLs that a call would fetch, and the questions about those that nobody has vouched for."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import msgspec
from yarl import URL

from hermes_gateway.tools.base import Arguments, Concern, Tool, ToolContext
from hermes_gateway.tools.policy.hosts import canonical_host, host_concern
from hermes_gateway.tools.vouching.urls import wire_form

UNVOUCHED = (
    "this exact URL is not in the user's messages or on a page that they led to, "
    "so it could carry private data"
)

_URL_NAME = re.compile(r"(?:^|[_\-. ])(?:url|uri|href|link|endpoint|website|webhook)s?(?:_?list)?\d*$")
_PROSE_NAME = re.compile(r"text|body|content|message|description|comment|title|summary|query|prompt|note")
_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443, "ftp": 21, "ftps": 990, "sftp": 22, "ssh": 22}
_PORTS |= {"git": 9418, "rtsp": 554, "rtmp": 1935}
#: Browsers take `https:host` too, and a prefix such as `git+` or `view-source:` wraps another URL.
_NETWORK_URL = re.compile(
    rf"(?:[a-z-]{{1,12}}[+:])?((?:https?|wss?):(?=\S).*|(?:{'|'.join(_PORTS)})://.*)", re.I | re.S
)
_WITHOUT_SCHEME = re.compile(
    r"(?:[/\\]{2})?((?:[^\s/@]*@)?(?:localhost|(?:[\w-]+\.)+[\w-]+\.?)(?::\d+)?(?:[/\\?#].*)?)", re.S
)
_RUNS_CODE = re.compile(r"javascript:|data:(?:text/html|[^,;]*xml)", re.I)
_BEFORE_NEXT_URL = re.compile(r"[\s,;|](?=https?://)", re.I)
#: URL parsers drop these at the ends of a URL, and tabs and line breaks anywhere.
_BLANKS = "".join(map(chr, range(33)))
_DROPPED = str.maketrans("", "", "\t\r\n")


async def url_concerns(tool: Tool, arguments: Arguments, context: ToolContext) -> list[Concern]:
    """Return a question for each URL among the arguments that nobody has vouched for."""
    urls = list(dict.fromkeys(_urls_in(arguments, tool.schema.parameters, "", tool.is_foreign)))
    if not urls:
        return []
    spellings = [_spelling(url, tool.is_foreign) for url in urls]
    missing = set(await context.vouching.missing(spellings))
    action = f"{tool.schema.name} {msgspec.json.encode(arguments).decode()}" if tool.is_foreign else ""
    return [url_concern(url, action or f"{tool.schema.name} {url}") for url in spellings if url in missing]


def url_concern(url: str, action: str, reason: str = UNVOUCHED) -> Concern:
    """Return the question about a URL's host. If programs could disagree on the host, a yes holds once."""
    with contextlib.suppress(ValueError):
        written = urlsplit(url)
        if written.netloc and not re.search(r"[\\\s%]", written.netloc):
            parsed = URL(url)
            if (host := canonical_host(parsed.raw_host or "")) and parsed.scheme in _PORTS:
                return host_concern(host, parsed.explicit_port or _PORTS[parsed.scheme], action, reason)
    return Concern(action, reason)


def _spelling(text: str, is_foreign: bool) -> str:
    """Return the form of a URL that must have been vouched for.

    Our tools send the wire form. Another program may send what that drops, such as `/secret/../`, or show
    the fragment to the page's scripts.
    """
    url = wire_form(text)
    return str(url) if url and (not is_foreign or str(url) == f"{text}/") else text


def _urls_in(value: Any, schema: Any, name: str, is_foreign: bool) -> Iterator[str]:
    """Yield the URLs in an argument that is declared as one, and for a foreign tool in any that is one."""
    shapes = _alternatives(schema)
    if isinstance(value, dict):
        for key, each in value.items():
            known = (it["properties"].get(key) for it in shapes if isinstance(it.get("properties"), dict))
            yield from _urls_in(each, next(filter(None, known), None), key, is_foreign)
    elif isinstance(value, list):
        items = next((shape["items"] for shape in shapes if "items" in shape), None)
        for each in value:
            yield from _urls_in(each, items, name, is_foreign)
    elif isinstance(value, str):
        name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
        formats = (str(shape.get("format")) for shape in shapes)
        is_declared = bool(_URL_NAME.search(name)) or any(it.startswith(("ur", "iri")) for it in formats)
        if is_foreign:
            yield from _urls_for_another_program(value, name, is_declared)
        elif is_declared and wire_form(value):
            yield value


def _urls_for_another_program(value: str, name: str, is_declared: bool) -> Iterator[str]:
    """Yield the URLs that a lenient program could take a text for."""
    text = value.strip(_BLANKS)
    if not is_declared and _PROSE_NAME.search(name) and re.search(r"\s", text):
        return
    if text.startswith(("[", "{", '"')):
        # Servers accept a list or an object that a model has written as JSON text.
        with contextlib.suppress(msgspec.DecodeError):
            yield from _urls_in(msgspec.json.decode(text), None, name, is_foreign=True)
        return
    if not (is_declared or _NETWORK_URL.match(text.translate(_DROPPED))):
        return
    for piece in _BEFORE_NEXT_URL.split(text):
        piece = piece.translate(_DROPPED).strip(f"{_BLANKS},<>")
        if found := _NETWORK_URL.match(piece):
            yield found[1]
        elif _RUNS_CODE.match(piece):
            yield piece
        elif found := _WITHOUT_SCHEME.fullmatch(piece):
            yield f"https://{found[1]}"


def _alternatives(schema: Any) -> list[dict[str, Any]]:
    """Return a JSON schema together with those that it combines. A foreign one may have any shape."""
    if not isinstance(schema, dict):
        return []
    lists = (schema.get(key) for key in ("anyOf", "oneOf", "allOf"))
    return [schema, *(it for each in lists if isinstance(each, list) for it in each if isinstance(it, dict))]
