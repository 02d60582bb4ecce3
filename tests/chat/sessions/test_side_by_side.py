import pytest

from tests.chat.sessions.test_approvals import run_what_is_said


@pytest.mark.slow
@pytest.mark.usefixtures("no_sandbox")
async def test_commands_that_run_at_the_same_time_each_see_their_own_chat(gateway, telegram, model):
    model.respond = run_what_is_said
    await gateway.start()
    owner, friend = telegram.owner, telegram.friend
    for user, other in ((owner, friend), (friend, owner)):
        meet = f"touch {user}; until test -e {other}; do sleep 0.02; done"
        assert meet in await telegram.ask(f"{meet}; echo $HERMES_SESSION_CHAT_ID", user=user)
    for user in (friend, owner):
        assert await telegram.ask("/approve", user=user) == "Approved."
    for user in (owner, friend):
        assert (await telegram.next_message(user)).text == user
