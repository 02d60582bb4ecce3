"""Holding a call that can run commands, such as a script, to whatever blocks or guards `terminal`."""

from msgspec.structs import replace

from hermes_gateway.hooks.effects import Effect
from hermes_gateway.hooks.events import PreToolCall
from hermes_gateway.hooks.unit_of_work import UnitOfWork
from hermes_gateway.tools.registry import Toolbox

_REWRITTEN = Effect("ask", "a hook would rewrite this if it were a command, and cannot do that here")


async def verdict_as_command(
    command: str, call: PreToolCall, toolbox: Toolbox, uow: UnitOfWork
) -> Effect | None:
    """Return the block or the question that `terminal` would meet with this command, if any."""
    if (terminal := toolbox.tools.get("terminal")) is None:
        return Effect(
            "block",
            f"{call.tool_name} can run commands, so it works only where the terminal tool is on too. "
            "The user can add terminal to the toolsets of this role, platform, route or job, "
            "or take it out of agent.disabled_toolsets.",
        )
    if terminal.is_foreign:
        reason = f"A plugin has replaced the terminal tool, and {call.tool_name} would go around it."
        return Effect("block", f"{reason} Use terminal.")
    arguments = {"command": command}
    outcome = await uow.consult(replace(call, tool_name="terminal", args=arguments))
    if decision := outcome.decision:
        return replace(decision, message=decision.message or f"Blocked by hook {outcome.by}.")
    return outcome.ask or (_REWRITTEN if outcome.event.args["command"] != command else None)
