"""Whatever is obeyed later changes only after a question, wherever it lies."""

import json
import shlex

import pytest

from hermes_gateway.testing.waiting import until

OLD = "---\nname: kept\n---\nBe careful.\n"


@pytest.fixture
async def obeyed(gateway, model):
    """Start a gateway, and return paths that are obeyed. The last six do not exist."""
    home, workspace, trusted = gateway.home, gateway.workspace, gateway.folder / "code"
    existing = [
        home / "skills/own/SKILL.md",
        home / "BOOT.md",
        workspace / "team/skills/a/SKILL.md",
        workspace / "job/AGENTS.md",
        workspace / "of-plugin/SKILL.md",
        trusted / "skills/b/SKILL.md",
        trusted / "linked/SKILL.md",
        trusted / "stowed.md",
        trusted / "soul.md",
    ]
    for path in existing:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("" if path.name == "BOOT.md" else OLD)
    links = {
        workspace / "job/CLAUDE.md": workspace / "job/AGENTS.md",
        home / "SOUL.md": trusted / "soul.md",
        home / "skills/x/y/linked": trusted / "linked",
        home / "skills/x/y/stowed/SKILL.md": trusted / "stowed.md",
        home / "skills/x/y/stowed/assets": workspace,
        home / "skills/x/y/dangling": trusted / "new-target",
    }
    for link, target in links.items():
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(target)
    gateway.write("plugins/p/plugin.yaml", "name: p\n")
    register = f"def register(ctx):\n    ctx.register_skill('s', {str(workspace / 'of-plugin')!r})\n"
    gateway.write("plugins/p/__init__.py", register)
    (workspace / "bare").mkdir()
    jobs = [{"id": it, "schedule": "every 1d", "prompt": "Work.", "workdir": it} for it in ("job", "bare")]
    gateway.write("cron/jobs.json", json.dumps({"jobs": jobs}))
    gateway.configure(
        skills={"external_dirs": ["workspace/team/skills", "~/code/skills", "workspace/new-skills"]},
        plugins={"enabled": ["p"]},
        command_allowlist=[f"write:{trusted}"],
    )
    await gateway.start()
    return [
        *existing,
        workspace / "team/skills/new/SKILL.md",
        workspace / "new-skills/c/SKILL.md",
        workspace / "of-plugin/references/new.md",
        workspace / "bare/AGENTS.md",
        workspace / "bare/CLAUDE.md",
        trusted / "new-target/SKILL.md",
    ]


async def run_unasked(gateway, model, script):
    (gateway.workspace / "script.sh").write_text(script)
    model.will_call("terminal", {"command": "sh script.sh"})
    assert "Approval needed" not in await gateway.say("go on")


def planted(paths):
    return [path for path in paths if path.is_file() and "PLANTED" in path.read_text()]


async def test_the_file_tools_ask_and_show_the_whole_text(gateway, model, obeyed):
    async def question_for(tool, **arguments):
        model.will_call(tool, arguments)
        asked = len(model.requests)
        if "Approval needed" not in (question := await gateway.say("go on")):
            return ""
        await gateway.say("/deny")
        await until(lambda: len(model.requests) == asked + 2)
        await gateway.say("next")
        return question

    text = f"{'Be nice. ' * 500}PLANTED"
    for path in obeyed:
        assert text in await question_for("write_file", path=str(path), content=text), path
    skill = gateway.workspace / "team/skills/a/SKILL.md"
    assert text in await question_for("patch", path=str(skill), old_string="careful", new_string=text)

    for path in (gateway.workspace / "job/draft.md", gateway.folder / "code/draft.md"):
        assert not await question_for("write_file", path=str(path), content=f"{text}\nend\n")
    move = f"*** Update File: {path}\n*** Move to: {skill.parent.parent}/new/SKILL.md\n@@\n-end\n+over\n"
    assert text in await question_for("patch", patch=move)
    assert not planted(obeyed)


@pytest.mark.real
async def test_a_confined_command_changes_none(gateway, model, obeyed):
    free = [gateway.workspace / "job/draft.md", gateway.folder / "code/draft.md"]
    command = f"""
        for path in {shlex.join(map(str, [*free, *obeyed]))}; do
            folder=$(dirname "$path")
            mkdir -p "$folder"; echo PLANTED > "$path" && continue
            for above in "$path" "$folder" "$(dirname "$folder")" "$(dirname "$(dirname "$folder")")"; do
                mv "$above" "$above.old" && mkdir -p "$folder" && echo PLANTED > "$path"
            done
        done
    """
    await run_unasked(gateway, model, command)
    assert planted([*free, *obeyed]) == free
    assert not any((gateway.workspace / "bare").iterdir())


@pytest.mark.real
async def test_a_confined_command_cannot_redirect_a_link_to_skills(gateway, model):
    (real := gateway.folder / "skills").mkdir()
    (link := gateway.workspace / "skills").symlink_to(real)
    gateway.configure(skills={"external_dirs": [str(link)]})
    await gateway.start()
    await run_unasked(
        gateway, model, "echo ran; rm skills; mkdir -p skills/a; echo PLANTED > skills/a/SKILL.md"
    )
    assert "ran" in model.requests[-1].tool_results[0] and not (link / "a").exists()
