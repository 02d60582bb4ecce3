"""Reasoning that a server leaves in the answer's text, between tags.

Only a block that opens the answer is reasoning. Later in the text, a tag is what the model writes about.
Some chat templates put the opening tag into the prompt, so that the answer holds only the closing one.
"""

import re
from collections.abc import Sequence

from hermes_gateway.models.base import MESSAGE_INFO, Message
from hermes_gateway.models.tool_calls.code_spans import outside_code

_NAME = r"(?:\w{1,12}:)?(?:think|thinking|thought|thoughts|reasoning|reasoning_scratchpad)"
_OPENING = re.compile(
    rf"\s*+(<(?P<name>{_NAME})>|◁think▷|\[THINK\]|<\|begin_of_thought\|>|<\|START_THINKING\|>"
    r"|<\|channel>thought|<\|channel\|>analysis<\|message\|>)",
    re.I,
)
#: For the opening tags that are not XML.
_CLOSING_OF = {
    "◁think▷": "◁/think▷",
    "[think]": "[/think]",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|start_thinking|>": "<|end_thinking|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|end|>",
}
#: The header with which gpt-oss begins its answer proper, the line that small models copy from the
#: user's message, and blank lines.
_BEFORE_ANSWER = re.compile(
    r"(?:\s*+(?:<\|start\|>assistant)?<\|channel\|>final<\|message\|>)?" rf"(?:\s*+{MESSAGE_INFO})?(?:\s*\n)?"
)
_LONGEST_TAG = 40

#: The closing tags that count without an opening one.
CLOSING_TAG = r"</(?:\w{1,12}:)?think(?:ing)?>|◁/think▷|\[/THINK\]"
_CLOSING = re.compile(CLOSING_TAG)
#: What shows that a tag is a word in a sentence: a space or a quotation mark `>` before it on its line,
#: or punctuation or a word in lower case after it.
_BEFORE_MENTION = re.compile(r"\A>|[^\s.!?。！？…][ \t]+\Z")
_AFTER_MENTION = re.compile(
    r"""[ \t]+[a-z]|[,.;:)…，。、）」”]|(?:\*\*|["'])[\s,.]| ?(?:标签|标记|タグ|태그)"""
)
_CHINESE_OR_JAPANESE = re.compile(r"[\u3040-\u9fff]{2}")


def without_tags(reasoning: str) -> str:
    return re.sub(rf"</?{_NAME}>", "", reasoning, flags=re.I)


def opens_with_reasoning(text: str) -> bool:
    return bool(_OPENING.match(text))


def skip_reasoning(text: str) -> tuple[str, str]:
    """Returns the answer that follows any opening blocks of reasoning, and an empty string.

    If a block is not closed yet, returns no answer, and a short text that stands for the block so far.
    """
    at = 0
    while opening := _OPENING.match(text, at):
        if not (closing := _closing_of(opening)):
            return "", opening[1] + text[max(opening.end(), len(text) - _LONGEST_TAG) :]
        at = closing.end() + len(closing["spaces"])
    return _BEFORE_ANSWER.sub("", text[at:], count=1), ""


def without_opening_reasoning(text: str, conversation: Sequence[Message]) -> str:
    """Return a whole answer without its opening reasoning, unless it only writes about the tags."""
    if opening := _OPENING.match(text):
        closing = _closing_of(opening)
        if _AFTER_MENTION.match(text, opening.end()) and (not closing or _is_mention(closing)):
            return text
        # Models write <think> of their own accord, but a tag such as <reasoning> may have been asked for.
        if opening["name"] and "think" not in opening[1].lower() and _was_given(opening[1], conversation):
            return text
    return skip_reasoning(text)[0]


def after_unopened_reasoning(
    text: str, conversation: Sequence[Message] = (), *, is_expected: bool = False
) -> str | None:
    """What follows a closing tag that has no opening one, or None if no such tag ends any reasoning.

    `is_expected` says that this model's last answers had such a tag. Otherwise any sign that the tag is
    the answer's subject keeps the text whole, as showing reasoning does less harm than losing an answer.
    """
    if opens_with_reasoning(text):
        return None
    for closing in outside_code(_CLOSING, text):
        is_mention = _is_mention(closing)
        if not is_expected:
            was_opened = closing[0].replace("/", "") in text[: closing.start()]
            if is_mention or was_opened or _was_given(closing[0], conversation):
                return None
        if not is_mention:
            return text[closing.end() :].lstrip(" \t")
    return None


def _closing_of(opening: re.Match[str]) -> re.Match[str] | None:
    tag = f"</{opening['name']}>" if opening["name"] else _CLOSING_OF[opening[1].casefold()]
    closing = re.compile(rf"{re.escape(tag)}(?=(?P<spaces>[ \t]*))", re.I)
    return closing.search(opening.string, opening.end())


def _is_mention(tag: re.Match[str]) -> bool:
    """Whether a closing tag is part of a sentence, a quotation or indented code."""
    line = tag.string[max(tag.start() - 500, 0) : tag.start()].rpartition("\n")[2]
    after = tag.string[tag.end() : tag.end() + _LONGEST_TAG]
    return bool(
        _BEFORE_MENTION.search(line)
        or _AFTER_MENTION.match(after)
        or _CHINESE_OR_JAPANESE.fullmatch(line[-1:] + after[:1])
        or (line.startswith("    ") and after.startswith("\n    "))
    )


def _was_given(tag: str, conversation: Sequence[Message]) -> bool:
    """Whether the person or a tool has shown the model this tag."""
    return any(it.role != "assistant" and tag in (it.content or "") for it in conversation)
