import json

import pytest

from hermes_gateway.config.paths import Home
from hermes_gateway.models.factory import build_model
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.system import net
from hermes_gateway.testing.model import MockModel


@pytest.fixture
async def http():
    async with net.open_session() as session:
        yield session


@pytest.fixture
def settings_of(tmp_path, monkeypatch):
    """Settings from the text of config.yaml and the variables of .env, and no other variable."""
    monkeypatch.setattr("hermes_gateway.config.loader.inherited_environment", dict)

    def load(config="", **env):
        text = config if isinstance(config, str) else json.dumps(config)
        env_text = "".join(f"{key}={value}\n" for key, value in env.items())
        return load_settings(Home(tmp_path), config_text=text, env_text=env_text)

    return load


@pytest.fixture(params=["chat_completions", "anthropic_messages", "codex_responses"])
async def server(request, monkeypatch):
    monkeypatch.setattr("hermes_gateway.models.clients.transport.backoff", lambda failures: 0)
    async with MockModel(request.param) as mock:
        yield mock


@pytest.fixture
def client(server, settings_of, http):
    return build_model(settings_of(server.config(), **server.env()), http)
