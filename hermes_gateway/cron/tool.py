"""The `cronjob` tool. The rules on who may see and change which jobs are in job_request.py."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from hermes_gateway.tools.base import Arguments, Concern, Tool, ToolContext
from hermes_gateway.tools.definition import define_tool
from hermes_gateway.tools.registry import ToolRegistry

if TYPE_CHECKING:
    from hermes_gateway.cron.job_request import JobRequest

Line = Annotated[str, Meta(max_length=1000)]


class Call(Struct, omit_defaults=True):
    action: Literal["create", "list", "update", "pause", "resume", "remove", "run"]
    job_id: str = ""
    name: Line = ""
    schedule: Line = ""
    prompt: Annotated[str, Meta(max_length=10_000)] = ""
    deliver: Line = ""
    script: Line = ""
    workdir: Line = ""
    repeat: int | None = None
    no_agent: bool | None = None


def _normalize(arguments: Arguments) -> Arguments:
    """Drop what a model writes for "no value". For `deliver`, "none" means that reports go to no chat."""
    # The rest of cron loads cronsim, which a gateway without jobs never needs.
    from hermes_gateway.cron.schedule import means_no_value

    if arguments.get("deliver") == "none":
        arguments = {**arguments, "deliver": "local"}
    return {name: value for name, value in arguments.items() if not means_no_value(value)}


def _request(registry: ToolRegistry, call: Call, context: ToolContext) -> "JobRequest":
    from hermes_gateway.cron.job_request import JobRequest  # This loads cronsim too.

    given = msgspec.to_builtins(call)
    fields = {name: value for name, value in given.items() if name not in ("action", "job_id")}
    return JobRequest(registry, context, call.action, call.job_id, fields)


def review(registry: ToolRegistry, call: Call, context: ToolContext) -> Concern | None:
    return _request(registry, call, context).review()


async def run(registry: ToolRegistry, call: Call, context: ToolContext) -> str:
    return await _request(registry, call, context).run()


async def destinations(registry: ToolRegistry, arguments: Arguments, context: ToolContext) -> list[Concern]:
    call = msgspec.convert(_normalize(arguments), Call, strict=False)
    return await _request(registry, call, context).destinations()


def cronjob_tool(registry: ToolRegistry) -> Tool:
    tool = define_tool(
        "cronjob",
        "Reminders and scheduled jobs. schedule: 30m or ISO time (once), 'every 2h', '0 9 * * *'. prompt "
        "runs without this chat's history, as in 'Remind Ada to call Bo', and the answer comes here. "
        "To cancel: list, then remove. script: a file in scripts/.",
        toolset="cronjob",
        arguments=Call,
        run=partial(run, registry),
        review=partial(review, registry),
        normalize=_normalize,
    )
    return msgspec.structs.replace(tool, destinations=partial(destinations, registry))
