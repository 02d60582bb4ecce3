"""The `skill_manage` tool: saving, changing and deleting skills.

A skill is obeyed in every later conversation, vouches for its URLs and gets the secrets that it declares.
So each change is a question of its own, which shows the text, and no answer covers a later change.
"""

import asyncio
import os
import shutil
import stat
import tempfile

from hermes_gateway.config.roles import OWNER, role_named
from hermes_gateway.system import no_links
from hermes_gateway.tools import editing, files
from hermes_gateway.tools.base import Concern, ToolContext, ToolError
from hermes_gateway.tools.calls import result
from hermes_gateway.tools.injection import suspected_injection
from hermes_gateway.tools.skills import placeholders, secrets
from hermes_gateway.tools.skills.calls import ManageCall
from hermes_gateway.tools.skills.changes import Change, plan
from hermes_gateway.tools.skills.library import SkillLibrary, command_name

_UNATTENDED_CURE = "A skill is changed only after a yes in a chat. Ask for it there."


class SkillManager:
    """Reviews and runs the tool's calls."""

    def __init__(self, library: SkillLibrary) -> None:
        self._library = library

    def review(self, call: ManageCall, context: ToolContext) -> Concern:
        if not _may_write_skills(context):
            reason = f"the role {context.role} may not change skills, unless its `tools` name skill_manage."
            return Concern(f"{call.action} the skill {call.name}", reason, forbidden=True)
        return _concern(plan(call, self._library, context), context)

    async def run(self, call: ManageCall, context: ToolContext) -> str:
        if context.settings.skills.write_approval and not context.approved:
            raise ToolError(
                "skills.write_approval wants a yes for each change to a skill, but questions are switched "
                "off here. The user can switch them on again, or remove that setting."
            )
        if not (context.approved or _may_save_unasked(context)):
            raise ToolError(
                "Questions are switched off here, so skills can be changed only by a turn that can write "
                "files. The user can add the toolset file, or switch questions on again."
            )
        change, message = await asyncio.to_thread(self._change, call, context)
        self._library.on_change()
        more: dict[str, object] = {}
        if change.text is not None and context.approved:
            await context.vouching.add(change.text, file=change.path)
        if change.saved and (skill := self._library.find(change.saved.name)):
            await secrets.remember(skill, (), context)
            more = placeholders.setup_of(skill, context.settings) | secrets.withheld(skill, context)
        return result(success=True, message=message, **more)

    def _change(self, call: ManageCall, context: ToolContext) -> tuple[Change, str]:
        """Make the change, and return it with a sentence for the model. This blocks."""
        with editing.EDIT_LOCK:
            change = plan(call, self._library, context)
            reason = _concern(change, context).reason
            # Where questions are switched off, a hook may have put one of its own.
            asked = [each for each in context.approved if each.cure == _UNATTENDED_CURE]
            if asked and not any(reason in each.reason for each in asked):
                raise ToolError("The skill changed while the user was being asked. Read it, and try again.")
            with files.explained(change.path):
                message = _apply(call, change, context)
            self._library.reload(only=change.skill)
        return change, message


def _may_write_skills(context: ToolContext) -> bool:
    # The toolset is not enough, since roles are given that so that they can read skills.
    return context.role == OWNER.name or _is_named_by_role(context)


def _may_save_unasked(context: ToolContext) -> bool:
    # Likewise, a platform or a job that was given `skills` and no way to write was meant only to read.
    return context.offers("write_file") or context.offers("terminal") or _is_named_by_role(context)


def _is_named_by_role(context: ToolContext) -> bool:
    return "skill_manage" in role_named(context.role, context.settings.roles).tools


def _concern(change: Change, context: ToolContext) -> Concern:
    if change.text is None:
        return Concern(change.shown, "later conversations will do without it.", cure=_UNATTENDED_CURE)
    if context.settings.skills.guard_agent_created and (found := suspected_injection(change.text)):
        raise ToolError(f"skills.guard_agent_created refuses this text, because it {found}. Reword it.")
    reason = f"later conversations will follow the skill {change.skill.name}, and open its links unasked"
    # One that is not set yet is named too, since commands get it as soon as it is.
    if change.saved and change.saved.variables:
        reason += f". Its commands will get {', '.join(change.saved.variables)}"
    return Concern(change.shown, f"{reason}.", cure=_UNATTENDED_CURE)


def _apply(call: ManageCall, change: Change, context: ToolContext) -> str:
    name = change.skill.name
    if call.action == "delete":
        archive = context.settings.home.root / "skills" / ".archive"
        archive.mkdir(parents=True, exist_ok=True)
        kept = shutil.move(change.path, tempfile.mkdtemp(prefix=f"{command_name(name)}-", dir=archive))
        return f"Deleted the skill {name}. Its files are now in {kept}."
    if change.text is None:
        no_links.unlink(change.path)
        return f"Removed {call.file_path} from the skill {name}."
    files.write_resolved(change.path, change.text.encode(), _mode(change.path, change.text))
    if call.action == "create":
        return f"Saved the skill {name} in {os.path.dirname(change.path)}. It can be used now."
    return f"Saved {change.path}."


def _mode(path: str, text: str) -> int | None:
    """Return a file's present mode. A new script can be run, and any other file gets the usual mode."""
    if os.path.exists(path):
        return stat.S_IMODE(os.stat(path).st_mode)
    return 0o755 if text.startswith("#!") else None
