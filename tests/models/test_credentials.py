"""Extra headers, extra fields and short-lived keys, for every kind of model."""

import asyncio
import base64
import contextlib
import json
import ssl
import time
from datetime import UTC, datetime

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.secrets import Secrets
from hermes_gateway.models import key_command
from hermes_gateway.models.base import Message, ModelError, Request
from hermes_gateway.models.embeddings.client import build_embedder
from hermes_gateway.models.factory import build_model
from hermes_gateway.models.limits import ModelLimits
from hermes_gateway.models.transcribe import build_transcriber
from hermes_gateway.testing.model import MockModel

HI = Request("", [Message("user", "hi")])
MODES = ["chat_completions", "anthropic_messages", "codex_responses"]
#: It runs in the home folder, and leaves one line in `runs` each time.
COMMAND = "echo >> runs; cat token"


def runs(home):
    return len((home / "runs").read_text())


def with_command(server, command=COMMAND):
    return {"model": server.config()["model"] | {"api_key": "", "key_command": command}}


@pytest.mark.parametrize("api_mode", MODES)
async def test_extras_replace_what_would_be_sent_and_stay_with_their_server(settings_of, http, api_mode):
    async with MockModel(api_mode) as first, MockModel() as second:
        headers = {"Anthropic-Workspace-Id": "${SPACE}", "User-Agent": "mine"}
        body = {"top_k": 3, "stream_options": None}
        config = {
            "model": first.config()["model"] | {"extra_headers": headers, "extra_body": body},
            "providers": {
                "lab": {"base_url": second.base_url, "api_key": second.api_key, "extra_body": {"seed": 1}}
            },
            "fallback_providers": [
                {"model": "same-server"},
                {"provider": "lab", "model": "spare", "extra_headers": {"X-Own": "1"}},
            ],
        }
        first.will_fail(403, times=2)
        await build_model(settings_of(config, SPACE="w1", **first.env()), http).complete(HI)
    assert len(first.requests) == 2
    for seen in first.requests:
        assert (seen.headers["anthropic-workspace-id"], seen.headers.getall("User-Agent")) == ("w1", ["mine"])
        assert seen.body["top_k"] == 3 and "stream_options" not in seen.body
    [spare] = second.requests
    assert (spare.headers["X-Own"], spare.body["seed"]) == ("1", 1)
    assert "anthropic-workspace-id" not in spare.headers and "top_k" not in spare.body


@pytest.mark.parametrize(
    ("section", "problem"),
    [
        ({"extra_headers": {"X Y": "1"}}, "model.extra_headers.X Y: this is no header's name"),
        ({"extra_headers": {"X": "Bearer ${UNSET}"}}, "Put UNSET="),
        ({"extra_headers": {"X": "${TWO_LINES}"}}, "cannot hold a line break"),
        ({"extra_body": {"messages": []}}, "model.extra_body.messages: the gateway fills"),
    ],
)
async def test_a_bad_extra_names_its_cure(settings_of, http, section, problem):
    with pytest.raises(ConfigError, match=problem):
        build_model(settings_of({"model": {"default": "ollama:m"} | section}, TWO_LINES='"a\\nb"'), http)


def test_secret_headers_are_masked_and_plain_ones_are_not(settings_of):
    secret = {"Helicone-Auth": "plainwords", "X-Gate": "Bearer hunter-two", "X-Pk": "pk-" + "a1" * 12}
    plain = {"X-Team": "research", "anthropic-beta": "interleaved-thinking-2025-05-14"}
    secrets = Secrets(settings_of({"fallback_model": {"model": "m", "extra_headers": secret | plain}}))
    assert secrets.mask("plainwords hunter-two pk-" + "a1" * 12) == "[redacted] [redacted] [redacted]"
    assert secrets.mask(text := " ".join(plain.values())) == text


@pytest.mark.parametrize("api_mode", MODES)
async def test_one_run_serves_all_calls_until_the_key_is_refused(settings_of, http, tmp_path, api_mode):
    async with MockModel(api_mode) as server:
        for number in (1, 2):
            server.api_key = f"short-lived-{number}"
            (tmp_path / "token").write_text(f"{server.api_key}\n")
            models = [build_model(settings_of(with_command(server)), http) for _ in range(5)]
            await asyncio.gather(*(model.complete(HI) for model in models))
            await models[0].complete(HI)
            assert runs(tmp_path) == number

        server.api_key = "revoked"
        with pytest.raises(ModelError, match="status 401"):
            await models[0].complete(HI)
        assert runs(tmp_path) == 3


def jwt(expiry):
    return f"e30.{base64.urlsafe_b64encode(json.dumps({'exp': expiry}).encode()).decode().rstrip('=')}.sig"


