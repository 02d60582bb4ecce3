import random
from pathlib import Path

import pytest

from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.skills import SkillSettings
from hermes_gateway.testing.waiting import until
from hermes_gateway.tools.base import ToolError
from hermes_gateway.tools.builtin.web_extract import web_extract_tool
from hermes_gateway.tools.registry import Toolbox
from hermes_gateway.tools.skills.front_matter import parse_skill
from hermes_gateway.tools.skills.library import MAX_PROMPT_CHARS, SkillLibrary


def add(bench, name, text):
    path = bench.home / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def load(bench, **section):
    bench.settings["skills"] = SkillSettings(**section)
    skills = SkillLibrary(LiveSettings(bench.context().settings))
    skills.reload()
    bench.more_tools = skills.tools()
    return skills


def prompt_of(skills, *tools, platform="fake"):
    return skills.prompt(
        platform, Toolbox({tool.schema.name: tool for tool in (*skills.tools(), *tools)}, (), 0)
    )


async def test_skills_are_named_in_the_prompt_and_read_on_demand(bench):
    skills = load(bench)
    assert (prompt_of(skills), skills.tools()) == ("", [])

    add(
        bench,
        "skills/ops/d/SKILL.md",
        "\ufeff---\r\nname: deploy\r\ndescription: >\r\n  Ship\r\n  it\r\n---\r\nSteps",
    )
    add(bench, "skills/ops/d/references/hosts.md", "alpha")
    add(bench, "skills/ops/d/.env", "KEY=1")
    add(bench, "skills/broken/SKILL.md", "---\nname: [\n---\n")
    add(bench, "skills/elsewhere/SKILL.md", "---\nplatforms: [windows]\n---\n")
    (bench.home / "skills/loop").symlink_to("loop")
    skills.reload()
    skills.register("kit:tidy", add(bench, "plugins/kit/SKILL.md", "Tidy up"), "Tidies")
    assert prompt_of(skills).splitlines()[1:] == ["- broken", "- deploy: Ship it", "- kit:tidy: Tidies"]

    bench.more_tools = skills.tools()
    assert (await bench.run("skill_view", name="deploy"))["content"].endswith("Steps")
    assert (await bench.run("skill_view", name="deploy", file_path="references/hosts.md"))[
        "content"
    ] == "alpha"
    assert bench.review("skill_view", name="deploy", file_path=".env")
    with pytest.raises(ToolError, match="skill's folder"):
        await bench.run("skill_view", name="deploy", file_path="../../../.env")
    skills.unregister("kit:tidy")
    assert list((await bench.run("skill_view"))["skills"]) == ["broken", "deploy"]


def test_many_skills_keep_the_prompt_short(bench):
    for number in range(300):
        add(bench, f"skills/skill-{number}/SKILL.md", "---\ndescription: Does a thing\n---\n")
    skills = load(bench)
    assert len(prompt_of(skills)) < MAX_PROMPT_CHARS + 100 and prompt_of(skills).endswith("and more")


@pytest.mark.parametrize(
    ("header", "description"),
    [
        ("name: x\ndescription: Use when: asked", "Use when: asked"),
        ("name: x\ndescription: 'Say \"it's on\"'", 'Say "it\'s on"'),
        ("description: >\n  Two\n  lines\nhint: [a] [b]\nname: x", "Two lines"),
        ("\tname: x\n\tdescription: Tabs", "Tabs"),
        ("name: x\ndescription:\nplatforms: null", "First line."),
        ("name: x\nplatforms: Linux, Darwin\nmetadata: text\nsetup: [1]", "First line."),
        (f"# {'long ' * 2000}\nname: x\nplatforms: []", "First line."),
    ],
    ids=range(7),
)
def test_front_matter_need_not_be_strict_yaml(bench, header, description):
    add(bench, "skills/folder/SKILL.md", f"--- \n{header}\n---\n\n# Title\nFirst line.\n")
    assert [(each.name, each.description) for each in load(bench).listed("")] == [("x", description)]


