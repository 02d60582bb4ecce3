"""A slip in a guard's manifest must not let through what it guards."""

import pytest

from hermes_gateway.config.paths import Home
from hermes_gateway.extensions.loaders.folders import read_folder
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.plugins.discovery import discover

GUARD = (
    "description: Not for message:outbound\nevents:\n  - pre_tool_call  # or agent:end\nfail_closed: true\n"
)


@pytest.mark.parametrize(
    "saved",
    [
        GUARD.replace("  - ", "\t- ").encode(),
        f"```yaml\n{GUARD}```\n".encode(),
        GUARD.replace("d: ", "d:\xa0").encode(),
        GUARD.replace("  - ", "  - agent: start\n  - ").encode(),
        GUARD.encode("utf-16"),
        GUARD.replace("Not", "N\xf8t").encode("latin-1"),
    ],
    ids=["tab", "fence", "no-break space", "one bad event", "UTF-16", "Latin-1"],
)
def test_a_hook_keeps_its_events_and_fails_closed(tmp_path, saved):
    (tmp_path / "HOOK.yaml").write_bytes(saved)
    (tmp_path / "handler.py").touch()
    hook = read_folder(tmp_path, load_isolated=None).declared
    assert hook.error.startswith("invalid HOOK.yaml")
    assert [(it.pattern, it.options.fail_closed) for it in hook.subscriptions] == [("pre_tool_call", True)]


@pytest.mark.parametrize(("line", "is_on"), [("enabled: true", True), ("enabled: no", False), ("", False)])
def test_a_plugin_stays_on_or_off(gateway, line, is_on):
    gateway.write("config.yaml", "plugins: {enabled: []}")
    gateway.write("plugins/guard/plugin.yaml", f"{line}\nhooks: [")
    (found,) = discover(load_settings(Home(gateway.home)))
    assert (not found.declared.disabled) == is_on


async def test_tools_are_blocked_until_the_manifests_are_mended(gateway, call_tool):
    files = {
        "plugins/first/plugin.yaml": "hooks: [{event: pre_tool_call, handler: handle}]\nfail_closed: true\n",
        "hooks/second/HOOK.yaml": GUARD,
    }
    for (name, text), slip in zip(files.items(), ("timeout: soon", "\ttimeout: 5"), strict=True):
        gateway.write(name, text + slip)
    for name in ("plugins/first/main.py", "hooks/second/handler.py", "workspace/note"):
        gateway.write(name, "def handle(*_): pass")
    await gateway.start()
    for name, text in files.items():
        assert f"{name.split('/')[1]} failed closed" in await call_tool("read_file", path="note")
        gateway.write(name, text)
        await gateway.reload()
    assert "def handle" in await call_tool("read_file", path="note")
