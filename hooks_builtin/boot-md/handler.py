"""Run BOOT.md once per start, and report to the home channel. A user's hook called `boot-md` replaces it."""

from typing import Any

from hermes_gateway.compat.host_api.installed import host
from hermes_gateway.config.text_file import read_text


def handle(event_type: str, context: dict[str, Any]) -> None:
    gateway = host().gateway
    if gateway is None or context.get("reloaded"):
        return
    checklist = read_text(host().settings.now.home.root / "BOOT.md", missing_ok=True).strip()
    if checklist:
        gateway.run_checklist(checklist)
