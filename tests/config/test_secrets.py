import json
import os
import random

import msgspec

from hermes_gateway.config.files.edit import set_env
from hermes_gateway.config.secrets import MASK, Secrets, scrubbed_environment
from hermes_gateway.platforms.registry import load_settings

CONFIG = """
model: {api_key: key-in-yaml, default: a-long-model-name}
providers: {local: {key_env: LOCAL_THING}}
my_plugin: {headers: {Authorization: Bearer in-a-header}, accessToken: camel-case-1, pin_password: 1234567890}
terminal: {env_passthrough: [GH_TOKEN]}
"""
ENV = """
TELEGRAM_BOT_TOKEN=12:bot-token
LOCAL_THING=named-by-key-env
DATABASE_URL=postgres://me:url-password@localhost/db
GH_TOKEN=passed-on-by-name
DB_PASSWORD=short
COPY=prefix-key-in-yaml
SSH_KEY=/usr/bin/env
KEYBOARD=a-long-layout
"""


def test_configured_secrets_are_masked_by_value_and_nothing_else_is(load):
    secrets = Secrets(load(CONFIG, ENV))
    hidden = "key-in-yaml in-a-header camel-case-1 1234567890 12:bot-token 12%3Abot-token named-by-key-env"
    assert set(secrets.mask(f"{hidden} url-password passed-on-by-name").split()) == {MASK}
    harmless = "a-long-model-name LOCAL_THING short /usr/bin/env a-long-layout localhost"
    assert secrets.mask(harmless) == harmless


def test_commands_see_only_the_secrets_passed_on_by_name(load):
    os.environ["NOTIFY_SOCKET"] = "/run/notify"
    names = set(scrubbed_environment(load(CONFIG, ENV)))
    assert {name for name in names if not name.startswith(("HERMES_", "PYTEST_"))} == {
        *("PATH", "HOME", "GH_TOKEN", "SSH_KEY", "KEYBOARD")
    }


def test_a_replaced_secret_stays_masked(load):
    secrets = Secrets(load("", "A_KEY=the-old-one"))
    secrets.update(load("", "A_KEY=the-new-one"))
    assert secrets.mask("the-old-one the-new-one") == f"{MASK} {MASK}"


def test_masked_json_stays_valid_when_a_secret_is_a_number(load):
    secrets = Secrets(load("", "PIN_PASSWORD=12345678"))
    masked = secrets.mask_json(b'{"at": 1123456789.5, "text": "it is 12345678"}')
    assert json.loads(masked) == {"at": 1123456789.5, "text": f"it is {MASK}"}


def test_any_secret_is_saved_exactly_and_masked_however_json_escapes_it(home):
    chance = random.Random(2)
    for _ in range(60):
        secret = "S" + "".join(chance.choices("ab\"'\\\n\t #${}=é中😀/", k=10)) + "E"
        set_env(home, "A_KEY", secret, load_settings)
        settings = load_settings(home)
        assert settings.environment["A_KEY"] == secret
        secrets = Secrets(settings)
        record = {"text": f"<{secret}>", "nested": json.dumps([secret])}
        for data in (msgspec.json.encode(record), json.dumps(record).encode()):
            assert json.loads(secrets.mask_json(data)) == {"text": f"<{MASK}>", "nested": f'["{MASK}"]'}
