"""Skills through a real gateway: learning one, calling them as commands, and the secrets that they get."""

import json

import pytest
from aiohttp import web

from hermes_gateway.system.net import serve

KEY = "made-up-notion-key"
#: A key in a result is masked, so the commands print the lengths of the values.
LENGTHS = (
    "echo ${#NOTION_API_KEY} ${#OPENAI_API_KEY} ${#MODEL_KEY} ${#COPY_KEY} ${#OTHER_TOKEN} ${#PLUGIN_KEY}"
)
MODEL_PLUGIN = """
    import os
    def register(ctx):
        ctx.register_model_provider("acme", complete=lambda **_: os.environ["PLUGIN_KEY"])
"""


async def called(gateway, model, tool, arguments, *, answer="", **who):
    """Have the model make a call. Return what the chat was shown first, and the call's result."""
    count = len(model.requests)
    model.will_call(tool, arguments)
    model.will_say("Done.")
    shown = await gateway.say("Go on.", **who)
    assert ("Approval needed" in shown) == bool(answer), shown
    if answer:
        await gateway.say(answer, **who)
    result = (await model.asked(count + 2)).tool_results[0]
    if answer:
        await gateway.say("/title", **who)  # It waits for the turn to end.
    return shown, json.loads(result)


async def test_a_skill_is_learned_and_used_the_next_day(gateway, model):
    async def page(request):
        return web.Response(text="High tide is at noon.")

    async with serve("127.0.0.1", 0, [web.get("/tides", page)]) as port:
        url = f"http://127.0.0.1:{port}/tides"
        text = f"---\nname: tides\ndescription: Tell when high tide is\n---\nOpen {url} and report.\n"
        create = {"action": "create", "name": "tides", "content": text}
        gateway.configure(web={"allowed_addresses": ["127.0.0.1"]})
        gateway.configure(roles={"friend": {"users": ["fake:bob"], "tools": ["skills"], "approves": True}})
        await gateway.start()
        assert (
            "never allowed" in (await called(gateway, model, "skill_manage", create, user="bob"))[1]["error"]
        )
        await called(gateway, model, "skill_manage", create, answer="/deny")
        assert not (gateway.home / "skills/tides").exists()

        count = len(model.requests)
        model.will_call("skill_manage", create)
        model.will_call("skill_view", {"name": "tides"})
        model.will_say("Saved.")
        assert text in await gateway.say("Remember how you did that.")
        await gateway.say("/approve")
        assert json.loads((await model.asked(count + 3)).tool_results[0])["content"] == text

        await gateway.say("/new")
        await gateway.stop()
        await gateway.start()
        model.will_call("skill_view", {"name": "tides"})
        model.will_call("web_extract", {"urls": [url]})
        model.will_say("At noon.")
        assert await gateway.say("When is high tide?") == "At noon."
        first, _, last = model.requests[-3:]
        assert len(first.messages) == 1 and "- tides: Tell when high tide is" in first.system
        assert "High tide is at noon." in last.tool_results[0]


@pytest.mark.slow
async def test_slash_commands_bring_their_skills_with_the_message(gateway, model):
    for name in ("Ship It", "help", "elsewhere", "1password", "b", "c", "d", "写作", "node.js"):
        gateway.write(f"skills/{name}/SKILL.md", f"About {name}\n\nSteps of {name} in ${{HERMES_SKILL_DIR}}")
    gateway.write("skills/long/SKILL.md", "One more step.\n" * 3000)
    gateway.configure(skills={"platform_disabled": {"fake": ["elsewhere"]}})
    gateway.configure(roles={"plain": {"users": ["fake:eve"], "tools": []}, "guest": {"users": ["fake:bob"]}})
    await gateway.start()
    for refused in ("/elsewhere", "/b /elsewhere"):
        assert "/elsewhere is not available" in await gateway.say(refused)
    assert "not available" in await gateway.say("/ship_it", user="eve")
    assert "Steps of Ship It" in await gateway.say("/ship_it", user="bob")
    assert "/new" in await gateway.say("/help")
    assert (await gateway.say("/ship")).startswith("There is no command")
    assert await gateway.say("/skills ship") == "/ship-it - About Ship It"
    assert "at most 5" in await gateway.say("/ship-it /1password /b /c /d /b go")

    model.will_say("Shipped.")
    await gateway.say("/ship-it /1password /b\n/c /d /tmp is the target")
    sent = model.requests[-1].user_text
    assert sent.startswith("Follow the skills Ship It, 1password, b, c, d.\n\n/tmp is the target")
    assert sent.count("Steps of") == 5 and f"Steps of d in {gateway.home}/skills/d" in sent
    await gateway.say("And again.")
    assert model.requests[-1].messages[0]["content"] == sent

    assert "Follow the skills 写作, node.js.\n\nnow" in await gateway.say("/写作 /node.js now")
    assert await gateway.say("/其他") == "echo: /其他"

    await gateway.say("/new", user="bob")
    model.context_limit = 5000
    assert "answering without the skill long." in await gateway.say("/long", user="bob")


