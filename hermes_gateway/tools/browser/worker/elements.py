"""Reading, scrolling, clicking and filling pages as sites build them."""

import asyncio
import contextlib
import re
from collections.abc import Iterator
from typing import Any

from playwright.async_api import ElementHandle, Error, Frame, JSHandle, Page
from playwright.async_api import TimeoutError as Timeout

from hermes_gateway.tools.base import ToolError
from hermes_gateway.tools.browser.worker.snapshot import EDITABLE

#: How long an element may take to become visible, still and uncovered.
_READY_MILLISECONDS = 3000
_FRAME_SECONDS, _EMPTY_FRAME_SECONDS = 3, 0.2
_MAX_LISTED_CHARS = 6000
_MARK = """role => {
    const roots = [document];
    for (const root of roots) {
        for (const it of root.querySelectorAll('*')) if (it.shadowRoot) roots.push(it.shadowRoot);
        for (const it of root.querySelectorAll('summary, [onclick]:not(body, button, input, [href])')) {
            it.style.cursor = 'pointer';
        }
        for (const it of root.querySelectorAll('[contenteditable]:not([role])')) {
            if (it.isContentEditable && !it.parentElement?.isContentEditable) it.role = role;
        }
    }
}"""
#: Playwright would wait for a frame without end, unless that is hidden.
_LEAVE_OUT = "it => it.animate({visibility: ['hidden', 'hidden']}, {fill: 'forwards'})"
_MIDDLE = """() => {
    const within = root => root?.elementFromPoint(innerWidth / 2, innerHeight / 2);
    let it = within(document), inner;
    while ((inner = within(it?.shadowRoot)) && inner !== it) it = inner;
    return it;
}"""
#: Many applications scroll a pane, and not the page.
_SCROLL = """([pane, screens]) => {
    const moves = (it, height) => {
        const before = it.scrollTop;
        it.scrollBy({top: screens * 0.9 * height, behavior: 'instant'});
        return it.scrollTop !== before;
    };
    for (; pane; pane = pane.assignedSlot ?? pane.parentElement ?? pane.getRootNode().host) {
        const scrolls = /auto|scroll/.test(getComputedStyle(pane).overflowY);
        if (scrolls && moves(pane, Math.min(pane.clientHeight, innerHeight))) return true;
    }
    return moves(document.scrollingElement ?? document.documentElement, innerHeight);
}"""
#: A styled checkbox is hidden, and people click its label.
_CLICKED = """it => {
    if (!it.matches('[type=checkbox], [type=radio]') || !it.labels?.length) return it;
    it.scrollIntoView({block: 'nearest', behavior: 'instant'});
    const {x, y, width, height} = it.getBoundingClientRect();
    return it.getRootNode().elementFromPoint(x + width / 2, y + height / 2) === it ? it : it.labels[0];
}"""
_KIND = (
    "it => [it.localName === 'input' && it.type, it.options && [...it.options].map(o => [o.label, o.value])]"
)
_EXAMPLES = {
    "date": "2030-12-31",
    "time": "23:59",
    "datetime-local": "2030-12-31T23:59",
    "month": "2030-12",
    "week": "2030-W52",
}


async def read_tree(page: Page, boxes: bool) -> list[Any]:
    """Return the accessibility tree, with refs also for the controls that declare no role."""
    async with contextlib.AsyncExitStack() as stack:
        await asyncio.gather(*(_prepare(frame, stack) for frame in page.frames))
        return list(await page.aria_snapshot_json(mode="ai", boxes=boxes))


async def _prepare(frame: Frame, stack: contextlib.AsyncExitStack) -> None:
    """Mark a frame's controls. One that is lazy, still loading or busy is left out of the tree instead."""
    with contextlib.suppress(Error, TimeoutError):  # The frame has gone, or its parent is busy too.
        try:
            async with asyncio.timeout(_FRAME_SECONDS if frame.url else _EMPTY_FRAME_SECONDS):
                await frame.evaluate(_MARK, EDITABLE)
        except TimeoutError:
            if frame.parent_frame:
                async with asyncio.timeout(_FRAME_SECONDS):
                    effect = await (await frame.frame_element()).evaluate_handle(_LEAVE_OUT)
                stack.push_async_callback(_undo, effect)


async def _undo(effect: JSHandle) -> None:
    with contextlib.suppress(Error):
        await effect.evaluate("it => it.cancel()")


async def scroll(frame: Frame, screens: int) -> bool:
    """Scroll what lies in the middle of the screen, or else what holds it. Return whether anything moved."""
    middle = (await frame.evaluate_handle(_MIDDLE)).as_element()
    if middle and (inner := await middle.content_frame()) and inner.url and await scroll(inner, screens):
        return True
    return bool(await frame.evaluate(_SCROLL, [middle, screens]))


async def click(element: ElementHandle, ref: str) -> None:
    target = (await element.evaluate_handle(_CLICKED)).as_element() or element
    with _explained(ref):
        await target.click(timeout=_READY_MILLISECONDS, no_wait_after=True)


async def fill(element: ElementHandle, ref: str, text: str) -> None:
    kind, options = await element.evaluate(_KIND)
    with _explained(ref):
        if options:
            await element.select_option(index=choose_option(options, text), timeout=_READY_MILLISECONDS)
        elif kind in _EXAMPLES and text and _shape(text) != _shape(_EXAMPLES[kind]):
            raise ToolError(f"@{ref} takes a {kind} that is written like {_EXAMPLES[kind]}.")
        else:
            await element.fill(text, timeout=_READY_MILLISECONDS)
            # Many fields suggest or validate only once a key comes up.
            with contextlib.suppress(Error):  # The text has made the page move on.
                await element.dispatch_event("keyup", {"key": text[-1:] or "Backspace"})


def choose_option(options: list[list[str]], text: str) -> int:
    """Return the index of the option that a text names. Each option is a label and a value."""
    wanted, labels = _folded(text), [_folded(label) for label, _ in options]
    for names in ([label for label, _ in options], [value for _, value in options]):
        if text in names:
            return names.index(text)
    if wanted in labels:
        return labels.index(wanted)
    if len(near := [index for index, label in enumerate(labels) if label.startswith(wanted)]) == 1:
        return near[0]
    listed = " | ".join(options[index][0] for index in near or range(len(options)))
    raise ToolError(f"{text!r} names no single option. Type one of: {listed[:_MAX_LISTED_CHARS]}")


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())


def _shape(text: str) -> str:
    """Return a date or a time without its figures and its seconds."""
    return re.sub(r"\d", "0", text.strip()).replace("00:00:00", "00:00")


@contextlib.contextmanager
def _explained(ref: str) -> Iterator[None]:
    try:
        yield
    except Timeout as error:
        causes = re.findall(r"- (.*(?:intercepts pointer events|is not \w+).*)", error.message)
        cause = causes[-1][:300] if causes else "it did not become ready"
        cure = "Close the banner or dialog that covers it first. " if "intercepts" in cause else ""
        raise ToolError(
            f"@{ref} cannot be used: {cause}. {cure}Call browser_snapshot to see the page."
        ) from None