def test_a_broken_line_costs_no_other_key_of_the_header():
    whole = [
        "name: x",
        "platforms:\n- windows",
        "metadata:\n  hermes:\n    requires_tools: [a]",
        "required_environment_variables:\n  - name: KEY",
    ]
    chance = random.Random(1)
    for _ in range(300):
        junk = "".join(chance.choices(" \t:[]{}'\"&*!|>%@`#,?-a\x01", k=chance.randrange(12)))
        lines = chance.sample([*whole, f"description: @{junk}"], 5)
        skill = parse_skill(Path("SKILL.md"), "\n".join(["---", *lines, "---"]))
        found = (skill.name, skill.suits_this_system, skill.requires, skill.variables)
        assert found == ("x", False, ("a",), {"KEY": True}), lines


async def test_skills_are_found_where_hermes_agent_finds_them(bench):
    listed = [
        "kit",
        "kit/inner",
        "scripts/tool",
        ".system/hidden",
        "a/b/c/d/e/f/g/deep",
        "../shared/external",
    ]
    unlisted = ["kit/references/sample", ".archive/old", "kit/node_modules/x", ".copy/kit", "../shared/kit"]
    for place in (*listed, *unlisted, "../elsewhere/target"):
        add(bench, f"skills/{place}/SKILL.md", place)
    add(bench, "skills/ops/folder/SKILL.md", "---\nname: Fine Name\n---\nops/folder")
    add(bench, "skills/ops/lone.md", "lone")
    (bench.home / "skills/linked").symlink_to("../elsewhere/target")
    for name in ("up", "up-again"):
        (bench.home / "skills/ops" / name).symlink_to("..")
    skills = load(bench, external_dirs=("shared", "absent"))

    names = ["Fine Name", "deep", "external", "hidden", "inner", "kit", "linked", "tool"]
    assert [each.name for each in skills.listed("")] == names
    for name in ("kit", "lone"):
        assert (await bench.run("skill_view", name=name))["content"] == name
    for name in ("folder", "ops/folder", "ops:folder", str(bench.home / "skills/ops/folder")):
        assert skills.named(name, "").name == "Fine Name"
    assert skills.called_by("fine_name", "").name == "Fine Name"


async def test_settings_and_conditions_decide_which_skills_are_listed(bench):
    headers = dict.fromkeys(["off", "not-here", "plain"], "") | {
        "board": "environments: [kanban]",
        "shell": "metadata: {hermes: {requires_toolsets: [terminal]}}",
        "no-shell": "metadata: {hermes: {fallback_for_tools: [terminal]}}",
        "search": "metadata: {hermes: {fallback_for_toolsets: [web]}}",
    }
    for name, header in headers.items():
        add(bench, f"skills/{name}/SKILL.md", f"---\n{header}\n---\n")
    skills = load(bench, disabled=("off",), platform_disabled={"fake": ("not-here",)})

    def names(*tools, **where):
        return prompt_of(skills, *tools, **where).split("\n- ")[1:]

    assert names() == ["no-shell", "plain", "search"]
    assert names(bench.tool("terminal"), web_extract_tool()) == ["plain", "search", "shell"]
    assert "not-here" in names(platform="discord")
    assert (await bench.run("skill_view", name="board"))["content"]
    with pytest.raises(ToolError, match="switched off"):
        await bench.run("skill_view", name="not-here")


SET_UP = """---
required_environment_variables: [{name: SERVICE_TOKEN}, {name: SPARE, optional: true}, ABSENT, OPENAI_API_KEY]
prerequisites: {env_vars: [MODEL_KEY]}
required_credential_files: [{path: login.json}]
metadata: {hermes: {config: [{key: wiki.path, default: /wiki}, {key: wiki.size, default: 3}]}}
---
Run ${HERMES_SKILL_DIR}/go in ${HERMES_SESSION_ID}, not ${OTHER}: !`echo ran`"""


async def test_a_skill_comes_with_its_folder_settings_and_needs(bench):
    folder = add(bench, "skills/s/SKILL.md", SET_UP).parent
    add(bench, "skills/s/scripts/go.sh", "")
    load(bench, config={"wiki": {"path": "/mine"}})
    viewed = await bench.run("skill_view", name="s")
    assert viewed["content"].endswith(f"Run {folder}/go in session-1, not ${{OTHER}}: !`echo ran`")
    assert viewed["config"] == {"wiki.path": "/mine", "wiki.size": "3"}
    assert viewed["missing_required_environment_variables"] == ["MODEL_KEY", "ABSENT", "OPENAI_API_KEY"]
    assert viewed["missing_credential_files"] == ["login.json"]
    assert viewed["linked_files"] == {"scripts": ["scripts/go.sh"]}

    load(bench, template_vars=False, inline_shell=True)
    content = (await bench.run("skill_view", name="s"))["content"]
    assert content.startswith("[First run each !`command` below with the terminal tool")
    assert content.endswith("ID}, not ${OTHER}: !`echo ran`")


