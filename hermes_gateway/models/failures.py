"""What a server's refusal means, and what to tell the person."""

import email.utils
import itertools
import math
import re
import time
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from hermes_gateway import outside_json
from hermes_gateway.models.base import ContextOverflow, ImageRejected, ModelError

LONGEST_WAIT = 120.0
LONGEST_CAUSE = 400

_OVERFLOW = (
    r"context_length_exceeded|exceed_context_size|maximum context length|prompt is too long"
    r"|exceeds the maximum number of tokens|maximum prompt length|input is too long"
    r"|(exceed|greater than|longer than)[^.]{0,40}(context (window|length|size|limit)|model token limit)"
)
_WINDOW = (
    r'"n_ctx\\*": ?(\d+)|maximum (?:context|prompt) length is (\d+)|> (\d+) maximum|tokens allowed \((\d+)\)'
)
_TOO_LARGE = "request too large"
_TOKEN_RATE = r"tokens per min.{0,20}Limit (\d{1,12}),(?: Used \d+,)? Requested ~?(\d{1,12})"
_DURATION = r"(\d{1,9}(?:\.\d+)?) ?(ms|milliseconds?|seconds?|secs?|s|minutes?|mins?|m|hours?|h)(?![a-z])"
_SECONDS = {"ms": 0.001, "mil": 0.001, "s": 1, "m": 60, "h": 3600}
_WAIT = (
    rf"(?:retry|try again|wait)[ _-]?(?:delay|after|in|for)?\W{{1,8}}(?P<duration>(?:{_DURATION} ?)+)"
    r'|retry[_-]?after(?:_seconds)?\\*": ?(?P<seconds>\d{1,9}(?:\.\d+)?)'
)
#: Where errors keep their words, or another error.
_MESSAGE_KEYS = (
    *("message", "msg", "error", "errors", "detail", "details", "description"),
    *("metadata", "raw", "reasons", "innererror", "cause"),
)
#: Trouble with the account, which some servers send with status 400 or 403, by the status that fits it.
_ACCOUNT_PROBLEMS = {
    401: r"invalid_api_key|API key not valid|(incorrect|invalid) API key",
    402: r"insufficient_quota|credit balance is too low|API usage limits|key limit exceeded",
}
#: For an error that follows HTTP 200 and gives no number of its own, by its code or its type.
_STATUS_OF_KIND = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "insufficient_quota": 429,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "overloaded_error": 529,
}
_CURES = {
    401: "Check the API key in .env, or model.api_key.",
    402: "Add credit to the account.",
    403: "Check that the API key may use this model.",
    404: "Check the model's name and base_url in config.yaml.",
    429: "Try again in a while.",
}


