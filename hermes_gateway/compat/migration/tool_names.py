"""Finding, in a prompt or a skill, the names of hermes-agent's tools that are not here."""

import re
from collections.abc import Collection

_TOOL = re.compile(
    r"""(?<![\w./-])(
        web_search | x_search | vision_analyze | video_analyze | image_generate | video_generate
        | text_to_speech | execute_code | delegate_task | skills_list | skill_manage | computer_use
        | read_terminal | close_terminal | discord_admin | feishu_doc_read | xai_video_(?:edit|extend)
        | browser_(?:back|cdp|click|console|dialog|get_images|navigate|press|scroll|snapshot|type|vision)
        | ha_(?:call_service|get_state|list_entities|list_services)
        | kanban_(?:attach(?:_url|ments)?|(?:un)?block|comment|complete|create|heartbeat|link|list|show)
        | feishu_drive_(?:add_comment|list_comments|list_comment_replies|reply_comment)
        | yb_(?:query_group_info|query_group_members|search_sticker|send_dm|send_sticker)
        | spotify_(?:playback|devices|queue|search|playlists|albums|library)
        # These are ordinary words too, so they count only where they are written as a tool.
        | (?:todo|clarify)(?=\(|`?\ tool\b) | (?<=`)(?:todo|clarify)(?=`)
    )(?![\w/-]|\.\w)""",
    # Chinese and Japanese put no space between a word and a name.
    re.VERBOSE | re.ASCII,
)


def missing_tools(text: str, offered: Collection[str]) -> list[str]:
    """Return the tools that a text names and that are not `offered`, in the order of first mention."""
    return [name for name in dict.fromkeys(_TOOL.findall(text)) if name not in offered]
