"""What a request proves and what it says, by the conventions of the services that send webhooks."""

import hmac
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl

from hermes_gateway import outside_json

_EVENT_HEADERS = ("X-GitHub-Event", "X-GitLab-Event")
_ID_HEADERS = ("X-GitHub-Delivery", "Idempotency-Key", "X-Request-ID")
_LONGEST_LABEL = 200


def is_authentic(headers: Mapping[str, str], body: bytes, secret: str) -> bool:
    signature = hmac.digest(secret.encode(), body, "sha256").hex()
    scheme, _, token = headers.get("Authorization", "").partition(" ")
    proofs = (
        (headers.get("X-Hub-Signature-256", "").lower(), f"sha256={signature}"),
        (headers.get("X-Webhook-Signature", "").lower(), signature),
        (token.strip() if scheme.lower() == "bearer" else "", secret),
        (headers.get("X-GitLab-Token", ""), secret),
    )
    return any(hmac.compare_digest(given.encode(errors="replace"), right.encode()) for given, right in proofs)


def payload_of(body: bytes, content_type: str) -> Any:
    """Decode a body of JSON or a form. Raise `ValueError` or `RecursionError` if it is neither."""
    # `curl -d` labels JSON as a form too.
    if content_type == "application/x-www-form-urlencoded" and not body.lstrip().startswith((b"{", b"[")):
        form = dict(parse_qsl(body.decode(errors="replace"), max_num_fields=1000, strict_parsing=bool(body)))
        # GitHub's default content type.
        return outside_json.decode(form["payload"]) if "payload" in form else form
    return outside_json.decode(body.removeprefix(b"\xef\xbb\xbf").strip() or b"{}")


def event_of(headers: Mapping[str, str], payload: Any) -> str:
    in_payload = payload.get("event_type") if isinstance(payload, dict) else None
    return _label(_first(headers, _EVENT_HEADERS) or (in_payload if isinstance(in_payload, str) else ""))


def delivery_id_of(headers: Mapping[str, str]) -> str:
    return _label(_first(headers, _ID_HEADERS))


def _first(headers: Mapping[str, str], names: tuple[str, ...]) -> str:
    return next(filter(None, map(headers.get, names)), "")


def _label(text: str) -> str:
    return text[:_LONGEST_LABEL].encode(errors="backslashreplace").decode()
