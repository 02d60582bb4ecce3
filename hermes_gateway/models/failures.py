"""What a server's refusal means, and what to tell the person."""

import email.utils
import re
import time
from collections.abc import Mapping
from typing import Any

import msgspec

from hermes_gateway import outside_json
from hermes_gateway.models.base import ContextOverflow, ImageRejected, ModelError

LONGEST_WAIT = 120.0

_OVERFLOW = (
    r"context_length_exceeded|exceed_context_size|maximum context length|prompt is too long"
    r"|exceeds the maximum number of tokens|maximum prompt length|input is too long"
    r"|(exceed|greater than|longer than)[^.]{0,40}(context (window|length|size|limit)|model token limit)"
)
_WINDOW = (
    r'"n_ctx": ?(\d+)|maximum (?:context|prompt) length is (\d+)|> (\d+) maximum|tokens allowed \((\d+)\)'
)
_NO_CREDIT = r"insufficient_quota|credit balance is too low"
#: For an error that follows HTTP 200 and gives no number of its own.
_STATUS_OF_TYPE = {"invalid_request_error": 400, "authentication_error": 401, "permission_error": 403}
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
        self.message = str(error.get("message") or error.get("detail") or "")
        code = error.get("code")
        in_body = code if isinstance(code, int) and 400 <= code < 600 else None
        self.status = status or in_body or _STATUS_OF_TYPE.get(str(error.get("type")), 500)

    def explain(self, name: str, api_key: str, had_images: bool = False) -> ModelError:
        status = self.status
        said = self.message or ("" if self.text.lstrip().startswith("<") else self.text)
        # A placeholder key such as "x" is no secret, and masking it would garble the text.
        said = " ".join((said.replace(api_key, "***") if len(api_key) >= 8 else said).split())[:300]
        text = f"The model {name} failed with status {status}{': ' if said else ''}{said.rstrip('.')}."
        if status != 429 and (re.search(_OVERFLOW, self.text, re.I) or (status == 413 and not had_images)):
            overflow = ContextOverflow(f"{text} Start a new conversation with /new.", status=status)
            if window := re.search(_WINDOW, self.text):
                overflow.limit = int(window[window.lastindex or 0])
            return overflow
        if re.search(_NO_CREDIT, self.text):
            return ModelError(f"{text} {_CURES[402]}", status=status)
        if had_images and (status in (400, 413, 415, 422) or (status != 429 and "image" in said.lower())):
            return ImageRejected(text, status=status)
        advice = self.headers.get("x-should-retry")
        retryable = advice == "true" if advice else status in (408, 409, 429) or status >= 500
        wait = _asked_wait(self.headers)
        return ModelError(
            f"{text} {_CURES.get(404 if status < 400 else status, '')}".rstrip(),
            status=status,
            retryable=retryable and (wait or 0) <= LONGEST_WAIT,
            wait=wait,
        )


def _error_in(body: bytes) -> dict[str, Any]:
    try:
        found = outside_json.decode(body)
    except msgspec.DecodeError:
        return {}
    if isinstance(found, list) and found:  # Gemini
        found = found[0]
    if isinstance(found, dict):
        found = found.get("error") or found
    return found if isinstance(found, dict) else {"message": found}


def _asked_wait(headers: Mapping[str, str]) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", value := headers.get(name, "")):
            return float(value) / per_second
    date = email.utils.parsedate_tz(value)
    return max(0.0, email.utils.mktime_tz(date) - time.time()) if date else None