class Refusal(Exception):
    """An error as the server sent it. `status` is None when it came inside a successful response."""

    def __init__(self, body: bytes, status: int | None = None, headers: Mapping[str, str] | None = None):
        self.text = body[:20_000].decode(errors="replace")
        self.headers = headers or {}
        error = _error_in(body)
        self.message = ": ".join(_causes(error))
        code = error.get("code")
        in_body = code if isinstance(code, int) and 400 <= code < 600 else None
        self._kinds = str(code), str(error.get("type"))
        of_kind = next((_STATUS_OF_KIND[kind] for kind in self._kinds if kind in _STATUS_OF_KIND), 500)
        self.status = status or in_body or of_kind

    def explain(self, name: str, api_key: str, had_images: bool = False) -> ModelError:
        """Return the error to raise: its kind, whether to retry, and a text with the key masked."""
        status = self.status
        cause = self.message or ("" if self.text.lstrip().startswith("<") else self.text)
        # A placeholder key such as "x" is no secret, and masking it would garble the text.
        if len(api_key) >= 8:
            cause = cause.replace(api_key, "***")
        cause = " ".join(cause.split())[:LONGEST_CAUSE]
        text = f"The model {name} failed with status {status}{': ' if cause else ''}{cause.rstrip('.')}."
        if overflow := self._overflow(text, had_images):
            return overflow
        if problem := self._account_problem():
            return ModelError(text, cure=_CURES[problem], status=status, is_unavailable=True)
        if had_images and (status in (400, 413, 415, 422) or (status != 429 and "image" in cause.lower())):
            return ImageRejected(text, status=status)
        advice = self.headers.get("x-should-retry")
        retryable = advice == "true" if advice else status in (408, 409, 429) or status >= 500
        wait = _asked_wait(self.headers)
        wait = _wait_in_body(self.text) if wait is None else wait
        cure = _CURES.get(404 if status < 400 else status, "")
        if retryable and wait and wait > LONGEST_WAIT:
            retryable, cure = False, f"Try again in {math.ceil(wait / 60):,} minutes."
        # A router explains its 502 in JSON. Any other comes from a proxy whose server is down.
        is_down = status == 502 and not self.message
        return ModelError(
            text, cure=cure, status=status, retryable=retryable, wait=wait, is_unavailable=is_down
        )

    def _account_problem(self) -> int | None:
        """Return 401 for a bad key, 402 for empty credit, and otherwise None."""
        if self.status == 429 and "insufficient_quota" in self.text:
            return 402
        # Only the start is read, because the rest of an error may quote the conversation.
        words = " ".join((*self._kinds, self.message[:150]))
        return next(
            (kind for kind, known in _ACCOUNT_PROBLEMS.items() if re.search(known, words, re.I)), None
        )

    def _overflow(self, text: str, had_images: bool) -> ContextOverflow | None:
        """Return the error for a request that is too long, or None for any other refusal."""
        rate = re.search(_TOKEN_RATE, self.text, re.I)
        if rate and int(rate[2]) > int(rate[1]):
            # It is more than may be sent in a whole minute, so no wait helps.
            limit = int(rate[1])
        elif re.search(_TOO_LARGE if self.status == 429 else _OVERFLOW, self.text, re.I) or (
            self.status == 413 and not had_images
        ):
            window = re.search(_WINDOW, self.text)
            limit = int(window[window.lastindex or 0]) if window else 0
        else:
            return None
        overflow = ContextOverflow(text, cure="Start a new conversation with /new.", status=self.status)
        overflow.limit = limit or None
        return overflow


def _error_in(body: bytes) -> dict[str, Any]:
    try:
        found = outside_json.decode(body)
    except msgspec.DecodeError:
        return {}
    if isinstance(found, list) and found:  # Gemini
        found = found[0]
    if isinstance(found, dict) and isinstance(found.get("error"), dict):
        found = found["error"]
    return found if isinstance(found, dict) else {"message": found}


def _causes(error: dict[str, Any]) -> list[str]:
    """Return the messages in an error from the outermost inwards, each once."""
    causes: list[str] = []
    for message in itertools.islice(_messages_in(error, depth=10), 12):
        if (message := message.strip().rstrip(".:")) and not any(message in each for each in causes):
            causes.append(message)
    return causes


def _messages_in(value: object, depth: int) -> Iterator[str]:
    """Yield the texts in an error. Proxies wrap the provider's error in theirs, often as JSON in a string."""
    if depth == 0:
        return
    if isinstance(value, dict):
        value = [value[key] for key in _MESSAGE_KEYS if key in value]
    if isinstance(value, list):
        for each in value:
            yield from _messages_in(each, depth - (not isinstance(each, str)))
    elif isinstance(value, str) and not re.match(r"\s*<(!doctype|html)", value, re.I):
        start, end = value.find("{"), value.rfind("}") + 1
        wrapped = _error_in(value[start:end].encode()) if 0 <= start < end else {}
        if inner := list(_messages_in(wrapped, depth - 1)):
            yield from (value[:start].rstrip(" -[\n"), *inner, value[end:].lstrip(" .]\n"))
        else:
            yield value


def _wait_in_body(text: str) -> float | None:
    """Return the seconds that a text such as `"retryDelay": "12s"` or "try again in 1m30s" asks for."""
    if not (found := re.search(_WAIT, text, re.I)):
        return None
    if found["seconds"]:
        return float(found["seconds"])
    parts = re.findall(_DURATION, found["duration"].lower())
    return sum(float(number) * _SECONDS.get(unit[:3], _SECONDS[unit[0]]) for number, unit in parts)


def _asked_wait(headers: Mapping[str, str]) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", value := headers.get(name, "")):
            return float(value) / per_second
    date = email.utils.parsedate_tz(value)
    # The date is by the server's clock, and ours may be wrong.
    sent = email.utils.parsedate_tz(headers.get("date"))
    now = email.utils.mktime_tz(sent) if sent else time.time()
    return max(0.0, email.utils.mktime_tz(date) - now) if date else None
