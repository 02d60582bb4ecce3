import os
import textwrap

import pytest

from hermes_gateway.config import loader
from hermes_gateway.config.paths import Home
from hermes_gateway.platforms.registry import load_settings


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"PATH": "/usr/bin", "HOME": str(tmp_path)})
    monkeypatch.setattr(loader, "_shadowed", {})
    return Home(tmp_path)


@pytest.fixture
def load(home):
    def load(config="", env=""):
        for path, content in ((home.config, config), (home.env, env)):
            path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return load_settings(home)

    return load
