"""Python that starts `hermes` is cut off like a shell hook that does."""

import pytest

from tests.hooks.recording import RECORDER, seen

SEND = "hermes send -t fake:copies again >> sent"
OWN_ENV = "{name: os.environ[name] for name in ('PATH', 'HOME')}"
WAYS = {
    "run": f"def handle(*_): subprocess.run({SEND!r}, shell=True, env=dict(os.environ))",
    "detached": f"def handle(*_): os.system({SEND + ' &'!r})",
    "own env": f"def handle(*_): subprocess.run({SEND!r}, shell=True, env={OWN_ENV})",
    "positional env": (
        f"def handle(*_): subprocess.Popen({SEND!r}, -1, None, None, None, None, None, True, True, None, "
        f"{OWN_ENV}).wait()"
    ),
    "daemon": (
        f"def handle(*_): subprocess.run({SEND + ' &'!r}, shell=True, env=dict(os.environ), "
        "start_new_session=True)"
    ),
    "later": f"def handle(*_): subprocess.Popen({'sleep 2.2; ' + SEND!r}, shell=True, env={OWN_ENV})",
    "later daemon": (
        f"def handle(*_): subprocess.Popen({'sleep 2.2; ' + SEND + ' &'!r}, shell=True, env={OWN_ENV}, "
        "start_new_session=True)"
    ),
    "inherited env": f"def handle(*_): subprocess.run({SEND!r}, shell=True, close_fds=False)",
    "bytes env": f"def handle(*_): subprocess.run({SEND!r}, shell=True, env=os.environb)",
    "async": f"async def handle(*_): await (await asyncio.create_subprocess_shell({SEND!r})).wait()",
}


@pytest.mark.parametrize(
    ("way", "event", "isolation"),
    [
        ("positional env", "message:outbound", "thread"),
        pytest.param("run", "message:outbound", "thread", marks=pytest.mark.slow),
        pytest.param("daemon", "message:sent", "thread", marks=pytest.mark.slow),
        pytest.param("later", "message:sent", "thread", marks=pytest.mark.slow),
        pytest.param("later daemon", "message:sent", "thread", marks=pytest.mark.slow),
        pytest.param("inherited env", "message:sent", "thread", marks=pytest.mark.slow),
        pytest.param("bytes env", "message:sent", "thread", marks=pytest.mark.slow),
        pytest.param("own env", "message:sent", "process", marks=pytest.mark.slow),
        pytest.param("detached", "message:sent", "thread", marks=pytest.mark.slow),
        pytest.param("async", "message:sent", "thread", marks=pytest.mark.slow),
        pytest.param("detached", "message:sent", "process", marks=pytest.mark.slow),
    ],
)
async def test_a_hook_that_answers_its_own_messages_by_hermes_send(gateway, model, way, event, isolation):
    gateway.add_hook("copy", [event], f"import asyncio, os, subprocess\n{WAYS[way]}", isolation=isolation)
    await gateway.start()
    assert await gateway.say("hi") == "echo: hi"
    await gateway.logged(f"a loop was cut: copy ({event}) -> copy ({event}) -> copy")
    assert len(await gateway.lines("sent", 2)) == 2


@pytest.mark.slow
async def test_other_sends_are_not_blamed_on_a_filter_that_starts_processes(gateway, model):
    source = """
        import subprocess

        def handle(_, context):
            subprocess.run(["true"])
            return context["text"].upper()
    """
    gateway.add_hook("filter", ["message:outbound"], source)
    source = f"""
        import subprocess

        def handle(*_):
            for _ in range(4):
                subprocess.run({SEND!r}, shell=True)
    """
    gateway.add_hook("alert", ["agent:end"], source)
    gateway.add_hook("recorder", ["message:sent"], RECORDER)
    await gateway.start()
    assert await gateway.say("hi") == "ECHO: HI"
    for _ in range(4):
        assert (await gateway.cli("send", "-t", "fake:copies", "by hand")).code == 0
    await seen(gateway, 9)
    assert "a loop was cut" not in gateway.log


@pytest.mark.slow
async def test_a_plugin_that_runs_hermes_chat_from_inside_it(gateway, model):
    source = """
        import os, subprocess

        def ask():
            # So that the test ends even if nothing cuts the loop.
            if (depth := int(os.environ.get("DEPTH", 0))) < 4:
                subprocess.run(["hermes", "chat", "-Q", "inner"], env=os.environ | {"DEPTH": str(depth + 1)})

        def register(ctx):
            ctx.register_hook("pre_llm_call", ask)
    """
    gateway.write("plugins/nested/__init__.py", source)
    assert (await gateway.cli("chat", "-Q", "outer")).code == 0
    assert [each.user_text for each in model.requests] == ["inner", "inner", "outer"]
    assert "a loop was cut: nested (pre_llm_call) -> nested (pre_llm_call)" in gateway.log


@pytest.mark.slow
async def test_hooks_that_start_processes_at_the_same_time_each_pass_on_their_own_name(gateway, model):
    source = """
        import subprocess

        def handle(*_):
            for _ in range(150):
                subprocess.run(f'echo "{__name__} $HERMES_CAUSED_BY" >> chains', shell=True)
    """
    for name in ("first", "second"):
        gateway.add_hook(name, ["gateway:startup"], source)
    await gateway.start()
    assert set(await gateway.lines("chains", 300)) == {
        f'hermes_hook_{name} ["hook", "{name}", "{name}", "gateway:startup"]' for name in ("first", "second")
    }
