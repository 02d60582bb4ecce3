import asyncio
import json
import os
import shutil
import subprocess
import zipfile

import pytest
import yaml

from hermes_gateway.config.paths import Home
from hermes_gateway.extensions.runtime.thread_pool import MAX_THREADS
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.plugins.discovery import discover
from hermes_gateway.testing.waiting import until

SIGNER = """
    def register(ctx):
        ctx.register_hook("transform_llm_output", lambda response_text: response_text + " {word}")
        ctx.register_command("{word}", lambda args: "{word} " + args)
        ctx.register_tool("{word}", "signs", {{"description": "Sign."}}, lambda args: "{word}")
        ctx.register_system_prompt_section("sign", "Sign with {word}.")
"""


def install_package(gateway, version, source):
    shutil.rmtree(gateway.home / "libraries", ignore_errors=True)
    gateway.write("libraries/packaged.py", source)
    info = f"libraries/packaged-{version}.dist-info"
    gateway.write(f"{info}/METADATA", f"Name: packaged\nVersion: {version}\n")
    gateway.write(f"{info}/entry_points.txt", "[hermes_agent.plugins]\npackaged = packaged:register\n")


@pytest.mark.parametrize(
    ("config", "manifest", "is_on"),
    [
        ("", "", True),
        ("_config_version: 30", "", False),
        ("plugins: {enabled: []}", "", False),
        ("plugins: {enabled: []}", "enabled: yes", True),
        ("", "enabled: false", False),
        ("plugins: {enabled: [My_Plugin]}", "name: my-plugin\nenabled: false", True),
        ("plugins: {enabled: [folder]}", "name: my-plugin", True),
        ("plugins: {enabled: [folder], disabled: [folder]}", "enabled: true", False),
        ("plugins: {entries: {folder: {enabled: false}}}", "", False),
        ("", "requires_env: [{name: NO_SUCH_VARIABLE}]", False),
        ("", "kind: exclusive", False),
        ("_config_version: 30\nmemory: {provider: folder}", "kind: exclusive", True),
    ],
)
def test_what_switches_a_plugin_on(gateway, config, manifest, is_on):
    gateway.write("config.yaml", config)
    gateway.write("plugins/folder/plugin.yaml", manifest)
    gateway.write("plugins/folder/__init__.py", "")
    [found] = discover(load_settings(Home(gateway.home)))
    assert (not found.declared.disabled, found.declared.error) == (is_on, "")


def test_groups_are_searched_data_folders_are_not_and_safe_mode_stops_all(gateway):
    gateway.write("plugins/memory/notes/__init__.py", "")
    gateway.write("plugins/data/cache.json", "{}")
    gateway.set_env(HERMES_SAFE_MODE="1")
    [found] = discover(load_settings(Home(gateway.home)))
    assert (found.manifest.key, found.declared.disabled) == ("memory/notes", "HERMES_SAFE_MODE is set")


async def test_each_form_reloads_and_what_it_registered_goes(gateway, model, described):
    def write(version):
        gateway.write("plugins/package/words.py", SIGNER.format(word=f"a{version}"))
        gateway.write("plugins/declared/main.py", f"def sign(c): return c['response_text'] + ' b{version}'")
        install_package(gateway, version, SIGNER.format(word=f"c{version}"))

    gateway.configure(plugins={"enabled": ["package", "declared", "packaged"]})
    gateway.write(
        "plugins/package/__init__.py", "from .words import register\ndef unload(): print('unloaded')"
    )
    gateway.write("plugins/declared/plugin.yaml", "hooks: [{event: transform_llm_output, handler: sign}]")
    write(1)
    await gateway.start()
    assert await gateway.say("x") == "echo: x b1 a1 c1"
    write(22)
    await gateway.reload()
    assert await gateway.say("x") == "echo: x b22 a22 c22"
    seen = model.requests[-1]
    assert {"a22", "c22"} <= set(seen.tools) and "a1" not in seen.tools and "a1" not in seen.system
    assert "Sign with a22." in seen.system and "print - unloaded" in gateway.log
    assert await gateway.say("/a22 it") == "a22 it"
    assert (await gateway.say("/a1")).startswith("There is no command")

    gateway.write("plugins/package/words.py", "def register(ctx:")
    gateway.write("plugins/declared/plugin.yaml", "hooks: [")
    await gateway.logged("Keeping the last good version", 2)
    await gateway.reload()
    assert await gateway.say("x") == "echo: x b22 a22 c22"
    assert "words.py:1: SyntaxError" in (await described("package"))["problems"][0]

    gateway.configure(plugins={"disabled": ["package", "declared", "packaged"]})
    await gateway.reload()
    assert await gateway.say("x") == "echo: x"
    assert "a22" not in model.requests[-1].tools


