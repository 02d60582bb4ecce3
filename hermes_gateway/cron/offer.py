"""The `cronjob` tool as the model sees it. The code behind it is imported at its first call."""

from hermes_gateway.models.base import ToolSchema
from hermes_gateway.tools.base import Arguments, Concern, Tool, ToolContext
from hermes_gateway.tools.builtin.catalog import FLAG, NUMBER, TEXT
from hermes_gateway.tools.registry import ToolRegistry

SCHEMA = ToolSchema(
    "cronjob",
    "Reminders and scheduled jobs. schedule: 30m or ISO time (once), 'every 2h', '0 9 * * *'. prompt runs "
    "without this chat's history, and the answer comes here. script: a file in scripts/.",
    {
        "type": "object",
        "properties": {
            "action": {
                "type": "string",
                "enum": ["create", "list", "update", "pause", "resume", "remove", "run"],
            },
            **dict.fromkeys(("job_id", "name", "schedule", "prompt", "deliver", "script", "workdir"), TEXT),
            "repeat": NUMBER,
            "no_agent": FLAG,
        },
        "required": ["action"],
    },
)


def cronjob_tool(registry: ToolRegistry) -> Tool:
    async def run(arguments: Arguments, context: ToolContext) -> str:
        from hermes_gateway.cron.tool import Request

        return await Request(registry, arguments, context).run()

    def review(arguments: Arguments, context: ToolContext) -> Concern | None:
        from hermes_gateway.cron.tool import Request

        return Request(registry, arguments, context).review()

    return Tool(SCHEMA, "cronjob", run, review)
