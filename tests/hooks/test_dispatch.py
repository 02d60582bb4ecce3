"""The dispatcher's rules, with real threads and no gateway around them."""

import asyncio
import threading

import pytest

from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.paths import Home
from hermes_gateway.envelope import SessionKey, Source
from hermes_gateway.extensions.runtime.loop_thread import LoopThread
from hermes_gateway.hooks import events
from hermes_gateway.hooks.call import Scope, Subscription
from hermes_gateway.hooks.extension import Extension
from hermes_gateway.hooks.options import Options, When
from hermes_gateway.hooks.registry import HookRegistry
from hermes_gateway.hooks.slot import BacklogLimits
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.testing.waiting import until

SECRET = "a-made-up-secret-value"


class Hooks:
    def __init__(self, folder, limits):
        (folder / ".env").write_text(f"SOME_TOKEN={SECRET}\n")
        self.registry = HookRegistry(LiveSettings(load_settings(Home(folder))), limits)
        self.slots, self.threads = {}, []

    def add(self, name, patterns, function, kind="hook", **options):
        self.threads.append(loop_thread := LoopThread(name))
        handler = loop_thread.handler(function)
        subscriptions = [Subscription(each, handler, Options(**options)) for each in patterns.split()]
        extension = Extension(kind=kind, id=name, name=name, subscriptions=subscriptions)
        self.slots[name] = self.registry.new_slot(extension)
        self.registry.swap(self.slots.values())

    async def emit(self, event, session="s", source=None):
        return await self.registry.emit(event, Scope(source, SessionKey(session)))


@pytest.fixture
async def hooks(tmp_path, request):
    yield (made := Hooks(tmp_path, getattr(request, "param", None)))
    for loop_thread in made.threads:
        loop_thread.close()


def start(session_id="1"):
    return events.SessionStart(platform="fake", user_id="u", session_id=session_id, session_key="k")


def tool_call(name="terminal", **args):
    ids = dict.fromkeys(("session_id", "task_id", "turn_id", "tool_call_id", "api_request_id"), "x")
    return events.PreToolCall(**ids, tool_name=name, args=args)


def outbound(text):
    where = dict.fromkeys(("platform", "chat_id", "thread_id", "user_id", "origin", "session_id"), "x")
    return events.MessageOutbound(**where, text=text)


def command(typed, canonical):
    return events.Command(
        platform="fake", user_id="u", chat_id="c", command=canonical, raw_command=typed, args="", raw_args=""
    )


async def test_order_is_by_kind_then_exact_before_wildcard(hooks):
    class AwaitedStart(events.SessionStart, frozen=True, kw_only=True):
        observer_timeout = 30

    calls = []
    for name, patterns, kind in [
        ("a", "*:start", "hook"),
        ("b", "session:start session:*", "hook"),
        ("c", "*", "shell"),
        ("d", "session:start", "plugin"),
        ("never", "session agent:*", "hook"),
    ]:
        hooks.add(name, patterns, lambda event, _, name=name: calls.append(name), kind)
    await hooks.emit(AwaitedStart(platform="fake", user_id="u", session_id="1", session_key="k"))
    assert calls == ["d", "c", "b", "a", "b"]


async def test_a_stuck_observer_is_left_behind_and_misses_nothing(hooks):
    release, slow, quick = threading.Event(), [], []
    hooks.add("a", "session:start", lambda _, context: (release.wait(), slow.append(context["session_id"])))
    hooks.add("b", "session:start", lambda _, context: quick.append(context["session_id"]))
    numbers = [str(number) for number in range(50)]
    for number in numbers:
        await hooks.emit(start(number))
    await until(lambda: quick == numbers)
    assert slow == []
    assert hooks.slots["a"].lagging
    release.set()
    await until(lambda: slow == numbers and not hooks.slots["a"].lagging)


async def test_a_bystander_does_not_wait_out_a_hook_that_is_stuck_on_another_chat(hooks, monkeypatch):
    monkeypatch.setattr("hermes_gateway.hooks.registry._ObserverRound._give_up", lambda _: None)
    began, release, seen = threading.Event(), threading.Event(), []
    hooks.add("a", "session:start", lambda *_: (began.set(), release.wait()))
    hooks.add("b", "session:start", lambda _, context: seen.append(context["session_id"]))
    stuck = asyncio.create_task(hooks.emit(start("stuck"), "one"))
    await until(began.is_set)
    await hooks.emit(start("bystander"), "two")
    assert seen == ["bystander"]
    release.set()
    await stuck


