"""Reading the cause, the wait and the size limit out of a server's error."""

import json

import pytest

from hermes_gateway.models.base import ContextOverflow
from hermes_gateway.models.failures import Refusal

KEY = "sk-0123456789"
INNER = json.dumps({"type": "error", "error": {"message": f"Bad signature for {KEY}."}})


def explained(body, status=400, headers=None):
    return Refusal(json.dumps(body).encode(), status, headers).explain("m", KEY)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (
            {"error": {"message": "Provider returned error", "metadata": {"raw": INNER}}},
            "Provider returned error: Bad signature for ***",
        ),
        ({"error": {"message": "Flagged", "metadata": {"reasons": ["hate"]}}}, "Flagged: hate"),
        (
            {"error": {"message": f"ProxyError - {INNER}. Group=a"}},
            "ProxyError: Bad signature for ***: Group=a",
        ),
        ([{"error": {"message": "Invalid", "details": [{"description": "No enum"}]}}], "Invalid: No enum"),
        ({"detail": [{"loc": ["body"], "msg": "Field required"}]}, "Field required"),
        ({"error": "Bad Request", "message": "No such tool"}, "No such tool: Bad Request"),
        ({"error": {"message": "Same.", "innererror": {"message": "Same"}}}, "Same"),
        ({"error": {"message": 'Got {"a": 1} for {b}'}}, 'Got {"a": 1} for {b}'),
        ({"error": {"message": "<tool> is no role"}}, "<tool> is no role"),
        ({"error": {"message": "Failed", "metadata": {"raw": "<html>Bad gateway</html>"}}}, "Failed"),
    ],
)
def test_the_innermost_cause_is_shown(body, cause):
    assert str(explained(body)) == f"The model m failed with status 400: {cause}."


@pytest.mark.parametrize(
    ("body", "wait"),
    [
        ([{"error": {"details": [{"retryDelay": "12s"}]}}], 12),
        ({"error": {"metadata": {"raw": json.dumps({"retryDelay": "1.5s"}, indent=2)}}}, 1.5),
        ({"error": "Please try again in 20ms."}, 0.02),
        ({"error": "tokens per min (TPM): Limit 90, Used 80, Requested 20. Try again in 1m30.5s."}, 90.5),
        ({"error": "Please retry after 20 seconds."}, 20),
        ({"error": "Wait 2 minutes"}, 120),
        ({"retry_after": 7}, 7),
        ({"error": "Try again in a while, or send 5 messages"}, None),
    ],
)
def test_a_wait_in_the_body_is_obeyed(body, wait):
    error = explained(body, 429)
    assert (error.wait, error.retryable) == (wait, True)


def test_a_header_comes_before_the_body_and_a_long_wait_is_told():
    assert explained({"retry_after": 7}, 429, {"retry-after": "3"}).wait == 3
    error = explained({"error": "Please try again in 1h2m3s"}, 429)
    assert not error.retryable and str(error).endswith("Try again in 63 minutes.")


@pytest.mark.parametrize(
    ("status", "message", "limit"),
    [
        (429, "Request too large for m on tokens per min (TPM): Limit 30000, Requested 31538.", 30000),
        (413, "Request too large for m on tokens per minute (TPM): Limit 6000, Requested 9000", 6000),
        (429, "Request too large.", None),
        (400, json.dumps({"error": {"type": "exceed_context_size_error", "n_ctx": 4096}}), 4096),
    ],
)
def test_a_request_that_is_too_large_is_shortened_and_not_repeated(status, message, limit):
    error = explained({"error": {"message": message}}, status)
    assert isinstance(error, ContextOverflow) and (error.limit, error.retryable) == (limit, False)


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (400, {"message": "Your credit balance is too low to access the Anthropic API."}),
        (400, {"message": "You have reached your specified API usage limits."}),
        (400, {"message": "API key not valid. Please pass a valid API key."}),
        (400, {"message": "Incorrect API key provided."}),
        (403, {"message": "Key limit exceeded."}),
        (None, {"type": "overloaded_error", "message": "Overloaded"}),
        (None, {"type": "rate_limit_error", "message": "Slow down."}),
        (None, {"code": "rate_limit_exceeded", "message": "Slow down."}),
        (None, {"code": "insufficient_quota", "message": "Check your plan."}),
        (522, {"message": "Connection timed out"}),
    ],
)
@pytest.mark.parametrize("had_images", [False, True])
def test_trouble_with_the_account_or_the_service_is_no_refusal(status, error, had_images):
    refusal = Refusal(json.dumps({"error": error}).encode(), status)
    assert not refusal.explain("m", KEY, had_images).may_be_refusal


def test_a_proxy_whose_server_is_down_has_refused_nothing():
    assert not Refusal(b"<html>502 Bad Gateway</html>", 502).explain("m", KEY).may_be_refusal
    assert explained({"error": {"message": "Provider returned error"}}, 502).may_be_refusal


def test_an_error_that_only_quotes_such_words_may_be_a_refusal():
    error = {"message": "Flagged", "metadata": {"flagged_input": "Why is my API key not valid?"}}
    assert explained({"error": error}, 403).may_be_refusal
