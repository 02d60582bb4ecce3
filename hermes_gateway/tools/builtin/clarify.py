"""The `clarify` tool: asking the person a question, and waiting for the answer."""

from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

from hermes_gateway.store.question import MAX_CHOICES, Question
from hermes_gateway.tools.base import Arguments, ToolContext, ToolError
from hermes_gateway.tools.calls import decoded_if_json, result
from hermes_gateway.tools.definition import define_tool

MAX_QUESTION_CHARS = 4000
MAX_CHOICE_CHARS = 300
NO_ANSWER = "[The user did not answer. Do not ask again. Go on if a safe default exists, and say which.]"


class Call(Struct):
    question: str
    choices: Annotated[list[str], Meta(description="Up to 4. The user may answer otherwise.")] = []


def _normalize(arguments: Arguments) -> Arguments:
    """Accept choices as models also write them: as `options`, JSON text, numbers or labelled objects."""
    choices = decoded_if_json(arguments.get("choices") or arguments.get("options") or None)
    return arguments | {"choices": list(map(_label, choices)) if isinstance(choices, list) else choices}


def _label(choice: Any) -> Any:
    if isinstance(fields := decoded_if_json(choice), dict):
        names = ("label", "text", "title", "name", "description", "value")
        choice = next((fields[name] for name in names if fields.get(name)), choice)
    return "" if choice is None else str(choice) if isinstance(choice, int | float) else choice


def _checked(call: Call) -> Question:
    choices = tuple(dict.fromkeys(filter(None, (" ".join(each.split()) for each in call.choices))))
    if not call.question.strip():
        raise ToolError("`question` is empty. Write what you want to know.")
    if len(call.question) > MAX_QUESTION_CHARS:
        raise ToolError(f"`question` may have at most {MAX_QUESTION_CHARS} characters. Shorten it.")
    if len(choices) > MAX_CHOICES:
        raise ToolError(f"Give at most {MAX_CHOICES} choices, or leave them out and list them in `question`.")
    if any(len(each) > MAX_CHOICE_CHARS for each in choices):
        raise ToolError(f"A choice may have at most {MAX_CHOICE_CHARS} characters. Explain in `question`.")
    return Question(call.question.strip(), choices)


async def run(call: Call, context: ToolContext) -> str:
    question = _checked(call)
    answer = await context.person.ask(question)
    return result(
        question=question.text,
        choices_offered=question.choices or None,
        user_response=NO_ANSWER if answer is None else answer,
    )


TOOL = replace(
    define_tool(
        "clarify",
        "Ask the user a question and wait for the answer. Use it only if you cannot go on without one.",
        toolset="clarify",
        arguments=Call,
        run=run,
        normalize=_normalize,
    ),
    needs_person=True,
)
