"""Asking the agent's own questions at the terminal."""

import asyncio
from collections.abc import Awaitable, Callable

import click

from hermes_gateway.agent.turn import Answer, Turn
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.hooks.unit_of_work import UnitOfWork
from hermes_gateway.store.approvals import Request
from hermes_gateway.store.question import Question
from hermes_gateway.system.printable import printable


class TerminalAsker:
    """Prints a question with its choices, and reads the answer."""

    def __init__(self, settings: LiveSettings, read_line: Callable[[str], Awaitable[str | None]]) -> None:
        """`read_line` takes a prompt, and returns None at the end of input."""
        self._settings = settings
        self._read_line = read_line

    async def ask(
        self, turn: Turn, uow: UnitOfWork, request: Request, question: Question, timeout: float | None
    ) -> Answer | None:
        lines = [question.text, *(f"  {each}" for each in question.listed_choices())]
        click.echo(printable(self._settings.shown("\n".join(lines))), err=True)
        prompt = f"[{'/'.join(question.keys)}] or your own answer> " if question.choices else "answer> "
        line: str | None = ""
        try:
            async with asyncio.timeout(timeout):
                while line == "":
                    line = await self._read_line(prompt)
        except TimeoutError:
            line = None
        if line is None:
            click.echo("\nGoing on without an answer.", err=True)
            return None
        if line in ("/stop", "/exit", "/quit"):
            turn.stop()
            return None
        return Answer(question.choice_named_by(line) or line, own_words=line)
