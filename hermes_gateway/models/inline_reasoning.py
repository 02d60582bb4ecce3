"""Reasoning that a server leaves in the answer's text, between tags.

Only a block that opens the answer is reasoning. Later in the text, a tag is what the model writes about.
Some chat templates put the opening tag into the prompt, so that the answer holds only the closing one.
"""

import re

from hermes_gateway.models.base import MESSAGE_INFO
from hermes_gateway.models.code_spans import first_outside_code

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
#: Reasoning ends with a line or a sentence, or touches its tag. A tag that is mentioned follows a space.
_END_OF_REASONING = re.compile(r"(?:\A|\n|[.!?。！？…])[ \t]*\Z|[\w)*]\Z")


def opens_with_reasoning(text: str) -> bool:
    return bool(_OPENING.match(text))


def skip_reasoning(text: str) -> tuple[str, str]:
    """Returns the answer that follows any opening blocks of reasoning, and an empty string.

    If a block is not closed yet, returns no answer, and a short text that stands for the block so far.
    """
    at = 0
    while opening := _OPENING.match(text, at):
        closing = f"</{opening['name']}>" if opening["name"] else _CLOSING_OF[opening[1].casefold()]
        closed = re.compile(rf"{re.escape(closing)}[ \t]*", re.I).search(text, opening.end())
        if not closed:
            return "", opening[1] + text[max(opening.end(), len(text) - _LONGEST_TAG) :]
        at = closed.end()
    return _BEFORE_ANSWER.sub("", text[at:], count=1), ""


def after_unopened_reasoning(text: str) -> str | None:
    """What follows a closing tag that has no opening one, or None if no such tag ends any reasoning."""
    closing = first_outside_code(_CLOSING, text)
    if not closing or opens_with_reasoning(text):
        return None
    before = text[: closing.start()]
    if closing[0].replace("/", "") in before or not _END_OF_REASONING.search(before[-_LONGEST_TAG:]):
        return None
    return text[closing.end() :].lstrip(" \t")
