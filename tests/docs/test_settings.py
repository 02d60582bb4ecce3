import importlib
import typing

import msgspec
import pytest
import yaml

from hermes_gateway.config.loader import DERIVED
from hermes_gateway.config.options import read_options
from hermes_gateway.config.paths import Home
from hermes_gateway.config.settings import Settings
from hermes_gateway.extensions.loaders.folders import Manifest
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.platforms.webhook.routes import Route, WebhookSettings, read_route
from tests.docs.manual import PAGES, ROOT, blocks, words_in_code

ENV = """
TELEGRAM_BOT_TOKEN=1:made-up
DISCORD_BOT_TOKEN=made-up
WEBHOOK_SECRET=made-up
TRACKER_TOKEN=made-up
"""
EXAMPLES = [block for block in blocks("yaml") if block.file in ("", "config.yaml")]
ADAPTER_OPTIONS = {
    "telegram": "telegram.options",
    "discord": "discord.adapter",
    "feishu": "feishu.options",
    "dingtalk": "dingtalk.adapter",
}
#: Fields that the loader fills in, and one that a service inherits and has no use for.
NOT_KEYS = {
    ("embeddings", "api_mode"),
    *((name,) for name in DERIVED),
    ("platforms", "*", "name"),
    ("platforms", "*", "locations"),
    ("mcp_servers", "*", "problem"),
}


def options_of(platform):
    return importlib.import_module(f"hermes_gateway.platforms.{ADAPTER_OPTIONS[platform]}").Options


def is_struct(kind):
    return isinstance(kind, type) and issubclass(kind, msgspec.Struct)


def keys_of(kind, path=()):
    """The path of every setting. `*` stands for a name or a position."""
    if is_struct(kind) and kind.__module__.startswith("hermes_gateway.config"):
        for field in msgspec.structs.fields(kind):
            if (key := (*path, field.name)) not in NOT_KEYS:
                yield key
                yield from keys_of(field.type, key)
    elif typing.get_origin(kind) in (dict, tuple):
        for inner in typing.get_args(kind):
            yield from keys_of(inner, (*path, "*"))


def unknown_keys(written, known, path=()):
    """The loader accepts any key, since extensions keep their own in the file."""
    names = {key[len(path)] for key in known if key[: len(path)] == path and key != path}
    if not names or not isinstance(written, dict | list):
        return
    for key, value in written.items() if isinstance(written, dict) else enumerate(written):
        if "*" in names or key in names:
            yield from unknown_keys(value, known, (*path, "*" if "*" in names else key))
        else:
            yield (*path, key)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda block: block.page.stem)
def test_an_example_of_config_yaml_loads_without_a_warning(example, tmp_path):
    settings = load_settings(Home(tmp_path), config_text=example.text, env_text=ENV)
    assert settings.warnings == ()
    assert not any(server.problem for server in settings.mcp_servers.values())
    known = {*keys_of(Settings), ("platforms", "*", "free_response_channels")}
    assert list(unknown_keys(yaml.safe_load(example.text), known)) == []
    for name in settings.platforms.keys() & ADAPTER_OPTIONS:
        read_options(platform := settings.platforms[name], options_of(name))
        assert platform.extra.keys() <= set(options_of(name).__struct_fields__)
    if webhook := settings.platforms.get("webhook"):
        shared = read_options(webhook, WebhookSettings)
        for name, written in shared.routes.items():
            read_route(webhook, shared, name)
            assert written.keys() <= set(Route.__struct_fields__)


def test_every_setting_is_on_a_page_that_names_its_section():
    pages = [words_in_code(page) for page in PAGES]
    missing = [key for key in keys_of(Settings) if not any({key[0], key[-1]} <= words for words in pages)]
    assert missing == []


@pytest.mark.parametrize("platform", ADAPTER_OPTIONS)
def test_every_option_of_an_adapter_is_on_its_page(platform):
    variables = {f"{platform}_{name}".upper() for name in options_of(platform).__struct_fields__}
    assert variables - words_in_code(ROOT / f"docs/reference/platforms/{platform}.md") == set()


@pytest.mark.parametrize(
    ("kind", "page"),
    [(WebhookSettings, "platforms/webhooks"), (Route, "platforms/webhooks"), (Manifest, "hooks")],
)
def test_every_key_of_a_route_and_a_hook_is_on_its_page(kind, page):
    assert set(kind.__struct_fields__) - words_in_code(ROOT / f"docs/reference/{page}.md") == set()
