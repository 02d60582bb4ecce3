"""What will work differently in a home that hermes-agent wrote. Nothing here runs any of its code."""

import asyncio
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from hermes_gateway.config.convert import plain_key
from hermes_gateway.config.files.env_file import statements
from hermes_gateway.config.loader import SPECIAL_KEYS
from hermes_gateway.config.settings import Settings
from hermes_gateway.config.text_file import read_text
from hermes_gateway.cron.jobs_file import read_entries
from hermes_gateway.platforms.registry import CHAT_SERVICES
from hermes_gateway.store import approvals
from hermes_gateway.store.schema import connect
from hermes_gateway.tools.base import Concern, PolicyContext
from hermes_gateway.tools.files import locate
from hermes_gateway.tools.policy.commands import judge_command
from hermes_gateway.tools.sandbox.probe import probe
from hermes_gateway.tools.shell.placement import place

_CODE = re.compile(r"```(?:sh|bash|shell)?\n(.*?)```|`([^`\n]+)`", re.DOTALL)
#: These keys are read too, although `Settings` has no field for them.
_ALSO_READ = {
    *SPECIAL_KEYS,
    *CHAT_SERVICES,
    "auxiliary.compression",
    "model.model",
    "model.name",
    "gateway.platforms",
    "terminal.backend",
    "_config_version",
}
#: Variables of .env that only hermes-agent reads.
_IGNORED_VARIABLES = re.compile(
    "(TERMINAL|MESSAGING|BROWSER|API_SERVER|SLACK|WHATSAPP|SIGNAL|MATRIX|MATTERMOST|EMAIL|SMS|TWILIO|HASS|IRC"
    "|LINE|NTFY|TEAMS|WECOM|WEIXIN|QQ|BLUEBUBBLES|GOOGLE_CHAT)_|SESSION_(IDLE_MINUTES|RESET_HOUR)$"
    "|HERMES_(?!(HOME|TIMEZONE|SAFE_MODE|LOCAL_STT_COMMAND|LOCAL_STT_LANGUAGE|ENABLE_PROJECT_PLUGINS)$)"
)


def ignored_settings(settings: Settings) -> list[str]:
    """Return the keys of config.yaml and the variables of .env that this gateway does not read."""

    def unread(section: Struct, written: dict[str, Any], path: str) -> Iterator[str]:
        for key, value in written.items():
            name = plain_key(str(key))
            if f"{path}{key}" in _ALSO_READ:
                continue
            if name not in section.__struct_fields__:
                yield f"{path}{key}"
            elif isinstance(inner := getattr(section, name), Struct) and isinstance(value, dict):
                yield from unread(inner, value, f"{path}{key}.")

    variables = (each.key or "" for each in statements(read_text(settings.home.env, missing_ok=True)))
    return [*unread(settings, settings.raw, ""), *dict.fromkeys(filter(_IGNORED_VARIABLES.match, variables))]


def abridged(names: list[str]) -> list[str]:
    """Replace a section's keys with their number if it has many. Older releases wrote out every default."""
    counts = Counter(name.partition(".")[0] for name in names)
    long = {section: f"{section} ({count} keys)" for section, count in counts.items() if count > 3}
    return list(dict.fromkeys(long.get(name.partition(".")[0], name) for name in names))


def needing_approval(settings: Settings) -> list[str]:
    """Describe the commands, quoted in BOOT.md and in jobs, that an unattended turn would be refused."""
    if settings.approvals.mode == "off":
        return []
    texts = {"BOOT.md": read_text(settings.home.root / "BOOT.md", missing_ok=True)}
    if settings.approvals.cron_mode != "approve":
        for job in read_entries(settings.home.jobs):
            texts[f"job {job.get('name') or job['id']}"] = str(job.get("prompt") or "")
    granted = approvals.granted(connect(settings.home.database)) if settings.home.database.exists() else []
    context = PolicyContext(settings=settings, granted=granted, confined=asyncio.run(probe(settings)).works)
    found = []
    for origin, text in texts.items():
        for block, inline in _CODE.findall(text.replace("\r\n", "\n")):
            for command in filter(_looks_like_a_command, (block or inline).splitlines()):
                if concern := _concern(command, context):
                    found.append(
                        f"{origin}: `{command.strip()}`: {concern.reason}. {concern.how_to_allow}".strip()
                    )
    return found


def _concern(command: str, context: PolicyContext) -> Concern | None:
    if context.confined:
        return place(command, locate("", context), False, context).concern
    return judge_command(command, context)


def _looks_like_a_command(text: str) -> bool:
    return bool(re.match(r"\s*([a-z][\w.-]*\s+\S|[~./]\S*\.(sh|py)\b)", text))
