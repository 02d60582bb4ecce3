"""The sliding window: making a history fit by rule, with every tool call still beside its result."""

from itertools import accumulate

import msgspec

from hermes_gateway.agent.session import size_of
from hermes_gateway.models.base import Function, Message, ToolCall

#: A message is never cut to fewer characters than this.
SHORTEST = 200


def slide(messages: list[Message], budget: int) -> list[Message]:
    """Cut the history to `budget` bytes, as far as the last user message and round of tools allow."""
    kept = _drop_oldest(messages, [at for at, each in enumerate(messages) if each.role == "user"], budget)
    kept = _cut_longest(kept, budget)
    # One turn with very many rounds: its question stays, and its earliest rounds go.
    rounds = [at for at, each in enumerate(kept) if each.role == "assistant"]
    if rounds and sum(map(size_of, kept)) > budget:
        question = kept[: rounds[0]]
        kept = question + _drop_oldest(kept, rounds, budget - sum(map(size_of, question)))
    return kept


def _drop_oldest(messages: list[Message], starts: list[int], budget: int) -> list[Message]:
    """Return the messages from the earliest of `starts` that fits, or else from the last."""
    before = [0, *accumulate(map(size_of, messages))]
    fitting = (start for start in starts if before[-1] - before[start] <= budget)
    return messages[next(fitting, starts[-1] if starts else 0) :]


def _cut_longest(messages: list[Message], budget: int) -> list[Message]:
    """Shorten the longest messages, step by step, until all fit the budget or none can be shorter."""
    longest = max(map(size_of, messages), default=0)
    kept = messages
    while sum(map(size_of, kept)) > budget and longest > SHORTEST:
        longest = max(SHORTEST, longest * 3 // 4)
        kept = [_cut(each, longest) for each in messages]
    return kept


def _cut_call(call: ToolCall, length: int) -> ToolCall:
    if len(text := call.function.arguments) <= length:
        return call
    # Arguments must stay a JSON object.
    stub = msgspec.json.encode({"cut to fit the context window": text[: length // 2]}).decode()
    return ToolCall(call.id, Function(call.function.name, stub))


def _cut(message: Message, length: int) -> Message:
    if message.tool_calls:
        calls = tuple(_cut_call(call, length) for call in message.tool_calls)
        message = msgspec.structs.replace(message, tool_calls=calls)
    if len(message.content or "") <= length:
        return message
    return msgspec.structs.replace(message, content=cut(message.content or "", length))


def cut(text: str, length: int) -> str:
    """Return the text's start and end, of `length` characters in all, with a marker between them."""
    if len(text) <= length:
        return text
    marker = f"\n[... {len(text) - length} characters cut to fit the context window ...]\n"
    return text[: length - length // 3] + marker + text[-(length // 3) :]
