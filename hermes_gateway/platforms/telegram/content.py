"""Every kind of content in a Telegram message, as words and files.

A message, a reply to another chat, a poll's media and a block of a rich message all name their content by
the same fields, so one table of readers serves them all.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Literal

from hermes_gateway.envelope import Attachment
from hermes_gateway.platforms.content import IMAGE_TYPES, Content, Json, poll_option, utc_time
from hermes_gateway.platforms.telegram import fields
from hermes_gateway.platforms.telegram.rich_message import as_markdown, button_label
from hermes_gateway.platforms.telegram.wire import User


class Reader:
    """Reads one message into `content`. With `bot`, its name is taken out of the words."""

    def __init__(self, bot: User | None = None) -> None:
        self.content = Content()
        self.mentions_bot = False
        self._bot = bot

    def read(self, message: Json) -> Content:
        content = self.content
        for name, entities in (("text", "entities"), ("caption", "caption_entities")):
            if name in message:
                with content.reading(name):
                    content.add(self.with_entities(message[name], message.get(entities)))
        unknown = []
        for name, value in message.items():
            if name in fields.NOT_CONTENT or fields.REPEATED_BY.get(name) in message:
                continue
            if name not in READERS:
                unknown.append(name)
            elif not (content.is_command and name == "link_preview_options"):
                with content.reading(name):
                    READERS[name](self, value)
        for name in unknown:
            # Beside known content, a new number, flag or id most likely says something about it.
            is_detail = not isinstance(message[name], dict | list | str) or name.endswith("_id")
            if not (content.is_command or (content and is_detail)):
                self.add_unknown(name, message[name])
        return content

    def knows(self, kind: str) -> bool:
        """Whether this kind of content has a reader of its own."""
        return kind in READERS

    def read_apart(self, kind: str, value: object) -> Content:
        """Read one piece of content without adding it to this message's."""
        return Reader().read({kind: value})

    def add_unknown(self, kind: str, value: object) -> None:
        with self.content.reading(kind):
            self.content.add_outline(kind, self._take_files(value))

    def _take_files(self, value: Any) -> Any:
        """Attach the files in a value, and return it with a word in the place of each."""
        match value:
            case [*_, {"file_id": _, "width": _} as largest] if "duration" not in largest:
                _photo(self, value)
                return "an attached image"
            case {"file_id": _}:
                self.add_file(value)
                return "an attached file"
            case dict():
                return {name: self._take_files(each) for name, each in value.items()}
            case list():
                return [self._take_files(each) for each in value]
        return value

    def add_file(
        self, file: Json, kind: Literal["image", "voice", ""] = "", name: str = "file", mime_type: str = ""
    ) -> None:
        mime_type = str(file.get("mime_type") or mime_type)
        self.content.attachments.append(
            Attachment(
                kind or ("image" if mime_type in IMAGE_TYPES else "document"),
                str(file["file_id"]),
                str(file.get("file_name") or name),
                mime_type,
                int(file.get("file_size", 0)),
            )
        )

    def is_bot(self, username: str = "", user: Json | None = None) -> bool:
        """Whether this names the bot, which then counts as mentioned."""
        if not (bot := self._bot):
            return False
        found = user["id"] == bot.id if user else username.lower() == bot.username.lower() != ""
        self.mentions_bot |= found
        return found

    def with_entities(self, text: str, entities: Sequence[Json] | None) -> str:
        """The text without the bot's name, and with the marks and URLs that the client took out."""
        if not entities:
            return text
        # Offsets count UTF-16 units.
        units = text.encode("utf-16-le")

        def between(start: int, end: int) -> str:
            return units[2 * start : 2 * end].decode("utf-16-le", "replace")

        marks: defaultdict[int, str] = defaultdict(str)
        cuts: dict[int, int] = {}
        for entity in entities:
            start, end = entity["offset"], entity["offset"] + entity["length"]
            before, _, username = between(start, end).partition("@")
            if entity["type"] in ("mention", "text_mention") and self.is_bot(username, entity.get("user")):
                cuts[start] = end + 1 if between(end, end + 1) == " " else end
            elif entity["type"] == "bot_command" and self.is_bot(username):
                cuts[start + len(before)] = end
            else:
                opening, closing = _marks(entity)
                marks[start] += opening
                marks[end] = closing + marks[end]
        pieces, done = list[str](), 0
        for offset in sorted({*marks, *cuts}):
            pieces += between(done, offset), marks[offset]
            done = max(done, cuts.get(offset, offset))
        return ("".join(pieces) + between(done, len(units))).strip() or text

    def field(self, holder: Json, name: str) -> str:
        """A text of a poll, a checklist or a game, whose entities stand beside it."""
        return self.with_entities(holder.get(name, ""), holder.get(f"{name}_entities"))


def _marks(entity: Json) -> tuple[str, str]:
    match entity["type"]:
        case "text_link":
            return "[", f"]({entity['url']})"
        case "code":
            return "`", "`"
        case "pre":
            return f"```{entity.get('language', '')}\n", "\n```"
        case "strikethrough":
            return "~~", "~~"
        case "date_time":
            return "", f" ({utc_time(entity['unix_time'])})"
    return "", ""


def name_of(who: Json) -> str:
    """The name of a user or a chat."""
    return str(who.get("title") or f"{who.get('first_name', '')} {who.get('last_name', '')}".strip())


