import subprocess
import sys
from pathlib import Path

from hermes_gateway.config.loader import read_settings
from hermes_gateway.config.paths import Home
from hermes_gateway.config.platforms import KnownPlatform
from hermes_gateway.platforms import registry


def test_every_folder_is_registered_under_the_name_of_its_spec_and_its_adapter():
    folders = {spec.parent.name for spec in Path(registry.__file__).parent.glob("*/spec.py")}
    assert folders == registry.SPECS.keys()
    for name, spec in registry.SPECS.items():
        assert name == spec.name == spec.adapter_class().name


def test_the_specs_import_no_adapter_and_no_network_library():
    code = "import sys, hermes_gateway.platforms.registry; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    heavy = ("aiohttp", "asyncio", "structlog", ".adapter", "platforms.base")
    assert [name for name in modules.stdout.split() if name.endswith(heavy)] == []


def test_the_loader_learns_a_platform_from_what_it_is_handed(tmp_path):
    toy = KnownPlatform(name="toy", credentials=("access_token",), defaults={"require_mention": True})
    assert toy.credential_variables == ["TOY_ACCESS_TOKEN"]

    def platforms(config_text, env_text):
        return read_settings(Home(tmp_path), [toy], config_text=config_text, env_text=env_text).platforms

    assert platforms("", "TELEGRAM_BOT_TOKEN=1:a\nTOY_ALLOWED_USERS=ada") == {}
    on = platforms("", "TOY_ACCESS_TOKEN=a\nTOY_ALLOWED_USERS=ada")["toy"]
    assert (on.require_mention, on.allowed_users) == (True, {"ada"})
    assert not platforms("toy: {require_mention: false}", "TOY_ACCESS_TOKEN=a")["toy"].require_mention
