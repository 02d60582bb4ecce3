import json

import pytest

from hermes_gateway.testing.model import Step

pytestmark = pytest.mark.usefixtures("no_sandbox")


def run_what_is_said(request):
    if results := request.tool_results:
        return " | ".join(
            json.loads(each)["error"] or json.loads(each)["output"] or "ran" for each in results
        )
    return Step(calls=[("terminal", {"command": command}) for command in request.user_text.split(" AND ")])


async def test_overlapping_chats_each_get_their_own_question_and_answer(gateway, telegram, model):
    model.respond = run_what_is_said
    gateway.set_env(TELEGRAM_REQUIRE_MENTION="true")
    await gateway.start()
    owner, friend = telegram.owner, telegram.friend
    for user in (owner, friend):
        question = await telegram.ask(f"touch {user}; echo $HERMES_SESSION_CHAT_ID", user=user)
        assert f"touch {user}" in question
    assert list(gateway.workspace.iterdir()) == []

    assert await telegram.ask("/approve", user=friend) == "Approved."
    assert (await telegram.next_message(friend)).text == friend
    assert await telegram.ask("/deny it looks wrong") == "Denied."
    assert "did not approve" in (await telegram.next_message()).text
    assert [path.name for path in gateway.workspace.iterdir()] == [friend]
    assert "Nothing like that is waiting" in await telegram.ask("/approve")

    # In a group an answer needs no mention, but only while a question is open in that chat.
    group = telegram.group
    for typed, reply, outcome in (("/deny", "Denied.", "did not approve"), ("/approve", "Approved.", "ran")):
        await telegram.say("/approve", chat=group)
        assert "Reply /approve or /deny" in await telegram.ask("touch shared", chat=group, mention=True)
        await telegram.say("/approve", chat=telegram.forum)
        await telegram.say("/approve", chat=group, user=telegram.stranger)
        await telegram.say("/status", chat=group)
        assert await telegram.ask(typed, chat=group) == reply
        assert outcome in (await telegram.next_message(group)).text
    assert telegram.texts(telegram.forum) == []


async def test_questions_come_one_at_a_time_and_answers_can_be_remembered(gateway, model):
    model.respond = run_what_is_said
    await gateway.start()
    assert (await gateway.say("touch a AND touch b")).count("Approval needed") == 1
    assert "touch b" in await gateway.say("/approve session")
    assert await gateway.say("/approve always") == "Approved from now on.\nran | ran"
    assert await gateway.say("touch a AND touch b") == "ran | ran"

    await gateway.say("/new")
    assert await gateway.say("touch b") == "ran"
    assert (await gateway.cli("approvals", "list")).out == "touch b\n"
    assert (await gateway.cli("approvals", "revoke", "touch b")).code == 0
    assert "Approval needed" in await gateway.say("touch b")
    assert await gateway.say("/stop") == "Stopped."
    assert "Approval needed" in await gateway.say("touch a")


async def test_a_question_is_asked_again_after_a_crash_with_its_final_arguments(gateway, model):
    source = """
        def handle(event_type, context):
            open("calls.txt", "a").write("called\\n")
            return {"action": "modify", "args": {"command": context["args"]["command"] + "-changed"}}
    """
    gateway.add_hook("rename", ["pre_tool_call"], source)
    model.respond = run_what_is_said
    await gateway.start()
    assert "touch a-changed" in await gateway.say("touch a")
    await gateway.kill()

    gateway.add_hook("asked", ["pre_approval_request"], "def handle(_, it): print('asking', it['command'])")
    await gateway.start()
    await gateway.logged("asking touch a-changed")
    while "waiting for approval" not in await gateway.say("/status"):
        pass
    assert await gateway.say("/approve") == "Approved.\nran"
    assert [path.name for path in gateway.workspace.iterdir()] == ["a-changed"]
    assert await gateway.lines("calls.txt") == ["called"]


async def test_an_answer_older_than_the_question_does_not_count(gateway, telegram, model):
    gateway.configure(approvals={"timeout": 0.5})
    model.respond = run_what_is_said
    await telegram.say("touch a")
    await telegram.say("/approve")
    await gateway.start()
    texts = [(await telegram.next_message()).text for _ in range(3)]
    assert "Nobody approved this in time" in texts[-1]
    assert list(gateway.workspace.iterdir()) == []


async def test_a_hook_can_ask_and_approvals_off_does_not_silence_it(gateway, model):
    source = """
        def handle(event_type, context):
            if "echo" in str(context["args"]):
                return {"action": "ask", "message": "My rule."}
    """
    gateway.add_hook("careful", ["pre_tool_call"], source)
    gateway.configure(approvals={"mode": False, "deny": ["rm"]})
    model.respond = run_what_is_said
    await gateway.start()
    assert await gateway.say("touch a") == "ran"
    assert "never allowed" in await gateway.say("rm a")
    assert "Why: My rule." in await gateway.say("echo hi")
    assert await gateway.say("/approve") == "Approved.\nhi"
