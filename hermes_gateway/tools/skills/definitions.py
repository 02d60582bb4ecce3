"""What the model is told of the tools for skills. Their workings are imported by the first call."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from hermes_gateway.tools.base import Tool
from hermes_gateway.tools.definition import define_tool
from hermes_gateway.tools.skills.calls import ListCall, ManageCall, ViewCall

if TYPE_CHECKING:
    from hermes_gateway.tools.skills.workings import SkillWorkings


def skill_tools(workings: Callable[[], SkillWorkings], has_skills: bool) -> list[Tool]:
    """Return the three tools. A home without skills has them too, so that its first one works at once."""
    return [
        define_tool(
            "skill_view",
            "Read a skill, or another file in its folder.",
            toolset="skills",
            arguments=ViewCall,
            run=lambda call, context: workings().viewer.run(call, context),
            review=lambda call, context: workings().viewer.review(call, context),
            summary="" if has_skills else "read a skill",
        ),
        define_tool(
            "skills_list",
            "List the skills, or search them by words.",
            toolset="skills",
            arguments=ListCall,
            run=lambda call, context: workings().lister.run(call, context),
            summary="search the skills",
        ),
        define_tool(
            "skill_manage",
            "Save steps that worked as a skill for later conversations, or correct a skill. "
            "create and edit take content, a whole SKILL.md: '---\\nname: NAME\\ndescription: when to use "
            "it\\n---\\n' and then the steps. List the secrets that its commands need in that header, as "
            "required_environment_variables: [NAME]. patch replaces old_string with new_string. "
            "write_file (file_content) and remove_file take a file_path under references/, templates/, "
            "scripts/ or assets/.",
            toolset="skills",
            arguments=ManageCall,
            run=lambda call, context: workings().manager.run(call, context),
            review=lambda call, context: workings().manager.review(call, context),
            summary="save a how-to as a skill, or fix one",
        ),
    ]
