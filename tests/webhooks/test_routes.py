import random

import pytest
from multidict import CIMultiDict

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.platforms import PlatformSettings
from hermes_gateway.markdown import to_spans
from hermes_gateway.platforms.webhook.request import is_authentic, payload_of
from hermes_gateway.platforms.webhook.routes import WebhookSettings, read_route
from hermes_gateway.platforms.webhook.template import MAX_VALUE_LENGTH, as_markdown, fill


def route(written, secret="shared", name="ci"):
    platform = PlatformSettings("webhook", locations={"routes": "config.yaml:4"})
    return read_route(platform, WebhookSettings({name: written}, secret=secret), name)


def test_githubs_published_example_verifies():
    signature = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    headers = CIMultiDict({"x-hub-signature-256": signature})
    assert is_authentic(headers, b"Hello, World!", "It's a Secret to Everybody")
    assert not is_authentic(headers, b"Hello, World?", "It's a Secret to Everybody")


def test_bodies_as_people_send_them():
    form = "application/x-www-form-urlencoded"
    assert payload_of(b'{"a": "1&2"}', form) == payload_of(b"a=1%262", form) == {"a": "1&2"}
    assert payload_of(b'\xef\xbb\xbf{"a": 1}\r\n', "text/plain") == {"a": 1}
    assert payload_of(b"", "application/json") == payload_of(b"", form) == {}


def test_a_route_falls_back_to_shared_settings_and_names_its_chats():
    assert (route(None).secret, route({"Secret": "own"}).secret, route({}).targets) == ("shared", "own", [""])
    written = {
        "deliver": ["telegram", "feishu:oc_1", "log", "discord:"],
        "deliver_extra": {"chat_id": -100, "thread_id": 7},
    }
    assert route(written).targets == ["telegram:-100:7", "feishu:oc_1", "discord:"]


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ({}, "config.yaml:4: routes.ci.secret is missing"),
        ({"secret": "${UNSET}"}, "placeholder"),
        ({"secret": "s", "filters": [{"field": "a"}]}, "routes.ci.filters is not supported"),
        ({"secret": "s", "deliver_only": True, "deliver": "log"}, "must name a chat"),
        ({"secret": "s", "rate_limit": 0}, "at least 1"),
    ],
)
def test_a_route_that_would_do_the_wrong_thing_is_refused(written, words):
    with pytest.raises(ConfigError, match=words):
        route(written, secret="")


def test_a_template_is_filled_in_one_pass():
    payload = {"a": {"b": [{"c": "{secret}"}, None]}, "secret": "x", "long": "y" * (MAX_VALUE_LENGTH + 5)}
    text, missing = fill(
        '{__event__} {a.b.0.c}|{a.b.1}|{a.b.0}|{a.b.x}|{secret.__class__} {"k": 1}', payload, "push", str
    )
    assert text == 'push {secret}||{"c":"{secret}"}|{a.b.x}|{secret.__class__} {"k": 1}'
    assert missing == ["a.b.x", "secret.__class__"]
    assert fill("{long}", payload, "", str)[0].endswith("y… (5 more characters)")


@pytest.mark.parametrize("seed", range(3))
def test_a_value_in_a_plain_message_shows_as_it_was_sent(seed):
    rng = random.Random(seed)
    pieces = [
        *"*_`[]()<>~|\\#-+=!&;.1a字 ",
        "&amp;",
        "https://a.bc",
        "\nx",
        "\n#",
        "\n-",
        "\n+ x",
        "\n1) x",
        "\n>",
    ]
    for _ in range(300):
        value = "x" + "".join(rng.choices(pieces, k=rng.randint(1, 8))).replace(" \n", "\n") + "x"
        [(text, spans)] = to_spans(as_markdown(value), 4096)
        assert (text.split(), spans) == (value.split(), [])