async def test_one_session_is_in_order_while_others_overlap(hooks):
    release, done = threading.Event(), []

    async def handle(_, context):
        while context["session_id"] == "first" and not release.is_set():
            await asyncio.sleep(0.005)
        done.append(context["session_id"])

    hooks.add("a", "session:start", handle)
    for name, session in [("first", "one"), ("second", "one"), ("other", "two")]:
        await hooks.emit(start(name), session)
    await until(lambda: done == ["other"])
    release.set()
    await until(lambda: done == ["other", "first", "second"])


@pytest.mark.parametrize("hooks", [BacklogLimits(calls=5)], indirect=True)
async def test_the_backlog_is_bounded_and_overflow_is_counted(hooks):
    release = threading.Event()
    hooks.add("a", "session:start", lambda *_: release.wait())
    for _ in range(8):
        await hooks.emit(start())
    assert (hooks.slots["a"].backlog, hooks.slots["a"].overflowed) == (5, 3)
    release.set()


async def test_a_guard_that_keeps_timing_out_blocks_at_once_until_it_recovers(hooks):
    release = threading.Event()
    hooks.add("guard", "pre_tool_call", lambda *_: release.wait() and None, timeout=0.05)
    for _ in range(3):
        assert "timed out" in (await hooks.emit(tool_call())).decision.message
    assert "keeps timing out" in (await hooks.emit(tool_call())).decision.message
    release.set()

    async def passes():
        return (await hooks.emit(tool_call())).decision is None

    await until(passes)
    assert not hooks.slots["guard"].failing_fast


@pytest.mark.parametrize("returned", [ZeroDivisionError(), {"approve": False}, False])
@pytest.mark.parametrize("fail_closed", [None, True])
async def test_a_failing_guard_follows_its_setting(hooks, returned, fail_closed):
    def handle(*_):
        if isinstance(returned, Exception):
            raise returned
        return returned

    hooks.add("guard", "pre_tool_call", handle, fail_closed=fail_closed)
    assert bool((await hooks.emit(tool_call())).decision) == bool(fail_closed)
    assert hooks.slots["guard"].failures == 1


async def test_all_guards_run_changes_add_up_and_the_first_block_wins(hooks):
    last = []
    hooks.add("a", "pre_tool_call", lambda _, it: it["args"].update(command="edited in place"))
    hooks.add(
        "b", "before_tool_call", lambda _, it: {"action": "modify", "args": it["args"] | {"timeout": 5}}
    )
    hooks.add("c", "pre_tool_call", lambda *_: {"action": "approve", "message": "ask"})
    hooks.add("d", "pre_tool_call", lambda *_: {"action": "block"})
    hooks.add(
        "e", "pre_tool_call", lambda _, it: last.append(it["args"]) or {"decision": "block", "reason": "e"}
    )
    outcome = await hooks.emit(tool_call(command=f"echo {SECRET}"))
    assert (outcome.by, outcome.decision.action) == ("d", "block")
    assert last == [{"command": "echo [redacted]", "timeout": 5}]
    assert outcome.event.args == {"command": f"echo {SECRET}", "timeout": 5}


async def test_transforms_chain_and_wildcards_only_see_the_result(hooks):
    watched = []

    async def second(_, context):
        await asyncio.sleep(0.1)
        return {"text": context["text"] + " two"}

    hooks.add("all", "*", lambda _, context: watched.append(context["text"]) or "ignored")
    hooks.add("one", "message:outbound", lambda _, context: context["text"] + " one")
    hooks.add("two", "message:outbound", second)
    assert (await hooks.emit(outbound("zero"))).event.text == "zero one two"
    await until(lambda: watched == ["zero one two"])


async def test_when_limits_a_hook(hooks):
    hooks.add(
        "a",
        "pre_tool_call",
        lambda *_: {"action": "block"},
        when=When(platform=("Telegram",), tool=("mcp__*",)),
    )
    telegram, fake = Source("telegram"), Source("fake")
    assert (await hooks.emit(tool_call("mcp__x"), source=telegram)).decision
    assert not (await hooks.emit(tool_call("mcp__x"), source=fake)).decision
    assert not (await hooks.emit(tool_call("terminal"), source=telegram)).decision


async def test_an_alias_of_a_command_reaches_each_handler_once(hooks):
    calls = []
    for name, patterns in [
        ("both", "command:new command:reset"),
        ("new", "command:new"),
        ("any", "command:*"),
    ]:
        hooks.add(name, patterns, lambda event, _, name=name: calls.append((name, event)))
    await hooks.emit(command("reset", "new"))
    assert calls == [("both", "command:reset"), ("new", "command:new"), ("any", "command:reset")]


async def test_an_error_that_cannot_be_printed_still_ends_its_call(hooks):
    class Unprintable(Exception):
        def __str__(self):
            return self.missing

    def handle(*_):
        raise Unprintable

    hooks.add("a", "message:outbound", handle)
    assert "Unprintable" in (await asyncio.wait_for(hooks.emit(outbound("x")), 30)).decision.message
