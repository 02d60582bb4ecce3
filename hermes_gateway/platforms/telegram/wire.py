"""The fields of the Bot API's objects that the gateway reads."""

from typing import Any

from msgspec import Struct, field


class User(Struct):
    id: int
    is_bot: bool = False
    first_name: str = ""
    last_name: str = ""
    username: str = ""


class Chat(Struct):
    id: int
    type: str
    title: str = ""
    is_forum: bool = False


class File(Struct):
    file_path: str = ""


class Message(Struct):
    """Who sent a message, where and when. Its content is read from the JSON itself."""

    message_id: int
    chat: Chat
    date: int = 0
    edit_date: int = 0
    sender: User | None = field(default=None, name="from")
    sender_chat: Chat | None = None
    message_thread_id: int = 0
    is_topic_message: bool = False
    media_group_id: str = ""
    migrate_to_chat_id: int = 0
    migrate_from_chat_id: int = 0


class Press(Struct):
    id: str
    sender: User = field(name="from")
    message: Message | None = None
    data: str = ""


class UpdateId(Struct):
    update_id: int


class Update(UpdateId):
    message: dict[str, Any] | None = None
    edited_message: dict[str, Any] | None = None
    callback_query: Press | None = None


class Sent(Struct):
    message_id: int


class WebhookInfo(Struct):
    url: str
    pending_update_count: int = 0
    last_error_date: int = 0
    last_error_message: str = ""


#: Telegram keeps the last list that any program gave it, so it is always sent.
UPDATE_KINDS = ("message", "edited_message", "callback_query")