async def test_a_guard_that_cannot_load_still_fails_closed(gateway, model, use_tool, described):
    guard = 'def register(ctx):\n    ctx.register_hook("pre_tool_call", lambda: None, fail_closed=True)\n'
    gateway.write("plugins/guard/__init__.py", f"import no_such_library\n{guard}")
    gateway.write("plugins/insider/__init__.py", "from tools.browser_tool import browse")
    gateway.write("plugins/loose.py", "")
    gateway.write(
        "plugins/sloppy/__init__.py",
        """
        def register(ctx):
            ctx.register_hook("pre_tool_cal", print)
            ctx.register_hook("post_llm_call", lambda reply: None)
            ctx.register_hook("pre_gateway_dispatch", print, durable=True)
            ctx.register_command("new", print)
            ctx.register_tool("terminal", "mine", {}, print)
            ctx.register_tts_provider(object())
            assert not hasattr(ctx, "register_anything")
        """,
    )
    await gateway.start()
    assert "failed closed" in (await use_tool("read_file", path="a"))["error"]
    assert "`hermes plugins add-library no_such_library`" in (await described("guard"))["problems"][0]
    assert "docs/reference/host-imports.md" in (await described("insider"))["problems"][0]
    assert "a plugin is a folder" in (await described("loose"))["problems"][0]
    problems = "\n".join((await described("sloppy"))["problems"])
    for words in (
        'py:3: there is no event called "pre_tool_cal"',
        "has no reply",
        "strangers' messages, which are not kept",
        "/new",
        "called terminal",
        "tts",
    ):
        assert words in problems

    gateway.write("libraries/no_such_library.py", "")
    assert "guard" in (await gateway.call("libraries.added"))["loaded"]
    assert "failed closed" not in (await use_tool("read_file", path="a"))["error"]


async def test_one_hung_plugin_with_200_chats_harms_no_other(gateway, model, described):
    gateway.write(
        "plugins/hung/__init__.py",
        """
        import threading

        def register(ctx):
            ctx.register_hook("pre_llm_call", lambda: threading.Event().wait(), timeout=0.3)
            ctx.register_hook("post_llm_call", lambda: threading.Event().wait())
        """,
    )
    gateway.write("plugins/well/__init__.py", SIGNER.format(word="signed"))
    await gateway.start()
    for number in range(200):
        await gateway.call("fake.post", text="x", user=f"user{number}")
    await gateway.logged("Turn answered", 200)
    assert await gateway.say("still there?") == "echo: still there? signed"
    assert (await described("well"))["failures"] == 0
    assert "it keeps timing out" in (await described("hung"))["problems"]
    assert len(os.listdir(f"/proc/{gateway.process.pid}/task")) < 2 * MAX_THREADS + 25
    assert await gateway.stop() == 0


@pytest.mark.slow
async def test_reloads_leave_no_threads_or_descriptors_behind(gateway, model):
    source = "async def look(): pass\ndef register(ctx):\n    ctx.register_hook('pre_llm_call', look)\n"
    source += "    ctx.register_tool('t', 't', {}, print, check_fn=lambda: True)\n"
    await gateway.start()

    def held():
        return sum(len(os.listdir(f"/proc/{gateway.process.pid}/{what}")) for what in ("task", "fd"))

    for number in range(60):
        gateway.write("plugins/busy/__init__.py", f"{source}# {number}")
        await gateway.reload()
        await gateway.say("x")
        if number == 9:
            before = held()
    await until(lambda: held() <= before + 8, "threads and descriptors to be as they were")


