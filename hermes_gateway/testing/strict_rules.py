"""Rules that some real servers have and others do not, for `MockModel.rules`.

Each refuses with the status and the kind of body that such a server is reported to send.
"""

import itertools
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from hermes_gateway.testing.model.script import Json, Seen, Step


@dataclass(frozen=True)
class Rule:
    """Which requests a server refuses, and how."""

    refuses: Callable[[Seen], bool]
    status: int
    body: Json

    def refusal(self) -> Step:
        headers = {"Content-Type": "application/json", "retry-after-ms": "1"}
        return Step(raw=json.dumps(self.body).encode(), status=self.status, headers=headers)

    def reworded(self, status: int, message: str) -> "Rule":
        """Return the same rule with another status and message, as an unknown server might send."""
        return replace(self, status=status, body=_error(message))


def _error(message: str, **fields: object) -> Json:
    return {"error": {"message": message, **fields}}


def _roles_are_out_of_order(seen: Seen) -> bool:
    pairs = set(itertools.pairwise(message["role"] for message in seen.messages))
    return not pairs.isdisjoint({("user", "user"), ("assistant", "assistant"), ("tool", "user")})


def _call_ids(seen: Seen) -> list[str]:
    return [call["id"] for message in seen.messages for call in message.get("tool_calls", ())]


#: The chat templates of Gemma and Mistral, as llama.cpp reports them.
ROLES_ALTERNATE = Rule(
    _roles_are_out_of_order,
    500,
    _error("Jinja Exception: Conversation roles must alternate user/assistant/user/assistant/...", code=500),
)
NO_SYSTEM_ROLE = Rule(lambda seen: bool(seen.system), 400, _error("System role not supported"))
#: Mistral accepts only call ids of nine letters and digits.
SHORT_CALL_IDS = Rule(
    lambda seen: not all(re.fullmatch("[A-Za-z0-9]{9}", each) for each in _call_ids(seen)),
    400,
    {"object": "error", "message": "Tool call id must be a-z, A-Z, 0-9, with a length of 9."},
)
#: Ollama refuses tools for a model that does not support them.
NO_TOOLS = Rule(lambda seen: bool(seen.tools), 400, _error("library/gemma:2b does not support tools"))
NO_CALLS_IN_HISTORY = Rule(
    lambda seen: bool(_call_ids(seen)), 400, _error("Only user and assistant roles are supported!")
)
#: OpenRouter, once another upstream serves the same model. The cause is JSON inside a string.
NO_OLD_REASONING = Rule(
    lambda seen: any(each.keys() & {"reasoning_content", "reasoning_details"} for each in seen.messages),
    400,
    _error(
        "Provider returned error",
        code=400,
        metadata={"raw": json.dumps(_error("The encrypted content could not be verified."))},
    ),
)


def content_filter(phrase: str) -> Rule:
    """Return DeepSeek's refusal of any request that holds `phrase`. It does not say what it objects to."""
    return Rule(lambda seen: phrase in json.dumps(seen.body), 400, _error("Content Exists Risk"))


def tokens_per_minute(limit: int) -> Rule:
    """Return OpenAI's refusal of a request that is larger than the account may send in a minute."""
    message = (
        f"Request too large for this model on tokens per min (TPM): Limit {limit}, Requested {limit + 1}. "
        "The input or output tokens must be reduced in order to run successfully."
    )
    return Rule(lambda seen: seen.tokens > limit, 429, _error(message, code="rate_limit_exceeded"))
