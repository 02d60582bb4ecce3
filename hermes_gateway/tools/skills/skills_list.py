"""The `skills_list` tool: the skills of a category, or those that best fit some words."""

import asyncio

from hermes_gateway.tools.base import ToolContext
from hermes_gateway.tools.calls import result
from hermes_gateway.tools.skills.calls import ListCall
from hermes_gateway.tools.skills.library import SkillLibrary

#: How many skills one result holds, without and with a query.
MAX_LISTED, MAX_FOUND = 100, 15
MAX_CATEGORIES = 100
DESCRIPTION_CHARS = 200


class SkillLister:
    """Runs the tool's calls."""

    def __init__(self, library: SkillLibrary) -> None:
        self._library = library

    async def run(self, call: ListCall, context: ToolContext) -> str:
        platform, query = context.source.platform, call.query.strip()
        skills = self._library.listed(platform)
        categories = sorted({skill.category for skill in skills if skill.category})
        if query:
            skills = await asyncio.to_thread(self._library.search, query, platform)
        if category := call.category.strip().strip("/").casefold():
            skills = [each for each in skills if f"/{category}/" in f"/{each.category.casefold()}/"]
        end = call.offset + (MAX_FOUND if query else MAX_LISTED)
        more = {}
        if end < len(skills):
            more["note"] = f"There are {len(skills) - end} more. Narrow the query, or set offset to {end}."
        elif not skills and (query or category):
            more["note"] = "No skill matches. Try other words, or no arguments."
        page = [
            {
                "name": each.name,
                "description": each.description[:DESCRIPTION_CHARS],
                "category": each.category,
            }
            for each in skills[call.offset : end]
        ]
        return result(
            success=True, skills=page, categories=categories[:MAX_CATEGORIES], count=len(skills), **more
        )
