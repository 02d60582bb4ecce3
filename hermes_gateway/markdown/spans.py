"""Writing messages as plain text with a list of styled spans beside it, which needs no escaping."""

from collections.abc import Callable

from msgspec import Struct

from hermes_gateway.markdown.reading import read
from hermes_gateway.markdown.runs import Kind, Run, Style, shared_depth
from hermes_gateway.markdown.split import split


class Span(Struct):
    """A style on a stretch of a message. `offset` and `length` are in the unit of the caller's `measure`.

    Spans nest, and none lies in or around code, except a quote. Headings are `bold`.
    """

    kind: Kind
    offset: int
    length: int
    #: A link's URL or a code block's language.
    value: str = ""


def utf16_length(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode("utf-16-le")) // 2


def to_spans(
    markdown: str, limit: int, measure: Callable[[str], int] = utf16_length, most_spans: int = 100
) -> list[tuple[str, list[Span]]]:
    """Return the text and the spans of each message, with at most `limit` by `measure` in each.

    Each text leaves room for its links' URLs, a line each, in case the platform refuses the spans.
    """

    def write(piece: list[Run]) -> tuple[tuple[str, list[Span]], float]:
        text, spans = _write(piece, measure)
        size = measure(text) + sum(measure(span.value) + 1 for span in spans if span.kind == "link")
        return (text, spans), max(size / limit, len(spans) / most_spans)

    runs = read(markdown, longest_url=limit // 2)
    if len(runs) == 1 and not runs[0].styles and 0 < measure(runs[0].text) <= limit:
        return [(runs[0].text, [])]
    return list(split([_simplified(run) for run in runs], limit, write))


def _simplified(run: Run) -> Run:
    """Return the run with only the styles that spans can show together."""
    if not run.styles:
        return run
    kinds = {style.kind for style in run.styles}
    styles = (Style("bold") if style.kind == "heading" else style for style in run.styles)
    if "code" in kinds and "link" not in kinds:
        return Run(run.text, tuple(style for style in styles if style.kind in ("quote", "code")))
    kept = (style for style in styles if style.kind not in ("marker", "code"))
    return Run(run.text, tuple(dict.fromkeys(kept)))


def _write(piece: list[Run], measure: Callable[[str], int]) -> tuple[str, list[Span]]:
    spans: list[Span] = []
    opened: list[Span] = []
    offset = 0
    previous: tuple[Style, ...] = ()
    for text, styles in piece:
        depth = shared_depth(previous, styles)
        opened[depth:] = [Span(style.kind, offset, 0, style.value) for style in styles[depth:]]
        spans += opened[depth:]
        size = measure(text)
        for span in opened:
            span.length += size
        offset, previous = offset + size, styles
    return "".join(run.text for run in piece), spans