def author_in(origin: Json) -> str:
    """Who first wrote a message that is forwarded, or answered from another chat."""
    who = origin.get("sender_user") or origin.get("sender_chat") or origin.get("chat")
    return name_of(who) if who else str(origin.get("sender_user_name", ""))


def _photo(reader: Reader, sizes: list[Json]) -> None:
    reader.add_file(sizes[-1], "image", "photo.jpg", "image/jpeg")


def _video(reader: Reader, video: Json) -> None:
    reader.add_file(video, name="video.mp4", mime_type="video/mp4")


def _live_photo(reader: Reader, live: Json) -> None:
    if live.get("photo"):
        _photo(reader, live["photo"])
    else:
        _video(reader, live)


def _voice(reader: Reader, voice: Json) -> None:
    reader.add_file(voice, "voice", "voice.ogg", "audio/ogg")


def _audio(reader: Reader, audio: Json) -> None:
    reader.add_file(audio)
    if audio.get("performer") or audio.get("title"):
        reader.content.describe("Audio", audio.get("performer"), audio.get("title"))


def _sticker(reader: Reader, sticker: Json) -> None:
    reader.content.describe("Sticker", sticker.get("emoji"))
    # No model takes the formats of the moving ones.
    still = sticker.get("thumbnail") if sticker.get("is_animated") or sticker.get("is_video") else sticker
    if still:
        reader.add_file(still, "image", "sticker.webp", "image/webp")


def _coordinates(location: Json) -> str:
    return f"{float(location['latitude'])}, {float(location['longitude'])}"


def _location(reader: Reader, location: Json) -> None:
    label = "Live location" if location.get("live_period") else "Location"
    reader.content.describe(label, _coordinates(location))


def _venue(reader: Reader, venue: Json) -> None:
    reader.content.describe("Place", venue["title"], venue["address"], _coordinates(venue["location"]))


def _contact(reader: Reader, contact: Json) -> None:
    reader.content.describe("Contact", name_of(contact), contact["phone_number"])
    reader.content.add(contact.get("vcard"))


def _poll(reader: Reader, poll: Json) -> None:
    content, right = reader.content, poll.get("correct_option_ids") or [poll.get("correct_option_id")]
    label = "Quiz" if poll.get("type") == "quiz" else "Poll"
    content.describe(f"{label}, closed" if poll.get("is_closed") else label, reader.field(poll, "question"))
    content.add(reader.field(poll, "description"))
    reader.read(poll.get("media", {}))
    for number, option in enumerate(poll["options"]):
        line = poll_option(reader.field(option, "text"), option.get("voter_count"))
        content.add(f"{line} (the right answer)" if number in right else line)
        reader.read(option.get("media", {}))
    content.add(reader.field(poll, "explanation"))
    reader.read(poll.get("explanation_media", {}))


def _checklist(reader: Reader, checklist: Json) -> None:
    reader.content.describe("Checklist", reader.field(checklist, "title"))
    for task in checklist["tasks"]:
        is_done = task.get("completion_date") or task.get("completed_by_user")
        reader.content.add(f"- [{'x' if is_done else ' '}] {reader.field(task, 'text')}")


def _game(reader: Reader, game: Json) -> None:
    reader.content.describe("Game", game["title"], game["description"], reader.field(game, "text"))
    _photo(reader, game["photo"])


def _invoice(reader: Reader, invoice: Json) -> None:
    price = f"{invoice['total_amount']} in the smallest unit of {invoice['currency']}"
    reader.content.describe("Invoice", invoice["title"], invoice["description"], price)


def _paid_media(reader: Reader, paid: Json) -> None:
    for media in paid["paid_media"]:
        if media["type"] in READERS:
            READERS[media["type"]](reader, media[media["type"]])
        else:
            reader.content.cannot_read("paid media")


def _link_preview(reader: Reader, preview: Json) -> None:
    # A preview can show a page that the text does not link to.
    if (url := preview.get("url")) and not preview.get("is_disabled") and url not in reader.content.text:
        reader.content.describe("Link", url)


def _buttons(reader: Reader, markup: Json) -> None:
    buttons = [button for row in markup["inline_keyboard"] for button in row]
    reader.content.describe("Buttons", *(button_label(button["text"], button) for button in buttons))


def _rich_message(reader: Reader, message: Json) -> None:
    reader.content.add(as_markdown(reader, message["blocks"]))


def _outlined(kind: str) -> Callable[[Reader, Any], None]:
    return lambda reader, value: reader.content.add_outline(kind, value)


READERS: dict[str, Callable[[Reader, Any], None]] = {
    "photo": _photo,
    "live_photo": _live_photo,
    "video": _video,
    "video_note": _video,
    "animation": _video,
    "voice": _voice,
    "voice_note": _voice,
    "audio": _audio,
    "document": Reader.add_file,
    "sticker": _sticker,
    "location": _location,
    "venue": _venue,
    "contact": _contact,
    "poll": _poll,
    "checklist": _checklist,
    "game": _game,
    "invoice": _invoice,
    "paid_media": _paid_media,
    "link": _link_preview,
    "link_preview_options": _link_preview,
    "reply_markup": _buttons,
    "rich_message": _rich_message,
    # Bots are told only a story's number.
    "story": lambda reader, _: reader.content.cannot_read("story"),
    **{kind: _outlined(kind) for kind in ("dice", "giveaway", "giveaway_winners", "suggested_post_info")},
}
