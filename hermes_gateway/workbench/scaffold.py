"""The files of a new hook or plugin: typed from the catalog, and with a test that passes."""

import re
import typing
from pathlib import Path

import msgspec

from hermes_gateway.hooks import events
from hermes_gateway.hooks.events import Event
from hermes_gateway.hooks.reference import description_of, type_name
from hermes_gateway.workbench.samples import WorkbenchError, event_called

_HANDLER = '''\
"""{about}
"""

import logging
from typing import {imports}

log = logging.getLogger("hooks.{name}")


class Context(TypedDict):
{keys}


def handle(event_type: str, context: Context) -> {returns}:
    log.info("%s fired with %s", event_type, ", ".join(context))
{body}'''

_PLUGIN = '''\
"""A guard, a tool and a slash command. Keep what you need."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hermes_gateway.plugins.context import PluginContext

COUNT_WORDS = {{
    "description": "Count the words in a text.",
    "parameters": {{"type": "object", "properties": {{"text": {{"type": "string"}}}}, "required": ["text"]}},
}}


def guard(tool_name: str, args: dict[str, Any], **_: Any) -> dict[str, str] | None:
    if tool_name == "terminal" and "push --force" in str(args.get("command")):
        return {{"action": "block", "message": "Force-pushing is not allowed."}}
    return None


def count_words(args: dict[str, Any], **_: Any) -> str:
    return json.dumps({{"words": len(args["text"].split())}})


def greet(raw_args: str) -> str:
    return f"Hello, {{raw_args or 'world'}}!"


def register(ctx: PluginContext) -> None:
    ctx.register_hook("pre_tool_call", guard)
    ctx.register_tool(name="{word}_count_words", toolset="{name}", schema=COUNT_WORDS, handler=count_words)
    ctx.register_command("{name}-hello", greet, description="Say hello")
'''

_TEST = '''\
"""Run with `pytest` from the gateway's environment. docs/guides/testing.md tells how to install it."""

from pathlib import Path

from hermes_gateway.testing.fixtures import Workbench

FOLDER = Path(__file__).parent.parent


def test_{word}(workbench: Workbench) -> None:
    workbench.load(FOLDER)

{body}'''

_PLUGIN_TEST = """\
    assert workbench.fire("pre_tool_call", args={"command": "git push --force"}).action == "block"
    assert workbench.fire("pre_tool_call", args={"command": "git push"}).action == ""
"""


def new_hook(hooks: Path, name: str, event_name: str) -> list[Path]:
    event, word = event_called(event_name), _identifier(name)
    keys = "\n".join(f"    {it.name}: {_annotation(it.type)}" for it in msgspec.structs.fields(event))
    returns, body = _example(event)
    imports = "Any, TypedDict" if "Any" in keys + returns else "TypedDict"
    about = f"{event_name}: {description_of(event)}"
    test = f'    firing = workbench.fire("{event_name}")\n\n'
    test += f'    assert [(call.hook, call.result) for call in firing.calls] == [("{name}", "ok")]\n'
    files = {
        "handler.py": _HANDLER.format(
            about=about, imports=imports, name=name, keys=keys, returns=returns, body=body
        ),
        f"tests/test_{word}.py": _TEST.format(word=word, body=test),
        "HOOK.yaml": f'name: "{name}"\ndescription: Say here what it does\nevents:\n  - "{event_name}"\n',
    }
    return _write(hooks / name, files)


def new_plugin(plugins: Path, name: str) -> list[Path]:
    word = _identifier(name)
    files = {
        "__init__.py": _PLUGIN.format(name=name, word=word),
        f"tests/test_{word}_plugin.py": _TEST.format(word=word, body=_PLUGIN_TEST),
        "plugin.yaml": f'name: "{name}"\nversion: 0.1.0\ndescription: Say here what it does\nenabled: true\n',
    }
    return _write(plugins / name, files)


def _identifier(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,47}", name):
        raise WorkbenchError("A name starts with a letter, and holds up to 48 letters, digits, - and _.")
    return name.replace("-", "_").lower()


def _annotation(kind: object) -> str:
    text = type_name(kind).replace(" or ", " | ").replace("dict", "dict[str, Any]")
    return re.sub(r"list of (.*)", r"list[\1]", text) if typing.get_origin(kind) else text


def _example(event: type[Event]) -> tuple[str, str]:
    """Return a handler's return type for this event, and a body that changes nothing yet."""
    if event.kind == "observe":
        return "None", ""
    if event.kind == "transform" or event is events.PreLlmCall:
        return "str | dict[str, Any] | None", "    return None\n"
    return "dict[str, Any] | None", "    return None\n"


def _write(folder: Path, files: dict[str, str]) -> list[Path]:
    """Create the folder under a hidden name and rename it, so that a gateway never sees half of it."""
    if folder.exists() or folder.is_symlink():
        raise WorkbenchError(f"{folder} exists already. Choose another name, or remove it.")
    draft = folder.with_name(f".{folder.name}.new")
    for name, text in files.items():
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        (draft / name).write_text(text)
    draft.rename(folder)
    return [folder / name for name in files]
