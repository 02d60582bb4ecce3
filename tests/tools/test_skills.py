import pytest

from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.skills import SkillSettings
from hermes_gateway.tools.base import ToolError
from hermes_gateway.tools.registry import Toolbox
from hermes_gateway.tools.skills import MAX_PROMPT_CHARS, Skills


def add(bench, name, text):
    path = bench.home / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def load(bench, **section):
    bench.settings["skills"] = SkillSettings(**section)
    skills = Skills(LiveSettings(bench.context().settings))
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
