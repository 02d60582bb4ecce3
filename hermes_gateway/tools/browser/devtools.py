"""`browser_cdp`: the DevTools commands that are offered.

The protocol can read files, make windows without a proxy and read other people's cookies. It grows with
every release, so only the commands that are listed here pass.
"""

from typing import Any

from hermes_gateway import outside_json
from hermes_gateway.tools.base import ToolError
from hermes_gateway.tools.browser import calls
from hermes_gateway.tools.browser.scripts import run_script
from hermes_gateway.tools.browser.window import Window

#: The page learns nothing from these.
_READING = (
    *("Accessibility.getFullAXTree", "Browser.getVersion", "DOM.describeNode", "DOM.getAttributes"),
    *("DOM.getBoxModel", "DOM.getDocument", "DOM.getOuterHTML", "DOM.querySelector", "DOM.querySelectorAll"),
    *("DOMSnapshot.captureSnapshot", "Page.getFrameTree", "Page.getLayoutMetrics"),
    *("Page.getNavigationHistory", "Performance.enable", "Performance.getMetrics"),
)
#: The page sees their parameters, so they count as scripts. Other parameters could pick another frame.
_SCRIPTS = {
    "Runtime.evaluate": {"expression", "returnByValue", "awaitPromise", "userGesture", "timeout"},
    "Input.dispatchMouseEvent": {"type", "x", "y", "button", "buttons", "clickCount", "deltaX", "deltaY"},
    "Emulation.setDeviceMetricsOverride": {"width", "height", "deviceScaleFactor", "mobile"},
}
#: These would act on the whole browser, so they are carried out for the window alone.
_OWN = ("Target.getTargets", "Target.activateTarget", "Target.closeTarget", "Network.clearBrowserCookies")


async def send_command(call: calls.Cdp, window: Window, max_chars: int) -> dict[str, Any]:
    method, params = call.method, call.params
    _check(method, params)
    if method in _OWN:
        return {"method": method, "result": await _for_window(call, window)}
    if call.target_id:
        await window.do("switch_to", target_id=call.target_id)
    command = {"method": method, "params": params, "frame_id": call.frame_id, "max_chars": max_chars}
    if method in _SCRIPTS:
        action = f"browser_cdp {method}: {outside_json.encode(params).decode()}"
        return {"method": method} | await run_script(window, action, "send", call.timeout, **command)
    return {"method": method} | dict(await window.do("send", call.timeout, **command) or {})


def _check(method: str, params: dict[str, Any]) -> None:
    if method not in (offered := (*_READING, *_SCRIPTS, *_OWN)):
        raise ToolError(
            f"{method} is not offered, since it is not known to keep within the browser's limits. "
            f"Use the other browser tools, or one of: {', '.join(offered)}."
        )
    if method in _SCRIPTS and (others := params.keys() - _SCRIPTS[method]):
        raise ToolError(
            f"{method} is offered without {', '.join(sorted(others))}. "
            f"It takes: {', '.join(sorted(_SCRIPTS[method]))}."
        )
    if params.get("button") == "middle":
        raise ToolError("The middle button is not offered, since it pastes what any window has selected.")


async def _for_window(call: calls.Cdp, window: Window) -> dict[str, Any]:
    if call.method == "Target.getTargets":
        return {"targetInfos": await window.do("targets")}
    if call.method == "Network.clearBrowserCookies":
        await window.forget_logins()
    else:
        step = "close_tab" if call.method == "Target.closeTarget" else "switch_to"
        await window.do(step, target_id=str(call.params.get("targetId") or call.target_id))
    return {}
