"""Patterns for the tokens by which a tool call in an answer's text is noticed."""

#: What some makers put before the names of their tags.
PREFIX = r"(?:\w{1,12}:|｜DSML｜)?"
#: Tokens that stand around calls and say nothing else.
WRAPPER = (
    rf"</?{PREFIX}(?:tool_calls?|TOOLCALL|function_calls?)>"
    r"|<[|｜]?tool[_▁]calls?(?:[_▁]section)?(?:[_▁](?:begin|start|end))?[|｜]?>"
    r"|<\|python_tag\|>|\[TOOL_CALLS\]|\[(?:END_)?TOOL_REQUEST\]"
)
#: How a call that is marked as one begins.
CALL_MARKER = rf"{WRAPPER}|<function=|<{PREFIX}invoke\b|<\|start\|>|<\|channel\|>"
#: How an answer begins that may be an unmarked call, or a call in a fence that is labelled as one.
OPENING_CALL = r"\s*+(?:\{|\[\s*+(?:\{|\w++\()|```tool_)"
