"""Patterns for the tokens by which a tool call in an answer's text is noticed."""

import re

#: MiniMax 3 writes this token before each of its tags.
MINIMAX = r"\]<\]minimax\[>\["
#: What some makers put before the names of their tags.
PREFIX = r"(?:\w{1,12}:|｜DSML｜ ?)?"
#: Tokens that stand around calls and say nothing else.
WRAPPER = (
    rf"</?{PREFIX}(?:tool_calls?|TOOLCALL|function_calls?)>|{MINIMAX}</?tool_call>|</?｜DSML｜ calls>"
    r"|<[|｜]?tool[_▁]calls?(?:[_▁]section)?(?:[_▁](?:begin|start|end))?[|｜]?>"
    r"|<\|python_tag\|>|\[TOOL_CALLS\]|\[(?:END_)?TOOL_REQUEST\]|<\|(?:START|END)_ACTION\|>"
)
#: How a call that is marked as one begins.
CALL_MARKER = rf"{WRAPPER}|<function=|<{PREFIX}invoke\b|<\|start\|>|<\|channel\|>"
#: How an answer begins that may be an unmarked call, or a call in a fence that is labelled as one.
OPENING_CALL = r"\s*+(?:\{|\[\s*+(?:\{|\w++\()|```tool_)"


def may_hold_call(text: str) -> bool:
    """Return whether the text could hold a call. This is quick, and spares most answers the parser."""
    return bool(re.match(rf"\s*+```|{OPENING_CALL}", text)) or (
        ("<" in text or "[" in text) and bool(re.search(CALL_MARKER, text))
    )


def has_own_notation(model: str) -> bool:
    """Return whether the model may write calls and reasoning into its text, in a notation of its own.

    Claude, GPT and Gemini do not, since only their makers serve them, and those parse both.
    """
    return not re.match(r"claude|gpt-\d|gemini", model.rpartition("/")[2])
