"""The parts behind the tools for skills, around one library."""

from hermes_gateway.tools.skills.inline_shell import CallTool
from hermes_gateway.tools.skills.library import SkillLibrary
from hermes_gateway.tools.skills.skill_manage import SkillManager
from hermes_gateway.tools.skills.skill_view import SkillViewer
from hermes_gateway.tools.skills.skills_list import SkillLister


class SkillWorkings:
    """Holds what reviews and runs each tool's calls."""

    def __init__(self, library: SkillLibrary, call_tool: CallTool) -> None:
        self.viewer = SkillViewer(library, call_tool)
        self.lister = SkillLister(library)
        self.manager = SkillManager(library)
