"""The `skill_view` tool: read a skill, or a file in its folder."""

import asyncio
import os

from hermes_gateway.tools import files
from hermes_gateway.tools.base import Concern, ToolContext, ToolError
from hermes_gateway.tools.calls import result
from hermes_gateway.tools.located import Located, find, read_concern, read_located
from hermes_gateway.tools.policy.path_rule import resolve, within
from hermes_gateway.tools.skills import placeholders, secrets
from hermes_gateway.tools.skills.calls import ViewCall
from hermes_gateway.tools.skills.folders import as_text, linked_files
from hermes_gateway.tools.skills.front_matter import Skill
from hermes_gateway.tools.skills.inline_shell import CallTool, with_commands_run
from hermes_gateway.tools.skills.library import SkillLibrary

#: How many skills a call without a name lists.
MAX_LISTED = 200


class SkillViewer:
    """Reviews and runs the tool's calls."""

    def __init__(self, library: SkillLibrary, call_tool: CallTool) -> None:
        self._library = library
        self._call_tool = call_tool

    def _locate(self, call: ViewCall, context: ToolContext) -> tuple[Skill, str, Located]:
        """Return the skill, its folder, and the file that is asked for."""
        skill = self._library.named(call.name, context.source.platform)
        folder = resolve(str(skill.path.parent))
        name = os.path.join(skill.path.parent.absolute(), call.file_path.replace("\0", "") or skill.path.name)
        file = find(name, context, on_machine=True)
        if call.file_path and not within(file.path, folder):
            raise ToolError("file_path must lie in the skill's folder.")
        return skill, folder, file

    def review(self, call: ViewCall, context: ToolContext) -> Concern | None:
        if not call.name:
            return None
        skill, _, file = self._locate(call, context)
        concerns = [read_concern(file, context), secrets.review(skill, call.secrets, context)]
        return files.join_concerns("\n".join(each.action for each in concerns if each), concerns)

    async def run(self, call: ViewCall, context: ToolContext) -> str:
        if not call.name:
            skills = self._library.listed(context.source.platform)
            note = {"note": "There are more. Search with skills_list."} if skills[MAX_LISTED:] else {}
            return result(skills={each.name: each.description[:300] for each in skills[:MAX_LISTED]}, **note)
        skill, folder, file = self._locate(call, context)
        text, truncated = await asyncio.to_thread(_read, file, context)
        await context.vouching.add(text, file=file.path)
        if call.file_path and file.path != resolve(str(skill.path)):
            return result(name=call.name, skill_dir=folder, content=text, truncated=truncated)
        await secrets.remember(skill, call.secrets, context)
        text = placeholders.with_placeholders_filled(text, folder, context)
        if context.settings.skills.inline_shell:
            text = await with_commands_run(text, folder, context, self._call_tool)
        more = placeholders.setup_of(skill, context.settings) | secrets.withheld(skill, context)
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
