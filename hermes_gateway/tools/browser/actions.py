"""What each `browser_*` tool does in its window."""

import re
from typing import Any

from hermes_gateway.tools.base import ToolContext, ToolError
from hermes_gateway.tools.browser import calls
from hermes_gateway.tools.browser.addresses import navigation_concerns, read_address
from hermes_gateway.tools.browser.devtools import send_command
from hermes_gateway.tools.browser.screenshots import describe_screen
from hermes_gateway.tools.browser.scripts import run_script
from hermes_gateway.tools.browser.window import Window
from hermes_gateway.tools.calls import result

_REF = re.compile(r"\[?(?:ref=)?@?((?:f\d+)?e\d+)\]?")
_KEY_NAMES = {"ctrl": "Control", "cmd": "Meta", "return": "Enter", "esc": "Escape", "del": "Delete"}
_KEY_NAMES |= {way.lower(): f"Arrow{way}" for way in ("Up", "Down", "Left", "Right")}
_KEY_NAMES |= {f"arrow{way.lower()}": f"Arrow{way}" for way in ("Up", "Down", "Left", "Right")}
_KEY_NAMES |= {name.lower(): name for name in ("PageUp", "PageDown", "Control", "Shift", "Alt", "Meta")}
_KEY_NAMES |= {name.lower(): name for name in ("Enter", "Tab", "Escape", "Space", "Backspace", "Delete")}
_KEY_NAMES |= {"home": "Home", "end": "End"}
_PASTE = re.compile(r"(?=.*(control|meta))(.*\+)?(key)?v(\+.*)?|.*(insert|numpad0|paste).*", re.IGNORECASE)


async def perform(call: calls.Call, window: Window, context: ToolContext) -> str:
    return result(success=True, **await _perform(call, window, context))


async def _perform(call: calls.Call, window: Window, context: ToolContext) -> dict[str, Any]:
    """Return the fields of the result. Most are the page as it is afterwards, which spares a second call."""
    limit = context.settings.tool_output.max_bytes
    match call:
        case calls.Navigate(url):
            await window.open(await read_address(url, context))
        case calls.Snapshot(full, offset) if full or offset:
            return await window.look(max_chars=limit, offset=offset)
        case calls.Click(ref):
            await window.do("click", ref=_read_ref(ref))
        case calls.Type(ref, text):
            urls = await window.do("receivers", ref=_read_ref(ref))
            await window.allow_input(urls, f"browser_type into {urls[-1]}: {text}")
            await window.do("type", ref=_read_ref(ref), text=text, approved=urls)
        case calls.Press(key):
            key, urls = read_key(key), await window.do("receivers", focused=True)
            await window.allow_input(urls, f"browser_press in {urls[-1]}: {key}")
            await window.do("press", key=key, approved=urls)
        case calls.Scroll(direction):
            await window.do("scroll", screens=1 if direction == "down" else -1)
        case calls.Back():
            await _back(window, context)
        case calls.Dialog(action, text, dialog_id):
            if text and action == "accept":
                urls = await window.do("dialog_receivers", dialog_id=dialog_id)
                await window.allow_input(urls, f"browser_dialog in {urls[-1]}: {text}")
            await window.do("answer_dialog", dialog_id=dialog_id, accept=action == "accept", text=text)
        case calls.GetImages():
            images = await window.do("images", max_chars=limit)
            await window.vouch_for("\n".join(image["src"] for image in images))
            return {"images": images, "count": len(images)}
        case calls.Console(_, expression) if expression:
            shown = f"browser_console: {expression}"
            return await run_script(window, shown, "evaluate", 0, expression=expression, max_chars=limit)
        case calls.Console(clear):
            return dict(await window.do("console", clear=clear))
        case calls.Vision():
            return await describe_screen(call, window, context)
        case calls.Cdp():
            return await send_command(call, window, limit)
    return await window.look(max_chars=limit)


async def _back(window: Window, context: ToolContext) -> None:
    if await window.do("back"):
        return
    # A window that replaced another has none of its history.
    if not (url := window.earlier_url):
        raise ToolError("There is no earlier page. Call browser_navigate.")
    for concern in await navigation_concerns(url, (), context):
        await context.person.require_approval(concern)
    await window.open(await read_address(url, context))
    window.earlier_url = ""


def _read_ref(text: str) -> str:
    if not (found := _REF.fullmatch(text.strip())):
        raise ToolError(f"{text!r} is not a ref. Take one such as @e5 from browser_snapshot.")
    return found[1]


def read_key(text: str) -> str:
    """Return a key or a chord as Playwright spells it."""
    key = "+".join(_KEY_NAMES.get(part.strip().lower(), part.strip() or part) for part in text.split("+"))
    if _PASTE.fullmatch(key):
        raise ToolError("Pasting is not offered, since all windows share one clipboard. Use browser_type.")
    return key
