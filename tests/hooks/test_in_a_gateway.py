import asyncio

from hermes_gateway.testing.waiting import until
from tests.hooks.recording import RECORDER, extension, logged_by, seen

GATEWAY_EVENTS = ["gateway:*", "session:*", "agent:*", "command:*"]


async def test_the_events_of_a_conversation_come_in_order_with_their_keys(gateway, telegram, model):
    gateway.add_hook("record", [*GATEWAY_EVENTS, "on_session_finalize", "on_session_reset"], RECORDER)
    await gateway.start()
    model.will_call("terminal", {"command": "echo hi"})
    model.will_say("y" * 600)
    await telegram.ask("x" * 600)
    await telegram.ask("/reset now")
    await telegram.ask("again")
    # The gateway's own events do not queue behind a session's.
    await seen(gateway, 15)
    assert await gateway.stop() == 0

    events = await seen(gateway)
    assert [name for name, _ in events] == [
        *("gateway:startup", "session:start", "agent:start", "agent:step", "agent:step", "agent:end"),
        *("command:reset", "on_session_finalize", "session:end", "session:reset", "on_session_reset"),
        *("session:start", "agent:start", "agent:step", "agent:end"),
        *("gateway:shutdown", "on_session_finalize"),
    ]
    startup, opened, began, _, step, ended, typed, _, closed, _, reset, reopened, *_ = (
        it for _, it in events
    )
    user, session = telegram.owner, opened["session_id"]
    assert startup == {"platforms": ["telegram"], "reloaded": False}
    assert opened["session_key"] == f"agent:main:telegram:dm:{user}"
    place = {"platform": "telegram", "user_id": user, "chat_id": user, "thread_id": "", "chat_type": "dm"}
    assert began == place | {"session_id": session, "message": "x" * 500}
    assert ended == began | {"response": "y" * 500}
    assert (step["iteration"], step["tool_names"]) == (2, ["terminal"])
    assert step["tools"][0]["arguments"] == '{"command": "echo hi"}'
    assert (typed["command"], typed["raw_command"], typed["args"], typed["raw_args"]) == (
        "new",
        "reset",
        "now",
        "now",
    )
    assert (closed["session_id"], closed["reason"]) == (session, "new_session")
    assert reset["session_id"] == reopened["session_id"] != session


async def test_hooks_decide_on_commands(gateway):
    source = """
        def handle(event_type, context):
            return {
                "deny": {"decision": "DENY"},
                "why": {"decision": "deny", "message": "Not today."},
                "mine": {"decision": "handled", "message": "Done by the hook."},
                "quiet": {"decision": "handled"},
                "other": {"decision": "rewrite", "command_name": "whoami"},
                "nameless": {"decision": "rewrite", "command_name": ""},
            }[context["args"]]
    """
    gateway.add_hook("policy", ["command:status"], source)
    await gateway.start()
    assert await gateway.say("/status deny") == "/status was blocked by a hook."
    assert await gateway.say("/status why") == "Not today."
    assert await gateway.say("/status mine") == "Done by the hook."
    assert await gateway.say("/status quiet") == ""
    assert "role owner" in await gateway.say("/status other")
    assert "Now: idle" in await gateway.say("/status nameless")
    assert "Now: idle" in await gateway.say("/status the hook raises")


async def test_hung_hooks_hold_up_neither_chats_nor_shutdown(gateway):
    forever = """
        import threading

        def handle(*_):
            threading.Thread(target=threading.Event().wait, daemon=False).start()
            threading.Event().wait()
    """
    gateway.add_hook(
        "a-sleeps", ["session:start"], "import time\nasync def handle(*_): time.sleep(600)", timeout=0.2
    )
    gateway.add_hook("b-never-returns", ["agent:start", "gateway:shutdown"], forever)
    unflushed = "F = open('kept.txt', 'w')\ndef handle(*_): F.write('x'); print('written')"
    gateway.add_hook("b-unflushed", ["agent:end"], unflushed)
    gateway.add_hook("c-later", ["session:start"], RECORDER)
    await gateway.start()
    replies = await asyncio.gather(*(gateway.say("hi", user=f"u{number}") for number in range(3)))
    assert all("You said: hi" in reply for reply in replies)
    assert len(await seen(gateway, 3)) == 3
    await logged_by(
        gateway, "a-sleeps", "[hooks] Error in handler for 'session:start': it timed out after 0.2 s"
    )
    await logged_by(gateway, "b-unflushed", "written", 3)
    assert await gateway.stop() == 0
    assert (gateway.folder / "kept.txt").read_text() == "xxx"


