"""The options of `hermes chat`, which talks to the agent without a gateway."""

import os
import re
import sys
from typing import TYPE_CHECKING

import click

from hermes_gateway.cli.hermes_agent_commands import accept_hooks_option

if TYPE_CHECKING:
    from hermes_gateway.app.core import Core


class _TakesAnyPrompt(click.Command):
    """A checklist that begins with "- " is a prompt, though it looks like an option."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        for at, word in enumerate(args):
            is_value = at > 0 and args[at - 1] in ("-q", "--query", "-z", "--oneshot", "--")
            if re.match(r"-+\s|-[^\s=]*\s", word) and not is_value:
                args = [*args[:at], *args[at + 1 :], "--", word]
                break
        return super().parse_args(ctx, args)


@click.command(cls=_TakesAnyPrompt)
@click.argument("prompt", required=False)
@click.option("-q", "--query", help="The prompt, as an option.")
@click.option(
    "-Q", "--quiet", is_flag=True, help="Print only the answer; the session id goes to standard error."
)
@click.option("-z", "--oneshot", metavar="PROMPT", help="Short for --quiet --query PROMPT.")
@click.option(
    "-c",
    "--continue",
    "-r",
    "--resume",
    "resume",
    metavar="[ID]",
    is_flag=False,
    flag_value="",
    help="Continue the conversation with this id or title, or else the latest one of `hermes chat`.",
)
@click.option("-m", "--model", default="", help="Another model than the configured one.")
@click.option("--provider", default="", help="That model's provider.")
@click.option("--max-turns", type=click.IntRange(1), help="The most model calls for one answer.")
@click.option("--yolo", is_flag=True, help="Ask for no approvals.")
@accept_hooks_option
def chat(
    prompt: str | None,
    query: str | None,
    quiet: bool,
    oneshot: str | None,
    resume: str | None,
    model: str,
    provider: str,
    max_turns: int | None,
    yolo: bool,
) -> None:
    """Answer PROMPT, or hold a conversation. It needs no running gateway, and does not disturb one."""
    # This and the conversation load the whole agent, which `--help` does not need.
    from hermes_gateway.cli.common.standalone import with_core

    if provider and not model:
        raise click.UsageError("--provider needs --model.")
    prompt, quiet = oneshot or query or prompt, quiet or oneshot is not None
    if prompt is None and not os.isatty(0):
        prompt = sys.stdin.read()
    if prompt is not None and not prompt.strip():
        raise click.UsageError("The prompt is empty.")
    options = {
        "model_name": f"{provider}:{model}" if provider else model,
        "max_iterations": max_turns,
        "unguarded": yolo,
    }

    async def converse(core: "Core") -> int:
        from hermes_gateway.cli.chat.conversation import Conversation

        conversation = Conversation(core, quiet, options)
        if resume is not None:
            await conversation.resume(resume)
        await core.mcp.connect()
        return await conversation.run(prompt)

    sys.exit(with_core(converse))
