import json

from hermes_gateway.testing.waiting import until
from tests.memory.talk import faults, request_for, use


async def test_nothing_is_made_or_imported_until_something_is_stored(gateway, model):
    gateway.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    gateway.configure(memory={"provider": "sqlite"})
    await gateway.start()
    await gateway.say("hello")

    assert not [path for path in gateway.home.iterdir() if "memor" in path.name or "search" in path.name]
    assert "hermes_gateway.memory.scopes" in gateway.output
    for module in ("memory.service", "fulltext", "models.embeddings", "plugins.loader"):
        assert module not in gateway.output
    [ours] = [it for it in model.requests[0].body["tools"] if it["function"]["name"] == "memory"]
    assert len(json.dumps(ours, separators=(",", ":"))) / 4 < 200
    assert "session_search" in model.requests[0].system


async def test_notes_reach_only_their_owner_and_never_change_a_running_prompt(gateway, model):
    notes = gateway.write("memories/MEMORY.md", "")
    notes.write_bytes("\ufeffThe safe code is 4711\r\n§\r\nDeploys are on Fridays\r\n".encode())
    await gateway.start()

    assert "4711" in await request_for(gateway, model, "hello")
    first = model.requests[-1].system
    assert "4711" not in await request_for(gateway, model, "What is the safe code?", user="friend")
    assert "4711" not in await request_for(gateway, model, "What is the safe code?", chat="team")

    assert (await use(gateway, model, action="add", target="user", content="Is called Ada"))[
        "entry_count"
    ] == 1
    assert (
        "matches 0" in (await use(gateway, model, action="remove", target="memory", old_text="zzz"))["error"]
    )
    assert (
        "holds 1375" in (await use(gateway, model, action="add", target="user", content="x" * 1400))["error"]
    )
    changes = [{"action": "remove", "old_text": "Fridays"}, {"action": "add", "content": "a\n§\nb"}]
    assert "error" in await use(gateway, model, target="memory", operations=changes)
    assert (gateway.home / "memories/USER.md").read_text() == "Is called Ada"
    assert model.requests[-1].user_text == "go on"

    await gateway.kill()
    notes.write_text("Deploys are on Fridays\n§\nEdited by hand")
    await gateway.start()
    await gateway.say("hello again")
    assert model.requests[-1].system == first
    assert "began:\n- Edited by hand\nNo longer saved:\n- The safe code" in model.requests[-1].user_text

    await gateway.say("/new")
    sent = await request_for(gateway, model, "What is the safe code?")
    assert "4711" not in sent and "Is called Ada" in model.requests[-1].system

    gateway.configure(memory={"sharing": "everyone", "in_groups": True})
    await gateway.reload()
    assert "Fridays" in await request_for(gateway, model, "hello", user="friend", chat="team")


async def test_the_only_allowed_user_is_the_owner_and_stays_it(gateway, model, telegram):
    async def sent_for(user):
        count = len(model.requests)
        await telegram.say("hello", user=user)
        return json.dumps((await model.asked(count + 1)).body)

    gateway.write("memories/USER.md", "Lives in Tromso")
    await gateway.start()
    assert "memory: {owner" in await faults(gateway)
    assert "Tromso" not in await sent_for(telegram.owner)

    gateway.set_env(TELEGRAM_ALLOWED_USERS=telegram.owner)
    await gateway.reload()
    assert "Tromso" in await sent_for(telegram.owner)

    gateway.set_env(TELEGRAM_ALLOWED_USERS=f"{telegram.owner},{telegram.friend}")
    await gateway.reload()
    assert "Tromso" in await sent_for(telegram.owner)
    assert "Tromso" not in await sent_for(telegram.friend)
    assert not await faults(gateway)

    gateway.set_env(TELEGRAM_ALLOWED_USERS="*")
    await gateway.reload()
    await telegram.say("/new", user=telegram.owner)
    assert "Tromso" not in await sent_for(telegram.owner)

    gateway.configure(memory={"owner": [f"Telegram:{telegram.friend}"], "provider": "sqllite"})
    await gateway.reload()
    await until(lambda: faults(gateway))
    assert "none of that name" in await faults(gateway)
    assert "Tromso" in await sent_for(telegram.friend)
    await gateway.cli("chat", "-q", "hello")
    assert "Tromso" in model.requests[-1].system


async def test_past_conversations_are_searched_by_their_own_user_until_deleted(gateway, model):
    async def found(query, **sender):
        results = (await use(gateway, model, "session_search", query=query, **sender))["results"]
        return [each for each in results if each["role"] == "user"]

    await gateway.start()
    await gateway.say("My zeppelin is moored in 北京")
    await gateway.say("/new")

    (hit,) = await found("zeppelins")
    assert "moored" in hit["text"] and await found("北京") == [hit]
    assert not await found("zeppelin", user="friend")
    assert not await found("zeppelin", chat="team")

    assert (await gateway.cli("sessions", "delete", "--yes", hit["session"])).code == 0
    assert not await found("zeppelin")
    assert not any(b"zeppelin" in path.read_bytes() for path in gateway.home.glob("search.db*"))
