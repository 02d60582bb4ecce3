"""The `skill_view` tool: read a skill or a file in its folder, or list the skills."""

import asyncio
import os
from typing import Protocol

from msgspec import Struct

from hermes_gateway.tools import files
from hermes_gateway.tools.base import Concern, Tool, ToolContext, ToolError
from hermes_gateway.tools.calls import result
from hermes_gateway.tools.definition import define_tool
from hermes_gateway.tools.located import Located, find, read_concern, read_located
from hermes_gateway.tools.policy.path_rule import resolve, within
from hermes_gateway.tools.skills import placeholders, secrets
from hermes_gateway.tools.skills.folders import as_text, linked_files
from hermes_gateway.tools.skills.front_matter import Skill


class Call(Struct):
    name: str = ""
    file_path: str = ""
    #: Secret variables that the skill declares, and that this conversation's commands are to see.
    secrets: tuple[str, ...] = ()


class Skills(Protocol):
    """What the tool needs of the library."""

    def listed(self, platform: str) -> list[Skill]: ...

    def named(self, name: str, platform: str) -> Skill: ...


class _SkillView:
    """Reviews and runs the tool's calls."""

    def __init__(self, skills: Skills, skill_secrets: secrets.SkillSecrets) -> None:
        self._skills = skills
        self._secrets = skill_secrets

    def _locate(self, call: Call, context: ToolContext) -> tuple[Skill, str, Located]:
        """Return the skill, its folder, and the file that is asked for."""
        skill = self._skills.named(call.name, context.source.platform)
        folder = resolve(str(skill.path.parent))
        name = os.path.join(skill.path.parent.absolute(), call.file_path.replace("\0", "") or skill.path.name)
        file = find(name, context, on_machine=True)
        if call.file_path and not within(file.path, folder):
            raise ToolError("file_path must lie in the skill's folder.")
        return skill, folder, file

    def review(self, call: Call, context: ToolContext) -> Concern | None:
        if not call.name:
            return None
        skill, _, file = self._locate(call, context)
        concerns = [read_concern(file, context), secrets.review(skill, call.secrets, context)]
        return files.join_concerns("\n".join(each.action for each in concerns if each), concerns)

    async def run(self, call: Call, context: ToolContext) -> str:
        settings = context.settings
        if not call.name:
            skills = self._skills.listed(context.source.platform)
            return result(skills={skill.name: skill.description[:300] for skill in skills})
        skill, folder, file = self._locate(call, context)
        text, truncated = await asyncio.to_thread(_read, file, context)
        await context.vouching.add(text, file=file.path)
        if call.file_path:
            return result(name=call.name, skill_dir=folder, content=text, truncated=truncated)
        text = placeholders.with_placeholders_filled(text, folder, context)
        if settings.skills.inline_shell:
            text = placeholders.with_inline_commands_explained(text, folder)
        self._secrets.remember(skill, call.secrets, context)
        more = placeholders.setup_of(skill, settings)
        passable = secrets.passable(skill.variables, settings)
        if withheld := sorted(set(passable).difference(self._secrets.passed(context))):
            more["withheld_secrets"] = withheld
            more["note"] = "Commands do not see these yet. Call skill_view again with them in `secrets`."
        if linked := await asyncio.to_thread(linked_files, folder):
            more["linked_files"] = linked
        return result(name=call.name, skill_dir=folder, content=text, truncated=truncated, **more)


def _read(file: Located, context: ToolContext) -> tuple[str, bool]:
    """Return the file's text, and whether it was cut short."""
    limit = context.settings.file_read_max_chars
    content = read_located(file, context, 4 * limit + 1)  # A character has up to 4 bytes.
    if b"\0" in content:
        raise ToolError(f"{file.name} is not a UTF-8 text file.")
    text = as_text(content)
    return text[:limit], len(text) > limit


def skill_view_tool(skills: Skills, skill_secrets: secrets.SkillSecrets) -> Tool:
    view = _SkillView(skills, skill_secrets)
    return define_tool(
        "skill_view",
        "Read a skill, or another file in its folder. Without a name, list the skills.",
        toolset="skills",
        arguments=Call,
        run=view.run,
        review=view.review,
    )
