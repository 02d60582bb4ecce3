"""The line before each user message in a request, which says when, where and by whom it was written.

A message stores all of its facts. Its line holds the time, and only those other facts that differ from the
message before. So requests stay short, and the first message that is shown always has every fact.
The line is in brackets because small models copy an XML tag into their answers.
"""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, tzinfo
from pathlib import Path

import msgspec

from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.settings import Settings
from hermes_gateway.config.timezone import zone_of
from hermes_gateway.envelope import Source

LONGEST_NAME = 100
#: Not from `strftime`, which follows the machine's locale.
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_LOOKALIKE = re.compile(r"\[(?=\s*message.info)", re.I)


class MessageInfo:
    """Works out the facts about a message that arrives now."""

    def __init__(self, settings: LiveSettings) -> None:
        self._settings = settings
        self._zone_from: Settings | None = None
        self._zone: tzinfo = UTC

    def facts(self, source: Source, *, with_folder: bool, workdir: Path | None = None) -> tuple[str, ...]:
        """Return the facts in the form `name="value"`. The time comes first."""
        settings = self._settings.now
        if self._zone_from is not settings:
            self._zone_from, self._zone = settings, zone_of(settings)
        now = datetime.now(self._zone)
        chat, speaker = source.chat_name[:LONGEST_NAME], source.user_name[:LONGEST_NAME] or source.user_id
        if source.chat_type == "dm":
            # A job has its title here, and a webhook only its id.
            chat = chat or ("direct" if source.user_name else source.chat_id)
        else:
            # Two people in a group may choose one name. The id comes first, where no name can imitate it.
            speaker = f"{source.user_id or 'unknown'} {source.user_name[:LONGEST_NAME]}"
            chat = f"group {chat}".strip()
        values = {
            "time": f"{_WEEKDAYS[now.weekday()]} {now.isoformat(' ', 'minutes')}",
            "zone": str(self._zone),
            "platform": source.platform,
            "chat": chat,
            "from": speaker.strip(),
            "folder": str(workdir or settings.workspace) if with_folder else "",
        }
        return tuple(f"{name}={_quoted(value)}" for name, value in values.items() if value)


def line(facts: Sequence[str], earlier: Sequence[str]) -> str:
    """Return the line that opens a message. `earlier` are the facts of the last message that had any."""
    changed = [fact for fact in facts[1:] if fact not in earlier]
    return f"[Message info: {' '.join((facts[0], *changed))}]\n\n"


def day_of(facts: Sequence[str]) -> str:
    """Return the date in a message's facts, such as `2027-01-04`."""
    return facts[0].split()[1]


def without_lookalikes(text: str) -> str:
    """Return the text with anything that could pass for the gateway's line marked as quoted."""
    return _LOOKALIKE.sub("[Quoted: ", text) if "[" in text else text


def _quoted(value: str) -> str:
    printable = value if value.isprintable() else "".join(it if it.isprintable() else " " for it in value)
    return msgspec.json.encode(without_lookalikes(printable)).decode()
