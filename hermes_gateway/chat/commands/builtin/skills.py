"""/skills: finding the skills that can be called as commands."""

import asyncio
from collections.abc import Callable

from msgspec import Struct

from hermes_gateway.chat.commands.command import Invocation, command
from hermes_gateway.chat.outbound.quoting import excerpt
from hermes_gateway.config.roles import Role

MAX_LISTED = 30


class SkillCommands(Struct, frozen=True):
    """The command that lists skills. Each skill's own command is looked up by the registry."""

    #: Given some words, a platform and a role, it returns descriptions by the names of the commands.
    find_skills: Callable[[str, str, Role], dict[str, str]]

    @command("skills", "List or search the skills", args_hint="[words]", urgent=True)
    async def skills(self, call: Invocation) -> str:
        query = call.args.strip()[:2000]
        found = await asyncio.to_thread(self.find_skills, query, call.source.platform, call.role)
        if not found:
            return "No skill has those words." if query else "There are no skills yet. Ask me to save one."
        lines = [f"/{name} - {excerpt(text)}".rstrip(" -") for name, text in list(found.items())[:MAX_LISTED]]
        if len(found) > MAX_LISTED:
            lines += ["", f"There are {len(found) - MAX_LISTED} more. Send /skills with words to search."]
        return "\n".join(lines)