@pytest.fixture
def notion(gateway):
    gateway.set_env(NOTION_API_KEY=KEY, OPENAI_API_KEY="made-up-two", MODEL_KEY="made-up-three")
    gateway.set_env(PLUGIN_KEY="made-up-five")
    gateway.write("plugins/acme/__init__.py", MODEL_PLUGIN)
    gateway.write("plugins/acme/plugin.yaml", "name: acme")
    gateway.set_env(COPY_KEY="made-up-two", OTHER_TOKEN="made-up-four")
    gateway.configure(providers={"spare": {"base_url": "http://127.0.0.1:1/v1", "key_env": "MODEL_KEY"}})
    gateway.write("workspace/lengths", LENGTHS)
    header = "prerequisites:\n  env_vars: [NOTION_API_KEY, OPENAI_API_KEY, MODEL_KEY, COPY_KEY, PLUGIN_KEY]"
    return gateway.write("skills/notion/SKILL.md", f"---\nname: notion\n{header}\n---\nSeen: !`sh lengths`")


async def has_the_key(gateway, model, **who):
    _, result = await called(gateway, model, "terminal", {"command": "sh lengths"}, **who)
    assert result["output"] in ("0 0 0 0 0 0", f"{len(KEY)} 0 0 0 0 0")
    return result["output"] != "0 0 0 0 0 0"


@pytest.mark.real
@pytest.mark.slow
async def test_a_skills_own_secret_just_works_in_the_sandbox(gateway, model, notion):
    gateway.write("skills/notion/lengths", LENGTHS)
    gateway.configure(skills={"inline_shell": True})
    await gateway.start()
    assert not await has_the_key(gateway, model)
    shown = await gateway.say("/notion")
    assert (
        f"Seen: {len(KEY)} 0 0 0 0 0" in shown and "do not see OPENAI_API_KEY, MODEL_KEY, COPY_KEY" in shown
    )
    await gateway.stop()
    job = {"id": "j", "schedule": "every 1d", "prompt": "Sync.", "next_run_at": "2099-01-01T00:00:00+00:00"}
    job |= {"skills": ["notion"], "enabled_toolsets": ["terminal"]}
    gateway.write("cron/jobs.json", json.dumps({"jobs": [job]}))
    await gateway.start()
    assert await has_the_key(gateway, model)
    code = "import os; print(len(os.environ['NOTION_API_KEY']), 'OPENAI_API_KEY' in os.environ)"
    assert (await called(gateway, model, "execute_code", {"code": code}))[1][
        "output"
    ].strip() == f"{len(KEY)} False"
    await gateway.say("/new")
    assert not await has_the_key(gateway, model)

    count = len(model.requests)
    model.will_call("terminal", {"command": "sh lengths"})
    await gateway.cli("cron", "run", "j")
    assert f'"{len(KEY)} 0 0 0 0 0"' in (await model.asked(count + 2)).tool_results[0]
    assert "Seen: " in model.requests[count].user_text


@pytest.mark.slow
async def test_a_secret_needs_approval_for_others_and_if_the_model_can_write_the_skill(
    gateway, model, notion
):
    aide = {"users": ["fake:ann"], "tools": ["skills", "terminal"], "approves": True, "commands": ["*"]}
    gateway.configure(command_allowlist=["sh lengths"], roles={"aide": aide})
    await gateway.start()
    read, ask = {"name": "notion"}, {"name": "notion", "secrets": ["NOTION_API_KEY", "OPENAI_API_KEY"]}

    _, result = await called(gateway, model, "skill_view", read, user="ann")
    assert result["withheld_secrets"] == ["NOTION_API_KEY"]
    assert not await has_the_key(gateway, model, user="ann")
    await called(gateway, model, "skill_view", read)
    assert await has_the_key(gateway, model)

    gateway.configure(command_allowlist=["sh lengths", f"write:{notion}"])
    await gateway.reload()
    assert not await has_the_key(gateway, model)
    for answer, is_passed in [("/deny", False), ("/approve", True), ("/approve always", True)]:
        question, _ = await called(gateway, model, "skill_view", ask, answer=answer)
        assert "commands see NOTION_API_KEY" in question
        assert await has_the_key(gateway, model) == is_passed
        await gateway.say("/new")
        assert not await has_the_key(gateway, model)
    await called(gateway, model, "skill_view", read)
    assert await has_the_key(gateway, model)