async def test_a_skill_that_links_to_a_credential_shows_none_of_it(bench):
    (bench.home / "skills/s").mkdir(parents=True)
    (bench.home / "skills/s/SKILL.md").symlink_to(bench.home / ".env")
    assert prompt_of(load(bench)).endswith("- s")
    assert bench.review("skill_view", name="s")


async def test_a_skills_secret_reaches_commands_only_once_it_is_approved(gateway, model):
    gateway.write("../team/s/SKILL.md", SET_UP)
    gateway.set_env(SERVICE_TOKEN="made-up-one", OPENAI_API_KEY="made-up-two", MODEL_KEY="made-up-three")
    gateway.configure(command_allowlist=["sh show"], skills={"external_dirs": "~/team"})
    gateway.configure(providers={"spare": {"base_url": "http://127.0.0.1:1/v1", "key_env": "MODEL_KEY"}})
    gateway.write("workspace/show", 'echo "$SERVICE_TOKEN$OPENAI_API_KEY$MODEL_KEY" > seen')
    await gateway.start()

    async def seen_by_a_command():
        model.will_call("terminal", {"command": "sh show"})
        await gateway.say("run")
        return (gateway.workspace / "seen").read_text().strip()

    async def read(*secrets):
        model.will_call("skill_view", {"name": "s", "secrets": secrets})
        return await gateway.say("read")

    assert "/approve" not in await read()
    assert '"withheld_secrets":["SERVICE_TOKEN"]' in model.requests[-1].messages[-1]["content"]
    assert await seen_by_a_command() == ""
    for answer, seen in [("/deny", ""), ("/approve", "made-up-one"), ("/approve always", "made-up-one")]:
        asked = len(model.requests)
        assert "commands see SERVICE_TOKEN" in await read("SERVICE_TOKEN", "OPENAI_API_KEY", "MODEL_KEY")
        await gateway.say(answer)
        await model.asked(asked + 2)
        assert await seen_by_a_command() == seen
        await gateway.say("/new")
        assert await seen_by_a_command() == ""
    await read()
    assert await seen_by_a_command() == "made-up-one"


def test_bundled_skills_do_not_crowd_out_the_descriptions_of_ones_own(bench):
    stock = [f"stock-{number}" for number in range(70)]
    for name in (*stock, "zoo"):
        add(bench, f"skills/{name}/SKILL.md", "Does one thing, and does it well")
    add(bench, "skills/.bundled_manifest", "".join(f"{name}:0123\n" for name in stock))
    assert prompt_of(load(bench)).splitlines()[1:] == [
        "- zoo: Does one thing, and does it well",
        ", ".join(sorted(stock)),
    ]


async def test_a_slash_command_asks_for_the_skill_of_its_name(gateway, model):
    for name in ("Ship It", "help"):
        gateway.write(f"skills/{name}/SKILL.md", "Steps")
    gateway.write("skills/elsewhere/SKILL.md", "Steps")
    gateway.configure(skills={"platform_disabled": {"fake": ["elsewhere"]}})
    gateway.configure(roles={"plain": {"users": ["fake:eve"], "tools": []}, "guest": {"users": ["fake:bob"]}})
    await gateway.start()
    assert "not available" in await gateway.say("/elsewhere")
    assert "not available" in await gateway.say("/ship_it", user="eve")
    assert "Read the skill" in await gateway.say("/ship_it", user="bob")
    assert "Read the skill Ship It with skill_view" in await gateway.say("/ship_it")
    assert "to staging" in await gateway.say("/ship-it to staging")
    assert "/new" in await gateway.say("/help")
    assert (await gateway.say("/ship")).startswith("There is no command")


async def test_a_skill_saved_in_an_external_folder_applies_at_once(gateway):
    gateway.configure(skills={"external_dirs": ["~/team"]})
    await gateway.start()
    gateway.write("../team/kit/SKILL.md", "Outer")
    gateway.write("../team/kit/inner/SKILL.md", "Inner")

    async def is_known():
        return "Read the skill inner" in await gateway.say("/inner")

    await until(is_known)