@pytest.mark.slow
async def test_the_commands_that_manage_plugins(gateway, tmp_path):
    def commit(word):
        (repository / "__init__.py").write_text(
            f"def register(ctx): ctx.register_command('hi', lambda _: '{word}')"
        )
        for command in (
            "init -q",
            "add .",
            "-c user.name=test -c user.email=test@example.org commit -qm change",
        ):
            subprocess.run(["git", *command.split()], cwd=repository, check=True)

    (repository := tmp_path / "source").mkdir()
    (repository / "plugin.yaml").write_text("name: greeter\nversion: 1.10\nenabled: true")
    commit("one")
    gateway.write("plugins/old/__init__.py", SIGNER.format(word="old"))
    gateway.write("plugins/torn/plugin.yaml", "entry: gone.py")
    listed = json.loads((await gateway.cli("plugins", "list", "--json")).out)
    assert [(each["name"], each["state"]) for each in listed] == [("old", "loaded"), ("torn", "broken")]
    await gateway.start()
    assert "gone.py is missing" in (await gateway.cli("plugins", "info", "torn")).out

    assert "It is off" in (await gateway.cli("plugins", "install", f"file://{repository}")).out
    assert (await gateway.say("/hi")).startswith("There is no command")
    assert "already there" in (await gateway.cli("plugins", "install", str(repository))).err
    assert (await gateway.cli("plugins", "enable", "greeter")).out == "Enabled greeter.\n"
    assert (await gateway.say("/hi"), await gateway.say("/old x")) == ("one", "old x")
    info = (await gateway.cli("plugins", "info", "greeter")).out
    assert "greeter  1.10  loaded" in info and "commands: /hi" in info
    commit("two")
    await gateway.cli("plugins", "update", "greeter")
    assert await gateway.say("/hi") == "two"
    await gateway.cli("plugins", "disable", "old")
    await gateway.cli("plugins", "remove", "greeter")
    replies = await asyncio.gather(gateway.say("/hi"), gateway.say("/old", user="bob"))
    assert all(reply.startswith("There is no command") for reply in replies)
    lists = yaml.safe_load((gateway.home / "config.yaml").read_text())["plugins"]
    assert lists == {"enabled": ["torn"], "disabled": ["old"]}

    wheel = wheel_of(tmp_path, "tiny", 1, {"tiny.py": "WORD = 'added'"})
    gateway.add_hook(
        "needy", ["message:outbound"], "import tiny\nhandle = lambda *_: tiny.WORD", fail_closed=False
    )
    await gateway.logged("hermes plugins add-library tiny")
    assert (await gateway.cli("plugins", "add-library", wheel)).code == 0
    assert await gateway.say("x") == "added"


async def test_a_memory_provider_needs_only_to_be_named_and_may_be_a_bare_class(gateway, described):
    gateway.configure(_config_version=30, memory={"provider": "notes"})
    gateway.write("plugins/memory/notes/__init__.py", "class Notes:\n    store = retrieve = search = print")
    await gateway.start()
    assert (await described("notes"))["provides"] == {"memory_providers": ["Notes"]}


async def test_a_projects_plugins_reload_and_never_displace_the_homes_own(gateway):
    gateway.set_env(HERMES_ENABLE_PROJECT_PLUGINS="true")
    gateway.write("plugins/mine/__init__.py", SIGNER.format(word="mine"))
    [from_home] = json.loads((await gateway.cli("plugins", "list", "--json")).out)
    assert from_home["state"] == "loaded"

    gateway.folder /= "project"
    source = gateway.write("../project/.hermes/plugins/ours/__init__.py", SIGNER.format(word="one"))
    await gateway.start()
    assert (await gateway.say("/one")).startswith("There is no command")
    await gateway.cli("plugins", "enable", "ours")
    assert (await gateway.say("/one x"), await gateway.say("/mine x")) == ("one x", "mine x")
    source.write_text(source.read_text().replace("one", "two"))
    await gateway.logged("Loaded plugin 'ours'", 2)
    assert await gateway.say("/two x") == "two x"


def wheel_of(folder, name, version, files):
    info = f"{name}-{version}.dist-info"
    files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n"
    files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in files)
    with zipfile.ZipFile(wheel := folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        for file, text in files.items():
            archive.writestr(file, text)
    return str(wheel)


@pytest.mark.slow
async def test_adding_a_library_replaces_only_its_own_old_version(gateway, tmp_path):
    old = wheel_of(tmp_path, "space_b", 1, {"space/b.cpython-30-linux.so": "", "space/old/x.py": ""})
    await gateway.cli(
        "plugins", "add-library", wheel_of(tmp_path, "space_a", 1, {"space/a.py": "A = 'a'"}), old
    )
    source = "from space import a\nfrom space.b import B\n"
    source += "def register(ctx): ctx.register_command('ab', lambda _: a.A + B)"
    gateway.write("plugins/needy/__init__.py", source)
    await gateway.start()
    await gateway.logged("built for another version of Python. Run `hermes plugins add-library")

    await gateway.cli("plugins", "add-library", wheel_of(tmp_path, "space_b", 2, {"space/b.py": "B = 'b'"}))
    assert await gateway.say("/ab") == "ab"
    libraries = gateway.home / "libraries"
    assert [info.name for info in libraries.glob("space_b*")] == ["space_b-2.dist-info"]
    assert not (libraries / "space/old").exists()
