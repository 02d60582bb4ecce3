"""What the Bot API refuses, in its own words."""

import re
import time
from collections import defaultdict
from itertools import combinations
from typing import Any

Json = dict[str, Any]

_STYLES = {"bold", "italic", "underline", "strikethrough", "spoiler"}
_CODE = {"code", "pre"}
_ENTITY_TYPES = _STYLES | _CODE | {"text_link", "blockquote", "expandable_blockquote"}


class ApiError(Exception):
    """An error response in the Bot API's form."""

    def __init__(self, status: int, description: str, **parameters: Any) -> None:
        self.status = status
        self.body: Json = {"ok": False, "error_code": status, "description": description}
        if parameters:
            self.body["parameters"] = parameters


class Rates:
    """The published limits on messages: 30 a second in all, and 20 a minute in a group."""

    def __init__(self) -> None:
        self._sent: defaultdict[str, list[float]] = defaultdict(list)

    def take(self, chat: str) -> float:
        """Count one message, or return the seconds until there is room for it."""
        now = time.monotonic()
        limits = [(self._sent[""], 30, 1)]
        if chat.startswith("-"):
            limits.append((self._sent[chat], 20, 60))
        wait = max((sent[-most] + span - now for sent, most, span in limits if len(sent) >= most), default=0)
        if wait <= 0:
            for sent, _, _ in limits:
                sent.append(now)
        return max(wait, 0)


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise ApiError(400, f"Bad Request: {complaint}")


def units(text: str) -> int:
    """Return the length of `text` in UTF-16 code units, which is how Telegram counts."""
    return len(text.encode("utf-16-le")) // 2


def check_text(text: str, entities: list[Json]) -> None:
    """Refuse a bad text or entity. Even those that Telegram drops silently are refused, so tests notice."""
    require(text.strip(), "message text is empty")
    require(units(text) <= 4096, "message is too long")
    require(len(entities) <= 100, "ENTITIES_TOO_LONG")
    encoded = text.encode("utf-16-le")
    for entity in entities:
        start, end = entity["offset"], entity["offset"] + entity["length"]
        require(entity["type"] in _ENTITY_TYPES, "can't parse entities: unsupported type")
        require(0 <= start < end <= len(encoded) // 2, "can't parse entities: entity is outside the text")
        halves = [encoded[2 * at + 1] for at in (start, end) if 2 * at < len(encoded)]
        require(
            not any(0xDC <= half <= 0xDF for half in halves), "entity is in the middle of a UTF-16 symbol"
        )
        if entity["type"] == "text_link":
            require(
                re.match(r"(?i)https?://[^/\s]+\.\w", entity["url"]), "entity URL is invalid: Wrong HTTP URL"
            )
    for outer, inner in combinations(sorted(entities, key=lambda e: (e["offset"], -e["length"])), 2):
        outer_end = outer["offset"] + outer["length"]
        if inner["offset"] < outer_end:
            kinds = {outer["type"], inner["type"]}
            require(inner["offset"] + inner["length"] <= outer_end, "can't parse entities: they overlap")
            may_nest = len(kinds) == 2 and ("blockquote" in kinds or not kinds & _CODE)
            require(may_nest, "can't parse entities: these cannot be nested")


def checked_buttons(markup: Json) -> dict[str, str]:
    """Check an inline keyboard, and return each button's callback data by its label."""
    buttons = {key["text"]: key["callback_data"] for row in markup.get("inline_keyboard", ()) for key in row}
    require(all(1 <= len(data.encode()) <= 64 for data in buttons.values()), "BUTTON_DATA_INVALID")
    return buttons


def check_commands(commands: list[Json]) -> None:
    require(len(commands) <= 100, "BOT_COMMANDS_TOO_MUCH")
    for command in commands:
        require(re.fullmatch("[a-z0-9_]{1,32}", command["command"]), "BOT_COMMAND_INVALID")
        require(1 <= len(command["description"]) <= 256, "BOT_COMMAND_DESCRIPTION_INVALID")


def entities_of(text: str) -> list[Json]:
    """Return the entities with which Telegram marks the commands and mentions in a person's text."""
    return [
        {
            "type": "mention" if found[0][0] == "@" else "bot_command",
            "offset": units(text[: found.start()]),
            "length": len(found[0]),
        }
        for found in re.finditer(r"(?<![\w/])(/\w+(@\w+)?|@\w+)", text, re.ASCII)
    ]
