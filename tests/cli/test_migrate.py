import contextlib
import fcntl
import json
import sqlite3

from hermes_gateway.testing.discord import MockDiscord
from hermes_gateway.testing.waiting import until

SCHEMA = """
    CREATE TABLE sessions (id, source, user_id, session_key, chat_id, chat_type, started_at, ended_at, title);
    CREATE TABLE messages (
        id INTEGER PRIMARY KEY, session_id, role, content, tool_call_id, tool_calls, timestamp, active
    );
"""


def write_state(gateway, user, *messages, begin=False):
    with contextlib.closing(sqlite3.connect(gateway.home / "state.db")) as database, database:
        if begin:
            database.executescript(SCHEMA)
            key = f"agent:main:telegram:dm:{user}"
            for row in [("old", 1, 2), ("now", 3, None)]:
                database.execute(
                    "INSERT INTO sessions VALUES (?1, 'telegram', ?4, ?5, ?4, 'dm', ?2, ?3, NULL)",
                    (*row, user, key),
                )
        database.executemany("INSERT INTO messages VALUES (NULL, ?, ?, ?, ?, ?, 5, ?)", messages)


async def test_a_home_is_taken_over_repeatably_and_its_chats_go_on(gateway, telegram, model):
    call = json.dumps([{"id": "c1", "type": "function", "function": {"name": "terminal", "arguments": "{}"}}])
    picture = "\0json:" + json.dumps([{"type": "text", "text": "look"}, {"type": "image_url"}])
    write_state(
        gateway,
        telegram.owner,
        ("old", "user", "long ago", None, None, 1),
        ("now", "user", "undone", None, None, 0),
        ("now", "user", picture, None, None, 1),
        ("now", "session_meta", None, None, None, 1),
        ("now", "tool", "an orphan", "c0", None, 1),
        ("now", "assistant", "", None, call, 1),
        begin=True,
    )
    gateway.set_env(SLACK_BOT_TOKEN="xoxb-1", TERMINAL_CWD="/srv", HERMES_TIMEZONE="UTC")
    gateway.configure(curator={"enabled": True}, agent={"max_turns": 5, "verbose": True})
    gateway.add_hook(
        "needy", ["agent:end"], "import os, yaml\nimport PIL.Image\nfrom tools.browser_tool import x"
    )
    gateway.write("BOOT.md", "Run `df -h`, then `systemctl restart nginx`, and read `deploy.log`.")
    gateway.write(
        "cron/jobs.json", json.dumps({"jobs": [{"id": "a", "name": "tidy", "prompt": "`sudo rm -r old`"}]})
    )

    dry = (await gateway.cli("migrate", "--dry-run")).out
    for words in [
        "Would import 5 messages in 2 conversations.",
        "agent.verbose, curator, SLACK_BOT_TOKEN, TERMINAL_CWD\n",
        "handler.py:2: imports PIL. If that is a library, run `hermes plugins add-library pillow`.",
        "handler.py:3: imports tools.browser_tool. That part of hermes-agent is not offered",
        "hermes approvals allow 'systemctl restart",
        "job tidy: `sudo rm -r old`",
    ]:
        assert words in dry
    assert "df -h" not in dry
    assert not (gateway.home / "gateway.db").exists()

    assert "Imported 5 messages" in (await gateway.cli("migrate")).out
    write_state(gateway, telegram.owner, ("now", "user", "later", None, None, 1))
    before = (gateway.home / "state.db").read_bytes()
    assert (
        "Imported 1 messages in 1 conversations.\n1 conversations were" in (await gateway.cli("migrate")).out
    )
    assert (gateway.home / "state.db").read_bytes() == before

    for name in ("BOOT.md", "cron/jobs.json"):
        (gateway.home / name).unlink()
    await gateway.start()
    assert await telegram.ask("and now") == "echo: and now"
    said = [message["content"] for message in model.requests[0].messages if message["role"] == "user"]
    assert "\n".join(said).split() == ["look", "[an", "attachment]", "later", "and", "now"]


async def test_a_topic_and_a_thread_go_on(gateway, telegram, model):
    async with MockDiscord(rate_limits=False) as discord:
        gateway.use(discord)
        thread, forum = "600000000000000001", telegram.forum
        discord.server.add_thread(thread, discord.group, "t", discord.owner)
        origins = {
            f"telegram:group:{forum}:77": {"chat_type": "group", "chat_id": forum, "thread_id": "77"},
            f"discord:thread:{thread}:{thread}": {
                "chat_type": "thread",
                "chat_id": thread,
                "thread_id": thread,
                "parent_chat_id": discord.group,
            },
        }
        write_state(gateway, telegram.owner, begin=True)
        with contextlib.closing(sqlite3.connect(gateway.home / "state.db")) as database, database:
            database.execute("ALTER TABLE sessions ADD COLUMN origin_json")
            for key, origin in origins.items():
                database.execute(
                    "INSERT INTO sessions VALUES (?1, ?1, '', ?2, '', '', 1, NULL, NULL, ?3)",
                    (name := key.partition(":")[0], f"agent:main:{key}", json.dumps(origin)),
                )
                database.execute(
                    "INSERT INTO messages VALUES (NULL, ?1, 'user', 'once on ' || ?1, '', '', 5, 1)", [name]
                )
        assert "Imported 2 messages" in (await gateway.cli("migrate")).out
        await gateway.start()
        await telegram.say("and now", chat=forum, thread="77", mention=True)
        assert "once on telegram" in str((await model.asked(1)).messages)
        await discord.say("and now", chat=thread, mention=True)
        assert "once on discord" in str((await model.asked(2)).messages)


async def test_it_refuses_to_start_beside_hermes_agent(gateway):
    with gateway.write("gateway.lock", "{}").open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        refused = await gateway.cli("run")
        assert "cannot start: A hermes-agent gateway" in (await gateway.cli("doctor", "--offline")).out
    assert refused.code == 1
    assert "A hermes-agent gateway is running" in refused.err


async def test_sessions_json_is_kept_for_a_hook_that_reads_it(gateway):
    path = gateway.write("sessions/sessions.json", '{"_README": "text", "theirs": {"session_id": "kept"}}')
    gateway.add_hook("finder", ["agent:end"], "NAME = 'sessions.json'\ndef handle(*_): pass")
    await gateway.start()
    await gateway.say("hi", user="ada")
    await until(lambda: "ada" in path.read_text())
    entries = json.loads(path.read_text())
    assert list(entries) == ["agent:main:fake:dm:ada", "theirs"]
    assert entries["agent:main:fake:dm:ada"]["origin"]["chat_id"] == "ada"
