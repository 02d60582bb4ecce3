"""The `delegate_task` tool: handing tasks to children, which are further runs of the agent."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from hermes_gateway.store.delegations import ChildTask
from hermes_gateway.tools.base import Arguments, ToolContext, ToolError
from hermes_gateway.tools.calls import result
from hermes_gateway.tools.definition import Advertised, define_tool

#: The most characters in one task's goal and context together.
MAX_TASK_CHARS = 100_000

_Goal = Annotated[str, Meta(description="What the child is to do, and what it should report.")]
_Context = Annotated[str, Meta(description="All that it needs to know: paths, URLs, facts, the language.")]
_Role = Annotated[
    Literal["leaf", "orchestrator", ""], Meta(description="An orchestrator may delegate too, if allowed.")
]


class Task(Struct):
    goal: Annotated[_Goal, Advertised(required=True)] = ""
    context: _Context = ""
    role: _Role = ""


class Call(Struct):
    goal: _Goal = ""
    context: _Context = ""
    role: _Role = ""
    tasks: Annotated[tuple[Task, ...], Meta(description="Several tasks, in place of goal.")] = ()


def _normalize(arguments: Arguments) -> Arguments:
    """Accept what models also send in `tasks`: bare goals, and nulls."""
    tasks = arguments.get("tasks")
    if isinstance(tasks, list):
        tasks = [_as_task(each) for each in tasks]
    return arguments | {"tasks": tasks}


def _as_task(given: object) -> object:
    if isinstance(given, dict):
        return {name: value for name, value in given.items() if value is not None}
    return {"goal": given}


async def _run(call: Call, context: ToolContext) -> str:
    most = context.settings.delegation.max_concurrent_children
    if len(call.tasks) > most:
        raise ToolError(
            f"{len(call.tasks)} tasks are too many, and none was started: "
            f"`delegation.max_concurrent_children` is {most}. Combine them, or make several calls."
        )
    tasks = []
    for index, task in enumerate(call.tasks or (Task(call.goal),)):
        where = f"tasks[{index}]" if call.tasks else "The call"
        # What stands beside `tasks` is meant for all of them.
        details = "\n\n".join(filter(None, (call.context.strip(), task.context.strip())))
        if not task.goal.strip():
            raise ToolError(f"{where} has no goal. Give `goal`, or `tasks` with a goal in each.")
        if len(task.goal) + len(details) > MAX_TASK_CHARS:
            raise ToolError(f"{where} has over {MAX_TASK_CHARS:,} characters. Put the details in a file.")
        tasks.append(ChildTask(task.goal.strip(), details, task.role or call.role or "leaf"))
    return result(**await context.children.delegate(tasks))


TOOL = define_tool(
    "delegate_task",
    "Hand a long task, or several independent ones, to child agents that work side by side with your tools. "
    "A child sees nothing of this conversation and cannot ask questions, so tell it everything. "
    'If the status is "dispatched", the results come later in a message: do not poll or redo the work.',
    toolset="delegation",
    arguments=Call,
    run=_run,
    normalize=_normalize,
    summary="hand subtasks to parallel child agents",
)
