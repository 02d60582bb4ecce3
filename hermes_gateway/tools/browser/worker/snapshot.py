"""Turning Playwright's accessibility tree into the text that the model reads."""

import contextlib
import itertools
import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import urljoin

#: The model can act on these, so they get a ref.
_CONTROLS = {
    *("button", "checkbox", "combobox", "link", "listbox", "menuitem", "menuitemcheckbox", "menuitemradio"),
    *("option", "radio", "searchbox", "slider", "spinbutton", "switch", "tab", "textbox", "treeitem"),
}
_INLINE = {"code", "emphasis", "strong", "subscript", "superscript", "text", "time"}
#: Without a name, these only lay the page out, and their content stands in their place.
_LAYOUT = {
    *("cell", "figure", "generic", "gridcell", "group", "img", "list", "listitem", "none", "paragraph"),
    *("presentation", "rowgroup", "separator", *_INLINE),
}
#: Playwright's default.
_SCREEN_HEIGHT = 720
_STATES = ("checked", "disabled", "expanded", "invalid", "pressed", "required", "selected")
_MAX_URL_CHARS = 2000
_MAX_INDENT = 8
_MORE = "[The page goes on. Call browser_scroll, or browser_snapshot with full=true.]"


def page_text(tree: list[Any], base: str, max_chars: int, offset: int | None) -> dict[str, Any]:
    """Return up to `max_chars` from `offset` on, or without one, from the top of the screen on."""
    text = "\n".join(_lines(tree, base, 0, is_above=False))[offset or 0 :]
    if len(text) <= max_chars:
        return {"snapshot": text}
    # A cut within a line could leave half of a URL.
    end = text.rfind("\n", max_chars // 2, max_chars) + 1 or max_chars
    if offset is None:
        return {"snapshot": text[:end].removesuffix("\n") + f"\n{_MORE}"}
    return {"snapshot": text[:end], "next_offset": offset + end}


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


def _lines(nodes: list[Any], base: str, depth: int, is_above: bool) -> Iterator[str]:
    indent = " " * min(depth, _MAX_INDENT)
    for node in _with_sentences_joined(nodes):
        if isinstance(node, str):
            if not is_above:
                yield indent + node
            continue
        box = node.get("box")
        # A fixed element may be on the screen although its parent is not, so children are always looked at.
        has_passed = box["y"] + box["height"] <= 0 if box and box["height"] else is_above
        label = _label(node, base)
        if not has_passed and (line := ": ".join(filter(None, (label, _content(node))))):
            yield indent + line
        if not _is_plain_row(node):
            children = node.get("children", [])
            yield from _lines(children, node.get("baseURI", base), depth + bool(label), has_passed)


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
    words = ["clickable" if role == "generic" and has_ref else role]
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
    return str(node.get("text", ""))


def _is_plain_row(node: dict[str, Any]) -> bool:
    """Whether this is a table's row that holds only text, and so fits on one line."""
    cells = node.get("children") if node["role"] == "row" else None
    return bool(cells) and all(
        isinstance(cell, dict) and not {"children", "cursor"} & cell.keys() for cell in cells or ()
    )
