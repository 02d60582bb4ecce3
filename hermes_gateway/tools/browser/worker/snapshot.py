"""Turning Playwright's accessibility tree into the text that the model reads."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import urljoin

#: The role that editable areas without one are given. Playwright would leave out the text of a `textbox`.
EDITABLE = "marquee"
#: The model can act on these, so they get a ref.
_CONTROLS = {
    *("button", "checkbox", "combobox", "link", "listbox", "menuitem", "menuitemcheckbox", "menuitemradio"),
    *("option", "radio", "searchbox", "slider", "spinbutton", "switch", "tab", "textbox", "treeitem"),
    EDITABLE,
}
_INLINE = {"code", "emphasis", "strong", "subscript", "superscript", "text", "time"}
#: Without a name, these only lay the page out, and their content stands in their place.
_LAYOUT = {
    *("cell", "figure", "generic", "gridcell", "group", "img", "list", "listitem", "none", "paragraph"),
    *("presentation", "rowgroup", "separator", *_INLINE),
}
#: Playwright's default.
_SCREEN_WIDTH, _SCREEN_HEIGHT = 1280, 720
#: How much of a page comes with each action. A crowded screen may take twice as much.
BRIEF_CHARS = 8000
#: A longer text is split between words, so that scrolling moves through it.
_PIECE = re.compile(r"\S.{0,999}(?=\s|$)|\S+", re.DOTALL)
_STATES = ("checked", "disabled", "expanded", "invalid", "pressed", "required", "selected")
_MAX_URL_CHARS = 2000
_MAX_OPTION_CHARS = 1000
_MAX_INDENT = 8
_MORE = "[The page goes on. Call browser_scroll, or browser_snapshot with full=true.]"


class _Area(NamedTuple):
    """Where something lies, in pixels from the top of the screen."""

    top: float
    bottom: float
    #: It lies to the left or the right of the screen, as a closed drawer does.
    is_aside: bool = False


def page_text(tree: list[Any], base: str, max_chars: int, offset: int | None) -> dict[str, Any]:
    """Return up to `max_chars` from `offset` on, or without one, the screen and what follows it."""
    lines = list(_lines(tree, base, 0, _Area(0, _SCREEN_HEIGHT), 0))
    if offset is None:
        return {"snapshot": _nearest(lines, min(max_chars, 2 * BRIEF_CHARS))}
    text = "\n".join(line for line, _ in lines)[offset:]
    if len(text) <= max_chars:
        return {"snapshot": text}
    # A cut within a line could leave half of a URL.
    end = text.rfind("\n", max_chars // 2, max_chars) + 1 or max_chars
    return {"snapshot": text[:end], "next_offset": offset + end}


def _nearest(lines: list[tuple[str, _Area]], max_chars: int) -> str:
    """Choose by place, since a sidebar may come first in the HTML, and a cookie banner last."""
    distances = {
        number: max(area.top, 0) + area.is_aside * _SCREEN_HEIGHT
        for number, (_, area) in enumerate(lines)
        if area.bottom > 0
    }
    chosen, size = [], 0
    for number in sorted(distances, key=distances.__getitem__):
        size += len(lines[number][0]) + 1
        if size > (max_chars if distances[number] < _SCREEN_HEIGHT else min(max_chars, BRIEF_CHARS)):
            break
        chosen.append(number)
    more = [_MORE] if len(chosen) < len(distances) else []
    return "\n".join([*(lines[number][0] for number in sorted(chosen)), *more])


def controls(nodes: list[Any], left: int = 0, top: int = 0) -> Iterator[tuple[str, int, int]]:
    """Yield the ref and the corner of each control that is on the screen."""
    for node in nodes:
        if isinstance(node, dict) and (box := node.get("box")):
            x, y = left + box["x"], top + box["y"]
            if _is_control(node) and -box["height"] < y < _SCREEN_HEIGHT:
                yield node["ref"], x, y
            yield from controls(
                node.get("children", []), *((x, y) if node["role"] == "iframe" else (left, top))
            )


def _is_control(node: dict[str, Any]) -> bool:
    return "ref" in node and (node["role"] in _CONTROLS or node.get("cursor") == "pointer")


def _lines(
    nodes: list[Any], base: str, depth: int, parent: _Area, frame_top: float
) -> Iterator[tuple[str, _Area]]:
    indent = " " * min(depth, _MAX_INDENT)
    nodes = list(_with_sentences_joined(nodes))
    for node, area in zip(nodes, _areas(nodes, parent, frame_top), strict=True):
        label, content = ("", node) if isinstance(node, str) else (_label(node, base), _content(node))
        pieces = _PIECE.findall(content) or [""]
        pieces[0] = ": ".join(filter(None, (label, pieces[0])))
        step = (area.bottom - area.top) / len(pieces)
        for number, piece in enumerate(filter(None, pieces)):
            top = area.top + number * step
            yield indent + piece, _Area(top, top + step, area.is_aside)
        # A fixed element may be on the screen although its parent is not, so children are always looked at.
        if isinstance(node, dict) and "children" in node and not (_is_plain_row(node) or _is_drop_down(node)):
            inner_top = area.top if node["role"] == "iframe" else frame_top
            yield from _lines(
                node["children"], node.get("baseURI", base), depth + bool(label), area, inner_top
            )


def _areas(nodes: list[Any], parent: _Area, frame_top: float) -> list[_Area]:
    """Bare text has no box. It lies somewhere between the elements before and after it."""
    areas: list[_Area] = []
    top, unplaced = parent.top, 0
    for node in nodes:
        if not (isinstance(node, dict) and (box := node.get("box")) and box["height"]):
            unplaced += 1
            continue
        y = frame_top + box["y"]
        area = _Area(y, y + box["height"], not -box["width"] <= box["x"] < _SCREEN_WIDTH)
        areas += [*[_Area(min(top, y), area.bottom, parent.is_aside)] * unplaced, area]
        top, unplaced = y, 0
    return areas + [parent._replace(top=min(top, parent.bottom))] * unplaced


def _with_sentences_joined(nodes: list[Any]) -> Iterator[Any]:
    """Yield the nodes, with each run of plain and emphasised words as one text."""
    for is_text, run in itertools.groupby(nodes, _is_inline_text):
        if is_text:
            yield " ".join(node if isinstance(node, str) else node["text"] for node in run)
        else:
            yield from run


def _is_inline_text(node: Any) -> bool:
    return isinstance(node, str) or (node["role"] in _INLINE and "text" in node and not _is_control(node))


def _label(node: dict[str, Any], base: str) -> str:
    role, name = node["role"], node.get("name")
    has_ref = _is_control(node)
    if role in _LAYOUT and not has_ref and (not name or role.endswith("cell")):
        return ""
    words = ["clickable" if role == "generic" and has_ref else role.replace(EDITABLE, "textbox")]
    if name and role != "row":
        words.append(json.dumps(name, ensure_ascii=False))
    if has_ref:
        words.append(f"[@{node['ref']}]")
    words += (
        state if node[state] is True else f"{state}={node[state]}" for state in _STATES if node.get(state)
    )
    if placeholder := node.get("placeholder"):
        words.append(f"placeholder={json.dumps(placeholder, ensure_ascii=False)}")
    with contextlib.suppress(ValueError):
        url = urljoin(base, node["url"]) if node.get("url", "#")[:1] != "#" else ""
        if url.startswith(("http", "mailto:", "tel:")) and len(url) <= _MAX_URL_CHARS:
            words.append(f"<{url.replace(' ', '%20')}>")
    return " ".join(words)


def _content(node: dict[str, Any]) -> str:
    if _is_plain_row(node):
        return " | ".join(cell.get("name") or cell.get("text", "") for cell in node["children"])
    if node["role"].endswith("cell") and "children" not in node:
        return str(node.get("name") or node.get("text", ""))
    if _is_drop_down(node):
        options = node["children"]
        names = " | ".join(
            f"{it.get('name', '')}{' (selected)' * bool(it.get('selected'))}" for it in options
        )
        chosen = next((it.get("name", "") for it in options if it.get("selected")), "")
        return names if len(names) <= _MAX_OPTION_CHARS else f"{chosen} (selected, of {len(options)} options)"
    return str(node.get("text", ""))


def _is_drop_down(node: dict[str, Any]) -> bool:
    """Whether this is a closed `select`, whose options are typed and not clicked."""
    options = node.get("children") if node["role"] == "combobox" else None
    return bool(options) and all(
        isinstance(it, dict) and it["role"] == "option" and "ref" not in it for it in options or ()
    )


def _is_plain_row(node: dict[str, Any]) -> bool:
    """Whether this is a table's row that holds only text, and so fits on one line."""
    cells = node.get("children") if node["role"] == "row" else None
    return bool(cells) and all(
        isinstance(cell, dict) and not {"children", "cursor"} & cell.keys() for cell in cells or ()
    )