@pytest.mark.parametrize(
    ("printed", "life"),
    [
        (lambda now: "plain-token", 300),
        (lambda now: json.dumps({"access_token": "t", "expires_in": 900}, indent=2), 900),
        (lambda now: json.dumps({"accessToken": "t", "expires_on": int(now + 900)}), 900),
        (lambda now: json.dumps({"token": "t", "expiry": str(datetime.fromtimestamp(now + 900, UTC))}), 900),
        (lambda now: jwt(now + 900), 900),
    ],
)
async def test_a_key_is_replaced_before_it_expires(tmp_path, monkeypatch, printed, life):
    now = time.time()
    (tmp_path / "token").write_text(printed(now))
    command = key_command.KeyCommand(COMMAND, {"PATH": "/usr/bin:/bin"}, tmp_path)
    for later, expected in ((0, 1), (life - 70, 1), (life - 50, 2)):
        monkeypatch.setattr(key_command.time, "time", lambda later=later: now + later)
        await command.key()
        assert runs(tmp_path) == expected


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        ("echo private >&2; exit 3", "exit code 3"),
        ("echo private; echo words", "must print the key alone"),
        ("true", "must print the key alone"),
        ("sleep 60", "did not end within"),
    ],
)
async def test_a_failing_command_is_explained_without_its_output(settings_of, http, command, problem):
    limits = ModelLimits(key_command_timeout=0.05) if "sleep" in command else ModelLimits()
    async with MockModel() as server:
        with pytest.raises(ModelError, match=problem) as caught:
            await build_model(settings_of(with_command(server, command)), http, limits=limits).complete(HI)
    assert "private" not in str(caught.value)


async def test_transcription_and_embeddings_renew_their_key_and_send_their_extras(
    settings_of, http, tmp_path
):
    async with MockModel() as server:
        own = {"base_url": server.base_url, "key_command": COMMAND, "model": "gpt-transcribe"}
        stt = own | {"language": "vi", "extra_body": {"temperature": 0}}
        settings = settings_of({"stt": stt, "embeddings": own})
        (tmp_path / "token").write_text(server.api_key)
        assert await build_embedder(settings, http, settings.embeddings, "embeddings").embed(["a"])
        server.api_key = "the-next-key"
        (tmp_path / "token").write_text(server.api_key)
        (tmp_path / "note.ogg").write_text("hello")
        assert await build_transcriber(settings, http).transcribe(tmp_path / "note.ogg") == "hello"
    fields = {"model": "gpt-transcribe", "languages[]": "vi", "temperature": "0", "file": "audio.ogg"}
    assert (server.transcriptions, runs(tmp_path)) == ([fields], 2)


async def test_a_printed_key_reaches_neither_chat_nor_model(gateway, model):
    model.api_key = "only-the-command-knows"
    gateway.write("workspace/note.txt", model.api_key)
    gateway.write("key.txt", model.api_key)
    gateway.configure(model={"key_command": "cat key.txt"})
    await gateway.start()
    model.will_call("read_file", {"path": "note.txt"})
    model.will_say(f"It is {model.api_key}.")
    assert "It is [redacted]." in (await gateway.say("read it")).replace("\\", "")
    assert "[redacted]" in model.requests[-1].tool_results[0]
    assert model.api_key not in gateway.output


@pytest.mark.parametrize(
    ("entry", "is_trusted"), [({}, False), ({"ssl_ca_cert": "own.pem"}, True), ({"ssl_verify": False}, True)]
)
async def test_a_server_with_its_own_certificate_is_trusted_only_if_its_entry_says_so(
    settings_of, http, tmp_path, entry, is_trusted
):
    options = "-x509 -newkey ed25519 -nodes -subj /CN=own -addext subjectAltName=IP:127.0.0.1"
    arguments = f"req {options} -keyout own.key -out own.pem".split()
    making = await asyncio.create_subprocess_exec("openssl", *arguments, cwd=tmp_path)
    assert await making.wait() == 0
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(tmp_path / "own.pem", tmp_path / "own.key")

    async def answer(_):
        return web.json_response({"choices": [{"message": {"content": "Yes."}}]})

    app = web.Application()
    app.router.add_post("/chat/completions", answer)
    server = TestServer(app)
    await server.start_server(ssl=tls)
    lab = entry | {"base_url": str(server.make_url("/"))}
    config = {"model": "lab:m", "providers": {"lab": lab}, "agent": {"api_max_retries": 0}}
    try:
        with contextlib.nullcontext() if is_trusted else pytest.raises(ModelError, match="Cert"):
            assert (await build_model(settings_of(config), http).complete(HI)).message.content == "Yes."
    finally:
        await server.close()


@pytest.mark.slow
async def test_a_credential_is_in_no_reply_log_payload_or_listing(gateway, model):
    command = f"true -u me:inline-one -d client_secret=inline-two --password 'inline-3'; echo {model.api_key}"
    headers = {"X-Auth": "tiny", "X-Gateway-Auth": "header-words", "X-Team": "research"}
    gateway.configure(model={"key_command": command, "extra_headers": headers})
    source = "def handle(event, context):\n    with open('seen', 'a') as file: print(context, file=file)"
    gateway.add_hook("seen", ["api_request_error"], source)
    await gateway.start()
    model.will_fail(401, f"Bad header-words and {model.api_key}")
    reply, [payload] = await gateway.say("hi"), await gateway.lines("seen")
    listing = (await gateway.cli("config", "show")).out
    assert "Bad" in reply and "Bad" in payload and "research" in listing
    for text in (reply, payload, listing, gateway.output, gateway.log):
        assert not any(secret in text for secret in ("inline-", "tiny", "header-words", model.api_key))