async def test_message_hooks_see_every_text_once_and_chain(gateway, telegram, model):
    inbound = """
        import asyncio, os

        async def handle(event_type, context):
            while context["text"] == "wait" and not os.path.exists("go"):
                await asyncio.sleep(0.01)
            text = context["text"]
            return {"action": "drop"} if text == "spam" else text.replace("colour", "color")
    """
    outbound = """
        def handle(event_type, context):
            text = context["text"]
            return {"action": "block"} if "private" in text else text.replace("cat", "dog")
    """
    gateway.add_hook("in", ["message:inbound"], inbound)
    gateway.add_hook("out1", ["message:outbound"], outbound)
    gateway.add_hook("out2", ["message:outbound"], RECORDER)
    gateway.set_env(TELEGRAM_HOME_CHANNEL=telegram.friend)
    await gateway.start()

    await telegram.say("wait", user=telegram.friend)
    await telegram.say("spam")
    await telegram.say("private")
    assert await telegram.ask("a colour cat") == "echo: a color dog"
    (gateway.folder / "go").touch()
    assert (await telegram.next_message(telegram.friend)).text == "echo: wait"
    model.will_call("send_message", {"target": "telegram", "message": "cat by tool"})
    model.will_say("sent")
    assert await telegram.ask("tell them") == "sent"
    assert (await gateway.cli("send", "cat by command")).code == 0
    await telegram.ask("/new")

    await until(lambda: telegram.texts(telegram.friend) == ["echo: wait", "dog by tool", "dog by command"])
    assert sorted(context["origin"] for _, context in await seen(gateway, 6)) == [
        *("cli", "command", "reply", "reply", "reply", "tool")
    ]
    assert not any("spam" in str(request.messages) for request in model.requests)


async def test_replies_wait_for_a_broken_filter_across_a_crash(gateway, telegram):
    gateway.add_hook("redact", ["message:outbound"], "def handle(event_type, context): raise OSError('down')")
    await gateway.start()
    assert "a filter that must check it first is not working" in await telegram.ask("pin 1234")
    await telegram.say("pin 5678")
    await gateway.logged("Error in handler for 'message:outbound'", times=3)
    assert "redact" in (await gateway.status())["faults"]["outbox"]["text"]
    await gateway.kill()

    gateway.write("hooks/redact/handler.py", "this does not even load")
    await gateway.start()
    assert "is not working" in (await telegram.next_message()).text
    gateway.write(
        "hooks/redact/handler.py", "def handle(event_type, context): return context['text'][:-3] + '...'"
    )
    await until(lambda: telegram.texts()[2:] == ["echo: pin 1...", "echo: pin 5..."])
    assert (await extension(gateway, "redact"))["state"] == "loaded"


async def test_what_arrives_while_hooks_load_is_handled_once(gateway, model):
    source = """
        import os, time

        while not os.path.exists("go"):
            time.sleep(0.01)

        def handle(event_type, context):
            return "a name that is not UTF-8: \\udcff"
    """
    gateway.add_hook("slow", ["pre_llm_call"], source)
    await gateway.spawn()
    await gateway.logged("Loaded hook 'boot-md'")
    saying = asyncio.create_task(gateway.say("once"))
    await gateway.call("send", target="fake:elsewhere", text="early", origin="cli")
    (gateway.folder / "go").touch()
    assert await saying == "echo: once\n\na name that is not UTF-8: \ufffd"
    await gateway.say("again")
    assert len(model.requests) == 2


async def test_an_excerpt_never_ends_in_part_of_a_secret(gateway, model):
    secret = "canary-0123456789-abcdefghij"
    gateway.set_env(SHOP_TOKEN=secret)
    gateway.add_hook("live", ["agent:*"], RECORDER)
    gateway.add_hook("logged", ["agent:*", "transform_terminal_output"], RECORDER, durable=True)
    gateway.write("workspace/long", text := "x" * 480 + secret)
    await gateway.start()
    model.will_call("terminal", {"command": f"cat long # {'x' * 156}{secret}"})
    await gateway.say(text)
    assert secret[:8] not in str(await seen(gateway, 9))


async def test_a_stop_finalizes_the_sessions_of_this_run_which_then_go_on(gateway, model):
    gateway.add_hook("record", ["on_session_finalize"], RECORDER)
    await gateway.start()
    for user in ("ada", "bob"):
        await gateway.say("one", user=user)
    await gateway.stop()
    first = [context for _, context in await seen(gateway, 2)]
    assert [context["reason"] for context in first] == ["shutdown"] * 2

    await gateway.start()
    await gateway.say("two", user="ada")
    assert len(model.requests[-1].messages) == 3
    await gateway.stop()
    assert [context for _, context in await seen(gateway, 3)][2:] in ([first[0]], [first[1]])
